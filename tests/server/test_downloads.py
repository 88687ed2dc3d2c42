"""The command against a stand-in for the Hugging Face Hub, on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.live import failure_of, running_server

COMMIT = "c" * 40
TOKEN = "hf_test"
ROUTE = re.compile(r"(?:/api/models)?/(\w+/\w+)(?:/(tree|resolve|revision)/\w+/?([^?]*))?")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        repo, action, name = ROUTE.match(self.path).groups()
        files = self.server.repos.get(repo)
        if repo == "acme/late":
            self.server.stalling.wait()
        if (repo, name) == ("acme/stalled", "model.safetensors"):
            self.server.stalling.set()
            self.server.closing.wait()
        elif files is None:
            self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        elif action == "tree":
            entries = [
                {"type": "file", "path": path, "size": len(data), "oid": _digest(data)}
                for path, data in files.items()
            ]
            self._send(200, json.dumps(entries).encode())
        elif action != "resolve":
            self._send(200, json.dumps({"id": repo, "sha": COMMIT}).encode())
        elif repo == "acme/gated" and self.headers["authorization"] != f"Bearer {TOKEN}":
            self._send(401, headers={"X-Error-Code": "GatedRepo"})
        elif name in files:
            self._send(200, files[name], {"ETag": _digest(files[name])})
        else:
            self._send(404, headers={"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for item in {
            "Content-Length": len(body),
            "X-Repo-Commit": COMMIT,
            **(headers or {}),
        }.items():
            self.send_header(*item)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tiny_folder):
    files = {file.name: file.read_bytes() for file in tiny_folder.iterdir()}
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        server.stalling, server.closing = threading.Event(), threading.Event()
        server.repos = {
            "acme/gated": files | {"consolidated.safetensors": b"a second copy"},
            "acme/stalled": files,
            "acme/quantised": {"model-Q8_0.gguf": b"GGUF"},
            "acme/odd": files | {"config.json": b'{"model_type": "mamba"}'},
        }
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def options(hub, tmp_path):
    def options(**extra):
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
        }
        return {"cache_dir": tmp_path / "converted", "env": env | extra}

    return options


def test_downloads_with_a_token_then_needs_no_network(hub, options, tmp_path):
    assert re.search("gated.*HF_TOKEN", failure_of("acme/gated", **options()))
    with running_server("acme/gated", **options(HF_TOKEN=TOKEN)) as server:
        first = server.text()
        assert "model.safetensors: 100%" in server.log
        assert "Converting to q8: 100%" in server.log
    assert not any("consolidated" in path for path in hub.paths)

    hub.paths.clear()
    shutil.rmtree(tmp_path / "converted")
    for converts in (True, False):
        with running_server("acme/gated", **options()) as server:
            assert server.text() == first
            assert ("Converting" in server.log) == converts
    assert hub.paths == []


def test_offline_mode_is_honoured(hub, options):
    assert "HF_HUB_OFFLINE" in failure_of("acme/gated", **options(HF_HUB_OFFLINE="1"))
    assert hub.paths == []


@pytest.mark.parametrize(
    ("repo", "words"),
    [("acme/tpyo", "Check the spelling"), ("acme/quantised", "GGUF"), ("acme/odd", "mamba")],
)
def test_a_wrong_model_is_refused_before_its_weights_are_fetched(hub, options, repo, words):
    assert re.search(f"Cannot load {repo}: .*{words}", failure_of(repo, **options()))
    assert not any(path.endswith((".safetensors", ".gguf")) for path in hub.paths)


def test_a_mistyped_second_model_stops_the_server_in_mid_download(options):
    assert "acme/late" in failure_of("acme/stalled", "acme/late", **options())
