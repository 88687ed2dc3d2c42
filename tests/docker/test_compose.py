"""What can be known of compose.yaml without starting it. `make test-webui` tries its variables."""

import re
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from ruamel.yaml import YAML

from server.app import create_app
from server.config.load import load_config
from tests.docker.base import ROOT
from tests.docker.drivers import output_of
from tests.in_process import serving

FILE = ROOT / "compose.yaml"
COMPOSE = YAML(typ="safe").load(FILE)
TOKENMILL, WEBUI = COMPOSE["services"]["tokenmill"], COMPOSE["services"]["open-webui"]
API = urlsplit(WEBUI["environment"]["OPENAI_API_BASE_URL"])


@pytest.fixture
def config(tmp_path):
    (file := tmp_path / "config.yaml").write_text(COMPOSE["configs"]["tokenmill"]["content"])
    return load_config(file=str(file))


def test_compose_accepts_it():
    for tool in (["docker", "compose"], ["docker-compose"]):
        version = [*tool, "version"]
        if shutil.which(tool[0]) and not subprocess.run(version, capture_output=True).returncode:
            output_of(*tool, "--file", FILE, "config")
            return
    pytest.skip("Docker Compose is not installed.")


def test_ports_are_published_only_on_loopback():
    assert {port.split(":")[0] for port in TOKENMILL["ports"] + WEBUI["ports"]} == {"127.0.0.1"}


def test_replies_have_time_to_end(config):
    assert int(TOKENMILL["stop_grace_period"].removesuffix("s")) > config.settings.shutdown_time


def test_open_webui_is_the_tested_version():
    tested = re.search(r"open-webui==(\S+)", (ROOT / "Makefile").read_text())[1]
    assert WEBUI["image"].endswith(f":v{tested}")


def test_open_webui_names_our_port_and_models(config):
    assert COMPOSE["services"][API.hostname] is TOKENMILL
    assert API.port == config.settings.port
    named = {WEBUI["environment"][key] for key in ("DEFAULT_MODELS", "RAG_EMBEDDING_MODEL")}
    assert named <= {model.name for model in config.models}


def test_the_host_that_open_webui_sends_is_allowed(tiny_folder, cache_dir, monkeypatch):
    """The app is that of a server on 0.0.0.0, but it listens on loopback."""
    monkeypatch.setattr(
        "server.commands.serve.create_app", lambda *args, **_: create_app(*args, loopback=False)
    )
    with serving(tiny_folder, cache_dir=cache_dir, ready=False) as server:
        assert server.http.get(f"{API.path}/models", headers={"host": API.netloc}).is_success
