"""What llguidance's JSON allows and we do not."""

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
    """No endless digits, no key twice, and no \\u in a key, which could spell one a second time.

    Each is still allowed where the schema leaves nothing else.
    """
    if json is None:
        return mask
    kept = mask
    if json.mode == "key":
        begun, earlier = json.text[json.start :], json.inside.keys if json.inside else ()
        rests = (key[len(begun) :] for key in earlier if key.startswith(begun))
        repeating = [id_ for rest in rests for id_ in pieces.starting_with(rest)]
        kept = mask & ~(pieces.unicode_escapes | pieces.only(repeating))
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
