"""What goes around a reply's JSON: its status, our headers, and the frames of a stream."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from engines.errors import UNAVAILABLE, RequestError
from server.core.validation import Json

IGNORED_FIELDS_HEADER = "x-tokenmill-ignored-fields"
DROPPED_MESSAGES_HEADER = "x-tokenmill-dropped-messages"
REQUEST_ID_HEADER = "x-request-id"
FORM_TYPE = "multipart/form-data"
_SERVER_SENT = "text/event-stream"
_CODES = {
    401: ["invalid_api_key"],
    403: ["admin_key_required", "changes_not_allowed", "host_not_allowed", "origin_not_allowed"],
    404: [
        "model_not_found",
        "response_not_found",
        "file_not_found",
        "batch_not_found",
        "unknown_route",
    ],
    405: ["method_not_allowed"],
    408: ["request_timeout"],
    409: ["model_busy", "model_listed", "batch_ended"],
    413: ["request_too_large"],
    422: ["retries_exhausted", "constraint_failed"],
    429: ["overloaded"],
    503: UNAVAILABLE,
}
_STATUSES = {code: status for status, codes in _CODES.items() for code in codes}


def status_of(error: RequestError) -> int:
    return _STATUSES.get(error.code, 500 if error.is_fault else 400)


def ascii_json(event: Json) -> str:
    # Some clients split lines at U+0085 and U+2028 too, so those must not appear raw.
    return json.dumps(event, separators=(",", ":"), ensure_ascii=True)


def as_data(event: Json) -> bytes:
    return f"data: {ascii_json(event)}\n\n".encode()


def as_named(event: Json) -> bytes:
    return f"event: {event['type']}\n".encode() + as_data(event)


def as_line(event: Json) -> bytes:
    return f"{ascii_json(event)}\n".encode()


@dataclass(frozen=True)
class Framing:
    """How a route's events go over the wire."""

    event: Any = None
    """The shape of each, where that is not the whole reply's."""
    frame: Callable[[Json], bytes] = as_data
    media_type: str = _SERVER_SENT
    closing: bytes = b""
    """After the last event of a good stream."""
    ping: Callable[[str, Json | None], Json] | None = None
    """An event in place of a keep-alive comment, from the model's name and the last event."""
    failure: Callable[[RequestError, int], Json] | None = None
    """The event for a fault after so many, where that is not the dialect's body for it."""

    @property
    def has_comments(self) -> bool:
        return self.media_type == _SERVER_SENT

    @property
    def has_keep_alives(self) -> bool:
        return bool(self.has_comments or self.ping)


chunks = partial(Framing, closing=b"data: [DONE]\n\n")
"""As OpenAI's completions stream."""
