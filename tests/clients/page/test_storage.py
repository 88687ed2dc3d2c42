"""What survives a reload, a restart, a second tab and a storage that fails."""

import json
from pathlib import Path

from playwright.sync_api import expect

from tests.clients.page.using import (
    ask,
    expect_titles,
    expect_turns,
    manage,
    message_box,
    new_chat,
    open_tab,
    pick,
    press,
    reply,
    say,
)
from tests.clients.test_snippets import assert_stops

# Opens the database as a later page would, and gives every record.
AS_LATER_VERSION = """() => new Promise((resolve, reject) => {
    const request = indexedDB.open("tokenmill", 4);
    request.onerror = request.onblocked = reject;
    request.onsuccess = ({ target: { result: database } }) => {
        const stores = [...database.objectStoreNames];
        const transaction = database.transaction(stores);
        const reads = stores.map((name) => transaction.objectStore(name).getAll());
        transaction.oncomplete = () => resolve(reads.flatMap((read) => read.result));
        database.close();
    };
})"""
# Stores records as the first page to have any did. Never change these two.
STORED_VERSION_1 = json.loads(Path(__file__).with_name("stored_version_1.json").read_text())
AS_VERSION_1 = """(stores) => new Promise((resolve) => {
    const request = indexedDB.open("tokenmill", 1);
    request.onupgradeneeded = () => Object.entries(stores).forEach(([name, records]) => {
        const store = request.result.createObjectStore(name, { keyPath: ["conversation", "id"] });
        records.forEach((record) => store.put(record));
    });
    request.onsuccess = () => resolve(request.result.close());
})"""
ASKS_BEFORE_LEAVING = '!dispatchEvent(new Event("beforeunload", { cancelable: true }))'
FILL_UP = """() => {
    window.put = IDBObjectStore.prototype.put;
    IDBObjectStore.prototype.put = () => { throw new DOMException("", "QuotaExceededError"); };
}"""


def of_version_1(store):
    records = STORED_VERSION_1[store]
    return {own["id"]: own["value"] for own in records if own["conversation"] != "defaults"}


def assert_all_of_version_1(exported):
    """Later versions only have another name for `images`."""
    [whole] = json.loads(exported.read_text())["conversations"]
    whole["turns"] = {turn["id"]: turn for turn in whole["turns"]}
    old = json.dumps({store: of_version_1(store) for store in STORED_VERSION_1})
    assert whole == json.loads(old.replace('"images":', '"files":'))


def test_everything_survives_a_reload_and_a_restart(context, serve):
    with serve() as server:
        page = open_tab(context, server.url)
        pick(page, "other")
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0.25")
        press(ask(page, "One?"), "Edit")
        page.get_by_label("Edited text").fill("Half an edit")
        message_box(page).press_sequentially("Half a thought")
        page.reload()
        expect(message_box(page)).to_have_value("Half a thought")
        page.close()
    with serve(port=server.url.rpartition(":")[2]):
        page = open_tab(context, server.url)
        expect(message_box(page)).to_have_value("Half a thought")
        expect(page.get_by_label("Edited text")).to_have_value("Half an edit")
        expect(page.get_by_label("Model", exact=True)).to_have_value("other")
        press(page, "Cancel")
        ask(page, "Two?")
        expect_turns(page, "One?", "Another view.", "Two?", "Another view.")
        new_chat(page)
        expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
        expect(page.get_by_label("Temperature")).to_have_value("0.25")


def test_each_conversation_keeps_its_own_settings_and_draft(page):
    ask(page, "One?")
    message_box(page).fill("For the first")
    new_chat(page)
    page.get_by_label("System prompt").fill("Be brief.")
    message_box(page).fill("Never sent")
    page.get_by_role("link", name="One?").click()
    expect(message_box(page)).to_have_value("For the first")
    expect(page.get_by_label("System prompt")).to_have_value("")
    page.get_by_role("link", name="Never sent").click()
    expect(page.get_by_label("System prompt")).to_have_value("Be brief.")


def test_an_unsent_conversation_takes_on_no_later_settings(page, context):
    expect(page.locator("#model-state")).to_contain_text("ready")
    blank = open_tab(context, f"{page.url}x")
    page.bring_to_front()
    message_box(page).fill("Never sent")
    new_chat(page)
    pick(page, "other")
    page.get_by_label("System prompt").fill("Be brief.")
    ask(page, "One?")
    page.reload()
    page.get_by_role("link", name="Never sent").click()
    for tab in (page, blank):
        tab.bring_to_front()
        expect_titles(tab, "One?", "Never sent")
        expect(tab.get_by_label("System prompt")).to_have_value("")
        expect(tab.get_by_label("Model", exact=True)).to_have_value("chat")


def test_a_reload_in_mid_reply_keeps_what_was_written(page, context):
    say(page, "Endless!")
    expect(page.locator(".assistant .body")).to_contain_text("mill")
    expect(open_tab(context, page.url).locator(".assistant .body")).to_contain_text("mill")
    page.bring_to_front()
    page.reload()
    expect(reply(page)).to_contain_text("mill")
    expect(reply(page)).to_contain_text("unfinished")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_reply_that_another_tab_writes_is_waited_for_and_can_be_stopped(page, context, server):
    say(page, "Endless!")
    expect(page.locator(".assistant .body")).to_contain_text("mill")
    other = open_tab(context, page.url)
    expect(other.locator(".assistant")).to_have_attribute("aria-busy", "true")
    say(other, "Two?")
    expect(other.get_by_role("alert")).to_contain_text("still being written")
    press(other, "Stop")
    expect(reply(other)).to_contain_text("stopped")
    assert_stops(server)


def test_a_reply_is_not_waited_for_once_its_tab_has_gone(page, context):
    say(page, "Endless!")
    expect(page.locator(".assistant .body")).to_contain_text("mill")
    other = open_tab(context, page.url)
    expect(other.locator(".assistant")).to_have_attribute("aria-busy", "true")
    page.evaluate("BroadcastChannel.prototype.postMessage = () => {}; 0")  # As in a crash.
    page.close()
    expect(reply(other)).to_contain_text("unfinished")
    expect(ask(other, "Two?")).to_contain_text("Second.")


def test_a_server_that_dies_in_mid_reply_leaves_the_text_and_a_way_to_go_on(context, serve):
    with serve() as server:
        page = open_tab(context, server.url)
        say(page, "Endless!")
        expect(page.locator(".assistant .body")).to_contain_text("mill")
        server.process.kill()
        expect(reply(page).get_by_role("alert")).to_contain_text("broke off")
    with serve(port=server.url.rpartition(":")[2]):
        expect(reply(page).locator(".body")).to_contain_text("mill")
        expect(ask(page, "Two?")).to_contain_text("Second.")


def test_two_tabs_keep_each_others_work(page, context):
    ask(page, "One?")
    other = open_tab(context, page.url)
    ask(other, "Two?")
    other.get_by_label("Seed").fill("7")
    message_box(other).fill("From the second tab")
    page.bring_to_front()
    expect_turns(page, "One?", "First.", "Two?", "Second.")
    expect(message_box(page)).to_have_value("")
    page.get_by_label("Top p").fill("0.5")
    new_chat(page)
    ask(page, "Apart")
    other.bring_to_front()
    other.reload()
    expect_titles(other, "Apart", "One?")
    expect_turns(other, "One?", "First.", "Two?", "Second.")
    expect(other.get_by_label("Seed")).to_have_value("7")
    expect(other.get_by_label("Top p")).to_have_value("0.5")


def test_tabs_that_do_not_hear_each_other_make_two_branches(page, context):
    ask(page, "One?")
    context.add_init_script("BroadcastChannel.prototype.postMessage = () => {}")
    other = open_tab(context, page.url)
    ask(other, "From the second tab")
    page.bring_to_front()
    ask(page, "Two?")
    page.reload()
    expect_turns(page, "One?", "First.", "Two?", "Second.")
    press(page, "Previous version")
    expect_turns(page, "One?", "First.", "From the second tab", "First.")


def test_what_version_1_stored_opens_whole_and_can_be_moved(context, server, downloaded):
    page = context.new_page()
    page.goto(f"{server.url}/static/markdown-it/LICENSE")
    page.evaluate(AS_VERSION_1, STORED_VERSION_1)
    page.goto(server.url)
    expect(message_box(page)).to_have_value("Half a thought")
    expect(page.get_by_label("Edited text")).to_have_value("Half an edit")
    expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
    expect(page.get_by_role("img", name="dot.png")).to_have_count(2)
    expect(page.locator(".assistant code")).to_have_text("1969-07-20")
    expect(reply(page)).to_contain_text("The server did not answer")
    press(page, "Previous version")
    press(page, "Probabilities")
    expect(page.locator(".readout .chosen")).to_have_text("1 4.3%")
    press(page, "Next version")
    page.reload()
    press(page, "Chats")
    exported = downloaded(page, "Export all")
    assert_all_of_version_1(exported)
    page.locator("#import-file").set_input_files(exported)
    expect_titles(page, *[of_version_1("fields")["title"]] * 2)


def test_what_version_2_stored_and_exported_opens_whole(context, server, downloaded, tmp_path):
    stores = json.loads(json.dumps(STORED_VERSION_1).replace('"images":', '"files":'))
    stores["fields"] += [
        {"conversation": "unsent", "id": name, "value": value}
        for name, value in {"draft": "Never sent", "attached": [], "changed": 1}.items()
    ]
    page = context.new_page()
    page.goto(f"{server.url}/static/markdown-it/LICENSE")
    page.evaluate(AS_VERSION_1.replace('"tokenmill", 1', '"tokenmill", 2'), stores)
    page.goto(server.url)
    expect(message_box(page)).to_have_value("Half a thought")
    expect(page.get_by_label("Edited text")).to_have_value("Half an edit")
    expect(page.get_by_role("img", name="dot.png")).to_have_count(2)
    page.get_by_label("System prompt").fill("Another")
    page.reload()
    press(page, "Chats")
    page.get_by_role("link", name="Never sent").click()
    expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
    page.go_back()
    expect(page.get_by_label("System prompt")).to_have_value("Another")
    page.get_by_label("System prompt").fill("Be brief.")
    manage(page, of_version_1("fields")["title"])
    exported = downloaded(page, "Export as JSON")
    assert_all_of_version_1(exported)
    press(page, "Done")
    (tmp_path / "2.json").write_text(json.dumps(json.loads(exported.read_text()) | {"version": 2}))
    page.locator("#import-file").set_input_files(tmp_path / "2.json")
    expect(page.locator("#notice")).to_contain_text("Added 1 conversation")
    page.locator("#chat-list [aria-current] + button").click()
    assert_all_of_version_1(downloaded(page, "Export as JSON"))


def test_what_version_1_exported_is_imported_whole(page, downloaded, tmp_path):
    one = {store: of_version_1(store) for store in STORED_VERSION_1}
    one["turns"] = list(one["turns"].values())
    export = {"format": "tokenmill-conversations", "version": 1, "conversations": [one]}
    (tmp_path / "old.json").write_text(json.dumps(export))
    page.locator("#import-file").set_input_files(tmp_path / "old.json")
    expect(page.get_by_role("img", name="dot.png")).to_have_count(2)
    assert_all_of_version_1(downloaded(page, "Export all"))


def test_a_newer_format_is_never_written_to(page):
    ask(page, "One?")
    before = page.evaluate(AS_LATER_VERSION)
    assert "First." in json.dumps(before)
    for _ in ("in the open tab", "in a new one"):
        expect(page.get_by_role("alert")).to_contain_text("A newer Tokenmill")
        expect(page.locator("#model-state")).to_contain_text("ready")
        expect(ask(page, "Two?")).to_contain_text("Second.")
        page = open_tab(page.context, page.url)
    assert page.evaluate(AS_LATER_VERSION) == before


def test_a_full_storage_is_shown_and_nothing_is_lost_once_there_is_room(page, downloaded):
    page.evaluate(FILL_UP)
    ask(page, "One?")
    expect(page.get_by_role("alert")).to_contain_text("storage is full")
    assert "First." in downloaded(page, "Export this chat").read_text()
    assert page.evaluate(ASKS_BEFORE_LEAVING)
    page.evaluate("() => { IDBObjectStore.prototype.put = window.put; }")
    press(page, "Save again")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert not page.evaluate(ASKS_BEFORE_LEAVING)
    page.reload()
    expect_turns(page, "One?", "First.")


def test_a_conversation_can_be_deleted_from_a_full_storage(page):
    ask(page, "One?")
    new_chat(page)
    page.evaluate(FILL_UP)
    ask(page, "Two?")
    manage(page, "One?")
    press(page, "Delete…")
    press(page, "Delete for good")
    expect_titles(page, "Two?")
    assert "One?" not in json.dumps(page.evaluate(AS_LATER_VERSION))


def test_it_chats_without_any_storage(context, server):
    context.add_init_script("""
        IDBFactory.prototype.open = Storage.prototype.getItem = () => {
            throw new DOMException("blocked", "SecurityError");
        };
    """)
    page = open_tab(context, server.url)
    expect(ask(page, "One?")).to_contain_text("First.")
    expect(page.get_by_role("alert")).to_contain_text("cannot be opened (blocked)")
