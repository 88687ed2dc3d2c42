"""The page in each browser, against a server of scripted models."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.clients.page.using import open_tab, press, watched_context
from tests.clients.speech import PYTHON, VOICES, WHISPER
from tests.live import running_server, wait_until

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("page")


@pytest.fixture(scope="session")
def serve(folder):
    @contextmanager
    def serve(*, port=0, key=None, cache_dir=folder / "cache", **settings):
        models = {name: str(folder / name) for name in ("chat", "other", "sees", "random")}
        models["gated"] = models["random"]
        with running_server(
            cache_dir=cache_dir,
            config=json.dumps({"models": models, "preload": False} | settings),
            env={"PAGE_FOLDER": str(folder), "PYTHONPATH": str(ROOT), "TOKENMILL_PORT": str(port)},
            program=(PYTHON, "-m", "tests.clients.page.scripted_server"),
            key=key,
            ready=False,
        ) as server:
            yield server

    return serve


@pytest.fixture(scope="session")
def server(serve):
    with serve() as server:
        server.load("chat")
        yield server


@pytest.fixture(scope="session")
def audio_models(folder):
    """The real ones come first, where they would be picked if they passed for chat models."""
    return {"ears": WHISPER, "voice": VOICES, "chat": str(folder / "chat")}


@pytest.fixture(scope="session")
def audio_server(serve, audio_models, converted):
    with serve(models=audio_models, cache_dir=converted) as server:
        yield server


@pytest.fixture
def received(folder):
    """Gives the body of the last chat request that a server got."""
    return lambda: json.loads((folder / "requests.jsonl").read_text().splitlines()[-1])


@pytest.fixture
def downloaded(downloads):
    """Gives the file that a button saves. Playwright has no event for that from a stock Firefox."""

    def downloaded(page, button, seconds=30):
        def whole_files():
            new = set(downloads.iterdir()) - before
            is_partial = any(file.suffix in (".part", ".crdownload") for file in new)
            return not is_partial and [file for file in new if file.stat().st_size]

        before = set(downloads.iterdir())
        press(page, button)
        [file] = wait_until(whole_files, seconds=seconds)
        return file

    return downloaded


@pytest.fixture
def context(browser):
    with watched_context(browser) as context:
        yield context


@pytest.fixture
def page(context, server):
    return open_tab(context, server.url)


@pytest.fixture
def phone(browser, server):
    with watched_context(
        browser, viewport={"width": 360, "height": 640}, has_touch=True
    ) as context:
        yield open_tab(context, server.url)
