"""Exports are whole and true, and an import says what it did."""

import json

from playwright.sync_api import expect

from tests.clients.page.using import (
    ask,
    expect_titles,
    manage,
    new_chat,
    open_tab,
    press,
    reply,
    rewrite,
    watched_context,
)

# Together these are more than Chromium holds in a string, or in its blobs.
STORE_MUCH = """async () => {
    const { write } = await import("./static/database.js");
    const url = `data:text/plain;base64,${"bWls".repeat(11_500_000)}`;
    const turn = { id: "t", parent: null, created: 1, role: "user", text: "", files: ["f"] };
    for (let number = 0; number < 12; number++) {
        await write([
            { kind: "files", id: "f", value: { name: "a.txt", size: 1, url } },
            { kind: "turns", id: "t", value: turn },
            { kind: "fields", id: "leaf", value: "t" },
            { kind: "fields", id: "changed", value: number },
        ].map((record) => ({ ...record, conversation: `c${number}` })));
    }
}"""


def test_markdown_closes_what_was_cut_and_says_who_wrote_it(page, downloaded):
    page.get_by_label("Most tokens").fill("8")
    ask(page, "Code!")
    page.get_by_label("Most tokens").fill("")
    rewrite(page, ask(page, "One? \n~~~~\nopen"), "1. Mine:\n   ```\n   a")
    page.get_by_label("Reply format").select_option("Regex")
    page.get_by_label("Regular expression").fill("[0-9-]{10}")
    ask(page, "<!-- ISO date")
    manage(page, "Code!")
    assert downloaded(page, "Export as Markdown").read_text().split("\n\n## ")[1:] == [
        "You\n\nCode!",
        "chat\n\n```py\nx\n```\n\n*(cut at the token limit)*",
        "You\n\nOne? \n~~~~\nopen\n~~~~",
        "chat, edited by you\n\n1. Mine:\n   ```\n   a\n   ```",
        "You\n\n<!-- ISO date\n-->",
        "chat\n\n```\n1969-07-20\n```\n",
    ]


def test_a_reply_that_is_saved_unchanged_stays_the_models(page):
    press(ask(page, "One?"), "Edit")
    press(page, "Save")
    expect(page.get_by_label("Edited text")).to_have_count(0)
    expect(reply(page)).not_to_contain_text("edited by you")


def test_an_import_says_what_it_added(page, downloaded, tmp_path):
    ask(page, "One?")
    new_chat(page)
    ask(page, "Two?")
    exported = downloaded(page, "Export all")
    expect(page.locator("#notice")).to_contain_text("Exported 2 conversations")
    page.get_by_label("Search the conversations").fill("nothing")
    page.locator("#import-file").set_input_files(exported)
    expect(page.locator("#notice-words")).to_have_text(
        f"Added 2 conversations from {exported.name}: “Two?”, “One?”."
    )
    empty = json.loads(exported.read_text()) | {"conversations": []}
    (tmp_path / "empty.json").write_text(json.dumps(empty))
    page.locator("#import-file").set_input_files(tmp_path / "empty.json")
    expect(page.locator("#notice")).to_contain_text("Nothing was added")
    (tmp_path / "cut.json").write_text("\n".join(exported.read_text().split("\n")[:2]))
    page.locator("#import-file").set_input_files(tmp_path / "cut.json")
    expect(page.get_by_role("alert")).to_have_text("cut.json is damaged.")
    expect(page.locator("#notice")).to_be_hidden()
    expect_titles(page, "Two?", "Two?", "One?", "One?")


def test_an_export_that_fails_says_so(page):
    ask(page, "One?")
    page.evaluate("() => { IDBObjectStore.prototype.getAll = () => { throw Error('no disk'); }; }")
    press(page, "Export all")
    expect(page.get_by_role("alert")).to_have_text("Nothing was exported: no disk")


def test_more_than_a_string_holds_is_exported_and_imported(browser, server, downloaded, tmp_path):
    with watched_context(browser) as context:
        page = open_tab(context, f"{server.url}/#blank")
        page.evaluate(STORE_MUCH)
        page.reload()
        expect_titles(page, *["Untitled"] * 12)
        exported = downloaded(page, "Export all", seconds=180).rename(tmp_path / "all.json")
    try:
        assert exported.stat().st_size > 2**29
        with watched_context(browser) as context:
            page = open_tab(context, server.url)
            page.locator("#import-file").set_input_files(exported)
            expect(page.locator("#notice")).to_contain_text("Added 12", timeout=180_000)
            expect(page.locator(".user .chip")).to_contain_text("a.txt")
            expect(page.get_by_role("alert")).to_have_count(0)
    finally:
        exported.unlink()
