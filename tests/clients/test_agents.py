"""Agents whose prompts are too long for SmolLM2, on a scripted model behind the real engine."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests import tiny
from tests.clients.test_snippets import HERE, aimed, output_of, snippets
from tests.live import TOKENMILL, running_server

QUIET_CODEX = """
[analytics]
enabled = false
[feedback]
enabled = false
[otel]
exporter = "none"
metrics_exporter = "none"
[features]
plugins = false
apps = false
"""
PATCH = '*** Begin Patch\n*** Add File: mill.txt\n+"水" \\ 1\n*** End Patch\n'


def calling(name, **arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>[{call}]</tool_call>"


SCRIPT = {
    "Weather?": calling("weather", days=2, city="Oslo"),
    "sleet-42": "Sleet.",
    "Multiply!": calling("exec_command", login=False, cmd="echo mill-$((6 * 7))"),
    "mill-42": "It is 42.",
    "Write!": calling("apply_patch", input=PATCH),
    "A mill.txt": "Written.",
    "Thanks!": "Welcome.",
}


def scripted_server(folder, script, converted, names, **options):
    models = dict.fromkeys(names, str(tiny.save_scripted(folder, script)))
    config = json.dumps({"models": models}, ensure_ascii=False)
    program = (Path(TOKENMILL).with_name("python"), "-m", "tests.scripted")
    env = {"PYTHONPATH": str(HERE.parent.parent)}
    return running_server(config=config, program=program, env=env, cache_dir=converted, **options)


@pytest.fixture(scope="module")
def scripted(tmp_path_factory, converted):
    names = ["m", "gpt-5.5"]  # Codex offers its patch tool only to models that it knows.
    with scripted_server(tmp_path_factory.mktemp("scripted"), SCRIPT, converted, names) as server:
        yield server


@pytest.fixture
def clean(tmp_path):
    path = f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"
    return {"HOME": str(tmp_path), "PATH": path, "DO_NOT_TRACK": "1"}


def test_the_ai_sdk_finishes_two_turns_with_a_call(scripted, clean):
    env = clean | {"BASE_URL": f"{scripted.url}/v1"}
    lines = output_of("node", "ai_sdk.mjs", cwd=HERE / "js", env=env).splitlines()
    assert list(map(json.loads, lines)) == [[["Oslo"], "Sleet.", "Welcome."]] * 6


@pytest.mark.parametrize(
    ("model", "task", "answer"),
    [("m", "Multiply!", "It is 42."), ("gpt-5.5", "Write!", "Written.")],
)
def test_codex_finishes_two_turns_with_a_call(scripted, clean, tmp_path, model, task, answer):
    settings = re.sub('model = ".*"', f'model = "{model}"', snippets("toml")["Codex CLI"])
    settings = f"check_for_update_on_startup = false\n{aimed(settings, scripted)}{QUIET_CODEX}"
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(settings)
    (work := tmp_path / "work").mkdir()
    codex = [HERE / "js/node_modules/.bin/codex", "exec", "--skip-git-repo-check"]
    options = {"cwd": work, "env": clean, "input": ""}
    assert output_of(*codex, "--sandbox", "workspace-write", task, **options).strip() == answer
    assert output_of(*codex, "resume", "--last", "Thanks!", **options).strip() == "Welcome."
    written = [path.read_text() for path in work.glob("*.txt")]
    assert written == (['"水" \\ 1\n'] if task == "Write!" else [])
