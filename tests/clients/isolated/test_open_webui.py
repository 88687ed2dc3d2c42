"""Open WebUI, unmodified, through its page, with docs/clients.md's and compose.yaml's settings."""

import os
import re
import shlex
import socket
import subprocess
from contextlib import suppress

import httpx
import pytest
import yaml
from playwright.sync_api import expect

from tests.clients.conftest import launched
from tests.clients.speech import VOICES, WHISPER, assert_says, recorded_samples, wav_of
from tests.clients.test_snippets import HERE, aimed, snippets
from tests.live import running_server, wait_until

OPEN_WEBUI = HERE.parent.parent / ".venv/webui/bin/open-webui"
CONFIG = f"""
models:
  chat: {{source: HuggingFaceTB/SmolLM2-360M-Instruct, sampling: {{temperature: 0}}}}
  embed: sentence-transformers/all-MiniLM-L6-v2
  ears: {WHISPER}
  voice: {VOICES}
"""
QUIET = {
    "OFFLINE_MODE": "true",
    "ENABLE_VERSION_UPDATE_CHECK": "false",
    "ANONYMIZED_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "SCARF_NO_ANALYTICS": "true",
}
ROUTES = {
    "OpenAI": {"chat": "/v1/chat/completions", "embed": "/v1/embeddings"},
    "Ollama": {"chat": "/api/chat", "embed": "/api/embed"},
}
FILLERS = [
    "Sparrows nest under the roof in spring, and leave when the nights grow cold.",
    "The river froze twice last winter, and children skated as far as the bridge.",
    "Apples ripen late on the north slope, where the soil is heavy and wet.",
]
FACT = "The miller's cat is named Zanzibar."
PATIENCE_MS = 180_000


@pytest.fixture(scope="module")
def server(converted):
    env = {"HF_HOME": os.environ["TESTED_HF_HOME"], "HF_HUB_OFFLINE": "1", "TOKENMILL_THREADS": "2"}
    with running_server(cache_dir=converted, config=CONFIG, env=env) as server:
        yield server


@pytest.fixture(scope="module", params=ROUTES)
def api(request):
    return request.param


def documented_settings(api, server):
    [other] = ROUTES.keys() - {api}
    lines = aimed(snippets("sh")["Open WebUI"], server).splitlines()
    own = "\n".join(line for line in lines if f"# {other}'s API" not in line)
    return dict(word.split("=", 1) for word in shlex.split(own, comments=True))


def composed_settings(server, port):
    services = yaml.safe_load((HERE.parent.parent / "compose.yaml").read_text())["services"]
    return {
        name: value.replace(":3000", f":{port}").replace("http://tokenmill:8000", server.url)
        for name, value in services["open-webui"]["environment"].items()
    }


@pytest.fixture(scope="module")
def webui(api, server, tmp_path_factory):
    """Its address."""
    home = tmp_path_factory.mktemp("webui")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "WEBUI_AUTH": "false"} | QUIET
    env |= {"DATA_DIR": str(home), "STATIC_DIR": str(home / "static")}
    env |= (documented := documented_settings(api, server))
    if api == "OpenAI":  # One run tries both, since compose.yaml lacks only Piper.
        env |= (composed := composed_settings(server, port))
        assert documented.items() - composed.items() == {("AUDIO_TTS_ENGINE", "openai")}
    command, url = (
        [OPEN_WEBUI, "serve", "--host", "127.0.0.1", "--port", str(port)],
        f"http://127.0.0.1:{port}",
    )

    def answers():
        assert process.poll() is None, (home / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health").is_success

    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, cwd=home, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(answers)
            yield url
        finally:
            process.kill()


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    home = tmp_path_factory.mktemp("browser")
    (recording := home / "speech.wav").write_bytes(wav_of(recorded_samples()))
    microphone = [
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={recording}%noloop",
    ]
    with launched("chromium", home, args=microphone) as browser:
        yield browser


@pytest.fixture
def page(chromium, webui, server):
    start = len(server.log)
    with chromium.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.add_locator_handler(
            page.get_by_role("button", name="Okay, Let's Go!"), lambda button: button.click()
        )
        page.goto(webui)
        page.locator("#chat-input").click()
        yield page
    assert not re.findall(r".*status=[45]\d\d.*", server.log[start:])


def reply_to(page, question):
    replies = page.locator("#response-content-container")
    earlier = replies.count()
    page.locator("#chat-input").fill(question)
    page.locator("#send-message-button").click()
    expect(replies).to_have_count(earlier + 1, timeout=PATIENCE_MS)
    expect(page.get_by_role("button", name="Regenerate").last).to_be_visible(timeout=PATIENCE_MS)
    return replies.last.inner_text()


def test_it_lists_the_models(page):
    page.get_by_role("button", name=re.compile("Selected model")).click()
    for name in ("chat", "embed", "ears", "voice"):
        expect(page.get_by_role("option", name=re.compile(name))).to_be_visible()


def test_it_chats(page, server, api):
    assert "Tokyo" in reply_to(page, "What is the capital of Japan?")
    assert f"route={ROUTES[api]['chat']} " in server.log


def test_it_answers_from_an_attached_file(page, server, api, tmp_path):
    """Of its many chunks, the model is shown three."""
    paragraphs = [f"{text} " * 8 for text in FILLERS * 3]
    paragraphs.insert(5, f"{FACT} " + "It is a grey cat that sleeps in the mill. " * 12)
    (file := tmp_path / "notes.txt").write_text("\n\n".join(paragraphs))
    with page.expect_response("**/process/status*") as processing:
        page.locator("input[type=file][multiple]").first.set_input_files(file)
    assert "completed" in processing.value.text()
    assert f"route={ROUTES[api]['embed']} " in server.log
    assert "Zanzibar" in reply_to(page, "What is the name of the miller's cat?")


def test_it_writes_down_what_the_microphone_hears(page):
    page.locator("#voice-input-button").click()
    page.wait_for_timeout(20_000)  # The recording's length.
    page.locator("#confirm-recording-button").click()
    expect(box := page.locator("#chat-input")).to_contain_text("morning", timeout=PATIENCE_MS)
    assert_says(box.inner_text())


def test_it_reads_a_reply_aloud(page, server):
    reply = reply_to(page, "What is the capital of France?")
    with page.expect_response("**/audio/speech") as speech:
        page.get_by_role("button", name="Read Aloud").click()
    assert speech.value.ok
    request = speech.value.request
    headers = {"authorization": request.headers["authorization"]}
    sound = page.request.post(request.url, data=request.post_data_json, headers=headers).body()
    heard = server.client.audio.transcriptions.create(model="ears", file=("a.mp3", sound)).text
    assert_says(heard, request.post_data_json["input"])
    assert request.post_data_json["input"] in reply
