"""The page with a real model, and another page's fetch. The rest is in `page/`."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.clients.page.using import ask, new_chat, open_tab, pick, press, reply, watched_context
from tests.clients.test_snippets import aimed, assert_stops, snippets
from tests.pdfs import line, pdf


@pytest.fixture
def page(browser, server):
    server.load("chat")
    with watched_context(browser) as context:
        page = open_tab(context, server.url)
        pick(page, "chat")
        page.get_by_label("Temperature").fill("0")
        yield page


def test_a_chat_remembers_and_shows_its_figures_and_tokens(page):
    ask(page, "My name is Ines.")
    answer = ask(page, "What is my name?")
    expect(answer).to_contain_text("Ines")
    expect(answer).to_contain_text("tokens/s")
    press(answer, "Probabilities")
    assert answer.locator(".shaded").inner_text() == answer.locator(".body").inner_text()


def test_a_question_about_a_pdf_is_answered_from_it(page, tmp_path):
    pages = line("The mill was built in 1742."), line("The name of the miller is Ines Costa.")
    (tmp_path / "mill.pdf").write_bytes(pdf(*pages))
    page.locator("#files").set_input_files(tmp_path / "mill.pdf")
    expect(ask(page, "What is the name of the miller?")).to_contain_text("Ines Costa")
    expect(ask(page, "When was the mill built?")).to_contain_text("1742")


def test_each_example_works_in_one_click(page):
    shown = []
    for index in range(3):
        page.locator("#examples button").nth(index).click()
        shown.append(reply(page).locator("code").inner_text())
        new_chat(page)
        expect(page.get_by_label("Reply format")).to_have_value("")
    assert json.loads(shown[0])["age"] == 34
    assert len(set(json.loads(shown[1]))) == 3
    assert shown[2].startswith("1969-")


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
