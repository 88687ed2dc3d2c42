"""What the commands show of a model, and of a server at work."""

import json
import re
import threading
import time

import pytest

from tests import scripted
from tests.in_process import serving
from tests.live import wait_until

pytestmark = pytest.mark.slow  # Each test starts processes.


def test_run_and_ps_show_how_far_a_prompt_is_read(server, shell, monkeypatch):
    may_go_on, forward = threading.Event(), scripted.ScriptedRunner.forward

    def slowly(runner, batch):
        time.sleep(0.3 * (not batch[0].start))
        assert not batch[0].start or may_go_on.wait(60)
        return forward(runner, batch)

    def ps():
        return shell.run("ps")[0]

    monkeypatch.setattr(scripted.ScriptedRunner, "forward", slowly)
    with shell.terminal("run", "served", "secret " * 1000 + "Endless!") as terminal:
        wait_until(lambda: "reading" in ps(), 60)
        row = r"\nserved +reading +\d+ of [\d,]+ tokens, \d+ s left +[\d,.]+ tokens/s\n"
        assert re.search(row, ps()) and "secret" not in ps()
        terminal.expect(r"Reading the prompt: \d+ of [\d,]+ tokens, \d+ s left[^\n]*\r")
        may_go_on.set()
        terminal.expect(r" {40}[^\n]*\rmill")  # The line is wiped first.
        wait_until(lambda: re.search(r"served +writing +[\d,]+ tokens +[\d,.]+ tok", ps()), 60)
        terminal.type("\x03")
        terminal.status()
    assert shell.run("run", "served", "Hi") == ("Hello there.\n", "")


def test_a_variant_is_shown_listed_run_and_removed(scripts, shell, player, cache_dir):
    entry = {"source": str(player), "truncation": "auto", "sampling": {"top_k": 7}}
    config = {"allow_pull_and_delete": True, "models": {"m": entry}}
    (shell.folder / "config.yaml").write_text(json.dumps(config))
    shell.environment["TOKENMILL_DATA_DIR"] = data = str(shell.folder / "data")
    with serving(config=json.dumps(config), cache_dir=cache_dir, data_dir=data) as server:
        made = {"model": "v", "from": "m", "system": "Count!\x1b", "parameters": {"seed": 3}}
        server.http.post("/api/create", json=made).raise_for_status()
        ps = shell.run("ps", "--url", server.url)[0]
        assert re.search(r"\nm +loaded .* \d+ MB +never\nv +loaded .* shared with m +never\n", ps)

    shown = shell.run("show", "v:latest")[0]
    rows = [
        "variant of +m",
        "top_k +7",
        "seed +3",
        "truncation +auto",
        "thinking +yes",
        "images +no",
    ]
    assert [row for row in rows if not re.search(f"\n  {row}\n", shown)] == []
    assert "System\n  Count!\n" in shown and "\n  tools  " in shown
    template = shell.run("show", "m", "--template")[0]
    assert "raise_exception" in template and template.splitlines()[0] in shown
    assert shell.run("run", "v", "Hi")[0].startswith("one, two.")
    assert re.search(r"\nv +path .* yes\n", shell.run("list")[0])
    assert "Pulled v" in shell.run("pull", "v")[0]
    assert "Kept the files of m for v" in shell.run("rm", "m")[0]
    assert "Removed v" in shell.run("rm", "v")[0]
    assert "\nv " not in shell.run("list")[0]
