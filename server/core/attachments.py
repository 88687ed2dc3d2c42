"""Turns a conversation's files into texts and images, and looks up those that it names by id."""

import asyncio
import base64
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from engines.documents.pages import DocumentError, Page
from engines.documents.reader import DocumentReader, Limits, is_pdf
from engines.errors import RequestError, invalid_value
from engines.prompts.conversation import Attachment, Conversation, Document, Image, Part, omitted
from engines.prompts.inline import bytes_of, inline_source
from engines.system.threads import SharedThreads
from server.core.abilities import planned
from server.core.context import RequestContext
from server.core.files import files_of
from server.core.limits import remedy_for

# These wait for seconds on a slow PDF, which must not keep plain requests waiting too.
_READING = SharedThreads(8, "document")
# Each has a byte that no text has.
_IMAGE_START = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a.{0,999}\0|RIFF.{4}WEBP.{0,8}\0|II\*\0|MM\0\*|BM.{4}\0",
    re.DOTALL,
)
_NAME_CHARACTERS = 255


async def with_files_read(request: RequestContext, name: str, asked: Conversation) -> Conversation:
    """Only the question's are demands. Others that fail leave a placeholder, and are reported."""
    parts = (part for message in asked.messages for part in message.parts)
    pending = [p for p in parts if isinstance(p, Document) or (isinstance(p, Image) and p.file_id)]
    if not pending:
        return asked
    reading = _Reading(request, name, sees=(await planned(request.registry, name)).sees)
    demands, read = set(map(id, asked.demanded)), dict[int, list[Part]]()
    pending.reverse()  # The oldest are the ones that meet the limits.
    for part in sorted(pending, key=lambda own: id(own) not in demands):
        try:
            read[id(part)] = await reading.parts_of(part, is_demand=id(part) in demands)
        except RequestError as error:
            if id(part) in demands:
                if isinstance(part, Document) and part.filename:
                    error.args = (f"{error} The file is {part.filename[:_NAME_CHARACTERS]!r}.",)
                raise
            request.ignore([part.field if part.source or part.file_id else part.name])
            read[id(part)] = [str(part)]
    messages = [
        replace(m, content=[own for part in m.parts for own in read.get(id(part), [part])])
        for m in asked.messages
    ]
    has_files = any(isinstance(part, Document) for part in pending)
    return replace(asked, messages=messages, has_files=has_files)


class _Reading:
    """Of one request's files, within the limits on them all."""

    def __init__(self, request: RequestContext, model: str, *, sees: bool) -> None:
        settings = request.settings
        self._request, self._model, self._sees = request, model, sees
        self._room, self._count = int(settings.max_document_size), 0
        self._wasted = 0.0
        self._limits = Limits(self._room, settings.max_document_time, settings.max_images * sees)

    async def parts_of(self, part: Image | Document, *, is_demand: bool) -> list[Part]:
        content, stored_name = await self._content(part)
        if isinstance(part, Image) or _IMAGE_START.match(content):
            source = await self._request.off_loop(base64.b64encode, content)
            image = part if isinstance(part, Image) else _image(part, part.field, None)
            return [replace(image, source=source.decode(), file_id=None)]
        try:
            pages = await self._read(content)
        except DocumentError as error:
            raise invalid_value(part.field, f"{error}.") from error
        self._take(part, max(0, sum(len(page.text) for page in pages) - len(content)))
        if is_demand:
            self._check_shown(part, pages)
        name = " ".join((part.filename or stored_name or "")[:_NAME_CHARACTERS].split())
        body = self._pages(part, pages) if is_pdf(content) else [pages[0].text]
        return [f"[File: {name}]" if name else "[File]", *body, "[End of file]"]

    async def _read(self, content: bytes) -> list[Page]:
        reader = self._request.service.kept(DocumentReader)
        given = content, self._limits, self._request.owner
        if (pages := await self._request.off_loop(reader.at_once, *given)) is not None:
            return pages
        if self._wasted > self._limits.seconds:
            raise DocumentError("the request's bad PDFs have used up its time")
        started = time.monotonic()
        try:
            return await asyncio.wrap_future(_READING.submit(reader.read_pdf, *given))
        except DocumentError:
            self._wasted += time.monotonic() - started
            raise

    async def _content(self, part: Attachment) -> tuple[bytes, str | None]:
        self._count += isinstance(part, Document)
        if self._count > (most := self._request.settings.max_documents):
            problem = f"the request has more than {most} files."
            raise invalid_value(part.field, f"{problem} {remedy_for('max_documents')}")
        if part.file_id:
            files = files_of(self._request)
            file = await files.get(part.file_id, part.field)
            self._take(part, file.size)
            return await files.read(file), file.name
        try:
            content = await self._request.off_loop(bytes_of, inline_source(part))
        except ValueError:
            raise invalid_value(
                part.field, "it is not valid base64. Encode the whole file."
            ) from None
        self._take(part, len(content))
        return content, None

    def _take(self, part: Attachment, size: int) -> None:
        if size > self._room:
            problem = f"the request's files are past the limit of {self._limits.characters} bytes."
            raise invalid_value(part.field, f"{problem} {remedy_for('max_document_size')}")
        self._room -= size
        self._request.size += size

    def _check_shown(self, part: Document, pages: list[Page]) -> None:
        if not (unseen := sum(page.is_scan and not page.picture for page in pages)):
            return
        if self._sees:
            problem = f"the PDF has {unseen} pages without text, past the limit of"
            raise invalid_value(
                part.field, f"{problem} {self._limits.pictures} images. {remedy_for('max_images')}"
            )
        if all(page.is_scan or not page.text for page in pages):
            message = (
                f"The PDF has only pictures of its pages, and {self._model} cannot see images. "
                "Run it through OCR, or ask a model that can."
            )
            raise RequestError("unsupported_parameter", message, part.field)

    def _pages(self, part: Document, pages: list[Page]) -> Iterator[Part]:
        for number, page in enumerate(pages):
            field = f"{part.field}.pages[{number}]"
            yield from filter(None, [f"[Page {number + 1}]" * (len(pages) > 1), page.text])
            if page.picture:
                yield _image(part, field, page.picture)
            elif page.is_scan:
                self._request.ignore([field])
                yield omitted("image")
        self._request.ignore(f"{part.field}.{lost}" for page in pages for lost in page.losses)


def _image(part: Document, field: str, source: str | None) -> Image:
    return Image(field, source, is_quoted=part.is_quoted)
