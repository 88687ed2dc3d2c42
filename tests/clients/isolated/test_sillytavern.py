"""SillyTavern, used through its own page, on its connection for llama.cpp."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.clients.conftest import launched
from tests.live import wait_until

PROGRAM = Path(__file__).parents[3] / ".venv/sillytavern/node_modules/sillytavern/server.js"
ADDRESS = "http://127.0.0.1:8123"
CONFIG = """
port: 8123
listen: false
browserLaunch: {enabled: false}
whitelistDockerHosts: false
enableDownloadableTokenizers: false
enableServerPluginsAutoUpdate: false
extensions: {autoUpdate: false, models: {autoDownload: false}}
"""
# The page's controls, and then the fields that it sends for them.
FILTERS = {"dry_multiplier": 0.8, "dry_penalty_last_n": 512, "xtc_probability": 0.5}
FILTERS |= {"typical_p": 0.95, "nsigma": 2}
SENT = {"dry_multiplier", "xtc_probability", "typical_p", "top_n_sigma", "dynatemp_range"}


def is_up():
    with suppress(httpx.TransportError):
        return httpx.get(ADDRESS).is_success
    return False


@pytest.fixture(scope="module")
def tavern(tmp_path_factory):
    home = tmp_path_factory.mktemp("tavern")
    (config := home / "config.yaml").write_text(CONFIG)
    command = ["node", PROGRAM, "--configPath", config, "--dataRoot", home / "data"]
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or is_up(), 300)
            assert process.poll() is None, (home / "log").read_text()
            # Else its page begins by asking AI Horde, an outside service, for its models.
            saved = home / "data/default-user/settings.json"
            settings = json.loads(saved.read_text()) | {"main_api": "textgenerationwebui"}
            saved.write_text(json.dumps(settings))
            yield home
            assert "getaddrinfo" not in (home / "log").read_text(), "It looked for another host."
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def page(tavern, server):
    """Connected, and in a chat with the character that it comes with."""
    with launched("chromium", tavern) as browser:
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(180_000)
        page.goto(ADDRESS)
        page.locator("dialog[open] .popup-button-ok").click()
        page.locator("#API-status-top").click()
        page.locator("#textgen_type").select_option("llamacpp")
        page.locator("#llamacpp_api_url_text").fill(str(server.http.base_url))
        page.locator("#api_button_textgenerationwebui").click()
        expect(page.locator("#send_but")).to_be_visible(timeout=60_000)
        page.locator("#rightNavDrawerIcon").click()
        page.locator(".character_select", has_text="Seraphina").click()
        expect(page.locator("#chat .mes").first).to_contain_text("forest", timeout=60_000)
        yield page


def set_control(page, name, value):
    """Most are in drawers that are shut."""
    change = "(own, value) => $(own).val(value).prop('checked', !!value).trigger('input')"
    page.locator(f"#{name}_textgenerationwebui").evaluate(change, value)


def ask(page, server, text):
    """The reply as it is shown, and the request that the page made."""
    count, served = page.locator("#chat .mes").count(), server.log.count("route=/completion ")
    page.locator("#send_textarea").fill(text)
    with page.expect_request("**/text-completions/generate") as sent:
        page.locator("#send_textarea").press("Enter")
    wait_until(lambda: server.log.count("route=/completion ") > served, 300)
    *_, line = (own for own in server.log.splitlines() if "route=/completion " in own)
    assert "outcome=ok" in line
    expect(page.locator("#mes_stop")).to_be_hidden(timeout=60_000)
    reply = page.locator("#chat .mes").nth(count + 1)
    expect(reply).to_have_attribute("is_user", "false")
    return reply.locator(".mes_text").inner_text(), sent.value.post_data_json


def test_it_gets_a_reply_with_its_default_preset(page, server):
    reply, sent = ask(page, server, "Where am I?")
    assert len(reply.split()) > 1
    assert sent["api_type"] == "llamacpp"
    assert "route=/tokenize " in server.log


def test_it_streams_one_with_the_samplers_on(page, server):
    page.locator("#llamacpp_samplers_default_order").dispatch_event("click")
    for name, value in (FILTERS | {"dynatemp": True, "streaming": True}).items():
        set_control(page, name, value)
    reply, sent = ask(page, server, "Tell me about the forest.")
    assert len(reply.split()) > 1
    assert sent["stream"] and all(sent[name] > 0 for name in SENT)
    losses = [line for line in server.log.splitlines() if "left out" in line]
    assert not SENT.intersection(name.strip(",") for line in losses for name in line.split())


def test_it_gets_one_with_mirostat(page, server):
    set_control(page, "mirostat_mode", 2)
    reply, sent = ask(page, server, "And what now?")
    assert len(reply.split()) > 1
    assert sent["mirostat"] == 2
