"""The server's state, a load's stages, and the key."""

import re
import signal

from playwright.sync_api import expect

from tests.clients.page.using import (
    ask,
    expect_turns,
    message_box,
    open_tab,
    pick,
    press,
    reply,
    say,
)

# In place of the server's loads: `loaded` lists their models, and `report` sends an event.
HELD_LOAD = """
    const realFetch = fetch;
    window.loaded = [];
    window.fetch = async (path, options) => {
        if (path !== "v1/models/load") return realFetch(path, options);
        loaded.push(JSON.parse(options.body).model);
        const { readable, writable } = new TextEncoderStream();
        const writer = writable.getWriter();
        window.report = (event) => writer.write(`data: ${JSON.stringify(event)}\\n\\n`);
        return new Response(readable);
    };
"""


def test_the_header_follows_loads_unloads_and_restarts(context, serve, folder, tmp_path):
    gates = [folder / "may-convert", folder / "may-load"]
    for gate in gates:
        gate.unlink(missing_ok=True)
    with serve(cache_dir=tmp_path) as server:
        page = open_tab(context, server.url)
        state, bar = page.locator("#model-state"), page.get_by_role("progressbar")
        expect(state).to_have_text("not loaded")
        pick(page, "gated")
        expect(state).to_have_text(re.compile(r"converting: [1-9]\d?% of \d+ MB"))
        page.reload()  # It finds the load that is under way.
        expect(bar).to_have_attribute("value", re.compile(r"^[1-9]\d?$"))
        gates[0].touch()
        expect(state).to_have_text(re.compile(r"loading \d+ MB into memory"))
        expect(bar).to_have_js_property("position", -1)
        gates[1].touch()
        expect(state).to_have_text("ready: native, q8")
        expect(bar).to_be_hidden()
        server.unload("gated").raise_for_status()
        expect(state).to_have_text("not loaded")
        server.load("gated")
        expect(state).to_contain_text("ready")
        assert "/v1/models " not in server.log
    expect(state).to_have_text("the server does not answer")
    expect(ask(page, "One?")).to_contain_text("The server does not answer")
    with serve(port=server.url.rpartition(":")[2], models={"chat": str(folder / "chat")}):
        expect(state).to_have_text("not on this server")
        pick(page, "chat")
        press(page, "Try again")
        expect_turns(page, "One?", "First.")


def test_a_load_shows_whatever_percentage_the_server_gives(context, server):
    context.add_init_script(HELD_LOAD)
    page = open_tab(context, server.url)
    pick(page, "gated")
    expect(page.locator("#model-state")).to_have_text("preparing…")
    for stage, percent, words, position in [
        ("downloading", 0, "downloading: 0% of 270 MB", 0),
        ("downloading", 100, "preparing…", -1),
        ("loading", 0, "loading 270 MB into memory…", -1),
        ("loading", 25, "loading: 25% of 270 MB", 0.25),
        ("loading", 100, "loading: 100% of 270 MB", 1),
    ]:
        page.evaluate(
            "(event) => report(event)", {"stage": stage, "percent": percent, "total": 27e7}
        )
        expect(page.locator("#model-state")).to_have_text(words)
        expect(page.get_by_role("progressbar")).to_have_js_property("position", position)


def test_models_that_the_arrow_keys_pass_are_not_loaded(context, server):
    context.add_init_script(HELD_LOAD)
    page = open_tab(context, server.url)
    page.get_by_label("Model", exact=True).evaluate("""(picker) => {
        for (picker.value of ["other", "sees", "random", "gated"])
            picker.dispatchEvent(new Event("change"));
    }""")
    expect(page.locator("#model-state")).to_have_text("preparing…")
    assert page.evaluate("loaded") == ["gated"]


def test_a_server_that_hangs_is_not_called_ready(context, serve):
    with serve() as server:
        page = open_tab(context, server.url)
        server.process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#model-state")).to_have_text("the server does not answer")
        finally:
            server.process.send_signal(signal.SIGCONT)
        expect(page.locator("#model-state")).to_have_text("not loaded")


def test_the_key_dialog_can_be_left_and_a_refused_key_is_cleared(context, serve):
    with serve(key="right", admin_keys=["admin"]) as server:
        page = context.new_page()
        page.goto(server.url)
        dialog, key = page.get_by_role("dialog"), page.get_by_label("API key")
        expect(dialog).to_contain_text("needs a key")
        page.keyboard.press("Escape")
        expect(page.locator("#model-state")).to_have_text("needs a key")
        say(page, "One?")
        expect(page.get_by_role("alert")).to_contain_text("no model to ask")
        press(page, "Enter key")
        key.fill("wrong")
        key.press("Enter")
        expect(dialog).to_contain_text("refused that key")
        expect(key).to_have_value("")
        assert "wrong" not in page.evaluate("JSON.stringify(sessionStorage)")
        press(page, "Cancel")
        press(page, "Enter key")
        key.fill("right")
        key.press("Enter")
        expect(page.locator("#model-state")).to_have_text("not loaded")
        page.reload()
        expect(page.locator("#model-state")).to_have_text("not loaded")
        expect(message_box(page)).to_have_value("One?")
        press(page, "Send")  # This key may not load a model, but a chat does.
        expect(reply(page)).to_contain_text("First.")
        expect(page.locator("#model-state")).to_contain_text("ready")
        press(page, "Request")
        expect(dialog).to_contain_text("Bearer $OPENAI_API_KEY")


def test_a_server_that_needs_a_key_no_longer_is_found(context, serve):
    with serve(key="right") as server:
        left, asked = context.new_page(), context.new_page()
        left.goto(server.url)
        press(left, "Cancel")
        asked.goto(server.url)
        expect(asked.get_by_role("dialog")).to_be_visible()
        expect(left.locator("#model-state")).to_have_text("needs a key")
    with serve(port=server.url.rpartition(":")[2]):
        for page in (asked, left):
            page.bring_to_front()
            expect(page.locator("#model-state")).to_have_text("not loaded")
            expect(page.get_by_role("dialog")).to_have_count(0)
            expect(page.get_by_role("button", name="Enter key")).to_have_count(0)
