"""Shortcuts, and where the focus goes."""

from playwright.sync_api import expect

from tests.clients.page.using import ask, expect_turns, message_box, new_chat, press, reply, say


def test_shortcuts_reach_the_search_the_message_and_a_new_chat(page):
    ask(page, "One?")
    press(page, "Chats")
    page.keyboard.press("Control+k")
    expect(page.get_by_label("Search the conversations")).to_be_focused()
    page.keyboard.press("Shift+Escape")
    expect(message_box(page)).to_be_focused()
    page.keyboard.press("Control+Shift+O")
    expect_turns(page)
    expect(message_box(page)).to_be_focused()


def test_escape_leaves_only_an_untouched_edit_and_the_focus_goes_back(page):
    edit = ask(page, "One?").get_by_role("button", name="Edit")
    box = page.get_by_label("Edited text")
    edit.press("Enter")
    box.press("Escape")
    expect(edit).to_be_focused()
    edit.press("Enter")
    box.fill("Mine.")
    box.press("Escape")
    expect(box).to_have_value("Mine.")
    page.get_by_role("button", name="Cancel").press("Enter")
    expect(edit).to_be_focused()


def test_no_button_brings_up_a_touch_screens_keyboard(phone):
    phone.evaluate("""() => {
        window.matchMedia = () => ({ matches: true });  // Firefox's driver sets no coarse pointer.
        document.activeElement.blur();
    }""")
    press(phone, "A date, by regex")
    reply(phone)
    expect(message_box(phone)).not_to_be_focused()
    press(phone, "Turn the format off")
    expect(message_box(phone)).not_to_be_focused()
    new_chat(phone)
    expect(message_box(phone)).not_to_be_focused()


def test_escape_in_another_field_leaves_the_reply_running(page):
    say(page, "Endless!")
    expect(page.locator(".assistant .body")).to_contain_text("mill")
    page.get_by_label("System prompt").press("Escape")
    page.locator(".user").get_by_role("button", name="Edit").press("Enter")
    page.get_by_label("Edited text").fill("Changed")
    page.keyboard.press("Escape")
    search = page.get_by_label("Search the conversations")
    search.fill("nothing")
    search.press("Escape")
    expect(search).to_have_value("")
    search.press("Escape")
    expect(message_box(page)).to_be_focused()
    words = len(page.locator(".assistant .body").inner_text().split())
    expect(page.locator(".assistant .body")).to_contain_text("mill " * (words + 2))
    expect(page.locator(".assistant")).to_have_attribute("aria-busy", "true")
    page.keyboard.press("Escape")
    expect(reply(page)).to_contain_text("stopped")
