"""Two things that llguidance's JSON allows and we do not."""

import re

from constraints.errors import ConstraintError
from constraints.json_text import JsonText
from constraints.pieces import Pieces
from constraints.types import Mask

_NUMBER_DIGITS, _STRING_DIGITS = 24, 256
# With three, a number could overflow to infinity.
_EXPONENT_DIGITS = 2
_DIGITS_TO_GET_OUT = 200
_EXPONENT = re.compile(rb"[eE][+-]?(\d*)\Z")


def without_runs(mask: Mask, json: JsonText | None, pieces: Pieces) -> Mask:
    """No endless digits, and no \\u in a key: that could spell a declared key a second time.

    Either is still allowed where the schema leaves nothing else.
    """
    if json is None:
        return mask
    kept = mask
    if json.mode == "key":
        kept = mask & ~pieces.unicode_escapes
    elif json.mode == "key escape":
        kept = mask & ~pieces.only(pieces.starting_with(b"u"))
    elif json.mode in ("word", "string") and (room := _digits_left(json)) < pieces.most_digits:
        kept = mask & (pieces.leading_digits <= max(0, room))
        if not kept.any():  # As in 0.000 for a number above zero: more zeros are no way out.
            if room < -_DIGITS_TO_GET_OUT:
                raise ConstraintError("the model wrote a run of digits that it could not end")
            kept = mask & ~pieces.only(pieces.starting_with(b"0"))
    return kept if kept is mask or kept.any() else mask


def _digits_left(json: JsonText) -> int:
    tail = json.text[max(json.start, len(json.text) - _STRING_DIGITS) :]
    written = len(tail) - len(tail.rstrip(b"0123456789"))
    if json.mode == "string":
        return _STRING_DIGITS - written
    return (_EXPONENT_DIGITS if _EXPONENT.search(tail) else _NUMBER_DIGITS) - written
