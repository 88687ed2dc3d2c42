"""The timed passages of a window's text, and the sound that they leave unaccounted for."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from engines.audio.spectrogram import FRAME_RATE
from engines.audio.windows import Window
from engines.transcription.search import Attempt
from engines.transcription.tokens import FRAMES_A_TIMESTAMP

# Active frames, from which a part of a window is heard again.
_LEAST_ANNOUNCED_REST = FRAME_RATE // 4
_LEAST_REST = 2 * FRAME_RATE
_LEAST_SKIPPED = 3 * FRAME_RATE
_SLOW_PACE = FRAME_RATE / 3
"""Active frames for each token."""


class Passage(NamedTuple):
    """In frames from the window's start, and by place among the attempt's tokens."""

    start: int
    end: int | None
    tokens: slice


def split_passages(
    attempt: Attempt, first_timestamp: int, window: Window
) -> tuple[list[Passage], list[Window]]:
    """Those to keep, and the parts of the window that are to be heard again."""
    *earlier, last = passages = [*_passages(attempt.tokens, first_timestamp)]
    is_open = last.end is None and not (attempt.is_complete and attempt.tokens[last.tokens])
    passages, least = (
        (earlier, _LEAST_ANNOUNCED_REST) if is_open and earlier else (passages, _LEAST_REST)
    )
    ends = [0, *(min(own.end or len(window), len(window)) for own in passages)]
    if (thin := _first_thin(passages, ends, window)) is not None:
        return passages[:thin], window.part(ends[thin]).halves(ends[thin + 1] - ends[thin])
    rest = window.part(ends[-1])
    return passages, [rest] if rest.is_active.sum() >= least else []


def _passages(tokens: Sequence[int], first_timestamp: int) -> Iterator[Passage]:
    """The last may have no end, and then no text either."""
    places = [place for place, token in enumerate(tokens) if token >= first_timestamp]
    frames = [(tokens[place] - first_timestamp) * FRAMES_A_TIMESTAMP for place in places]
    for n in range(0, len(places), 2):
        is_closed = n + 1 < len(places)
        text = slice(places[n] + 1, places[n + 1] if is_closed else len(tokens))
        yield Passage(frames[n], frames[n + 1] if is_closed else None, text)


def _first_thin(passages: Sequence[Passage], ends: Sequence[int], window: Window) -> int | None:
    """The model skips sentences, most of all those like the one before, and stretches a passage.

    That one then has far more sound than its tokens would take at the others' pace.
    """
    sounds = [int(window.is_active[start:end].sum()) for start, end in pairwise(ends)]
    counts = [own.tokens.stop - own.tokens.start for own in passages]
    for number, (sound, count) in enumerate(zip(sounds, counts, strict=True)):
        other_sound, other_count = sum(sounds) - sound, sum(counts) - count
        is_known = other_sound >= _LEAST_REST and other_count
        expected = count * (other_sound / other_count if is_known else _SLOW_PACE)
        if sound > expected + max(expected, _LEAST_SKIPPED):
            return number
    return None
