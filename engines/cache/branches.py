"""Where a later prompt is likely to leave this one. A cache that forgets keeps its state there."""

from engines.cache.slots import Text

_FIRST_TURNS, _LAST_TURNS = 2, 4
_LONGEST_GAP = 2048


def likely_branches(text: Text, known: int) -> set[int]:
    """`known` is where it leaves the nearest cached text, as the next one may."""
    ends = [place for place, token in enumerate(text.tokens, 1) if token in text.turn_ends]
    regular = range(_LONGEST_GAP, len(text.tokens), _LONGEST_GAP)
    return {known, len(text.tokens) - 1, *ends[:_FIRST_TURNS], *ends[-_LAST_TURNS:], *regular}
