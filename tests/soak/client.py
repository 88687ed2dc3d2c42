"""Sends and counts requests. It uses http.client, since httpx would take a core from the server."""

import json
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

import httpx

ANTHROPIC = {"anthropic-version": "2023-06-01"}
_TIMEOUT_SECONDS = 120
_IDLE_SECONDS = 2  # The server closes a connection that has been idle for 5 s.


class WrongReplyError(Exception):
    pass


def expect(found, wanted):
    if found != wanted:
        raise WrongReplyError(f"{found!r:.300} in place of {wanted!r:.300}")


class Form(NamedTuple):
    file: bytes
    fields: dict


class Reply(NamedTuple):
    status: int
    content: bytes

    def json(self):
        return json.loads(self.content)

    def events(self, *, has_done=False):
        """Server-sent, or lines of JSON. None may be an error."""
        expect(self.content[-1:], b"\n")
        lines = [line.removeprefix(b"data: ") for line in self.content.splitlines() if line]
        if has_done:
            expect(lines.pop(), b"[DONE]")
        events = [json.loads(line) for line in lines if not line.startswith((b":", b"event:"))]
        failures = ("error", "response.failed")
        expect([e for e in events if e.get("error") or e.get("type") in failures], [])
        return events


class Client:
    def __init__(self, port):
        self._port, self._own, self._lock = port, threading.local(), threading.Lock()
        self.sent = 0
        self.answered = Counter()
        """Successes, by method, route and the headers that choose a dialect."""

    def connect(self):
        return HTTPConnection("127.0.0.1", self._port, timeout=_TIMEOUT_SECONDS)

    def ask(self, method, route, body=None, *, key, status=200, headers=None, at=None, query=""):
        """`at` fills the route's parameter. `status` is the right one, or a tuple of them."""
        path = route if at is None else route.format(at)
        content, all_headers = _encoded(body, key, headers)
        connection = self._kept_connection()
        self._count()
        try:
            connection.request(method, path + query, content, all_headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.read())
        except Exception:
            connection.close()
            raise
        self._own.used = time.monotonic()
        if reply.status not in (status if isinstance(status, tuple) else (status,)):
            raise WrongReplyError(f"{method} {route}: {reply.status} {reply.content[:300]}")
        if reply.status == 200:
            with self._lock:
                self.answered[method, route, tuple((headers or {}).items())] += 1
        return reply

    @contextmanager
    def hanging_up(self, path, body, *, key, share=1):
        """Sends that share of the body, and gives the connection."""
        content, headers = _encoded(body, key, None)
        headers["content-length"] = str(len(content))
        self._count()
        with closing(self.connect()) as connection:
            connection.request("POST", path, content[: int(share * len(content))], headers)
            yield connection

    def _count(self):
        with self._lock:
            self.sent += 1

    def _kept_connection(self):
        if not hasattr(self._own, "connection"):
            self._own.connection, self._own.used = self.connect(), 0
        if time.monotonic() - self._own.used > _IDLE_SECONDS:
            self._own.connection.close()  # The next request opens it again.
        return self._own.connection


def _encoded(body, key, headers):
    headers = {"authorization": f"Bearer {key}"} | (headers or {})
    if isinstance(body, Form):
        form = httpx.Request("POST", "/", data=body.fields, files={"file": ("a.bin", body.file)})
        return form.read(), headers | {"content-type": form.headers["content-type"]}
    return json.dumps(body).encode() if isinstance(body, dict | list) else body, headers
