"""The snippets of docs/clients.md, as they stand."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live import wait_until

HERE = Path(__file__).parent
DOC = (HERE.parent.parent / "docs/clients.md").read_text()


def snippets(language, isolated=False):
    """Those for Anthropic's and Ollama's APIs run among the isolated tests."""
    found = re.findall(rf"^## ([^\n]+)\n(?:(?!\n## ).)*?```{language}\n(.*?)```", DOC, re.S | re.M)
    found = {k: v for k, v in found if bool(re.search("Anthropic|Ollama", k)) == isolated}
    assert found
    return found


def aimed(text, server):
    return text.replace("http://127.0.0.1:8000", server.url)


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_stops(server):
    """It would take minutes to fill the context."""
    wait_until(lambda: server.metric("running_sequences") == 0, seconds=5)


@pytest.mark.parametrize("client", snippets("python"))
def test_python(server, client):
    assert "Tokyo" in output_of(sys.executable, "-c", aimed(snippets("python")[client], server))


def test_javascript(server):
    [code] = snippets("js").values()
    assert "Tokyo" in output_of(
        "node", "--input-type=module", "-e", aimed(code, server), cwd=HERE / "js"
    )
    output_of(
        "node",
        "--test",
        "sdk.test.mjs",
        cwd=HERE / "js",
        env=os.environ | {"BASE_URL": f"{server.url}/v1"},
    )


def test_llm_streams_a_chat_and_stops_in_mid_reply(server, tmp_path):
    (tmp_path / "extra-openai-models.yaml").write_text(aimed(snippets("yaml")["llm"], server))
    environment = os.environ | {"LLM_USER_PATH": str(tmp_path)}
    chat = [sys.executable, "-m", "llm", "chat", "-m", "tokenmill", "-o", "temperature", "0"]
    assert "Tokyo" in output_of(*chat, input="Name the capital of Japan.\nexit\n", env=environment)
    endless = [*chat, "-o", "logit_bias", '{"1663": 100}']
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(endless, env=environment, **pipes) as process:
        print("Go.", file=process.stdin, flush=True)
        shown = ""
        while " mill mill mill" not in shown:
            shown += process.stdout.read(1) or pytest.fail(shown)
        process.send_signal(signal.SIGINT)
    assert_stops(server)
