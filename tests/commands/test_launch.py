"""`launch`, with a stand-in for each agent. The real ones are in tests/clients/isolated."""

import json
import os
import signal
import sys
import tomllib

import pytest

from engines.errors import RequestError
from server.arguments import AGENTS, parse
from server.commands import launch
from server.config.load import load_config
from server.config.problems import ConfigError
from tests import scripted, tiny
from tests.in_process import serving
from tests.live import wait_until

# Wine's cmd expands a line again and again, so that no escape keeps a % there.
VARIABLE = "PATH" if "WINEPREFIX" in os.environ else "%PATH%"
MODEL, KEY, ADMIN_KEY = f'a "mill" & 水 {VARIABLE}', 'se"cret', "admin-secret"
WORDS = ["-p", 'a "b & c" | d', "", VARIABLE, "$HOME", "--", "--model", "C:\\a b\\", 'x\\"y', "!a!"]
_STAND_IN = """
import json, os, signal, sys, time
if sys.argv[-1] == "wait":
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    print("terminal", all(map(os.isatty, range(3))), flush=True)
    sys.exit(int(input()))
print(json.dumps({"words": sys.argv[1:], "environment": dict(os.environ), "input": input()}))
sys.exit(7)
"""
not_on_windows = pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")


@pytest.fixture(scope="module")
def url(tmp_path_factory, player, cache_dir):
    base = tiny.save_scripted(tmp_path_factory.mktemp("base"), {"": "Hello."}, template=None)
    models = {
        "base": str(base),
        MODEL: {"source": str(player), "context": 50_000, "aliases": ["mill"]},
        "short": {"source": str(player), "context": 4096},
    }
    config = json.dumps({"models": models, "preload": False}, ensure_ascii=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engines.registry.residents.open_model", scripted.open_model)
        with serving(config=config, cache_dir=cache_dir, ready=False) as server:
            yield server.url


@pytest.fixture
def stand_ins(shell, monkeypatch):
    (folder := shell.folder / "my programs").mkdir()
    (script := folder / "agent.py").write_text(_STAND_IN)
    for agent in AGENTS:
        if sys.platform == "win32":  # As npm makes them.
            (folder / f"{agent}.cmd").write_text(f'@"{sys.executable}" "{script}" %*')
        else:
            (folder / agent).write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" "$@"')
            (folder / agent).chmod(0o700)
    monkeypatch.setenv("PATH", str(folder))
    (temporary := shell.folder / "temporary").mkdir()
    shell.environment |= {"PATH": str(folder), "TMPDIR": str(temporary)}
    return temporary


class HandedOver(Exception):
    def __init__(self, command, environment, scratch):
        self.flags, self.environment = command[1:], environment
        self.files = {path.name: path.read_text("utf-8") for path in scratch.iterdir()}


@pytest.fixture
def launching(url, stand_ins, monkeypatch):
    """Up to the moment at which the agent would start."""

    def stop(*arguments):
        raise HandedOver(*arguments)

    def attempt(agent, model=None, url=url, **environment):
        config = load_config(file=os.devnull)
        with pytest.raises(HandedOver) as caught:
            launch.run(config, agent, model, url, [], environment)
        return caught.value

    monkeypatch.setattr(launch, "hand_over", stop)
    monkeypatch.setenv("TOKENMILL_API_KEY", KEY)
    return attempt


def test_claude_code_gets_the_first_model_that_chats_and_no_other_account(launching, url):
    started = launching("claude", ANTHROPIC_API_KEY="theirs", CLAUDE_CODE_USE_BEDROCK="1", A="b")
    for variables in (started.environment, json.loads(started.files["settings.json"])["env"]):
        assert variables["ANTHROPIC_BASE_URL"] == url
        assert variables["ANTHROPIC_AUTH_TOKEN"] == KEY
        assert variables["ANTHROPIC_MODEL"] == variables["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == MODEL
        assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "50000"
        assert not variables["CLAUDE_CODE_USE_BEDROCK"]
    assert "ANTHROPIC_API_KEY" not in started.environment
    assert started.environment["A"] == "b"


def test_codex_gets_its_settings_as_toml(launching, url):
    started = launching("codex", "mill")
    settings = tomllib.loads("\n".join(flag.removeprefix("--config=") for flag in started.flags))
    provider = settings["model_providers"][settings["model_provider"]]
    assert (settings["model"], settings["model_context_window"]) == (MODEL, 50_000)
    assert (provider["base_url"], started.environment[provider["env_key"]]) == (f"{url}/v1", KEY)
    assert "cret" not in str(started.flags)


def test_opencode_keeps_the_rest_of_the_users_inline_settings(launching):
    own = {"model": "other/big", "agent": {"build": {"model": "other/big", "steps": 3}}}
    started = launching("opencode", OPENCODE_CONFIG_CONTENT=json.dumps(own))
    settings = json.loads(started.environment["OPENCODE_CONFIG_CONTENT"])
    assert settings["agent"]["build"] == {"model": f"tokenmill/{MODEL}", "steps": 3}
    assert settings["provider"]["tokenmill"]["models"][MODEL]["limit"]["context"] == 50_000


def test_aider_has_the_key_only_beside_our_address(launching):
    started = launching("aider")
    facts = json.loads(started.files["metadata.json"])[f"openai/{MODEL}"]
    assert facts["max_input_tokens"] + facts["max_output_tokens"] == 50_000
    assert KEY in started.files["settings.yml"]
    assert "cret" not in str([started.flags, started.environment])


def test_an_agent_gets_no_admin_key_and_passes_no_proxy(launching, monkeypatch):
    monkeypatch.delenv("TOKENMILL_API_KEY")
    monkeypatch.setenv("TOKENMILL_ADMIN_KEY", ADMIN_KEY)
    started = launching("claude", TOKENMILL_ADMIN_KEY=ADMIN_KEY, NO_PROXY="a.test, b.test")
    assert ADMIN_KEY not in str(vars(started))
    assert started.environment["no_proxy"] == "a.test,b.test,127.0.0.1"


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("base", "base cannot chat"),
        ("short", "context of 4,096 tokens, and Codex needs 20,000"),
        ("shorp", "short"),
    ],
)
def test_a_model_that_will_not_do_is_refused(launching, model, error):
    with pytest.raises((ConfigError, RequestError), match=error):
        launching("codex", model)


def test_a_missing_agent_or_server_is_named(launching, monkeypatch, tmp_path):
    with pytest.raises(ConfigError, match=r"No server answers .* Run `tokenmill serve`"):
        launching("codex", url="http://127.0.0.1:0")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match=r"no codex on the PATH\. Install it with `npm"):
        launching("codex")


def test_the_agents_own_arguments_follow_two_dashes(capsys):
    assert parse(["launch", "codex", "--model", "m", "--", *WORDS])["words"] == WORDS
    with pytest.raises(SystemExit):
        parse(["launch", "codex", "exec"])
    assert "after --" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.emulated_too
@pytest.mark.parametrize("agent", ["codex", "aider"])
def test_arguments_pipes_and_the_status_pass_through(shell, stand_ins, url, agent):
    output, _ = shell.run("launch", agent, "--url", url, "--", *WORDS, piped=b"hi\n", status=7)
    seen = json.loads(output)
    assert (seen["words"][-len(WORDS) :], seen["input"]) == (WORDS, "hi")
    assert {
        f"--model=openai/{MODEL}",
        f"--config=model={json.dumps(MODEL, ensure_ascii=False)}",
    } & {*seen["words"]}
    wait_until(lambda: not any(stand_ins.glob("tokenmill-*")), seconds=10)


@pytest.mark.slow
def test_the_agent_has_the_terminal_and_decides_what_ctrl_c_does(shell, stand_ins, url):
    with shell.terminal("launch", "claude", "--url", url, "--", "wait") as terminal:
        terminal.expect("terminal True")
        terminal.type("\x03")
        terminal.expect("interrupted")
        [folder] = stand_ins.glob("tokenmill-*")
        assert not folder.stat().st_mode & 0o077
        terminal.type("3\r")
        assert terminal.status() == 3
    wait_until(lambda: not folder.exists(), seconds=10)


@pytest.mark.slow
@not_on_windows
def test_a_killed_agent_leaves_no_file_with_the_key(shell, stand_ins, url):
    with shell.start("launch", "aider", "--url", url, "--", "wait") as process:
        assert process.stdout.readline().startswith(b"terminal")
        [folder] = stand_ins.glob("tokenmill-*")
        process.kill()
        assert process.wait() == -signal.SIGKILL
    wait_until(lambda: not folder.exists(), seconds=10)
