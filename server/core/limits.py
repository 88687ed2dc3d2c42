"""Holds a request's JSON to the operator's limits, before any time is spent on it."""

import re
from collections.abc import Iterable
from typing import Any

from engines.errors import RequestError, invalid_value
from server.config.schema import Settings
from server.core.validation import Json, fields_with, read_object, whole_characters

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_VALUES_A_PART = 10  # It takes that much longer to read.
_PART_LISTS = ("system", "input_extra", "images", "files")
# A list counts by its length.
_BY_FIELD = {
    "messages": "max_messages",
    "input": "max_inputs",
    "documents": "max_inputs",
    "texts": "max_inputs",
    "tools": "max_tools",
    "functions": "max_tools",
    "n": "max_choices",
    "stop": "max_stops",
    "top_logprobs": "max_top_logprobs",
    "logprobs": "max_top_logprobs",
}


def read_within_limits(body: bytes, settings: Settings) -> tuple[Json, Iterable[str]]:
    """Also gives the fields in which half a character was replaced."""
    check_size(body, settings)
    data = read_object(whole := whole_characters(body))
    _check_limits(data, settings)
    return data, () if whole == body else fields_with("\ufffd", data)


def check_size(body: bytes, settings: Settings) -> None:
    """Before it is parsed: a million tiny objects would stall every stream for seconds."""
    most = settings.max_json_values
    if _cost(body) + body.count(b'"') <= most:
        return
    rest, strings = _STRING.subn(b"", body, count=most + 1)
    if _cost(rest) + strings > most:
        problem = f"The body has more than {most} values and keys."
        raise RequestError("request_too_large", f"{problem} {remedy_for('max_json_values')}")


def _cost(json: bytes) -> int:
    """Commas stand in for numbers, which are cheap, and of which a prompt may have a million."""
    return json.count(b"[") + json.count(b"{") + json.count(b",") // 4


def _check_limits(data: Json, settings: Settings) -> None:
    for field, setting in _BY_FIELD.items():
        value = data.get(field)
        if isinstance(value, list):
            are_items = field == "input" and value and isinstance(value[0], dict)
            check_limit(field, len(value), "max_messages" if are_items else setting, settings)
        elif isinstance(value, int | float) and field in ("n", "top_logprobs", "logprobs"):
            check_limit(field, value, setting, settings)
    if _count_parts(data) > (most := settings.max_json_values // _VALUES_A_PART):
        problem = f"The messages have more than {most} parts and calls."
        raise RequestError("request_too_large", f"{problem} {remedy_for('max_json_values')}")
    level: list[Any] = [data]
    for _ in range(settings.max_json_depth):
        members = (m for part in level for m in (part.values() if isinstance(part, dict) else part))
        if not (level := [member for member in members if isinstance(member, dict | list)]):
            return
    problem = f"The body nests more than {settings.max_json_depth} levels deep."
    raise RequestError("invalid_json", f"{problem} {remedy_for('max_json_depth')}")


def _count_parts(data: Json) -> int:
    lists = (data.get(field) for field in ("messages", "input", "questions"))
    messages = (m for some in lists if isinstance(some, list) for m in some if isinstance(m, dict))
    holders = [*(v for message in messages for v in message.values()), *map(data.get, _PART_LISTS)]
    parts = [part for holder in holders if isinstance(holder, list) for part in holder]
    count = len(parts)
    while parts := [inner for part in parts for inner in _parts_in(part)]:
        count += len(parts)
    return count


def _parts_in(part: Any) -> list[Any]:
    """Of a result or a document."""
    match part:
        case {"type": "document", "source": {"content": list(parts)}}:
            return parts
        case {"content": [{"type": _}, *_] as parts}:
            return list(parts)
    return []


def check_limit(field: str, amount: float, setting: str, settings: Settings) -> None:
    if amount > (limit := getattr(settings, setting)):
        raise invalid_value(field, f"it is past the limit of {limit}. {remedy_for(setting)}")


def remedy_for(setting: str) -> str:
    return f"Ask for less, or raise {setting} in the server's config."
