"""Probabilities, right-to-left text and small screens."""

import math

from playwright.sync_api import expect

from tests.clients.page.script import HEBREW
from tests.clients.page.using import ask, manage, message_box, pick, press, say
from tests.live import wait_until

# The left edge of each of some characters in an element's text.
LEFT_EDGES = """(node, characters) => characters.map((character) => {
    const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
    while (walker.nextNode() && !walker.currentNode.data.includes(character));
    const [text, range] = [walker.currentNode, new Range()];
    range.setStart(text, text.data.indexOf(character));
    range.setEnd(text, text.data.indexOf(character) + 1);
    return range.getBoundingClientRect().left;
})"""
OVERFLOWING = """() => [...document.querySelectorAll("html, body *:not(h1 *, select *)")]
    .filter((node) => node.checkVisibility() && !node.matches(".unseen"))
    .filter((node) => {
        const scrolls = getComputedStyle(node).overflowX === "auto";
        return node.getBoundingClientRect().right > innerWidth + 1
            || (scrolls && node.scrollWidth > node.clientWidth + 1);
    }).map((node) => node.outerHTML.slice(0, 80))"""


def test_probabilities_are_read_by_touch_and_by_keyboard(phone, browser, server, received):
    pick(phone, "random")
    press(phone, "Settings")
    phone.get_by_label("Temperature").fill("0")
    phone.get_by_label("Reply format").select_option("Regex")
    phone.get_by_label("Regular expression").fill("[a-z]{12}")
    press(phone, "Settings")
    press(ask(phone, "Go."), "Probabilities")
    body = received() | {"stream": False, "stream_options": None}
    [choice] = server.http.post("/v1/chat/completions", json=body).json()["choices"]
    tokens = choice["logprobs"]["content"]

    def expect_read(token):
        words = f"{token['token']} {100 * math.exp(token['logprob']):.1f}%"
        expect(phone.locator(".readout .chosen")).to_have_text(words)
        expect(phone.locator(".readout")).to_be_in_viewport()
        others = [other for other in token["top_logprobs"] if other["token"] != token["token"]]
        expect(phone.locator(".readout .other")).to_have_count(len(others))

    for key, index in [("ArrowRight", 1), ("End", -1), ("ArrowLeft", -2), ("Home", 0)]:
        phone.keyboard.press(key)
        expect_read(tokens[index])
    fourth = phone.get_by_role("listbox").get_by_role("option").nth(3)
    if browser.browser_type.name == "chromium":
        fourth.tap()
    else:  # Playwright sends no touches to a stock Firefox.
        fourth.click()
    expect_read(tokens[3])


def test_right_to_left_text_is_in_order(page):
    def assert_in_order(node):
        edges = node.evaluate(LEFT_EDGES, ["ש", "ע", "ז", "l", "T", "!"])
        assert edges == sorted(edges, reverse=True)

    answer = ask(page, f"{HEBREW}\nHebrew!")
    assert_in_order(page.locator(".user .body"))
    assert_in_order(answer.locator(".body"))
    expect(answer.locator("ul")).to_have_css("direction", "rtl")
    expect(answer.get_by_text("And English.")).to_have_css("direction", "ltr")
    press(answer, "Probabilities")
    assert answer.get_by_role("listbox").inner_text().startswith(HEBREW)
    assert_in_order(answer.get_by_role("listbox"))
    page.keyboard.press("ArrowLeft")
    expect(answer.get_by_role("option", selected=True)).to_have_text("ל")
    message_box(page).fill(HEBREW)
    expect(message_box(page)).to_have_css("direction", "rtl")


def test_every_view_fits_a_small_screen_and_long_json_wraps(phone):
    def assert_fits():
        assert phone.evaluate(OVERFLOWING) == []
        assert phone.evaluate("document.documentElement.scrollHeight") == 640

    press(phone, "Settings")
    phone.get_by_label("Reply format").select_option("JSON")
    assert_fits()
    press(phone, "Settings")
    answer = ask(phone, "Json!")
    expect(answer.locator("code")).to_contain_text("mill" * 30)
    assert_fits()
    assert phone.locator("#messages").bounding_box()["height"] > 400
    expect(phone.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
    press(answer, "Request")
    assert_fits()
    press(phone, "Close")
    press(phone, "Chats")
    manage(phone, "Json!")
    assert_fits()
    press(phone, "Done")
    phone.get_by_role("link", name="Json!").click()
    expect(answer).to_be_visible()
    press(phone, "Tokens")
    phone.get_by_role("textbox", name="Text").fill("A")
    expect(phone.locator("#tokens td")).to_have_text(["A", "35", "41"])
    assert_fits()


def test_the_figures_read_as_a_person_would_write_them(page):
    figures = {"firstTokenMs": 25558, "replyTokens": 1, "totalMs": 25600, "droppedMessages": 1}
    line = page.evaluate(
        """async (figures) => {
            const { figuresOf } = await import(new URL("static/figures.js", location.href));
            return figuresOf({ figures, text: "A", ending: "stop" }, false);
        }""",
        figures,
    )
    assert line == "first token after 25.6 s · 1 token in 25.6 s · no room for 1 old message"


def test_a_reply_is_followed_until_the_reader_takes_the_least_step_back(phone):
    def left_after_it_grows():
        height = messages.evaluate("(node) => node.scrollHeight")
        wait_until(lambda: messages.evaluate("(node) => node.scrollHeight") > height + 60)
        return messages.evaluate("(node) => node.scrollHeight - node.scrollTop - node.clientHeight")

    messages = phone.locator("#messages")
    say(phone, "Endless!")
    wait_until(lambda: messages.evaluate("(node) => node.scrollTop") > 50)
    message_box(phone).fill("\n" * 8)
    assert left_after_it_grows() < 2
    messages.evaluate("(node) => (node.scrollTop -= 8)")
    assert left_after_it_grows() > 60
    messages.evaluate("(node) => (node.scrollTop = node.scrollHeight)")
    assert left_after_it_grows() < 2


def test_the_tokens_view_fills_the_room_between_the_panels(page):
    page.set_viewport_size({"width": 1920, "height": 1000})
    press(page, "Tokens")
    expect(page.locator("#tokens tr").first).to_be_visible()
    for part in ("#text", "#tokens-view table"):
        assert page.locator(part).bounding_box()["width"] > 700


def test_a_line_break_and_other_tokens_without_width_can_be_clicked(page):
    answer = ask(page, "Lines!")
    press(answer, "Probabilities")
    for index in range(2):
        page.keyboard.press("Home")
        answer.locator(".break").nth(index).click(position={"x": 4, "y": 6})
        expect(answer.locator(".readout .chosen")).to_contain_text("↵")
    answer.locator(".invisible").click()
    expect(answer.locator("[aria-selected=true] .invisible")).to_have_count(1)
