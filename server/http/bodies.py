"""Reads a request's body, within limits on each, and on all that are held at once.

A form's large file goes to a temporary file that has no name.
"""

import asyncio
import errno
import json
from collections.abc import Iterable

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.types import Message

from engines.errors import RequestError, invalid_value
from server.core.context import RequestContext
from server.core.service import LARGE_BYTES
from server.core.validation import Json
from server.http.wire import FORM_TYPE

_FILE = "file"
_MOST_FIELDS, _FIELD_BYTES = 256, 2**16
_FRAMING_BYTES = 2**16
_LARGEST_BODIES, _LARGEST_FORMS = 32, 4
_LEAST_BYTES_A_SECOND = 2**14


class _Held:
    """The bytes of the requests that have not ended."""

    def __init__(self) -> None:
        self._sizes, self._total = dict[RequestContext, int](), 0

    def note(self, request: RequestContext, size: int) -> None:
        if request not in self._sizes:
            request.cleanup.callback(self._release, request)
        self._total += size - self._sizes.get(request, 0)
        self._sizes[request] = size

    def check(self, size: int, most: int) -> None:
        if size > LARGE_BYTES and self._total > most:
            message = "The server holds too many large requests. Try again soon."
            raise RequestError("overloaded", message)

    def _release(self, request: RequestContext) -> None:
        self._total -= self._sizes.pop(request)


class BodyReader:
    def __init__(self) -> None:
        self._held = _Held()

    async def read(self, http: Request, request: RequestContext) -> bytes:
        """Whatever its content type: `curl -d` calls JSON a form."""
        body, stated = bytearray(), int(http.headers.get("content-length", 0))
        seconds = request.settings.max_stall_time
        try:
            async with asyncio.timeout(seconds):
                async for chunk in http.stream():
                    body += chunk
                    self._held.note(request, len(body))
                    self._check(max(stated, len(body)), request.settings.max_body_size)
        except TimeoutError:
            message = f"The body did not arrive within {seconds:g} s. Send it again."
            raise RequestError("request_timeout", message) from None
        finally:
            request.size = len(body)
        return bytes(body)

    def _check(self, size: int, largest: int) -> None:
        if size > largest:
            message = (
                f"The body is over the limit of {largest:d} bytes. Send less, such as "
                "smaller images, upload files to /v1/files, or raise max_body_size in the "
                "server's config."
            )
            raise RequestError("request_too_large", message)
        self._held.check(size, _LARGEST_BODIES * largest)


class FormReader:
    def __init__(self, limit: str) -> None:
        """`limit` is the setting that bounds a file."""
        self._limit, self._held = limit, _Held()

    async def read(self, http: Request, request: RequestContext) -> bytes:
        """Its fields as JSON. Its file becomes the request's upload."""
        if not http.headers.get("content-type", "").lower().startswith(FORM_TYPE):
            raise _no_form(f"The body is no {FORM_TYPE}")
        seconds, largest = request.settings.max_stall_time, getattr(request.settings, self._limit)
        self._check(int(http.headers.get("content-length", 0)) - _FRAMING_BYTES, largest)
        size = 0

        async def receive() -> Message:
            nonlocal size
            message = await http.receive()
            count = len(message.get("body", b""))
            self._held.note(request, size := size + count)
            self._check(size - _FRAMING_BYTES, largest)
            # It may take any time, so long as it keeps coming.
            later = (deadline.when() or 0) + count / _LEAST_BYTES_A_SECOND
            deadline.reschedule(min(later, asyncio.get_running_loop().time() + seconds))
            return message

        try:
            async with asyncio.timeout(seconds) as deadline:
                form = await Request(http.scope, receive).form(
                    max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
                )
        except TimeoutError:
            message = f"The body stalled for {seconds:g} s. Send it again."
            raise RequestError("request_timeout", message) from None
        except HTTPException as error:
            raise _no_form(f"The form cannot be read ({error.detail.rstrip('.')})") from error
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            message = "The server's temporary folder is full. Try again soon."
            raise RequestError("overloaded", message) from error
        request.cleanup.push_async_callback(form.close)
        if isinstance(file := form.get(_FILE), UploadFile):
            self._check(file.size or 0, largest)
            request.upload, request.upload_name = file.file, file.filename or ""
        texts = ((key, own) for key, own in form.multi_items() if isinstance(own, str))
        return json.dumps(_as_json(texts)).encode()

    def _check(self, size: int, largest: int) -> None:
        if size > largest:
            remedy = f"Compress or split it, or raise {self._limit} in the server's config."
            raise invalid_value(_FILE, f"it is past the limit of {largest:d} bytes. {remedy}")
        self._held.check(size, _LARGEST_FORMS * largest)


def _no_form(problem: str) -> RequestError:
    remedy = "Send one file and any fields, as `curl -F file=@PATH -F name=value` does."
    return RequestError("invalid_form", f"{problem}. {remedy}")


def _as_json(fields: Iterable[tuple[str, str]]) -> Json:
    """`name[]` and a repeated name make a list, and `name[key]` an object. Empty means unset."""
    lists, objects = dict[str, list[str]](), dict[str, Json]()
    for key, value in filter(lambda field: field[1], fields):
        name, _, inner = key.removesuffix("]").partition("[")
        if inner and not inner.isdigit():
            objects.setdefault(name, {})[inner] = value
        else:
            lists.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in lists.items()} | objects
