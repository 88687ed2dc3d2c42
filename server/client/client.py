"""Requests as JSON, and refusals as errors, whatever carries them."""

import json
import operator
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import httpx

from server.client.errors import RefusedError
from server.http.wire import IGNORED_FIELDS_HEADER

Json = dict[str, Any]
Send = Callable[[str, str, bytes], httpx.Response]
"""From a method, a path and a body to a response that is still to be read."""

CHAT = "/v1/chat/completions"
_LATE_LOSS = f": {IGNORED_FIELDS_HEADER}: "  # In a stream that was slow to begin.


class Client:
    def __init__(self, send: Send) -> None:
        self._send = send

    def get(self, path: str) -> Json:
        return body_of(self._send("GET", path, b""))

    def post(self, path: str, body: Json) -> Json:
        return body_of(self._send("POST", path, encoded(body)))

    def events(
        self, path: str, body: Json, on_loss: Callable[[str], None] = lambda _: None
    ) -> Generator[Json]:
        """Closing it hangs up, which stops the work. `on_loss` gets the fields with no effect."""
        with closing(self._send("POST", path, encoded(body))) as response:
            if not response.is_success:
                body_of(response)
            if names := response.headers.get(IGNORED_FIELDS_HEADER):
                on_loss(names)
            for line in response.iter_lines():
                if line == "data: [DONE]":
                    return
                if line.startswith(_LATE_LOSS):
                    on_loss(line.removeprefix(_LATE_LOSS))
                if line.startswith("data: {"):
                    event = json.loads(line.removeprefix("data: "))
                    if "error" in event:
                        raise RefusedError(event["error"]["message"], event["error"]["code"])
                    yield event
        raise RefusedError("The reply broke off. Try again.", "broke_off")


def encoded(body: Json) -> bytes:
    return json.dumps(body, default=operator.index).encode()  # Such as NumPy's integers.


def body_of(response: httpx.Response) -> Json:
    with closing(response):
        content = response.read()
    try:
        body = dict(json.loads(content))
        if response.is_success:
            return body
        refusal = RefusedError(str(body["error"]["message"]), body["error"]["code"])
    except (ValueError, LookupError, TypeError):  # Such as a proxy's page.
        problem = f"What answers there is not Tokenmill (status {response.status_code})."
        refusal = RefusedError(f"{problem} Check the address.", "not_tokenmill")
    raise refusal
