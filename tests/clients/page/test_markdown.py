"""Markdown becomes elements, loses no characters, and runs and fetches nothing."""

from playwright.sync_api import expect

from tests.clients.page.using import HOSTILE, ask, copied, hold_replies, press, rewrite, say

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
    r"\{1\}, 5\%, \[1\] and sed 's/\(a\)/\1/'",
    "* * * * * /bin/job",
    "* */2 * * MON a",
    "* * * * *",
    "char **argv; (int*) q",
    "int *p = (int*) q",
    "Node *a; Node* b",
    "f(char **a, char** b)",
    "find -name '*mill*'",
    "$5 and $10",
    "$5-$10, or $5 (or 6$), or 5 $ and 6 $",
    "$HOME/bin:$PATH, $a$b, ${a}${b} and $(a)$(b)",
    "echo $$ and $$",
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
    "**1) a** *b (c)* ***d** e*\n\n* * *\n\n* *f*": "p strong em em strong hr ul li em",
    "```\n<j>": "div div span button pre code",
}
KEPT_IN_BLOCKS = {
    "$$\n\\a{\n+ b\n- c\n$$": "$$\n\\a{\n+ b\n- c\n$$",
    "* a\n\n* * * * * job": "* * * * * job",
    "| a |\n|---|\n| |x| + y |": "|x| + y",
    "Title\n===": "===",
    "[1]: https://example.com/__a__/%41*b*c": "[1]: https://example.com/__a__/%41*b*c",
    "![](https://example.invalid/a.png)": "https://example.invalid/a.png",
}
SHAPED = [
    "def f(x):\n    if x:\n\treturn  1\n  # done\n\n    return 2",
    "  *\n ***\n*****",
    "*\n**\n***\n****",
    "/*\n * Adds.\n * Twice.\n */",
    "name   size\nmill   3",
]
# How many are set within a line, and how many on their own.
FORMULAS = {
    r"$x$, $2x + 1$, $ y^2 $, the $n$th, \(a_1 * b_2\) and $a^* + (*b*)$": (6, 0),
    r"So $$x$$ and \[x^{*} = 1\].": (0, 2),
    "$$\na\n+ b\n- c\n$$": (0, 1),
    "1. So:\n   \\[ a\n   + b \\]": (0, 1),
    "\\begin{align}\na &= b \\\\\n- c &= d\n\\end{align}": (0, 1),
    "```math\nx\n```": (0, 1),
    "`$x$`\n```latex\n$x$\n```": (0, 0),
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


def test_lines_outside_fences_keep_their_shape(page):
    answer = ask(page, "One?")
    for text in SHAPED:
        answer = rewrite(page, answer, text)
        assert answer.locator(".body").inner_text() == text
    [indented, listed] = rendered(page, ["class A:\n\n    x = 1", "1. a\n   b\n     c"])
    assert indented["text"].endswith("    x = 1")
    assert "a<br>b<br>  c" in listed["html"]


def test_formulas_are_set_and_prices_and_mistakes_stay_as_written(page):
    body = ask(page, "Formulas!").locator(".body")
    expect(body.locator("p math msup")).to_have_count(1)
    expect(body.locator(".display mfrac")).to_be_visible()
    expect(body.locator(".display")).to_contain_text("50%")
    expect(body).to_contain_text("It costs $5 and $10, and")
    expect(body).to_contain_text("$\\nosuch{x}$")
    for shown, counts in zip(rendered(page, FORMULAS), FORMULAS.values(), strict=True):
        assert tuple(map(shown["html"].count, ('"formula"', '"formula display"'))) == counts


def test_a_formula_neither_links_nor_fetches_nor_reaches_the_page(page):
    expect(ask(page, "Formulas!").locator("mfrac")).to_be_visible()
    texts = [
        r"$\href{/elsewhere}{a}$",
        r"$\includegraphics{/a.png}$",
        r"$\ref{a}$",
        r"$\def\a{\a}\a$",
    ]
    assert [each["text"] for each in rendered(page, texts)] == texts
    [label, markup] = rendered(page, [r"$$a \label{stop} \tag{1}$$", r"$\text{<img src=x>}$"])
    assert "math" in label["tags"]
    assert " id=" not in label["html"]
    assert "img" not in markup["tags"]


def test_code_is_coloured_by_its_label_and_stays_text(page):
    code = f'def f():\n    return """{HOSTILE} &amp; </span>"""'
    text = f"```Python\n{code}\n```\n```dockerfile\nFROM a\n```\n```nosuch\ndef g\n```"
    answer = rewrite(page, ask(page, "One?"), text)
    expect(answer.locator(".hljs-keyword")).to_have_text(["def", "return", "FROM"])
    colours = answer.locator("code, .hljs-keyword, .hljs-string").evaluate_all(
        "(nodes) => nodes.map((node) => getComputedStyle(node).color)"
    )
    assert len(set(colours)) == 3
    assert answer.locator("code").first.text_content() == code
    assert copied(page, answer.get_by_label("Copy the code").first) == code


def test_libraries_are_fetched_only_when_a_reply_needs_them(page):
    def libraries():
        names = page.evaluate("performance.getEntriesByType('resource').map(({ name }) => name)")
        return [own for own in ("highlight", "temml") if any(f"/{own}/" in name for name in names)]

    rewrite(page, ask(page, "One?"), "$5 and $10\n```\nplain\n```")
    assert libraries() == []
    expect(ask(page, "Code!").locator(".hljs-number")).to_have_text("1")
    assert libraries() == ["highlight"]
    expect(ask(page, "Formulas!").locator("mfrac")).to_be_visible()
    assert libraries() == ["highlight", "temml"]


def test_code_can_be_copied_and_text_selected_while_it_streams(page):
    emit = hold_replies(page)
    say(page, "One?")
    emit("Some words")
    page.locator(".assistant .body p").evaluate(
        "({ firstChild: text }) => getSelection().setBaseAndExtent(text, 0, text, 4)"
    )
    emit(" more.\n```py\n" + "x = 1\n" * 60)
    expect(page.locator(".hljs-number")).to_have_count(60)
    assert page.evaluate("getSelection().toString()") == "Some"
    button = page.get_by_label("Copy the code")
    expect(button).to_be_in_viewport(ratio=0.9)
    button.hover()
    page.mouse.down()
    emit("y = 2\n" * 9)
    page.wait_for_timeout(300)  # A slow click, in which the reply would be drawn several times.
    page.mouse.up()
    expect(button).to_have_attribute("data-outcome", "Copied")
    expect(page.locator(".hljs-number")).to_have_count(69)
    assert copied(page, button) == ("x = 1\n" * 60 + "y = 2\n" * 9).strip()
    press(page, "Stop")


def test_the_libraries_come_with_their_licences_under_a_strict_policy(server):
    for library in ("markdown-it", "highlight", "temml"):
        assert "Copyright" in server.http.get(f"/static/{library}/LICENSE").text
    policy = server.http.get("/").headers["content-security-policy"]
    assert "default-src 'self'" in policy
    assert "unsafe" not in policy
