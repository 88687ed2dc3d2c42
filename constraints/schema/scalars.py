"""Strings and numbers: patterns, formats, excluded values and bounds."""

import math
from collections.abc import Collection
from decimal import Decimal
from functools import lru_cache
from itertools import groupby
from typing import Any

from jsonschema_rs.canonical import IntegerView, NumberView, StringView

from constraints.errors import ConstraintError
from constraints.schema.grammar import PATTERN_PIECE, refusal
from constraints.schema.patterns import literal
from constraints.schema.read import FORMATS
from constraints.schema.walk import Schema

_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = (
    r"((\d{3}[1-9]|\d\d[1-9]0|\d[1-9]00|[1-9]000)-"
    r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    rf"|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
)
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"({_CLOCK}:[0-5]\d(\.\d{{1,12}})?([zZ]|[+-]{_CLOCK})|23:59:60Z)"
_HOURS = "T(#H(#M(#S)?)?|#M(#S)?|#S)"
_DURATION = f"P((#D|#M(#D)?|#Y(#M(#D)?)?)({_HOURS})?|{_HOURS}|#W)".replace("#", r"\d{1,6}")
_LABEL = "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,30}"
_HOST = rf"{_LABEL}(\.{_LABEL}){{0,7}}"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]"
_EMAIL = rf"{_ATOM}(\.?{_ATOM}){{0,31}}@{_LABEL}(\.{_LABEL}){{0,3}}"
_PLAIN = r"([\w.~!$&'()*+,;=-]|%[0-9a-fA-F]{2})"
_PATH = rf"(/({_PLAIN}|[:@])*)*"
_ENDING = rf"(\?({_PLAIN}|[:@/?])*)?(#({_PLAIN}|[:@/?])*)?"
_AUTHORITY = rf"//(({_PLAIN}|:)*@)?{_PLAIN}*(:\d{{0,5}})?{_PATH}"
_ROOTED = rf"/(({_PLAIN}|[:@])+{_PATH})?"
_URI = rf"[a-zA-Z][a-zA-Z0-9+.-]*:({_AUTHORITY}|{_ROOTED}|({_PLAIN}|[:@])+{_PATH})?{_ENDING}"
_REFERENCE = rf"{_URI}|({_AUTHORITY}|{_ROOTED}|({_PLAIN}|@)+{_PATH})?{_ENDING}"
_POINTER = "(/([^/~]|~[01])*)*"
_TEMPLATE = r"([\w!#$&()*+,./:;=?@\[\]~-]|%[0-9a-fA-F]{2}|\{[+#./;?&]?\w+\*?(,\w+\*?)*\})*"

# Ours admit only valid values. llguidance's admit 29 February of any year, and names of any length.
_FORMAT_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "duration": _DURATION,
    "email": _EMAIL,
    "idn-email": _EMAIL,
    "hostname": _HOST,
    "idn-hostname": _HOST,
    "uri-reference": _REFERENCE,
    "iri": _URI,
    "iri-reference": _REFERENCE,
    "uri-template": _TEMPLATE,
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(0|[1-9]\d*)(#|{_POINTER})",
}
_LONGEST_HOST = 253
_BUILT_IN_FORMATS = ("uri", "ipv4", "ipv6", "uuid")
Bound = int | float | Decimal | None

# llguidance keeps bounds and constants as 64-bit floats.
_LARGEST = 2**63 - 1024
# No number that the mask lets a model write is as large.
_OUT_OF_REACH = 1e124


def lower_string(view: StringView) -> tuple[Schema, bool]:
    """The schema for the mask, and whether it leaves something to the validator."""
    loose = bool(view.excluded_patterns or view.excluded_formats)
    loose |= bool(view.content_encodings or view.content_media_types)
    parts: list[Schema] = []
    for pattern in view.patterns:
        taken = maskable(pattern)
        loose |= taken != (pattern,)
        parts += ({"pattern": part} for part in taken)
    longest = view.max_length
    for name in FORMATS.intersection(view.formats):
        if name in _FORMAT_PATTERNS:
            parts.append({"pattern": f"^({_FORMAT_PATTERNS[name]})$"})
        elif name in _BUILT_IN_FORMATS:
            parts.append({"format": name})
        else:
            loose = True
        if name.endswith("hostname"):
            longest = min(_LONGEST_HOST, longest or _LONGEST_HOST)
    if view.excluded:
        parts.append({"pattern": f"^{_none_of(view.excluded)}$"})
    stated = {"type": "string", "minLength": view.min_length, "maxLength": longest}
    schema: Schema = {key: value for key, value in stated.items() if value is not None}
    joined = schema | ({"allOf": parts} if len(parts) > 1 else parts[0] if parts else {})
    if parts and len(schema) + len(parts) > 2 and (refused := refusal(joined)):
        if refused.startswith("Unsatisfiable"):
            return {"allOf": [False]}, False
        return {"type": "string"} | parts[0], True  # They are too intricate together.
    return joined, loose


@lru_cache(1024)
def maskable(pattern: str) -> tuple[str, ...]:
    """Patterns that llguidance takes, and that all match whatever this one matches."""
    if not refusal({"type": "string", "pattern": pattern}):
        return (pattern,)
    wider = _without_lookaround(pattern)
    return tuple(part for part in wider if not refusal({"type": "string", "pattern": part}))


def _without_lookaround(pattern: str) -> list[str]:
    """A lookahead at the start becomes a pattern of its own. Other assertions are left out."""
    kept, leading = "", []
    depth = 0
    inside = ""
    for piece in PATTERN_PIECE.findall(pattern):
        if depth or piece.startswith("(?"):
            depth += piece.startswith("(") - (piece == ")")
            inside += piece
            if not depth:
                if kept == "^" and inside.startswith("(?="):
                    leading.append(f"^({inside[3:]}")
                inside = ""
        elif piece not in (r"\b", r"\B"):
            kept += piece
    return [kept, *(leading if "|" not in PATTERN_PIECE.findall(kept) else ())]


def _none_of(texts: Collection[str]) -> str:
    """Matches every whole string but these."""
    firsts = {
        literal(first): [text[1:] for text in group]
        for first, group in groupby(sorted(filter(None, texts)), key=lambda text: text[0])
    }
    other = f"[^{''.join(firsts)}]" if firsts else r"[\s\S]"
    options = [rf"{other}[\s\S]*", *(first + _none_of(rest) for first, rest in firsts.items())]
    return f"({'|'.join(options)}){'' if '' in texts else '?'}"


def lower_number(view: IntegerView | NumberView) -> tuple[Schema, bool]:
    """The schema for the mask, and whether it leaves something to the validator."""
    real = view if isinstance(view, NumberView) else None
    stated = {
        "type": "number" if real else "integer",
        **_limit("minimum", view.minimum, 1, bool(real and real.exclusive_minimum)),
        **_limit("maximum", view.maximum, -1, bool(real and real.exclusive_maximum)),
        "allOf": [{"multipleOf": divisor} for divisor in view.multiple_of] or None,
    }
    is_loose = bool(
        view.not_multiple_of or (real and (real.excludes_integers or _admits_its_bound(real)))
    )
    return {key: value for key, value in stated.items() if value is not None}, is_loose


def writable(values: list[Any]) -> list[Any]:
    """An enum, without the integers that would come out rounded."""
    kept = list(filter(_is_exact, values))
    if not kept:
        raise ConstraintError(f"{values[0]} in 'const' or 'enum' is too large to write exactly")
    return kept


def _is_exact(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_exact, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int) or (abs(value) <= _LARGEST and float(value) == value)


def _limit(keyword: str, bound: Bound, inward: int, exclusive: bool) -> Schema:
    if bound is not None and inward * bound > _LARGEST:
        raise ConstraintError(f"'{keyword}' of {bound} is beyond the 64-bit numbers that we write")
    return {f"exclusive{keyword.title()}" if exclusive else keyword: _inward(bound, inward)}


def _admits_its_bound(view: NumberView) -> bool:
    """llguidance lets 0 pass for a number above 0 and up to 0.5, and likewise at any integer."""
    low, high = view.minimum, view.maximum
    if low is None or high is None or int(low) != int(high):
        return False
    return (view.exclusive_minimum and low == int(low)) or (
        view.exclusive_maximum and high == int(high)
    )


def _inward(bound: Bound, inward: int) -> Bound:
    if bound is None or -inward * bound >= _OUT_OF_REACH:
        return None
    if -inward * bound > _LARGEST:
        return -inward * _LARGEST
    if (
        isinstance(bound, int)
        and abs(bound) <= _LARGEST
        and inward * (int(float(bound)) - bound) < 0
    ):
        return int(math.nextafter(float(bound), inward * math.inf))
    return bound
