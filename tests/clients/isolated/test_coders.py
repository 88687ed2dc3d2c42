"""Coding agents, on a scripted model behind the real engine: their prompts outgrow SmolLM2."""

import json
import os
import re

import pytest

from tests.clients.test_agents import calling, scripted_server
from tests.clients.test_snippets import HERE, aimed, output_of, snippets

AIDER = HERE.parent.parent / ".venv/aider/bin/aider"
QUIET_AIDER = "--analytics-disable --no-check-update --no-show-release-notes --no-detect-urls"
QUIET_OPENCODE = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE"]
BEFORE, AFTER = 'print("wind")\n', 'print("水")\n'
SCRIPT = {
    "": "A title",
    "Rename!": calling("read", filePath="mill.py"),
    "End of file": calling("edit", filePath="mill.py", oldString="wind", newString="水"),
    "Edit applied": "Renamed.",
    "Rewrite!": f"mill.py\n```\n<<<<<<< SEARCH\n{BEFORE}=======\n{AFTER}>>>>>>> REPLACE\n```\n",
    "Thanks!": "Welcome.",
}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory, converted):
    with scripted_server(
        tmp_path_factory.mktemp("scripted"), SCRIPT, converted, ["your-model"]
    ) as server:
        yield server


@pytest.fixture
def project(tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "mill.py").write_text(BEFORE)
    return work


def requests_to(server, route):
    """Each one's prompt, and the share of that which was reused."""
    found = re.findall(rf"route={route} .*prompt_tokens=(\d+) cached_tokens=(\d+)", server.log)
    return [(int(prompt), int(cached) / int(prompt)) for prompt, cached in found]


def test_opencode_edits_a_file_and_reuses_its_prompt(scripted, project):
    settings = json.loads(
        aimed(snippets("json", isolated=True)["opencode, on Anthropic's API"], scripted)
    )
    (project / "opencode.json").write_text(json.dumps(settings))
    env = {"HOME": str(project.parent), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
    env |= {f"OPENCODE_DISABLE_{name}": "true" for name in QUIET_OPENCODE}
    run, options = (
        [HERE / "js/node_modules/.bin/opencode", "run"],
        {"cwd": project, "env": env, "input": ""},
    )
    assert "Renamed." in output_of(*run, "Rename!", **options)
    assert (project / "mill.py").read_text() == AFTER
    assert "Welcome." in output_of(*run, "--continue", "Thanks!", **options)
    _, *later = [share for size, share in requests_to(scripted, "/v1/messages") if size > 10_000]
    assert len(later) == 3
    assert min(later) >= 0.9


def test_aider_edits_a_file_and_reuses_its_prompt(scripted, project):
    settings = snippets("yaml", isolated=True)["aider, on Ollama's API"]
    (project / ".aider.model.settings.yml").write_text(settings)
    command = aimed(snippets("sh", isolated=True)["aider, on Ollama's API"], scripted).strip()
    env = {
        "HOME": str(project.parent),
        "PATH": f"{AIDER.parent}:{os.environ['PATH']}",
        "DO_NOT_TRACK": "1",
    }
    env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    line = f"{command} {QUIET_AIDER} --no-git --yes-always mill.py"
    output = output_of("sh", "-c", line, cwd=project, env=env, input="Rewrite!\nThanks!\n")
    assert "Welcome." in output
    assert (project / "mill.py").read_text() == AFTER
    _, (_, share) = requests_to(scripted, "/api/chat")
    assert share >= 0.9
