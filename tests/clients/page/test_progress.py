"""How far a long prompt has been read."""

import re

from playwright.sync_api import expect

from tests.clients.page.using import ask, hold_replies, open_tab, reply, say

WATCH_FOR_BAR = """() => {
    window.sawBar = false;
    const look = () => (sawBar ||= document.querySelector("article progress:not([hidden])"));
    new MutationObserver(look).observe(document.body, { subtree: true, attributes: true });
}"""


def progress(processed, time_left_ms):
    return {"total": 5000, "cache": 1000, "processed": processed, "time_left_ms": time_left_ms}


def test_a_long_prompt_shows_its_share_and_the_time_left_in_every_tab(page, context):
    emit = hold_replies(page)
    say(page, "One?")
    figures, bar = page.locator(".assistant .figures"), page.locator(".assistant progress")
    emit(prompt_progress=progress(1000, None))
    expect(figures).to_have_text("Reading the prompt: 1,000 of 5,000 tokens")
    emit(prompt_progress=progress(2000, 300_000))
    expect(figures).to_have_text("Reading the prompt: 2,000 of 5,000 tokens, about 5 min left")
    expect(bar).to_have_js_property("position", 0.4)
    expect(open_tab(context, page.url).locator(".assistant")).to_contain_text("2,000 of 5,000")
    page.bring_to_front()
    emit(prompt_progress=progress(3000, 30_000))
    expect(figures).to_contain_text(re.compile(r"about 2\d s left"))  # It runs down from 30.
    emit("Read.")
    expect(bar).to_be_hidden()
    emit(line="data: [DONE]")
    expect(reply(page)).not_to_contain_text("Reading the prompt")


def test_a_short_prompt_shows_none(page, received):
    ask(page, "One?")
    assert received()["return_progress"] is True
    page.evaluate(WATCH_FOR_BAR)
    emit = hold_replies(page)
    say(page, "Two?")
    emit(prompt_progress=progress(4900, 10))
    page.wait_for_timeout(1500)  # A first token can be late, with next to nothing left to read.
    emit("Read.")
    expect(page.locator(".assistant .body").last).to_have_text("Read.")
    assert not page.evaluate("sawBar")
