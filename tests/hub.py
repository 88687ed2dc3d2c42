"""A stand-in for the Hugging Face Hub, on loopback. acme/late, /stalled and /gated act so."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
        if (repo, name, self.command) == ("acme/stalled", "model.safetensors", "GET"):
            self._send_slowly(files[name])
        elif files is None:
            self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        elif action == "tree":
            entries = [
                {"type": "file", "path": path, "size": len(data), "oid": digest(data)}
                for path, data in files.items()
            ]
            self._send(200, json.dumps(entries).encode())
        elif action != "resolve":
            self._send(200, json.dumps({"id": repo, "sha": COMMIT}).encode())
        elif repo == "acme/gated" and self.headers["authorization"] != f"Bearer {TOKEN}":
            self._send(401, headers={"X-Error-Code": "GatedRepo"})
        elif name in files:
            self._send(200, files[name], {"ETag": digest(files[name])})
        else:
            self._send(404, headers={"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def _send_slowly(self, data):
        """The first try stalls half way. One that asks for the rest gets it."""
        if asked := self.headers["Range"]:
            start = int(re.search(r"\d+", asked)[0])
            self.server.resumed_at = start
            span = f"bytes {start}-{len(data) - 1}/{len(data)}"
            self._send(206, data[start:], {"Content-Range": span})
        else:
            self._send(200, data[: len(data) // 2], {"Content-Length": len(data)})
            self.server.stalling.set()
            self.server.closing.wait()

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


def digest(data):
    return hashlib.sha256(data).hexdigest()


@contextmanager
def serving(repos):
    """Each repository is its files' bytes, by path."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos, server.paths = repos, []
        server.stalling, server.closing = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
