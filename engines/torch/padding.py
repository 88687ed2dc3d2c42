"""Pads a step to one of few shapes, and lays all else about it out as integers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engines.types import Batch, Span

SHORT_SPAN = 8
"""Up to this many tokens, as in decoding, spans attend together."""
_LEAST_WIDTH, _LEAST_LENGTH, _SHORT_TEXT = 32, 256, 2048
_LEAST_LOGIT_ROWS = 32  # The head takes as long for these as for one.


class Rectangle(NamedTuple):
    """Spans that attend in one call."""

    spans: int
    width: int
    """Each one's new tokens."""
    length: int
    """The positions that each one reads."""


class Shape(NamedTuple):
    rectangles: tuple[Rectangle, ...]
    logit_rows: int

    @property
    def tokens(self) -> int:
        return sum(own.spans * own.width for own in self.rectangles)

    def sizes(self, block_tokens: int) -> list[int]:
        """Of tokens, positions, places to write, rows with logits, and each rectangle's blocks."""
        tables = (own.spans * -(-own.length // block_tokens) for own in self.rectangles)
        return [*[self.tokens] * 3, self.logit_rows, *tables]


def pad(
    batch: Batch, blocks: Sequence[Sequence[int]], block_tokens: int
) -> tuple[Shape, NDArray[np.int64]]:
    """`blocks` are each slot's. Padding repeats a real token, and writes to place 0."""
    groups = _groups(batch)
    count = sum(span.logit_rows for span in batch)
    shape = Shape(tuple(own for own, _ in groups), 0)
    logit_rows = _power_of_two(max(count, min(shape.tokens, _LEAST_LOGIT_ROWS)))
    shape = shape._replace(logit_rows=logit_rows)
    sizes = shape.sizes(block_tokens)
    numbers = np.zeros(sum(sizes), np.int64)
    tokens, positions, places, rows, *tables = np.split(numbers, np.cumsum(sizes[:-1]))
    first, ends = 0, dict[int, int]()
    for (rectangle, spans), table in zip(groups, tables, strict=True):
        for index, own in enumerate(table.reshape(rectangle.spans, -1)):
            span = spans[min(index, len(spans) - 1)]
            held = blocks[span.slot][: len(own)]
            own[: len(held)] = held
            end, padded_end = first + len(span.tokens), first + rectangle.width
            at = np.arange(span.start, span.start + len(span.tokens))
            tokens[first:end], tokens[end:padded_end] = span.tokens, span.tokens[-1]
            positions[first:end], positions[end:padded_end] = at, at[-1]
            if index < len(spans):
                places[first:end] = own[at // block_tokens] * block_tokens + at % block_tokens
                ends[span.slot] = end
            first = padded_end
    rows[:count] = [ends[s.slot] + back for s in batch for back in range(-s.logit_rows, 0)]
    return shape, numbers


def _groups(batch: Batch) -> list[tuple[Rectangle, list[Span]]]:
    """Texts within a factor of four share a rectangle, so a long one does not pad all others."""
    alike, groups = defaultdict[int, list[Span]](list), []
    for span in batch:
        if (width := len(span.tokens)) > SHORT_SPAN:
            width = _rounded(max(width, _LEAST_WIDTH))
            groups.append((Rectangle(1, width, _length([span])), [span]))
        else:
            alike[(((span.start + width - 1) // _SHORT_TEXT).bit_length() + 1) // 2].append(span)
    for spans in alike.values():
        width = _power_of_two(max(len(span.tokens) for span in spans))
        groups.append((Rectangle(_power_of_two(len(spans)), width, _length(spans)), spans))
    return sorted(groups, key=lambda group: group[0])


def _length(spans: Sequence[Span]) -> int:
    return _rounded(max(_LEAST_LENGTH, *(span.start + len(span.tokens) for span in spans)))


def _rounded(least: int) -> int:
    """To 32, 48, 64, 96 and so on. cuDNN takes 50 ms to plan its attention for a new shape."""
    return least + -least % (_power_of_two(least) // 4)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
