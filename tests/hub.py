"""A stand-in for the Hugging Face Hub, on loopback. acme/late, /stalled and /gated act so."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

COMMIT = "c" * 40
TOKEN = "hf_test"
ROUTE = re.compile(r"(?:/api/models)?/(\w+/\w+)(?:/([\w-]+)/(\w+)/?([^?]*))?")
OLD_COMMIT = "d" * 40  # Of the tag `old`.
LARGEST_REPLY = 50 * 10**9


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        repo, action, revision, name = ROUTE.match(self.path).groups()
        self.commit = OLD_COMMIT if revision in ("old", OLD_COMMIT) else self.server.commit
        files = self.server.repos.get(repo)
        if revision in self.server.earlier:
            self.commit, files = revision, self.server.earlier[revision].get(repo)
        if repo == "acme/late":
            self.server.stalling.wait()
        if faults := self.server.faults.get((self.command, name or action or "info")):
            status, headers = faults.pop(0)
            self._send(status, headers=headers)
        elif (repo, name, self.command) == ("acme/stalled", "model.safetensors", "GET"):
            self._send_slowly(files[name])
        elif action == "xet-read-token":
            token = {"accessToken": "xet", "exp": 2**33, "casUrl": self.server.xet_url}
            self._send(200, json.dumps(token).encode())
        elif files is None:
            self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        elif action == "tree":
            entries = [
                {"type": "file", "path": path, "size": len(data), "oid": digest(data)}
                for path, data in files.items()
            ]
            self._send(200, json.dumps(entries).encode())
        elif action != "resolve":
            self._send(200, json.dumps({"id": repo, "sha": self.commit}).encode())
        elif repo == "acme/gated" and self.headers["authorization"] != f"Bearer {TOKEN}":
            self._send(401, headers={"X-Error-Code": "GatedRepo"})
        elif name in files:
            self._send_file(repo, name, files[name])
        else:
            self._send(404, headers={"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def _span(self, data):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not (asked and self.server.takes_ranges):
            return 0, len(data), 200, {}
        start, end = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
        return start, end, 206, {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}

    def _send_file(self, repo, name, data):
        start, end, status, headers = self._span(data)
        headers["ETag"] = digest(data)
        if xet_hash := self.server.xet_hashes.get(name):
            route = f"{self.server.url}/api/models/{repo}/xet-read-token/main"
            headers |= {"X-Xet-Hash": xet_hash, "X-Xet-Refresh-Route": route}
        if self.command == "HEAD":
            self._send(200, data, headers)
        elif end - start > LARGEST_REPLY:
            self._send(400)
        else:
            self.server.sent.append((name, start))
            self._send(status, data[start:end], headers)

    def _send_slowly(self, data):
        """The first try stalls half way. One that asks for the rest gets it."""
        start, end, status, headers = self._span(data)
        if start:
            self.server.resumed_at = start
            self._send(status, data[start:end], headers)
        else:
            self._send(status, data[: end // 2], headers | {"Content-Length": end})
            self.server.stalling.set()
            self.server.closing.wait()

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for item in {
            "Content-Length": len(body),
            "X-Repo-Commit": self.commit,
            **(headers or {}),
        }.items():
            self.send_header(*item)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Repositories(ThreadingHTTPServer):
    def publish(self, commit, repos):
        self.earlier[self.commit] = self.repos
        self.commit, self.repos = commit, self.repos | repos


def digest(data):
    return hashlib.sha256(data).hexdigest()


def files_in(folder):
    paths = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def serving(repos):
    """Each repository is its files' bytes, by path."""
    with Repositories(("127.0.0.1", 0), Hub) as server:
        server.repos, server.paths, server.sent = repos, [], []
        server.commit, server.earlier = COMMIT, {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        # By method and file, the statuses and headers that come before the true reply.
        server.faults = {}
        server.xet_hashes, server.takes_ranges = {}, True
        server.stalling, server.closing = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@contextmanager
def as_the_hub(repos, cache):
    """For this process, whose client has read its variables already."""
    with serving(repos) as server, pytest.MonkeyPatch.context() as patch:
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "ENDPOINT", server.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_TOKEN_PATH", str(cache / "token"))
        patch.delenv("HF_TOKEN", raising=False)
        yield server
