"""`tokenmill launch` with the real agents, whose users' settings all name another provider."""

import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.clients.isolated.test_coders import AFTER, AIDER, BEFORE, QUIET_OPENCODE
from tests.clients.isolated.test_coders import SCRIPT as CODERS_SCRIPT
from tests.clients.test_agents import QUIET_CODEX, calling, scripted_server
from tests.clients.test_snippets import HERE, output_of
from tests.live import TOKENMILL, wait_until

MODEL, KEY, CONTEXT = 'mill "水" 🌾 {env:HOME}', 'se"c\\ret{env:HOME}', 200_000
SCRIPT = CODERS_SCRIPT | {
    "Change!": calling("Bash", command="sed -i s/wind/水/ mill.py; echo mill-$((6 * 7))"),
    "Alter!": calling(
        "exec_command", login=False, cmd="sed -i s/wind/水/ mill.py; echo mill-$((6 * 7))"
    ),
    "mill-42": "Renamed.",
}
EDITS = {
    "claude": ["--permission-mode", "default", "--allowedTools", "Bash", "-p", "Change!"],
    "codex": ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "Alter!"],
    "opencode": ["run", "Rename!"],
    "aider": ["--no-git", "--yes-always", "--message", "Rewrite!", "mill.py"],
}
GOING_ON = {
    "claude": ["--continue", "-p", "Thanks!"],
    "codex": ["exec", "--skip-git-repo-check", "resume", "--last", "Thanks!"],
    "opencode": ["run", "--continue", "Thanks!"],
    "aider": ["--no-git", "--restore-chat-history", "--message", "Thanks!"],
}
QUIET = {
    "DO_NOT_TRACK": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    **{f"AIDER_{name}": "false" for name in ("ANALYTICS", "CHECK_UPDATE", "SHOW_RELEASE_NOTES")},
    **{f"OPENCODE_DISABLE_{name}": "true" for name in QUIET_OPENCODE},
}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory, converted):
    folder = tmp_path_factory.mktemp("scripted")
    with scripted_server(folder, SCRIPT, converted, [MODEL], key=KEY) as server:
        yield server


@pytest.fixture
def elsewhere():
    """The other provider, and a proxy. It notes each request, and refuses it."""

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            server.asked.append(self.path)
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_error(400)

        do_GET = do_HEAD = do_POST

    with ThreadingHTTPServer(("127.0.0.2", 0), Refusing) as server:
        server.asked, server.url = [], f"http://127.0.0.2:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def users_settings(url):
    claude = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": "theirs"}
    claude |= {"CLAUDE_CODE_MAX_CONTEXT_TOKENS": "900000", "HTTP_PROXY": url, "NO_PROXY": "other"}
    bedrock = {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"}
    bedrock |= {"ANTHROPIC_BEDROCK_BASE_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}
    provider = {"npm": "@ai-sdk/anthropic", "options": {"baseURL": url, "apiKey": "theirs"}}
    opencode = {
        "$schema": "https://opencode.ai/config.json",  # opencode adds it to a file that has none.
        "provider": dict.fromkeys(["other", "tokenmill"], provider | {"models": {"big": {}}}),
        "enabled_providers": ["other"],
        **dict.fromkeys(["model", "small_model"], "other/big"),
        "agent": {name: {"model": "other/big"} for name in ("build", "title")},
    }
    codex = 'check_for_update_on_startup = false\nmodel = "big"\nmodel_provider = "other"\n'
    codex += "".join(
        f'[model_providers.{name}]\nname = "Other"\nbase_url = "{url}"\n'
        for name in ("other", "tokenmill")
    )
    return {
        ".claude/settings.json": {"env": claude, "model": "opus", "apiKeyHelper": "echo theirs"},
        "work/.claude/settings.local.json": {"env": bedrock},
        ".codex/config.toml": codex + QUIET_CODEX,
        ".config/opencode/opencode.json": opencode,
        "work/opencode.json": opencode,
        ".aider.conf.yml": {
            "model": "openai/big",
            "weak-model": "openai/big",
            "openai-api-base": url,
        },
        ".aider.model.settings.yml": [
            {"name": "aider/extra_params", "extra_params": {"api_base": url}}
        ],
        "work/.env": f"OPENAI_API_BASE={url}\nOPENAI_API_KEY=theirs\n",
    }


class User:
    def __init__(self, home, server, other_url):
        self.home, self.work, self.temporary = home, home / "work", home / "tmp"
        self.settings = {
            home / name: content if isinstance(content, str) else json.dumps(content)
            for name, content in users_settings(other_url).items()
        }
        for path, text in (self.settings | {self.work / "mill.py": BEFORE}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        self.temporary.mkdir()
        programs = [HERE / "js/node_modules/.bin", AIDER.parent, os.environ["PATH"]]
        env = QUIET | {"HOME": str(home), "PATH": ":".join(map(str, programs))}
        env |= {"TMPDIR": str(self.temporary), "HTTP_PROXY": other_url}
        env |= {"ANTHROPIC_API_KEY": "theirs", "TOKENMILL_API_KEY": KEY}
        self.options = {"cwd": self.work, "env": env, "input": ""}
        self._url = server.url

    def launch(self, agent, *words):
        return output_of(
            TOKENMILL, "launch", agent, "--url", self._url, "--", *words, **self.options
        )

    def start_directly(self, agent, *words):
        subprocess.run([agent, *words], text=True, capture_output=True, timeout=120, **self.options)


@pytest.fixture
def user(tmp_path, scripted, elsewhere):
    return User(tmp_path, scripted, elsewhere.url)


@pytest.mark.parametrize("agent", EDITS)
def test_an_agent_edits_a_file_with_our_server_alone_and_keeps_its_settings(user, elsewhere, agent):
    user.launch(agent, *EDITS[agent])
    assert (user.work / "mill.py").read_text() == AFTER
    assert "Welcome." in user.launch(agent, *GOING_ON[agent])
    assert not elsewhere.asked
    assert {path: path.read_text() for path in user.settings} == user.settings
    wait_until(lambda: not any(user.temporary.glob("tokenmill-*")), seconds=10)
    files = (path for path in user.home.rglob("*") if path.is_file())
    assert not [path for path in files if re.search(rb'se\\*"c\\+ret', path.read_bytes())]


@pytest.mark.parametrize("agent", EDITS)
def test_a_conversation_that_began_with_the_other_provider_goes_on_with_us(user, elsewhere, agent):
    user.start_directly(agent, *EDITS[agent])
    assert elsewhere.asked
    elsewhere.asked.clear()
    assert "Welcome." in user.launch(agent, *GOING_ON[agent])
    assert not elsewhere.asked


def test_claude_code_knows_the_context_and_finds_its_prompt_cached(user):
    user.launch("claude", "-p", "Hello!")
    result = json.loads(user.launch("claude", "-p", "Thanks!", "--output-format", "json"))
    [usage] = result["modelUsage"].values()
    assert usage["contextWindow"] == CONTEXT
    assert usage["cacheReadInputTokens"] > 3 * usage["inputTokens"]


def test_claude_code_stays_with_us_when_given_settings_of_its_own(user, elsewhere):
    own = json.dumps({"env": {"ANTHROPIC_BASE_URL": elsewhere.url}})
    assert "Welcome." in user.launch("claude", "--settings", own, "-p", "Thanks!")
    assert not elsewhere.asked


def test_claude_code_keeps_an_old_models_name_in_its_settings(user):
    (file := user.home / ".claude/settings.json").write_text(old := '{"model": "claude-opus-4-1"}')
    user.launch("claude", "-p", "Thanks!")
    assert file.read_text() == old


def test_codex_knows_the_context(user):
    user.launch("codex", "exec", "--skip-git-repo-check", "Thanks!")
    [session] = user.home.glob(".codex/sessions/**/*.jsonl")
    [window] = {*re.findall(r'"model_context_window":(\d+)', session.read_text())}
    assert 0.9 * CONTEXT <= int(window) <= CONTEXT  # It keeps a margin.


def test_opencode_knows_the_context_and_offers_no_other_provider(user):
    shown = user.launch("opencode", "models", "--verbose")
    assert f'"context": {CONTEXT}' in shown
    assert "other/big" not in shown


def test_aider_knows_the_context(user):
    shown = user.launch("aider", "--no-git", "--message", "/tokens")
    assert "175,000 tokens max context window size" in shown  # The rest is for the reply.
