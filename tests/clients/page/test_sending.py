"""Sending, stopping, formats and examples. Nothing that was typed is lost."""

from playwright.sync_api import expect

from tests.clients.page.using import (
    ask,
    expect_turns,
    message_box,
    new_chat,
    press,
    reply,
    say,
)
from tests.clients.test_snippets import assert_stops


def test_enter_sends_and_shift_enter_starts_a_line(page, received):
    expect(message_box(page)).to_be_focused()
    for key in ("a", "Shift+Enter", "b", "Enter"):
        page.keyboard.press(key)
    expect(reply(page)).to_contain_text("in the prompt")
    assert received()["messages"] == [{"role": "user", "content": "a\nb"}]
    expect(message_box(page)).to_have_value("")


def test_a_double_click_on_send_does_not_stop_the_reply(page, server):
    message_box(page).fill("Endless!")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".assistant .body")).to_contain_text("mill")
    place = page.get_by_role("button", name="Send").bounding_box()
    page.mouse.click(place["x"] + 2, place["y"] + 2)  # A slow one.
    words = len(page.locator(".assistant .body").inner_text().split())
    expect(page.locator(".assistant .body")).to_contain_text("mill " * (words + 2))
    expect(page.locator(".assistant")).to_have_attribute("aria-busy", "true")
    press(page, "Stop")
    expect(reply(page)).to_contain_text("stopped")
    assert_stops(server)


def test_a_message_sent_too_early_waits_in_its_box_and_escape_stops_the_reply(page, server):
    say(page, "Endless!")
    expect(page.locator(".assistant .body")).to_contain_text("mill")
    say(page, "Next")
    expect(page.get_by_role("alert")).to_contain_text("still being written")
    page.keyboard.press("Escape")
    expect(reply(page)).to_contain_text("stopped")
    expect(message_box(page)).to_have_value("Next")
    assert_stops(server)


def test_a_wrong_setting_is_named_and_the_message_stays_in_its_box(page):
    page.get_by_label("Reply format").select_option("JSON")
    page.get_by_label("JSON schema").fill("{")
    say(page, "One?")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    page.get_by_label("Reply format").select_option("Regex")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("regular expression is empty")
    page.get_by_label("Temperature").fill("3")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("Temperature")
    expect(message_box(page)).to_have_value("One?")
    expect_turns(page)


def test_a_refused_message_is_kept_and_can_be_tried_again(page):
    page.get_by_label("Reply format").select_option("JSON")
    page.get_by_label("JSON schema").fill('{"type": "strng"}')
    expect(ask(page, "One?").get_by_role("alert")).to_contain_text("cannot be enforced")
    message_box(page).fill("Typed since")
    page.reload()
    press(page, "Turn the format off")
    press(page, "Try again")
    expect_turns(page, "One?", "First.")
    expect(reply(page).locator(".versions")).to_be_hidden()
    expect(message_box(page)).to_have_value("Typed since")


def test_an_example_leaves_the_draft_and_ones_own_schema(page):
    page.get_by_label("Reply format").select_option("JSON")
    page.get_by_label("JSON schema").fill('{"const": "mine"}')
    message_box(page).fill("My own question")
    page.get_by_role("button", name="Three different colours").dblclick()
    expect(reply(page).locator("code")).to_contain_text("gold")
    expect(message_box(page)).to_have_value("My own question")
    page.get_by_label("JSON schema").fill('{"const": "changed"}')
    for schema in ('{"const": "mine"}', '{"const": "changed"}'):
        press(page, "Bring back the other schema")
        expect(page.get_by_label("JSON schema")).to_have_value(schema)


def test_an_example_that_cannot_be_sent_changes_nothing(page):
    page.get_by_label("Reply format").select_option("JSON")
    page.get_by_label("JSON schema").fill('{"const": "mine"}')
    page.get_by_label("Temperature").fill("3")
    press(page, "A note as JSON")
    expect(page.get_by_role("alert")).to_contain_text("Temperature")
    expect(page.get_by_label("JSON schema")).to_have_value('{"const": "mine"}')


def test_a_format_is_visible_while_it_is_on(phone, received):
    sign = phone.get_by_role("button", name="Format: regex")
    press(phone, "A date, by regex")
    expect(reply(phone).locator("code")).to_have_text("1969-07-20")
    expect(sign).to_be_in_viewport()
    new_chat(phone)
    expect(sign).to_be_hidden()
    phone.go_back()
    sign.click()
    expect(phone.get_by_label("Regular expression")).to_be_focused()
    press(phone, "Settings")
    press(phone, "Turn the format off")
    expect(sign).to_be_hidden()
    ask(phone, "One?")
    assert "response_format" not in received()
