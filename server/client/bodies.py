"""The parts of a chat request that come from files and schemas."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from server.client.client import Json
from server.client.errors import RefusedError

ImageSource = str | os.PathLike[str] | bytes


def user_message(text: str, images: Sequence[Json] = ()) -> Json:
    parts = [*images, {"type": "text", "text": text}]
    return {"role": "user", "content": parts if images else text}


def system_messages(text: str | None) -> list[Json]:
    return [{"role": "system", "content": text}] if text else []


def image_part(image: ImageSource) -> Json:
    """The app tells the format from the bytes."""
    try:
        content = image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        message = f"Cannot read the image {str(image)[:200]!r}: {cause}. Give the path of a file."
        raise RefusedError(message, "unreadable_image") from error
    url = f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def held_to(schema: Any) -> Json:
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
