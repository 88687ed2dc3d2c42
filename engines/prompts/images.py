"""A conversation's images: which of them the model sees, and where they lie in its prompt."""

import binascii
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Protocol

from engines.errors import RequestError, invalid_value
from engines.loading.memory import MemoryPool
from engines.prompts.conversation import Conversation, Image, Message, as_words
from engines.types import GenerationRequest, PlacedView
from engines.vision.decoding import ImageError, ImageFile, TooManyPixelsError
from engines.vision.processor import Layout
from engines.vision.sight import Sight
from tokenizers_ext.chat import types as chat
from tokenizers_ext.chat.images import ImageMarks

_DATA_URL = re.compile(r"\s*data:[^,]{0,200},", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/_=\s-]*")
_LONGEST_PATH = 4096


class ImageLimits(Protocol):
    @property
    def max_images(self) -> int: ...
    @property
    def max_image_pixels(self) -> int: ...


@dataclass(frozen=True)
class ShownImage:
    field: str
    file: ImageFile
    layout: Layout
    is_shrunk: bool
    """Without having asked for that."""
    starts: Sequence[int] = ()
    """Of each of its views, in the prompt."""


def refuse_unseen(asked: Conversation, model: str, *, sees: bool) -> None:
    """An answer that ignored the question's picture would mislead. Others become placeholders."""
    for image in _in_the_question(asked):
        if not sees:
            message = f"{model} cannot see images. Send text only, or ask a model that can."
            raise RequestError("unsupported_parameter", message, image.type_field)
        _check_inline(image)


def _in_the_question(asked: Conversation) -> list[Image]:
    spoken = [message for message in asked.messages if message.role not in chat.INSTRUCTION_ROLES]
    if asked.continued_by and spoken and spoken[-1].role == "assistant":
        spoken.pop()
    roles = [message.role for message in spoken[-2:]]
    # Agents put a tool's picture in a user's message, straight after the result.
    if roles[-1:] != ["user"] or "tool" in roles:
        return []
    return [image for image in spoken[-1].images if not image.is_quoted]


def _check_inline(image: Image) -> None:
    source = image.source
    if source is None or not (
        _DATA_URL.match(source) or _BASE64.fullmatch(source, 0, _LONGEST_PATH)
    ):
        message = (
            "The server fetches nothing, so it takes no URL, path or file id for an image. "
            "Send the file's bytes in base64, as a data: URL where the API wants a URL."
        )
        raise RequestError("unsupported_parameter", message, image.field)


class Gallery:
    """The images that a model can see, by number. It reads a header only once it is needed."""

    def __init__(self, asked: Conversation, sight: Sight, settings: ImageLimits) -> None:
        self._sight, self._settings = sight, settings
        self._images = [image for image in asked.images if image.source is not None]
        self._numbers = {id(image): number for number, image in enumerate(self._images)}
        self._read: dict[int, ShownImage | RequestError] = {}
        self.marks = ImageMarks(sight.processor.PLACEHOLDER, sight.processor.FRAME, self._spell)

    def content(self, message: Message) -> str:
        """Line breaks join texts, and nothing stands between a text and an image."""
        pieces = []
        for are_seen, parts in groupby(message.parts, lambda part: id(part) in self._numbers):
            if are_seen:
                pieces += [self.marks.mark(self._numbers[id(part)]) for part in parts]
            else:
                pieces.append(as_words(parts))
        return "".join(pieces)

    def are_too_many(self, messages: Iterable[chat.Message]) -> bool:
        return len(self._numbers_in(messages)) > self._settings.max_images

    def check(self, messages: Iterable[chat.Message]) -> None:
        numbers, most = self._numbers_in(messages), self._settings.max_images
        if len(numbers) > most:
            problem = f"the request has {len(numbers)} images, past the limit of {most}."
            field = self._images[numbers[most]].field
            remedy = "Ask for less, or raise max_images in the server's config."
            raise invalid_value(field, f"{problem} {remedy}")
        for number in numbers:
            if isinstance(error := self._header(number), RequestError):
                raise error

    def widen(self, ids: list[int], numbers: Iterable[int]) -> tuple[list[int], list[ShownImage]]:
        """`ids` have one image token for each view. The result has as many as it becomes."""
        token, wide, shown, done = self._sight.token_id, list[int](), [], 0
        for image in map(self._header, numbers):
            if isinstance(image, ShownImage):
                starts = []
                for _ in range(image.layout.view_count):
                    at = ids.index(token, done)
                    wide += ids[done:at]
                    starts.append(len(wide))
                    wide += [token] * image.layout.view_tokens
                    done = at + 1
                shown.append(replace(image, starts=starts))
        return wide + ids[done:], shown

    def _numbers_in(self, messages: Iterable[chat.Message]) -> list[int]:
        return [n for message in messages for n in self.marks.numbers_in(message["content"])]

    def _spell(self, number: int) -> str:
        image = self._header(number)
        return self._sight.text_of(image.layout) if isinstance(image, ShownImage) else ""

    def _header(self, number: int) -> ShownImage | RequestError:
        """An error waits, since truncation may yet drop its turn."""
        if number not in self._read:
            image = self._images[number]
            try:
                _check_inline(image)
                with _blamed_on(image.field):
                    file = _file_of(image.source or "", self._settings.max_image_pixels)
            except RequestError as error:
                self._read[number] = error
            else:
                processor = self._sight.processor
                layout = processor.layout(file.size, is_low=image.is_low)
                is_shrunk = not image.is_low and processor.shrinks(file.size, layout)
                self._read[number] = ShownImage(image.field, file, layout, is_shrunk)
        return self._read[number]


def losses(images: Iterable[Image], shown: Sequence[ShownImage]) -> Iterator[str]:
    """Of the images in the turns that were kept."""
    fields = {image.field for image in shown}
    yield from (image.name for image in images if image.field not in fields or image.source is None)
    yield from (f"{image.field}.frames" for image in shown if image.file.is_animated)
    yield from (f"{image.field}.resolution" for image in shown if image.is_shrunk)


async def with_views(
    generation: GenerationRequest,
    images: Iterable[ShownImage],
    sight: Sight,
    pool: MemoryPool,
    owner: str,
) -> GenerationRequest:
    """Checks the images, and puts their views' ids in place of the image token."""
    prompt, placed = list(generation.prompt), list[PlacedView]()
    for image in images:
        with _blamed_on(image.field):
            views = await sight.views(image.file, image.layout, pool, image.field, owner)
        placed += map(PlacedView, image.starts, views)
    for each in placed:
        prompt[each.start : each.end] = each.view.ids
    return replace(generation, prompt=tuple(prompt), views=tuple(placed))


def _bytes_of(source: str) -> bytes:
    """Its media type is not believed: clients often state the wrong one."""
    prefix = _DATA_URL.match(source)
    encoded = source[prefix.end() if prefix else 0 :].replace("-", "+").replace("_", "/")
    try:  # Some use the alphabet for URLs, and some leave the padding out.
        return binascii.a2b_base64(encoded + "==")
    except ValueError as error:
        raise ImageError("it is not valid base64. Encode the whole file") from error


def _file_of(source: str, most_pixels: int) -> ImageFile:
    """A waiting request holds the base64 anyway, so the file keeps no bytes beside that."""
    load = partial(_bytes_of, source)
    try:
        return replace(ImageFile.read(load(), most_pixels), load=load)
    except TooManyPixelsError as error:
        remedy = "Scale it down, or raise max_image_pixels in the server's config"
        raise ImageError(f"{error}, and the limit is {most_pixels}. {remedy}") from error


@contextmanager
def _blamed_on(field: str) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise invalid_value(field, f"{error}.") from error
