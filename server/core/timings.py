"""A reply's progress and speed, in llama-server's shapes. OpenAI's routes have them too."""

from collections.abc import Iterator

from engines.generation.activity import PromptProgress
from server.core.reply import Reply
from server.core.validation import Json, Shape, WireModel


class TimingFields(WireModel):
    stream: bool = False
    return_progress: bool = False
    timings_per_token: bool = False

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.return_progress and not self.stream:
            yield "return_progress"


class ReadSoFar(Shape):
    total: int
    cache: int
    processed: int
    time_ms: int
    time_left_ms: int | None


def prompt_progress(progress: PromptProgress) -> Json:
    left = progress.seconds_left
    return {
        "total": progress.total,
        "cache": progress.cached,
        "processed": progress.processed,
        "time_ms": round(1000 * progress.seconds),
        "time_left_ms": None if left is None else round(1000 * left),
    }


def timings(*replies: Reply) -> Json:
    """So far. Several replies run side by side, so the longest gives the time."""
    cached = sum(reply.cached_tokens for reply in replies)
    read = sum(reply.prompt_tokens for reply in replies) - cached
    written = sum(reply.completion_tokens for reply in replies)
    return {
        "cache_n": cached,
        **_timing("prompt", read, max(reply.reading_seconds for reply in replies)),
        **_timing("predicted", written, max(reply.writing_seconds for reply in replies)),
    }


def _timing(stage: str, tokens: int, seconds: float) -> Json:
    return {
        f"{stage}_n": tokens,
        f"{stage}_ms": 1000 * seconds,
        f"{stage}_per_token_ms": 1000 * seconds / tokens if tokens else 0,
        f"{stage}_per_second": tokens / seconds if seconds else 0,
    }
