"""Encodes a long text piece by piece, since the library takes hundreds of bytes for each token.

Each piece is encoded with the end of the last before it. They are joined where both give the same
run of tokens at the same places, so the ids are those of the whole text.
"""

from bisect import bisect_left
from collections.abc import Callable

from tokenizers import Encoding

_PIECE, _OVERLAP = 2**17, 2**13
_RUN = 16

_USUAL_TOKEN_LENGTH = 8
_UNSETTLED_TOKENS = 128  # Those before a cut may differ from the whole text's.
LONG_TEXT = 2 * _PIECE
"""In characters."""


def encode_in_pieces(encode: Callable[[str], Encoding], text: str) -> list[int]:
    ids: list[int] = []
    shared: dict[int, int] = {}  # One object for each id, and not for each token.
    start, end, first = 0, _PIECE, 0
    piece = encode(text[:end])
    while end < len(text):
        # At a token's start, or a run of digits or of one letter would be grouped otherwise.
        next_start = start + _start_of_token_near(piece, end - start - _OVERLAP)
        following = encode(text[next_start : end + _PIECE])
        if joint := _joint(piece, following, next_start - start, end - start - _OVERLAP // 2):
            ids += [shared.setdefault(id_, id_) for id_ in piece.ids[first : joint[0]]]
            piece, start, end, first = following, next_start, end + _PIECE, joint[1]
        else:
            end += end - start
            piece = encode(text[start:end])
    return ids + piece.ids[first:]


def _start(piece: Encoding, index: int) -> int:
    return int((piece.token_to_chars(index) or (0, 0))[0])


def _token_at(piece: Encoding, place: int) -> int:
    """The first that starts there or later."""
    return bisect_left(range(len(piece)), place, key=lambda index: _start(piece, index))


def _start_of_token_near(piece: Encoding, place: int) -> int:
    index = _token_at(piece, place)
    return _start(piece, index) if index < len(piece) else place


def _joint(piece: Encoding, following: Encoding, shift: int, place: int) -> tuple[int, int] | None:
    """The index in each of the token at `place`, if they agree around it."""
    ours, theirs = _token_at(piece, place), _token_at(following, place - shift)

    def run(encoding: Encoding, index: int, offset: int) -> list[tuple[int, int]]:
        indices = range(max(0, index - _RUN), min(index + _RUN, len(encoding)))
        ids = encoding.ids
        return [(ids[n], _start(encoding, n) + offset) for n in indices]

    seen = run(piece, ours, 0)
    return (
        (ours, theirs) if len(seen) == 2 * _RUN and seen == run(following, theirs, shift) else None
    )


def enough_of(text: str, tokens: int, encode: Callable[[str], list[int]]) -> str:
    """A start of it that has more than that many of its tokens, or else all of it."""
    length = _USUAL_TOKEN_LENGTH * (needed := tokens + _UNSETTLED_TOKENS)
    while 2 * length < len(text):
        if len(encode(text[:length])) > needed:
            return text[:length]
        length *= 4
    return text
