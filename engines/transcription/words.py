"""When each word is said: the path through the decoder's attention that follows the sound."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from engines.audio.spectrogram import FRAME_RATE
from engines.audio.windows import Window
from engines.transcription.languages import WITHOUT_SPACES
from engines.transcription.tokens import FRAMES_A_TIMESTAMP, WhisperTokens
from engines.transcription.types import Segment, Word
from engines.types import RecognizerRunner

_MEDIAN_OF = 7


def with_words(
    segments: Sequence[Segment],
    window: Window,
    runner: RecognizerRunner,
    slot: int,
    own: WhisperTokens,
    language: str,
    opening: Sequence[int],
) -> list[Segment]:
    """For the window that the slot holds. Each segment then reaches as far as its words."""
    text = [token for segment in segments for token in segment.tokens]
    scores = runner.scores(slot, own.untimed(opening, text), own.alignment_heads)
    # A row attends to the sound of the token that follows it.
    heard = scores[:, len(opening) :, : max(1, len(window) // FRAMES_A_TIMESTAMP)]
    times = (window.start + FRAMES_A_TIMESTAMP * onsets(_affinities(heard))) / FRAME_RATE
    timed, done = [], 0
    for segment in segments:
        pieces = segment.pieces
        words = [
            Word(word, times[done + first].item(), times[done + end].item())
            for word, first, end in _words(pieces, has_spaces=language not in WITHOUT_SPACES)
        ]
        timed.append(replace(segment, start=words[0].start, end=words[-1].end, words=words))
        done += len(pieces)
    return timed


def _affinities(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """From [heads, tokens, states] to how much each state stands out for each token."""
    total = np.zeros(scores.shape[1:], np.float32)
    for head in scores:
        weights = np.exp(head - head.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        weights = (weights - weights.mean(axis=0)) / weights.std(axis=0).clip(1e-20)
        padded = np.pad(weights, [(0, 0), (_MEDIAN_OF // 2,) * 2], "edge")
        total += np.sort(sliding_window_view(padded, _MEDIAN_OF, axis=1))[..., _MEDIAN_OF // 2]
    return total


def onsets(affinities: NDArray[np.float32]) -> NDArray[np.intp]:
    """The column at which the best path from corner to corner enters each row."""
    sums = affinities.astype(np.float64).cumsum(axis=1)
    columns, best, choices = np.arange(sums.shape[1]), sums[0], []
    for own, row in zip(sums[1:], affinities[1:], strict=True):
        diagonal = np.concatenate([[-np.inf], best[:-1]])
        gains = np.maximum(best, diagonal) - (own - row)
        highest = np.maximum.accumulate(gains)
        entries = np.maximum.accumulate(np.where(gains == highest, columns, 0))
        choices.append((entries, diagonal > best))
        best = highest + own
    column, found = columns[-1], []
    for entries, is_diagonal in reversed(choices):
        found.append(entry := entries[column])
        column = entry - is_diagonal[entry]
    return np.array([0, *reversed(found)], np.intp)


def _words(pieces: Sequence[bytes], *, has_spaces: bool) -> Iterator[tuple[str, int, int]]:
    """Each with its first token and the end of those that are heard. It keeps its punctuation."""

    def begins_word(place: int) -> bool:
        text = b"".join(pieces[place : place + 4]).decode(errors="replace")
        return text[:1].isspace() or (not has_spaces and text[:1].isalnum())

    starts = [0, *filter(begins_word, range(1, len(pieces))), len(pieces)]
    for first, end in pairwise(starts):
        if word := b"".join(pieces[first:end]).decode(errors="replace").strip():
            while end - 1 > first and _is_punctuation(pieces[end - 1]):  # It spans the pause.
                end -= 1
            yield word, first, end


def _is_punctuation(piece: bytes) -> bool:
    return not any(own.isalnum() or own == "\ufffd" for own in piece.decode(errors="replace"))
