"""Reads a form with a recording in it. A large one goes to a temporary file that has no name."""

import asyncio
import errno
import json
from collections.abc import Iterable

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.types import Message

from engines.errors import RequestError, invalid_value
from server.config.schema import Settings
from server.core.context import RequestContext
from server.core.service import LARGE_BYTES
from server.core.validation import Json
from server.http.wire import FORM_TYPE

_FILE = "file"
_MOST_FIELDS, _FIELD_BYTES = 256, 2**16
_FRAMING_BYTES = 2**16
_LARGEST_AT_ONCE = 4
_LEAST_BYTES_A_SECOND = 2**14


class FormReader:
    """Within limits on each form, and on all that are held at once."""

    def __init__(self, settings: Settings) -> None:
        self._largest, self._seconds = settings.max_audio_size, settings.max_stall_time
        self._held = 0

    async def read(self, http: Request, request: RequestContext) -> bytes:
        """Its fields as JSON. Its file becomes the request's upload."""
        if not http.headers.get("content-type", "").lower().startswith(FORM_TYPE):
            raise _no_form(f"The body is no {FORM_TYPE}")
        self._check(int(http.headers.get("content-length", 0)) - _FRAMING_BYTES)
        size = 0

        async def receive() -> Message:
            nonlocal size
            message = await http.receive()
            count = len(message.get("body", b""))
            size, self._held = size + count, self._held + count
            self._check(size - _FRAMING_BYTES)
            # It may take any time, so long as it keeps coming.
            later = (deadline.when() or 0) + count / _LEAST_BYTES_A_SECOND
            deadline.reschedule(min(later, asyncio.get_running_loop().time() + self._seconds))
            return message

        try:
            async with asyncio.timeout(self._seconds) as deadline:
                form = await Request(http.scope, receive).form(
                    max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
                )
        except TimeoutError:
            message = f"The body stalled for {self._seconds:g} s. Send it again."
            raise RequestError("request_timeout", message) from None
        except HTTPException as error:
            raise _no_form(f"The form cannot be read ({error.detail.rstrip('.')})") from error
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            message = "The server's temporary folder is full. Try again soon."
            raise RequestError("overloaded", message) from error
        finally:
            request.cleanup.callback(self._release, size)
        request.cleanup.push_async_callback(form.close)
        if isinstance(file := form.get(_FILE), UploadFile):
            self._check(file.size or 0)
            request.upload = file.file
        texts = ((key, own) for key, own in form.multi_items() if isinstance(own, str))
        return json.dumps(_as_json(texts)).encode()

    def _release(self, size: int) -> None:
        self._held -= size

    def _check(self, size: int) -> None:
        if size > self._largest:
            remedy = "Compress or split it, or raise max_audio_size in the server's config."
            raise invalid_value(_FILE, f"it is past the limit of {self._largest:d} bytes. {remedy}")
        if size > LARGE_BYTES and self._held > _LARGEST_AT_ONCE * self._largest:
            message = "The server holds too many large recordings. Try again soon."
            raise RequestError("overloaded", message)


def _no_form(problem: str) -> RequestError:
    remedy = "Send one file and any fields, as `curl -F file=@speech.wav -F language=en` does."
    return RequestError("invalid_form", f"{problem}. {remedy}")


def _as_json(fields: Iterable[tuple[str, str]]) -> Json:
    """`name[]` and a repeated name make a list, and `name[key]` an object. Empty means unset."""
    lists = dict[str, list[str | Json]]()
    for key, value in fields:
        name, _, inner = key.removesuffix("]").partition("[")
        if value:
            lists.setdefault(name, []).append(
                {inner: value} if inner and not inner.isdigit() else value
            )
    return {name: values if values[1:] else values[0] for name, values in lists.items()}
