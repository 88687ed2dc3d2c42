"""What a transcription asks for, and what it finds. Times are in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class DecodeOptions:
    languages: Sequence[str]
    """Those that it may be in."""
    prompt: Sequence[int] = ()
    temperature: float = 0
    translates: bool = False
    times_words: bool = False


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    """With any space before it, and none after it."""
    tokens: Sequence[int]
    pieces: Sequence[bytes]
    logprobs: Sequence[float]
    # These five are its window's.
    seek: int
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    words: Sequence[Word] = ()


@dataclass(frozen=True)
class Heard:
    """More of a recording."""

    reached: float
    segments: Sequence[Segment] = ()
    language: str | None = None
