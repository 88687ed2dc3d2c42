"""Requests as OpenAI's API spells them: their messages, files, labels and schemas."""

import base64
import json
import operator
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from engines.errors import RequestError
from server.config.problems import ConfigError
from server.core.validation import Json

_WHICH_LABEL = "Which option fits best?"
FileSource = str | os.PathLike[str] | bytes
OnLoss = Callable[[str], None]
"""It is given the names of the fields that had no effect."""
ChatStream = Callable[[Json, OnLoss], Generator[Json, None, None]]
"""From a chat request to its chunks. Closing the generator stops the work."""


def encoded(body: Json) -> bytes:
    return json.dumps(body, default=operator.index).encode()  # Such as NumPy's integers.


def user_message(text: str, attached: Sequence[Json] = ()) -> Json:
    parts = [*attached, {"type": "text", "text": text}]
    return {"role": "user", "content": parts if attached else text}


def system_messages(text: str | None) -> list[Json]:
    return [{"role": "system", "content": text}] if text else []


def image_part(image: FileSource) -> Json:
    """Its format is told from the bytes."""
    return {"type": "image_url", "image_url": {"url": _data_url(image, "image")}}


def file_part(file: FileSource) -> Json:
    name = None if isinstance(file, bytes) else Path(file).name
    return {"type": "file", "file": {"filename": name, "file_data": _data_url(file, "file")}}


def _data_url(given: FileSource, kind: str) -> str:
    try:
        content = given if isinstance(given, bytes) else Path(given).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        message = f"Cannot read the {kind} {str(given)[:200]!r}: {cause}. Give the path of a file."
        raise RequestError(f"unreadable_{kind}", message) from error
    return f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"


def choice_request(
    text: str, labels: Mapping[str, str | None], question: str | None = None
) -> Json:
    """For /v1/decisions. A label may have a description."""
    choices = [{"value": label, "description": meaning} for label, meaning in labels.items()]
    asked = {"type": "choice", "instructions": question or _WHICH_LABEL, "choices": choices}
    return {"input": text, "questions": [asked]}


def read_schema(given: str) -> Any:
    """As `--schema` takes it."""
    remedy = "Give a JSON schema, or the path of a file with one."
    try:
        is_inline = given.lstrip().startswith("{")
        return json.loads(given if is_inline else Path(given).expanduser().read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read --schema {given}: {error.strerror}. {remedy}") from error
    except (ValueError, RuntimeError) as error:
        raise ConfigError(f"--schema is not JSON ({error}). {remedy}") from error


def held_to(schema: Any) -> Json:
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
