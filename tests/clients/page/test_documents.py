"""Attached, pasted and dropped PDFs and text files."""

import base64
import json
import sys

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.clients.page.using import (
    HOSTILE,
    ask,
    copied_request,
    expect_titles,
    expect_turns,
    manage,
    message_box,
    open_tab,
    pick,
    press,
    reply,
    say,
)
from tests.clients.test_snippets import output_of
from tests.pdfs import FIGURE, SCAN, line, pdf

GIVE = """(node, [type, name]) => {
    const given = { types: ["Files"], files: [new File(["Two?"], name)] };
    const event = new Event(type, { bubbles: true });
    node.dispatchEvent(Object.assign(event, { clipboardData: given, dataTransfer: given }));
}"""


@pytest.fixture
def attach(tmp_path):
    def attach(page, files):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        page.locator("#files").set_input_files([tmp_path / name for name in files])

    return attach


def files_in(message):
    files = [part["file"] for part in message["content"] if part["type"] == "file"]
    return {own["filename"]: base64.b64decode(own["file_data"].partition(",")[2]) for own in files}


def expect_chips(page, within, *names):
    expect(page.locator(f"{within} .chip bdi:visible")).to_have_text(list(names))


def test_files_survive_reloads_and_reach_a_model_that_cannot_see(page, attach, received, tmp_path):
    kept = {"a.pdf": pdf(line("Two?")), "code.ts": "// Größe\n".encode() * 200}
    attach(page, kept | {"removed.txt": b"One?"})
    press(page, "Remove removed.txt")
    page.reload()
    expect_chips(page, "#attached", *kept)
    expect(page.locator(".chip small")).to_have_text(["4 kB", "3 kB"])
    expect(ask(page, "Read these.")).to_contain_text("Second.")
    sent = received()
    assert files_in(sent["messages"][0]) == kept
    page.reload()
    expect_chips(page, ".user", *kept)
    expect_chips(page, "#attached")
    press(reply(page), "Request")
    assert json.loads(copied_request(page, "JSON")) == sent
    python = output_of(sys.executable, "-c", copied_request(page, "Python"))
    assert (python, received()) == ("Second.\n", sent)
    curl = output_of("sh", "-c", copied_request(page, "curl"))
    assert (curl.split()[-1], received()) == ("[DONE]", sent)


@pytest.mark.parametrize("event", ["paste", "drop"])
def test_a_file_is_pasted_or_dropped_and_its_name_stays_text(page, received, downloaded, event):
    page.locator("body").evaluate(GIVE, [event, HOSTILE])
    expect_chips(page, "#attached", HOSTILE)
    press(page, "Send")
    expect(reply(page)).to_contain_text("Second.")
    expect_chips(page, ".user", HOSTILE)
    expect(page.locator("#panes img")).to_have_count(0)
    assert files_in(received()["messages"][0]) == {HOSTILE: b"Two?"}
    manage(page, HOSTILE)
    text = downloaded(page, "Export as Markdown").read_text()
    assert text.count("<") == text.count("\\<") == 2
    assert "\\[a\\](javascript:alert(1)) $(exit 1)](data:text/plain;base64,VHdvPw==)" in text


def test_files_stay_through_retries_edits_and_an_export(page, attach, received, downloaded):
    files = {"a.txt": b"One?", "b.pdf": pdf(line("Two?"))}
    attach(page, files)
    ask(page, "Read.")
    pick(page, "other")
    press(page, "Regenerate")
    expect_turns(page, "Read.", "Another view.")
    assert files_in(received()["messages"][0]) == files
    press(page.locator(".user"), "Edit")
    press(page, "Remove b.pdf")
    attach(page, {"draft.txt": b"Later"})
    expect_chips(page, "#attached", "draft.txt")
    exported = downloaded(page, "Export all")
    page.locator("#import-file").set_input_files(exported)
    expect_titles(page, "Read.", "Read.")
    page.reload()
    expect_chips(page, "#attached", "draft.txt")
    expect_chips(page, ".editor", "a.txt")
    pick(page, "chat")
    press(page, "Save and send")
    expect_turns(page, "Read.", "First.")
    assert files_in(received()["messages"][0]) == {"a.txt": b"One?"}
    press(page.locator(".user"), "Previous version")
    expect_chips(page, ".user", *files)


def test_each_file_that_cannot_be_sent_is_named_and_the_others_stay(page, attach):
    refused = {
        "a.docx": (b"PK\3\4\0\0", "is not a PDF, an image or text in UTF-8"),
        "wide.txt": ("Hello".encode("utf-16"), "is not a PDF"),
        "latin.csv": ("Größe".encode("latin-1"), "is not a PDF"),
        "empty.txt": (b"", "is empty"),
        "huge.pdf": (b"%PDF-".ljust(12_590_000), "is too large: 12.6 MB, and the server's max"),
    }
    attach(page, {name: own[0] for name, own in refused.items()} | {"Makefile": b"all:"})
    for name, (_, words) in refused.items():
        expect(page.get_by_role("alert")).to_contain_text(f"{name} {words}")
    expect_chips(page, "#attached", "Makefile")


def test_the_largest_file_is_sent_and_gives_way_to_the_next(page, attach, received):
    attach(page, {"large.pdf": pdf(line("Two?") + " " * 12_577_000), "more.txt": b"mill " * 1000})
    say(page, "Read.")
    expect(page.get_by_role("alert")).to_contain_text("come to 12.6 MB, and there is room for 12.5")
    expect(message_box(page)).to_have_value("Read.")
    press(page, "Remove more.txt")
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(ask(page, "Read.")).to_contain_text("Second.")
    press(reply(page), "Request")
    expect(page.locator("#snippet")).to_contain_text("(copied whole)")
    press(page, "Close")
    attach(page, {"more.txt": b"mill " * 600})
    expect(ask(page, "One?")).to_contain_text("no room in the request for large.pdf")
    assert received()["messages"][0]["content"][0]["text"] == "[large.pdf omitted]"


def test_the_limit_is_the_servers_own(context, serve, attach):
    with serve(max_body_size="100KB") as server:
        page = open_tab(context, server.url)
        attach(page, {"a.txt": b"a" * 80_000})
        expect(page.get_by_role("alert")).to_contain_text("max_body_size has room for 73 kB")
        say(page, "a" * 100_000)
        expect(page.get_by_role("alert")).to_contain_text("text comes to 101 kB")
    with serve(port=server.url.rpartition(":")[2], max_body_size="20MB"):
        expect(page.get_by_role("alert")).to_have_count(0)
        attach(page, {"large.pdf": pdf(line("Two?") + " " * 14_000_000)})
        expect(ask(page, "Read.")).to_contain_text("Second.")


def test_files_that_are_added_during_an_edit_go_to_the_edit(page, received, tmp_path, downloaded):
    ask(page, "Read.")
    press(page.locator(".user"), "Edit")
    page.get_by_label("Edited text").evaluate(GIVE, ["paste", "pasted.txt"])
    page.locator(".assistant").evaluate(GIVE, ["drop", "dropped.txt"])
    message_box(page).evaluate(GIVE, ["paste", "draft.txt"])
    Image.new("L", (64, 64)).save(tmp_path / "a.png")
    with page.expect_file_chooser() as chooser:
        press(page, "Attach a file to the edit")
    chooser.value.set_files(tmp_path / "a.png")
    expect(page.locator(".editor img")).to_have_count(1)
    expect_chips(page, ".editor", "pasted.txt", "dropped.txt")
    expect_chips(page, "#attached", "draft.txt")
    press(page, "Remove dropped.txt")
    pick(page, "sees")
    press(page, "Save and send")
    expect_turns(page, "Read.", "Seen.")
    assert list(files_in(received()["messages"][0])) == ["pasted.txt"]
    assert "dropped.txt" not in downloaded(page, "Export all").read_text()
    press(reply(page), "Edit")
    page.get_by_label("Edited text").evaluate(GIVE, ["paste", "b.txt"])
    expect(page.get_by_role("alert")).to_contain_text("A reply cannot have files")


def test_a_file_that_the_server_refuses_is_named_then_and_later(page, attach):
    page.get_by_label("System prompt").fill("Be brief.")
    attach(page, {"fine.txt": b"Fine", "cut.pdf": pdf(line("Two?"))[:40]})
    expect(ask(page, "Read.")).to_contain_text("cut.pdf: the PDF is damaged")
    expect(ask(page, "One?")).to_contain_text("cut.pdf could not be read, and was left out")
    attach(page, {"scan.pdf": pdf(SCAN)})
    expect(ask(page, "Read.")).to_contain_text("scan.pdf: The PDF has only pictures")


def test_what_a_model_missed_is_told_in_words(page, attach, tmp_path):
    attach(page, {"a.pdf": pdf(line("Two?") + FIGURE, SCAN, SCAN)})
    figures = ask(page, "Read.").locator(".figures")
    expect(figures).to_contain_text("did not see scanned pages 2, 3 of a.pdf")
    expect(figures).to_contain_text("did not see the pictures in a.pdf")
    expect(figures).not_to_contain_text("messages[")
    pick(page, "sees")
    expect(page.locator("#model-state")).to_contain_text("sees images")
    Image.new("L", (64, 64)).save(tmp_path / "b.png")
    page.locator("#files").set_input_files(tmp_path / "b.png")
    expect(ask(page, "And now?")).to_contain_text("Seen.")
    expect(figures).not_to_contain_text("did not see scanned")
    expect(figures).not_to_contain_text("messages[")


def test_a_long_name_leaves_its_button_on_a_phone(phone, attach):
    attach(phone, {f"{'mill' * 50}.txt": b"One?"})
    expect(phone.locator(".chip .remove")).to_be_in_viewport(ratio=1)
    assert phone.locator("#attached").evaluate("(row) => row.scrollWidth <= row.clientWidth")
