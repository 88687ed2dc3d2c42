"""What the library takes and gives."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple, TypedDict

Prompt = str | Sequence[Mapping[str, Any]]
"""A user's message, or a conversation as OpenAI's API has it."""
Audio = str | os.PathLike[str] | bytes | IO[bytes]
"""A recording's path, its bytes, or its open file."""


class Error(Exception):
    """Its message names the cause and the remedy. Its `code` is as in the HTTP API."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Many(NamedTuple):
    """Of a call with several inputs."""

    argument: str
    returns_errors: bool


class Settings(TypedDict, total=False):
    """How a model runs. Each is as in config.yaml."""

    engine: str
    dtype: str
    device: str
    context: int
    threads: int
    max_sequences: int
    chat_template: str
    cache_dir: str | os.PathLike[str]


class Options(TypedDict, total=False):
    """How a reply is written. What is left out, or None, takes the model's default."""

    system: str | None
    images: Sequence[str | os.PathLike[str] | bytes] | None
    """Files or their bytes, shown with the last message."""
    files: Sequence[str | os.PathLike[str] | bytes] | None
    """PDFs and text files, or their bytes, sent with the last message."""
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    typical_p: float | None
    top_n_sigma: float | None
    min_keep: int | None
    xtc_probability: float | None
    xtc_threshold: float | None
    dynatemp_range: float | None
    dynatemp_exponent: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    dry_sequence_breakers: Sequence[str] | None
    mirostat: int | None
    mirostat_tau: float | None
    mirostat_eta: float | None
    samplers: Sequence[str] | None
    """Their order. One that is not listed is off."""
    seed: int | None
    stop: str | Sequence[str] | None
    extra: Mapping[str, Any] | None
    """Any other field of a chat completion request, such as `tools` or `logit_bias`."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str
    reasoning: str
    finish_reason: str
    """`stop`, `length` or `tool_calls`."""
    prompt_tokens: int
    completion_tokens: int
    raw: Mapping[str, Any] = field(repr=False, compare=False)
    """The whole chat completion, with any tool calls and logprobs."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Classification:
    label: str
    probability: float
    probabilities: Mapping[str, float] = field(repr=False)
    """Of every label. They sum to 1."""

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Passage:
    """A segment or a word of a recording. Times are in seconds."""

    text: str
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class Transcript:
    text: str
    language: str | None
    """The code of the one that is spoken. None if no words were heard, and none was given."""
    duration: float
    segments: Sequence[Passage] = field(repr=False)
    words: Sequence[Passage] = field(repr=False)
    """Empty unless they were asked for."""
    srt: str = field(repr=False)
    vtt: str = field(repr=False)

    def __str__(self) -> str:
        return self.text
