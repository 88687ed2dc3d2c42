"""Other people's clients, unmodified. `make test-clients` installs and runs them."""

import os
import shutil
from contextlib import contextmanager

import pytest

from tests.clients.speech import VOICES, WHISPER
from tests.live import SMOL, running_server

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
)

CONFIG = f"""
models:
  chat: HuggingFaceTB/SmolLM2-360M-Instruct
  tools: HuggingFaceTB/SmolLM2-1.7B-Instruct
  small: {SMOL}
  thinks: {{source: {SMOL}, chat_template: "{{{{ messages[-1].content }}}}<think>"}}
  exact: {{source: openai-community/gpt2, dtype: fp32, engine: torch}}
  embed: sentence-transformers/all-MiniLM-L6-v2
  embed-onnx: {{source: Xenova/all-MiniLM-L6-v2, embedding: {{pooling: mean, normalize: true}}}}
  ears: {WHISPER}
  voice: {VOICES}
"""
QUIET_FIREFOX = {
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "media.cubeb.force_mock_context": True,  # Web Audio runs only with speakers, real or not.
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "toolkit.telemetry.enabled": False,
}
BROWSERS = {
    "chromium": (["chromium", "google-chrome"], {}),
    # With this channel, Playwright drives a stock Firefox through WebDriver BiDi.
    "firefox": (
        ["firefox", "firefox-esr"],
        {"channel": "moz-firefox", "firefox_user_prefs": QUIET_FIREFOX},
    ),
}


@pytest.fixture(scope="session")
def converted(request):
    return request.config.cache.mkdir("converted")


@pytest.fixture(scope="session")
def server(converted):
    with running_server(cache_dir=converted, config=CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@contextmanager
def launched(name, home, **options):
    """The system's own build, with an empty home and a clean environment."""
    from playwright.sync_api import sync_playwright

    commands, usual = BROWSERS[name]
    path = next(filter(None, map(shutil.which, commands)), None)
    assert path, f"These tests need {commands[0]} on PATH."
    env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
    options = usual | {"executable_path": path, "env": env} | options
    with sync_playwright() as playwright, playwright[name].launch(**options) as browser:
        yield browser


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request, tmp_path_factory, downloads):
    with launched(request.param, tmp_path_factory.mktemp("home"), downloads_path=downloads) as own:
        yield own
