"""Conversations held in the last release's own page."""

import json

from playwright.sync_api import expect

from tests.clients.page.using import ask, expect_titles, message_box, open_tab, reply
from tests.clients.speech import PYTHON
from tests.live import SMOL, running_server
from tests.release import released_command


def test_what_it_stored_and_exported_opens_whole(context, downloaded, tmp_path, converted):
    def whole(file):
        [own] = json.loads(file.read_text().replace('"images":', '"files":'))["conversations"]
        return own | {"turns": {turn["id"]: turn for turn in own["turns"]}}  # In any order.

    former = released_command(tmp_path, PYTHON)
    with running_server(SMOL, cache_dir=tmp_path / "cache", program=former) as server:
        page = open_tab(context, server.url)
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Temperature").fill("0")
        expect(ask(page, "What is the capital of France?")).to_contain_text("Paris")
        message_box(page).press_sequentially("Half a thought")
        exported = downloaded(page, "Export all")
        assert json.loads(exported.read_text())["version"] == 1
        address = page.url
        page.close()
    port = {"TOKENMILL_PORT": server.url.rpartition(":")[2]}
    with running_server(SMOL, cache_dir=converted, env=port):
        page = open_tab(context, address)
        expect(reply(page)).to_contain_text("Paris")
        expect(message_box(page)).to_have_value("Half a thought")
        expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
        assert whole(downloaded(page, "Export all")) == whole(exported)
        page.locator("#import-file").set_input_files(exported)
        expect_titles(page, *["What is the capital of France?"] * 2)
