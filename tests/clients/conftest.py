"""Other people's clients, unmodified. `make test-clients` installs and runs them."""

import os
import shutil

import pytest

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
"""


@pytest.fixture(scope="session")
def converted(request):
    return request.config.cache.mkdir("converted")


@pytest.fixture(scope="session")
def server(converted):
    with running_server(cache_dir=converted, config=CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "These tests need chromium on PATH."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as browser,
    ):
        yield browser
