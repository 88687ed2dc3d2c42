"""The list, and what can be done to a turn."""

import json
import re
import sys

from playwright.sync_api import expect

from tests.clients.page.script import MARKDOWN
from tests.clients.page.using import (
    HOSTILE,
    ask,
    copied,
    copied_request,
    expect_titles,
    expect_turns,
    manage,
    new_chat,
    pick,
    press,
    reply,
    say,
)
from tests.clients.test_snippets import assert_stops, output_of


def test_conversations_are_listed_renamed_searched_and_deleted(page):
    ask(page, "One?")
    new_chat(page)
    ask(page, "Two?")
    expect_titles(page, "Two?", "One?")
    manage(page, "One?")
    page.get_by_label("Title", exact=True).fill(HOSTILE)
    page.keyboard.press("Enter")
    page.get_by_role("link", name=HOSTILE).click()
    expect_turns(page, "One?", "First.")
    page.go_back()
    expect_turns(page, "Two?", "Second.")
    page.get_by_label("Search the conversations").fill("two")
    expect_titles(page, "Two?")
    manage(page, "Two?")
    press(page, "Delete…")
    press(page, "Delete for good")
    expect(page.locator("#welcome")).to_be_visible()
    page.reload()
    expect_titles(page, HOSTILE)


def test_a_title_changes_only_when_it_is_confirmed(page):
    ask(page, "One?")
    for leave in (lambda: page.keyboard.press("Escape"), lambda: press(page, "Cancel")):
        manage(page, "One?")
        page.keyboard.type("Hal")
        leave()
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect_titles(page, "One?")
    manage(page, "One?")
    page.keyboard.type("Whole")
    press(page, "Done")
    expect_titles(page, "Whole")


def test_the_search_reads_conversations_that_are_not_open(page):
    ask(page, "One?")
    new_chat(page)
    ask(page, "Two?")
    page.reload()
    page.get_by_label("Search the conversations").fill("FIRST")
    expect_titles(page, "One?")
    page.get_by_role("link", name="One?").click()
    expect_turns(page, "One?", "First.")


def test_an_export_can_be_read_and_imported(page, downloaded):
    ask(page, "Markdown!")
    manage(page, "Markdown!")
    text = downloaded(page, "Export as Markdown").read_text()
    assert text == f"# Markdown!\n\n## You\n\nMarkdown!\n\n## chat\n\n{MARKDOWN}\n"
    exported = downloaded(page, "Export as JSON")
    press(page, "Done")
    page.locator("#import-file").set_input_files(exported)
    expect_titles(page, "Markdown!", "Markdown!")
    everything = json.loads(downloaded(page, "Export all").read_text())
    assert (everything["format"], everything["version"]) == ("tokenmill-conversations", 3)
    assert everything["conversations"] == json.loads(exported.read_text())["conversations"] * 2


def test_a_file_that_cannot_be_imported_adds_nothing(page, tmp_path):
    head = {"format": "tokenmill-conversations", "version": 2}
    turn = {"id": "a", "parent": None, "role": "user", "text": "", "files": []}

    def export(fields=(), file=None, **parts):
        stored = {"f": {"name": "a.pdf", **file}} if file else {}
        one = {"fields": {"leaf": "a", **dict(fields)}, "turns": [turn | parts], "files": stored}
        return json.dumps(head | {"conversations": [one]})

    damaged = [
        export(parent="a"),
        export(role="assistant"),
        export(request="{"),
        export(tokens=[{}]),
        export({"leaf": "b"}),
        export({"format": "xml"}),
        export({"setAside": {}}),
        export({"draft@a": 1}),
        export(omitted="f"),
        export(files=["missing"]),
        export(file={"url": "data:application/pdf;base64,"}),
        export(file={"url": "data:text/html;base64,", "size": 0}),
        json.dumps(head | {"version": 1, "conversations": [None, {"fields": {}, "turns": 1}]}),
    ]
    cases = [
        ("{", "not an export"),
        (json.dumps(head | {"version": 4}), "newer Tokenmill"),
        *((text, "damaged") for text in damaged),
    ]
    for number, (text, words) in enumerate(cases):
        file = tmp_path / f"{number}.json"
        file.write_text(text)
        page.locator("#import-file").set_input_files(file)
        expect(page.get_by_role("alert")).to_contain_text(re.compile(f"{file.name} .*{words}"))
    expect_titles(page)


def test_an_edited_question_is_asked_again_and_the_old_branch_is_kept(page, received):
    ask(page, "One?")
    ask(page, "More.")
    press(page.locator(".user").first, "Edit")
    expect(page.get_by_label("Edited text")).to_be_focused()
    page.get_by_label("Edited text").fill("Two?")
    page.keyboard.press("Enter")
    expect_turns(page, "Two?", "Second.")
    assert received()["messages"] == [{"role": "user", "content": "Two?"}]
    press(page, "Previous version")
    expect_turns(page, "One?", "First.", "More.", "First.")
    expect(page.get_by_label("Previous version").first).to_be_focused()


def test_an_edited_reply_is_what_the_model_reads_next(page, received):
    press(ask(page, "One?"), "Edit")
    page.get_by_label("Edited text").fill("Mine.")
    press(page, "Save")
    expect(reply(page)).to_contain_text("edited by you")
    ask(page, "Two?")
    assert [message["content"] for message in received()["messages"]] == ["One?", "Mine.", "Two?"]


def test_a_reply_is_regenerated_by_the_picked_model_and_each_names_its_own(page, server):
    ask(page, "One?")
    pick(page, "other")
    press(page, "Regenerate")
    expect_turns(page, "One?", "Another view.")
    expect(reply(page).locator(".model")).to_have_text("other")
    expect(reply(page).locator(".versions")).to_contain_text("2/2")
    press(page, "Previous version")
    expect_turns(page, "One?", "First.")
    expect(reply(page).locator(".model")).to_have_text("chat")


def test_a_reply_and_its_code_can_be_copied_and_it_can_be_seen_raw(page):
    answer = ask(page, "Markdown!")
    expect(answer.locator("strong")).to_have_text("Bold")
    assert copied(page, answer.get_by_role("button", name="Copy", exact=True)) == MARKDOWN
    page.evaluate("delete Navigator.prototype.clipboard")  # As over HTTP from another machine.
    assert copied(page, answer.get_by_label("Copy the code")) == "x = 1"
    press(answer, "Raw")
    assert answer.locator(".body").inner_text() == MARKDOWN


def test_reasoning_is_folded(page):
    answer = ask(page, "Think!")
    expect(answer.locator(".thoughts")).to_be_hidden()
    answer.get_by_text("Reasoning").click()
    assert answer.locator(".thoughts").inner_text() == "Let me see now."
    expect(answer.locator(".body")).to_have_text("So.")


def test_a_reply_goes_on_behind_another_conversation_until_its_own_is_deleted(page, server):
    say(page, "Endless!")
    expect(page.locator(".assistant .body")).to_contain_text("mill")
    new_chat(page)
    ask(page, "One?")
    expect(page.get_by_role("link", name="Endless!")).to_contain_text("writing")
    manage(page, "Endless!")
    press(page, "Delete…")
    press(page, "Delete for good")
    assert_stops(server)
    page.reload()
    expect_titles(page, "One?")


def test_a_copied_request_is_the_one_that_was_sent(page, received):
    page.get_by_label("System prompt").fill(f"{HOSTILE}\nEND\n\\n 🌾")
    page.get_by_label("Seed").fill("9007199254740993")
    ask(page, "One?")
    page.get_by_label("Reply format").select_option("JSON")
    page.get_by_label("JSON schema").fill('{"const": 4, "unit": 3}')
    expect(ask(page, "Two?")).to_contain_text("unit")
    sent = received()
    assert (sent["truncation"], sent["seed"]) == ("auto", 9007199254740993)
    page.get_by_label("Temperature").fill("1.5")
    page.reload()
    press(reply(page), "Request")
    assert json.loads(copied_request(page, "JSON")) == sent
    python = output_of(sys.executable, "-c", copied_request(page, "Python"))
    assert (python, received()) == ("4\n", sent)
    curl = output_of("sh", "-c", copied_request(page, "curl"))
    assert (curl.split()[-1], received()) == ("[DONE]", sent)


def test_the_next_request_is_shown_as_it_is_then_sent(page, received):
    ask(page, "One?")
    page.get_by_label("Message", exact=True).fill("Two?")
    press(page, "Show the next request")
    shown = json.loads(copied_request(page, "JSON"))
    press(page, "Close")
    ask(page, "Two?")
    assert received() == shown


def test_the_first_message_asks_the_browser_to_keep_the_database(page):
    page.evaluate("() => { window.asked = 0; navigator.storage.persist = async () => ++asked; }")
    ask(page, "One?")
    ask(page, "Two?")
    assert page.evaluate("asked") == 1
