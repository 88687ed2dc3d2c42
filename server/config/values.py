"""The kinds of value that settings have, and the spellings that each may take."""

import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
)

from engines.sampling_params import BREAKER_CHARACTERS


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _lowered(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _auto_as_none(value: Any) -> Any:
    return None if _lowered(value) == "auto" else value


def _count_or_auto(value: Any) -> Any:
    if isinstance(value, bool) or not re.fullmatch(r"auto|-?\d+(\.0)?", str(value).lower().strip()):
        raise ValueError("it must be auto, or a whole number")
    return _auto_as_none(value)


def _with_unit(value: Any) -> Any:
    # A bare "4" may mean gigabytes, and is never a useful number of bytes.
    if not re.fullmatch(r"auto|[\d.]+ ?[KMGT]i?B?", str(value), re.IGNORECASE):
        raise ValueError("it must be auto, or a size with its unit, such as 2GB or 512MiB")
    return _auto_as_none(value)


def _seconds(value: Any) -> float | None:
    text = str(value).lower()
    if text == "never":
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d|)", text)
    if not (match and float(match[1])):
        raise ValueError("it must be never, or a time above zero, such as 90s, 15m or 2h")
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2][:1], 1)


def _device(value: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", value.lower()):
        raise ValueError("it must be auto, cpu, mps, cuda, or a numbered GPU such as cuda:1")
    return value.lower()


def _as_list(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _as_file(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) else value


def _host_name(value: str) -> str:
    if not re.fullmatch(r"\*|[\w.-]+|\[[0-9a-fA-F:]+\]", value):
        raise ValueError("it must be * or a bare host name, such as ai.example.com, with no port")
    return value.lower().strip("[]")


def _origin(value: str) -> str:
    origin = value.lower().removesuffix("/")
    if not re.fullmatch(r"\*|null|[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
        raise ValueError("it must be * or a scheme and host, such as https://chat.example.com")
    # Browsers leave default ports out of the Origin header.
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def _time(value: Any) -> float:
    with suppress(ValueError):
        if seconds := _seconds(value):
            return seconds
    raise ValueError("it must be a time above zero, such as 90s, 15m or 2h")


def _stated_size(value: Any) -> Any:
    with suppress(ValueError):
        if size := _with_unit(value):
            return size
    raise ValueError("it must be a size with its unit, such as 8MiB")


def _keys(value: Any) -> list[str]:
    """A slip here would leave the server open, so nothing is guessed."""
    given = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in given):
        raise ValueError("each key must be text; put one of digits in quotes")
    keys = [key.strip() for text in given for key in text.split(",")]
    if not all(re.fullmatch("[!-~]+", key) for key in keys):
        raise ValueError("a key must be ASCII with no spaces, and not empty; commas part keys")
    if any(key.startswith("$") for key in keys):
        raise ValueError("variables are not expanded here; set TOKENMILL_API_KEYS instead")
    return keys


Number = BeforeValidator(_not_boolean)
Auto = BeforeValidator(_count_or_auto)
AnyCase = BeforeValidator(_lowered)
Listed = BeforeValidator(_as_list)
NonEmpty = Annotated[str, Field(min_length=1)]
Size = Annotated[Annotated[ByteSize, Field(gt=0)] | None, BeforeValidator(_with_unit)]
Share = Annotated[float, Field(ge=0, le=1), Number]
Penalty = Annotated[float, Field(ge=-2, le=2), Number]
Strength = Annotated[float, Field(ge=0, le=100), Number]
Breaker = Annotated[str, Field(max_length=BREAKER_CHARACTERS)]
Positive = Annotated[int, Field(ge=1), Number]
Bytes = Annotated[ByteSize, Field(gt=0), BeforeValidator(_stated_size)]
Seconds = Annotated[float, Field(le=24 * 3600), BeforeValidator(_time)]
SecondsOrNever = Annotated[float | None, BeforeValidator(_seconds)]
BoolOrAuto = Annotated[bool | None, BeforeValidator(_auto_as_none)]
Device = Annotated[str, AfterValidator(_device)]
HostName = Annotated[str, AfterValidator(_host_name)]
Origin = Annotated[str, AfterValidator(_origin)]
Keys = Annotated[list[str], Field(repr=False), BeforeValidator(_keys)]
FileOrMap = BeforeValidator(_as_file)
