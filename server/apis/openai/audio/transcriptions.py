"""/v1/audio/transcriptions and /v1/audio/translations."""

import math
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, field_validator

from engines.errors import contradiction, invalid_value
from engines.transcription.languages import NAMES
from engines.transcription.types import Heard, Segment
from server.apis.openai.audio.names import served_name
from server.core.context import Answer, Content, RequestContext
from server.core.transcript import Transcript
from server.core.transcription import Listening, transcribe
from server.core.validation import Json, Many, Shape, WireModel, unbuilt_fields, unsupported

_NO_SPEAKERS = "Whisper cannot tell speakers apart."
MEDIA_TYPES = {"text": "text/plain", "srt": "application/x-subrip", "vtt": "text/vtt"}


class TranscriptionRequest(WireModel):
    model_config = ConfigDict(strict=False)  # A form has only text.

    harmless = frozenset({"user"})
    unbuilt = {
        **unbuilt_fields(
            "known_speaker_names known_speaker_references", [], remedy=f"{_NO_SPEAKERS} Remove it."
        ),
        **unbuilt_fields("diarize diarization", "false", remedy=f"{_NO_SPEAKERS} Remove it."),
        **unbuilt_fields("chunking_strategy", "auto", remedy="Set it to 'auto', or remove it."),
        **unbuilt_fields("beam_size best_of", "1", remedy="Decoding is greedy. Remove it."),
        **unbuilt_fields("translate", "false", remedy="Use /v1/audio/translations."),
        **unbuilt_fields("to_language", "en", remedy="/v1/audio/translations gives English."),
    }

    model: str | None = None
    language: str | None = None
    languages: Annotated[Many[str], Field(max_length=len(NAMES))] = []
    prompt: str = ""
    keywords: Many[str] = []
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    response_format: Literal["json", "text", "srt", "verbose_json", "vtt"] = "json"
    timestamp_granularities: Many[Literal["word", "segment"]] = []
    include: Many[Literal["logprobs"]] = []
    stream: bool = False

    @field_validator("languages", "keywords", "timestamp_granularities", "include", mode="before")
    @classmethod
    def _one_as_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("response_format", mode="before")
    @classmethod
    def _no_speakers(cls, given: Any) -> Any:
        if given == "diarized_json":
            raise unsupported("'diarized_json'", f"{_NO_SPEAKERS} Use 'verbose_json'.")
        return given


class _Seconds(Shape):
    type: Literal["duration"]
    seconds: int


class _Logprob(Shape):
    token: str
    bytes: list[int]
    logprob: float


class _Language(Shape):
    code: str


class _Word(Shape):
    word: str
    start: float
    end: float


class _Segment(Shape):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class Transcription(Shape):
    text: str
    usage: _Seconds
    languages: list[_Language] = []
    logprobs: list[_Logprob] = []
    task: Literal["transcribe", "translate"] | None = None
    language: str | None = None
    duration: float | None = None
    segments: list[_Segment] = []
    words: list[_Word] = []


class TranscriptEvent(Shape):
    type: Literal["transcript.text.delta", "transcript.text.done"]
    delta: str | None = None
    text: str | None = None
    languages: list[_Language] = []
    logprobs: list[_Logprob] = []


async def create_transcription(request: RequestContext, asked: TranscriptionRequest) -> Answer:
    return await _answer(request, asked, translates=False)


async def create_translation(request: RequestContext, asked: TranscriptionRequest) -> Answer:
    return await _answer(request, asked, translates=True)


async def begin_transcript(
    request: RequestContext, asked: TranscriptionRequest, *, translates: bool
) -> tuple[Transcript, AsyncIterator[Heard]]:
    _check(asked)
    language = asked.language if asked.language != "auto" else None
    listening = Listening(
        [language] if language else asked.languages,
        "language" if language else "languages",
        " ".join(filter(None, [asked.prompt, ", ".join(asked.keywords)])),
        asked.temperature,
        translates,
        "word" in asked.timestamp_granularities,
    )
    name = await served_name(request, asked.model, "transcription")
    return await transcribe(request, name, listening)


def _check(asked: TranscriptionRequest) -> None:
    kind = asked.response_format
    if asked.language and asked.languages:
        raise contradiction("languages", "language")
    if "word" in asked.timestamp_granularities and kind != "verbose_json":
        remedy = "Set 'response_format' to that."
        raise invalid_value("timestamp_granularities", f"only verbose_json has words. {remedy}")
    if asked.include and not kind.endswith("json"):
        raise invalid_value("include", f"{kind} has no logprobs. Set 'response_format' to json.")
    if asked.stream and kind not in ("json", "text"):
        problem = f"a stream has text alone, and not the times of {kind}."
        raise invalid_value("stream", f"{problem} Remove it, or set 'response_format' to json.")


async def _answer(
    request: RequestContext, asked: TranscriptionRequest, *, translates: bool
) -> Answer:
    if asked.timestamp_granularities and asked.response_format in ("json", "text"):
        request.ignore(["timestamp_granularities"])
    transcript, pieces = await begin_transcript(request, asked, translates=translates)
    if asked.stream:
        return _events(transcript, pieces, asked)
    async for _ in pieces:
        pass
    match asked.response_format:
        case "json":
            body = {"text": transcript.text, "usage": _usage(transcript), **_languages(transcript)}
        case "verbose_json":
            body = verbose(transcript, translates=translates)
            body |= (
                {"words": body.get("words", [])} if "word" in asked.timestamp_granularities else {}
            )
        case kind:
            return Content(f"{MEDIA_TYPES[kind]}; charset=utf-8", transcript.written(kind).encode())
    return body | _logprobs(transcript.segments, asked)


def verbose(transcript: Transcript, *, translates: bool) -> Json:
    segments = [
        {"id": number, **{name: getattr(own, name) for name in [*_Segment.model_fields][1:]}}
        for number, own in enumerate(transcript.segments)
    ]
    words = {"words": [*map(asdict, transcript.words)]} if transcript.words else {}
    return {
        "task": "translate" if translates else "transcribe",
        "language": "english" if translates else NAMES.get(transcript.language or "", "unknown"),
        "duration": transcript.seconds,
        "text": transcript.text,
        "segments": segments,
        **words,
        **_languages(transcript),
        "usage": _usage(transcript),
    }


async def _events(
    transcript: Transcript, pieces: AsyncIterator[Heard], asked: TranscriptionRequest
) -> AsyncIterator[Json]:
    is_first = True
    async for heard in pieces:
        for segment in heard.segments:
            delta, is_first = segment.text.lstrip() if is_first else segment.text, False
            yield {"type": "transcript.text.delta", "delta": delta} | _logprobs([segment], asked)
    done = {"type": "transcript.text.done", "text": transcript.text}
    yield done | _languages(transcript) | _logprobs(transcript.segments, asked)


def _usage(transcript: Transcript) -> Json:
    return {"type": "duration", "seconds": math.ceil(transcript.seconds)}


def _languages(transcript: Transcript) -> Json:
    return {"languages": [{"code": transcript.language}] if transcript.language else []}


def _logprobs(segments: Iterable[Segment], asked: TranscriptionRequest) -> Json:
    if not asked.include:
        return {}
    listed = [
        {"token": piece.decode(errors="replace"), "bytes": [*piece], "logprob": logprob}
        for segment in segments
        for piece, logprob in zip(segment.pieces, segment.logprobs, strict=True)
    ]
    return {"logprobs": listed}
