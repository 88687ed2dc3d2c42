"""A conversation's images: which of them the model sees, and where they lie in its prompt."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

from engines.errors import RequestError, invalid_value
from engines.memory import MemoryPool
from engines.prompts.controls import secret_digits
from engines.prompts.conversation import Conversation, Image, Message, Part, as_words
from engines.prompts.inline import bytes_of, inline_source
from engines.prompts.template import ChatTemplateError, Template
from engines.types import PendingView
from engines.vision.decoding import ImageError, ImageFile, TooManyPixelsError
from engines.vision.image_input import ImageInput
from engines.vision.processor import Layout


@dataclass(frozen=True, kw_only=True)
class LoadedImage(Image):
    """It has passed its checks. Any other image becomes a placeholder."""

    layout: Layout
    views: Sequence[PendingView]
    losses: Sequence[str]


def refuse_unseen(conversation: Conversation, model: str, *, sees: bool) -> None:
    """An answer that ignored the question's picture would mislead."""
    for image in _in_the_question(conversation):
        if not sees:
            message = f"{model} cannot see images. Send text only, or ask a model that can."
            raise RequestError("unsupported_parameter", message, image.type_field)
        inline_source(image)


async def load_images(
    conversation: Conversation,
    image_input: ImageInput,
    pool: MemoryPool,
    owner: str,
    off_loop: Callable[[Callable[[], ImageFile]], Awaitable[ImageFile]],
    *,
    most: int,
    most_pixels: int,
) -> Conversation:
    """Only the question's are demands. The history's broken and surplus ones stay as they are."""
    demanded, processor = _in_the_question(conversation), image_input.processor
    if len(demanded) > most:
        problem = f"the last message has {len(demanded)} images, past the limit of {most}."
        remedy = "Ask for less, or raise max_images in the server's config."
        raise invalid_value(demanded[most].field, f"{problem} {remedy}")
    demands = set(map(id, demanded))
    offered = [i for i in conversation.images if i.source is not None and id(i) not in demands]
    # Half of the limit goes at once, so that the cached prompt holds until it is reached again.
    stride = max(1, most // 2)
    surplus = -(-max(0, len(offered) + len(demanded) - most) // stride) * stride
    loaded: dict[int, Part] = {}
    for image in [*demanded, *offered[surplus:]]:
        try:
            source = inline_source(image)
            with _blamed_on(image.field):
                file = await off_loop(partial(_file_of, source, most_pixels))
                layout = processor.layout(file.size, is_low=image.is_low)
                views = await image_input.views(file, layout, pool, image.field, owner)
        except RequestError:
            if id(image) in demands:
                raise
            continue
        losses = [f"{image.field}.frames"] * file.is_animated
        if not image.is_low and processor.shrinks(file.size, layout):
            losses.append(f"{image.field}.resolution")
        loaded[id(image)] = LoadedImage(**vars(image), layout=layout, views=views, losses=losses)
    messages = [
        replace(m, content=[loaded.get(id(part), part) for part in m.parts]) if m.images else m
        for m in conversation.messages
    ]
    return replace(conversation, messages=messages)


def _in_the_question(conversation: Conversation) -> list[Image]:
    return [part for part in conversation.demanded if isinstance(part, Image)]


def _bytes_of(source: str) -> bytes:
    try:
        return bytes_of(source)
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


class ImageMarks:
    """Each image is a secret mark in its message's text, so it stays put however texts are joined.

    A template that takes images in that role gets a part for it, and writes its placeholder.
    Anywhere else the mark comes through as text, and the image is shown right there.
    """

    def __init__(self, image_input: ImageInput | None) -> None:
        self._image_input, self._images = image_input, list[LoadedImage]()
        self._in_text, self._after_part = secret_digits(), secret_digits()

    def flattened(self, message: Message) -> Message:
        """Line breaks join texts, and nothing stands between a text and an image."""
        pieces = []
        for are_seen, parts in groupby(message.parts, lambda part: isinstance(part, LoadedImage)):
            if not are_seen:
                pieces.append(as_words(parts))
            for image in (part for part in parts if isinstance(part, LoadedImage)):
                pieces.append(f"{self._in_text}{len(self._images):07}")
                self._images.append(image)
        return replace(message, content="".join(pieces))

    def as_parts(self, message: Message, template: Template) -> Message:
        """A label follows each image, since a placeholder does not say which one it is."""
        if not (self._image_input and self._in_text in message.text):
            return message
        if not template.takes_images(message.role, self._image_input.processor.PLACEHOLDER):
            return message
        first, *rest = message.text.split(self._in_text)
        parts: list[Part] = [first]
        for piece in rest:
            parts += [self._images[int(piece[:7])], self._after_part + piece[:7], piece[7:]]
        return replace(message, content=list(filter(None, parts)))

    def spelled_out(self, rendered: str) -> tuple[str, list[LoadedImage]]:
        """With the images that it shows, in their order."""
        if not ((image_input := self._image_input) and self._images):
            return rendered, []
        label, placeholder = rf"{self._after_part}(\d{{7}})", image_input.processor.PLACEHOLDER
        labels = re.findall(label, rendered)
        if len(labels) != rendered.count(placeholder):
            raise ChatTemplateError("The model's chat template does not mark each image once.")
        labelled, shown = iter(labels), []

        def spelled(found: re.Match[str]) -> str:
            shown.append(self._images[int(found[1] or next(labelled))])
            text = image_input.text_of(shown[-1].layout)
            return text.join(image_input.processor.FRAME) if found[1] else text

        either = rf"{self._in_text}(\d{{7}})|{re.escape(placeholder)}"
        return re.sub(either, spelled, re.sub(label, "", rendered)), shown
