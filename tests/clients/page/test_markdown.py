"""Markdown becomes elements, loses no characters, and runs and fetches nothing."""

from playwright.sync_api import expect

from tests.clients.page.using import HOSTILE, ask

AS_WRITTEN = [
    "2**3 + 4**2",
    "2*3*4 and a*b*c and 2 * 3 * 4",
    "(a+b)**2 + (c+d)**2 and x**(1/2) + y**(1/3)",
    "__init__, __name__ == '__main__', _private_ and snake_case_name",
    "f(*args, **kwargs) and g(*args, **kwargs)",
    "COUNT(*) and COUNT(*)",
    "'*' or '*', *.* and **/*.py or src/**/*.js",
    "/* a */ char *a, **b;",
    r"C:\Users\_me\*.txt and \\host\share\.git\ and C:\new\[1]" + "\\",
    r"\(a_1 * b_2\), \[x^{*} \\ y^{*}\], \{1\}, 5\% and $a^* + (*b*)$",
    "&amp; &lt; &#65; &copy",
    "handlers[0](event)",
    "[1]: a.md",
    "setup.py, me@example.com, //example.com and ftp://example.com",
    ">>> 1 + 1",
    ">= 3",
    "<b>a</b> <script>document.title = 'x'</script> <!-- c -->",
    HOSTILE,
]
MARKED = {
    "# A\n**b** *c* ***d*** ~~e~~ `<f>`": "h2 p strong em em strong s code",
    '**Note:** (*a*), "**b**", **"c"** and **$5** or **$6**': "p strong em strong" + " strong" * 3,
    "**`a`**: **__init__**, **C:\\a** and **.NET**": "p strong code strong strong strong",
    "这是**重点**。 **굵게**는": "p strong strong",
    "1. a\n   - b\n2. c\n\n> d\n\n---": "ol li ul li li blockquote p hr",
    "a\n| b |\n|--:|\n| c |": "p table thead tr th tbody tr td",
    "![a](https://example.invalid/a.png) <https://example.invalid>": "p a a",
    "See https://example.com/a_b_c, or **https://example.com**.": "p a strong a",
    "```\n<j>": "div div span button pre code",
}
KEPT_IN_BLOCKS = {
    "$$\na\n+ b\n- c\n$$": "$$\na\n+ b\n- c\n$$",
    "So:\n\\[\na \\\\\n+ b\n\\]": "\\[\na \\\\\n+ b\n\\]",
    "| a |\n|---|\n| |x| + y |": "|x| + y",
    "Title\n===": "===",
    "[1]: https://example.com/__a__/%41*b*c": "[1]: https://example.com/__a__/%41*b*c",
    "![](https://example.invalid/a.png)": "https://example.invalid/a.png",
}


def rendered(page, texts):
    return page.evaluate(
        """async (texts) => {
            const { markdown } = await import(new URL("static/markdown.js", location.href));
            return texts.map((text) => {
                const box = document.createElement("div");
                box.append(...markdown(text));
                const nodes = [...box.querySelectorAll("*")];
                const tags = nodes.map((node) => node.localName).join(" ");
                return { text: box.textContent, tags, html: box.innerHTML };
            });
        }""",
        list(texts),
    )


def test_code_paths_and_formulas_stay_as_written(page):
    shown = [(each["text"], each["tags"]) for each in rendered(page, AS_WRITTEN)]
    assert shown == [(text, "p") for text in AS_WRITTEN]


def test_markup_becomes_elements(page):
    assert [each["tags"] for each in rendered(page, MARKED)] == list(MARKED.values())


def test_blocks_drop_nothing(page):
    for kept, shown in zip(KEPT_IN_BLOCKS.values(), rendered(page, KEPT_IN_BLOCKS), strict=True):
        assert kept in shown["text"]
    [years, link] = rendered(page, ["1969. a\n1972. b", "[a](https://example.invalid/b_(c))"])
    assert '<li value="1972">' in years["html"]
    assert 'href="https://example.invalid/b_(c)"' in link["html"]


def test_a_streamed_reply_and_a_question_keep_their_characters(page):
    question = f"**{HOSTILE}** Markdown!"
    answer = ask(page, question)
    expect(answer.locator(".body p")).to_have_text(
        "Bold, code and 2**3 + 4**2 in __init__ at C:\\new\\_dir."
    )
    assert page.locator(".user .body").inner_text() == question
    expect(page.locator("#messages img")).to_have_count(0)


def test_the_library_comes_with_its_licence_under_a_strict_policy(server):
    assert "Permission is hereby granted" in server.http.get("/static/markdown-it/LICENSE").text
    policy = server.http.get("/").headers["content-security-policy"]
    assert "default-src 'self'" in policy
    assert "unsafe" not in policy
