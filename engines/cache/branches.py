"""Where a later prompt is likely to leave this one. A cache that forgets keeps its state there."""

from itertools import pairwise

from engines.cache.slots import Text

_FIRST_TURNS, _LAST_TURNS = 2, 4
_LONGEST_GAP = 2048
_ROLE_TOKENS = 8  # Two turns still agree in their role's name.
_QUESTION_TOKENS = 256  # Another question about one document, or a system prompt with today's date.


def likely_branches(text: Text, known: int) -> set[int]:
    """`known` is where it leaves the nearest cached text, as the next one may."""
    length = len(text.tokens)
    ends = [place for place, token in enumerate(text.tokens, 1) if token in text.turn_ends]
    turns = [*ends[:_FIRST_TURNS], *ends[-_LAST_TURNS:]]
    lengths = {end: end - start for start, end in pairwise([0, *ends])}
    return {
        known,
        length - 1,
        *turns,
        *(min(end + _ROLE_TOKENS, length - 1) for end in turns),
        *(end - _QUESTION_TOKENS for end in turns if lengths[end] > 2 * _QUESTION_TOKENS),
        *range(_LONGEST_GAP, length, _LONGEST_GAP),
    }
