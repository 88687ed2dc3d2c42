"""A second tab changes neither what the first has typed nor what it shows."""

from playwright.sync_api import expect

from tests.clients.page.using import (
    ask,
    expect_titles,
    expect_turns,
    message_box,
    open_tab,
    pick,
    press,
    reply,
)


def front(page):
    page.bring_to_front()
    return page


def test_each_tab_keeps_its_draft_and_a_closed_tabs_draft_is_offered(page, context):
    ask(page, "One?")
    message_box(page).fill("From the first")
    other = open_tab(context, page.url)
    expect(message_box(other)).to_have_value("From the first")
    message_box(other).fill("From the second")
    expect(other.locator("#other-drafts")).to_have_text("Other draft: From the first")
    message_box(front(page)).press_sequentially(" tab")
    for tab, text in [(page, "From the first tab"), (other, "From the second")]:
        expect(message_box(front(tab))).to_have_value(text)
        tab.reload()
        expect(message_box(tab)).to_have_value(text)
    ask(other, "Two?")
    expect_turns(front(page), "One?", "First.", "Two?", "Second.")
    expect(message_box(page)).to_have_value("From the first tab")
    page.close()
    press(front(other), "Other draft: From the first tab")
    press(other, "Send")
    expect(other.locator(".user .body").last).to_have_text("From the first tab")
    other.reload()
    expect(reply(other)).to_be_visible()
    expect(message_box(other)).to_have_value("")
    expect(other.locator("#other-drafts button")).to_have_count(0)


def test_a_draft_that_another_tab_sends_as_it_is_does_not_stay(page, context):
    message_box(page).fill("One?")
    other = open_tab(context, page.url)
    press(other, "Send")
    expect_turns(front(page), "One?", "First.")
    expect(message_box(page)).to_have_value("")


def test_a_file_that_another_tab_removes_stays_in_this_ones_draft(page, context, tmp_path):
    (tmp_path / "a.txt").write_text("Two?")
    page.locator("#files").set_input_files(tmp_path / "a.txt")
    expect(page.locator("#attached .chip")).to_have_count(1)
    other = open_tab(context, page.url)
    press(other, "Remove a.txt")
    expect(other.locator("#other-drafts")).to_have_text("Other draft: files")
    front(page).reload()
    expect(ask(page, "Read.")).to_contain_text("Second.")


def test_versions_and_edits_in_another_tab_leave_the_view(page, context):
    ask(page, "One?")
    other = open_tab(context, page.url)
    pick(other, "other")
    press(other, "Regenerate")
    expect_turns(other, "One?", "Another view.")
    press(other.locator(".user"), "Edit")
    other.get_by_label("Edited text").fill("Half an edit")
    expect(front(page).locator("#other-drafts")).to_have_text("Other draft: an edit")
    expect(page.get_by_label("Edited text")).to_have_count(0)
    for _ in ("before a reload", "after it"):
        expect(reply(page).locator(".versions")).to_contain_text("1/2")
        expect(reply(page).locator(".body")).to_have_text("First.")
        page.reload()
    expect(front(other).get_by_label("Edited text")).to_have_value("Half an edit")
    expect(reply(other).locator(".body")).to_have_text("Another view.")


def test_each_tab_keeps_its_own_text_in_tokens(page, context):
    press(page, "Tokens")
    page.get_by_role("textbox", name="Text").fill("Mine")
    other = open_tab(context, page.url)
    press(other, "Tokens")
    other.get_by_role("textbox", name="Text").fill("Theirs")
    press(other, "Tokens")
    message_box(other).fill("Heard")
    expect_titles(front(page), "Heard")
    expect(page.get_by_role("textbox", name="Text")).to_have_value("Mine")
