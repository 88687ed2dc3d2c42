"""The page, and another page's fetch, in headless Chromium."""

import json
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.clients.test_snippets import aimed, assert_stops, output_of, snippets
from tests.live import SMOL, running_server

expect.set_options(timeout=120_000)
HOSTILE = """<img src=x onerror="document.title='x'"> it's [a](javascript:alert(1)) $(exit 1)"""


@pytest.fixture
def page(browser, server):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
        page.goto(server.url)
        expect(page.locator("#model option")).not_to_have_count(0)
        page.get_by_label("Model", exact=True).select_option("chat")
        page.get_by_label("Temperature").fill("0")
        yield page
        assert not faults


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def reply(page):
    expect(page.locator(".assistant").last).to_have_attribute("aria-busy", "false")
    return page.locator(".assistant").last


def test_a_chat_remembers_and_shows_its_figures_and_tokens(page):
    say(page, "My name is Ines.")
    reply(page)
    say(page, "What is my name?")
    expect(page.locator(".assistant")).to_have_count(2)
    expect(reply(page)).to_contain_text("Ines")
    expect(reply(page)).to_contain_text("tokens/s")
    reply(page).get_by_text("Tokens, shaded").click()
    assert reply(page).locator(".shaded").inner_text() == reply(page).locator(".body").inner_text()


def test_each_example_works_in_one_click(page):
    shown = []
    for index in range(3):
        page.locator("#examples button").nth(index).click()
        shown.append(reply(page).locator("code").inner_text())
        page.get_by_text("New chat").click()
        expect(page.get_by_label("Reply format")).to_have_value("")
    assert json.loads(shown[0])["age"] == 34
    assert len(set(json.loads(shown[1]))) == 3
    assert shown[2].startswith("1969-")


def test_escape_stops_a_reply(page, server):
    page.get_by_label("Most tokens").fill("")
    page.get_by_label("Reply format").select_option("regex")
    page.get_by_label("Schema or regex").fill("([a-z]{1,9} ){900}")
    say(page, "Go.")
    expect(page.locator(".assistant")).to_contain_text("first token")
    page.keyboard.press("Escape")
    expect(reply(page)).to_contain_text("stopped")
    assert_stops(server)


def test_a_picked_model_loads_and_its_reasoning_is_folded(page):
    page.get_by_label("Model", exact=True).select_option("thinks")
    expect(page.locator("#model-state")).to_contain_text("ready")
    page.get_by_label("Most tokens").fill("9")
    say(page, "Once upon a time")
    expect(reply(page).locator(".thoughts")).to_be_hidden()
    reply(page).get_by_text("Reasoning").click()
    expect(reply(page).locator(".thoughts")).not_to_be_empty()


def test_markdown_becomes_elements_and_nothing_else_does(page):
    text = "# A\n**b** *c* `<d>` 2*3*4\n\n1. e\n   - f\n2. g\n\n"
    text += f"| h |\n|---|\n| i |\n\n{HOSTILE}\n```\n<j>"
    tags = page.evaluate(
        """async (text) => {
            const box = document.createElement("div");
            box.append(...(await import("./static/markdown.js")).markdown(text));
            return [...box.querySelectorAll("*")].map((node) => node.localName).join(" ");
        }""",
        text,
    )
    assert tags == "h2 p strong em code ol li p ul li p li p table tr th tr td p pre code"
    page.get_by_label("Most tokens").fill("5")
    say(page, HOSTILE)
    reply(page)
    assert (page.locator(".user").inner_text(), page.locator("#messages img").count()) == (
        HOSTILE,
        0,
    )


def test_copied_code_runs_and_gives_the_same_reply(page):
    page.get_by_label("System prompt").fill(HOSTILE)
    page.locator("#examples button").first.click()
    shown = reply(page).locator("code").inner_text()

    def copied(label):
        page.get_by_text(label).click()
        return page.evaluate("navigator.clipboard.readText()")

    assert output_of(sys.executable, "-c", copied("Copy as Python")) == f"{shown}\n"
    answer = json.loads(output_of("sh", "-c", copied("Copy as curl")))
    assert answer["choices"][0]["message"]["content"] == shown


def test_errors_come_in_words_and_the_message_is_kept(page):
    page.get_by_label("Reply format").select_option("json")
    for schema, words in [("{", "not JSON"), ('{"type": "strng"}', "cannot be enforced")]:
        page.get_by_label("Schema or regex").fill(schema)
        say(page, "Hi")
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.get_by_label("Message")).to_have_value("Hi")


def test_a_texts_tokens_on_a_narrow_screen(page):
    page.set_viewport_size({"width": 340, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.get_by_role("button", name="Tokens").click()
    page.get_by_role("textbox", name="Text").fill("A mill")
    expect(page.locator("#tokens td")).to_have_text(
        ["A", "49", "41", "mill", "1663", "20 6d 69 6c 6c"]
    )


def test_it_asks_for_the_key(browser, converted):
    with (
        running_server(SMOL, cache_dir=converted, key="right") as server,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(server.url)
        for key, words in [("wrong", "needs a key"), ("right", "refused that key")]:
            expect(page.get_by_role("dialog")).to_contain_text(words)
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
        expect(page.locator("#model-state")).to_contain_text("ready")


def test_fetch_from_another_port_streams_and_stops(browser, server, tmp_path):
    [code] = snippets("javascript").values()
    code = aimed(code, server).replace("stream: true", "stream: true, logit_bias: { 1663: 100 }")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other, browser.new_context() as context:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = context.new_page()
        page.goto(f"http://localhost:{other.server_port}")
        assert " mill" in page.evaluate(f"async () => {{ {code}; return events; }}")
        assert_stops(server)
        other.shutdown()


def test_a_schemas_typos_are_shown_and_its_numbers_are_kept(page):
    page.get_by_label("Reply format").select_option("json")
    page.get_by_label("Seed").fill("9007199254740993")
    page.get_by_label("Schema or regex").fill('{"const": 4, "maximun": 3}')
    page.get_by_text("Copy as Python").click()
    assert "seed=9007199254740993," in page.locator("#snippet").input_value()
    say(page, "Hi")
    expect(reply(page)).to_contain_text("maximun")


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("```a``` b", "<p><code>a</code> b</p>"),
        ("***a*** __b__", "<p><strong><em>a</em></strong> <strong>b</strong></p>"),
        ("a\n|b|\n|-|", "<p>a</p><table><tr><th>b</th></tr></table>"),
        ("[a](https://localhost/b_(c))", 'href="https://localhost/b_(c)"'),
    ],
)
def test_markdown_loses_no_text(page, text, html):
    assert html in page.evaluate(
        """async (text) => (await import("./static/markdown.js")).markdown(text)
            .map((node) => node.outerHTML).join("")""",
        text,
    )
