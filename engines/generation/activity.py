"""How far a job has come, and how fast. It holds counts and times, and no text."""

import time
from dataclasses import dataclass, replace

# A token at this position costs about twice what the first does, for its attention.
DOUBLING_POSITION = 4096


@dataclass(frozen=True)
class PromptProgress:
    total: int
    cached: int
    processed: int
    """With the cached."""
    seconds: float = 0
    seconds_left: float | None = None
    """None until a part has been read."""

    @property
    def tokens_a_second(self) -> float:
        return max(0, self.processed - self.cached) / self.seconds if self.seconds else 0


class Activity:
    """The engine's thread keeps it, and any thread may read it."""

    def __init__(self, prompt_tokens: int) -> None:
        self.reading = PromptProgress(prompt_tokens, 0, 0)
        self.written = 0
        self._began: float | None = None
        self._read_at = self._written_at = 0.0

    @property
    def is_reading(self) -> bool:
        return self.reading.processed < self.reading.total

    @property
    def written_a_second(self) -> float:
        """The first token's time is the prompt's."""
        seconds = self._written_at - self._read_at
        return (self.written - 1) / seconds if self.written > 1 and seconds > 0 else 0

    def begin(self, cached: int) -> bool:
        """Whether this is its first step."""
        if is_first := self._began is None:
            self._began = time.monotonic()
            self.reading = replace(self.reading, cached=cached, processed=cached)
        return is_first

    def note_read(self, processed: int) -> None:
        self._read_at, own = time.monotonic(), self.reading
        seconds, processed = self._read_at - (self._began or 0), min(processed, own.total)
        done, left = _work(own.cached, processed), _work(processed, own.total)
        seconds_left = seconds * left / done if done > 0 else None
        self.reading = PromptProgress(own.total, own.cached, processed, seconds, seconds_left)

    def note_written(self, written: int) -> None:
        self.written, self._written_at = written, time.monotonic()


def _work(start: int, end: int) -> float:
    return (end - start) * (1 + (start + end) / (2 * DOUBLING_POSITION))
