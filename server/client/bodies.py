"""Requests as OpenAI's API spells them: their messages, images and schemas."""

import base64
import json
import operator
import os
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

from engines.errors import RequestError
from server.core.validation import Json

ImageSource = str | os.PathLike[str] | bytes
OnLoss = Callable[[str], None]
"""It is given the names of the fields that had no effect."""
ChatStream = Callable[[Json, OnLoss], Generator[Json, None, None]]
"""From a chat request to its chunks. Closing the generator stops the work."""


def encoded(body: Json) -> bytes:
    return json.dumps(body, default=operator.index).encode()  # Such as NumPy's integers.


def user_message(text: str, images: Sequence[Json] = ()) -> Json:
    parts = [*images, {"type": "text", "text": text}]
    return {"role": "user", "content": parts if images else text}


def system_messages(text: str | None) -> list[Json]:
    return [{"role": "system", "content": text}] if text else []


def image_part(image: ImageSource) -> Json:
    """Its format is told from the bytes."""
    try:
        content = image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        message = f"Cannot read the image {str(image)[:200]!r}: {cause}. Give the path of a file."
        raise RequestError("unreadable_image", message) from error
    url = f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def held_to(schema: Any) -> Json:
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
