"""Recordings to text, for every dialect."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from engines.audio.decoding import Recording
from engines.audio.threads import pieces_of
from engines.errors import RequestError, invalid_value
from engines.transcription.languages import NAMES, code_of
from engines.transcription.transcriber import Transcriber
from engines.transcription.types import DecodeOptions, Heard
from server.core.context import RequestContext
from server.core.transcript import Transcript

_MOST_CHARACTERS_A_TOKEN = 16


@dataclass(frozen=True)
class Listening:
    languages: Sequence[str] = ()
    """As they were spelled. With none, any that the model knows."""
    languages_field: str = "language"
    prompt: str = ""
    temperature: float = 0
    translates: bool = False
    times_words: bool = False


async def transcribe(
    request: RequestContext, name: str, listening: Listening
) -> tuple[Transcript, AsyncIterator[Heard]]:
    """Of the request's upload. The transcript grows as the others are read."""
    if not request.upload:
        problem = "'file' is required. Send the recording as a file, as `curl -F file=@NAME` does."
        raise RequestError("missing_required_parameter", problem, "file")
    codes = [_code(spelled, listening.languages_field) for spelled in listening.languages]
    recording = Recording(request.upload, request.settings.max_audio_time)
    async for _ in pieces_of(recording.measure()):  # A bad one loads no model.
        pass
    model = await request.model_for("transcription", name)
    assert isinstance(model, Transcriber)
    _check_abilities(model, listening, codes)
    tuned = model.tokens.tuned_language
    languages = codes or ([tuned] if tuned else model.tokens.languages)
    prompt = _prompt(request, listening.prompt, model)
    asked = DecodeOptions(
        languages, prompt, listening.temperature, listening.translates, listening.times_words
    )
    transcript = Transcript(recording.seconds, languages[0] if len(languages) == 1 else None)

    async def follow() -> AsyncIterator[Heard]:
        async for heard in model.transcribe(recording, asked):
            transcript.segments += heard.segments
            transcript.language = transcript.language or heard.language
            yield heard
        transcript.seconds = recording.seconds
        request.ignore(["file"] * recording.is_damaged)

    request.ignore(["file"] * recording.is_damaged)  # A stream's headers go out now.
    return transcript, follow()


def _code(spelled: str, field: str) -> str:
    if (code := code_of(spelled)) not in NAMES:
        problem = f"{spelled[:40]!r} is no language that Whisper knows."
        raise invalid_value(field, f"{problem} Give a code such as en or de, or leave it out.")
    return code


def _check_abilities(model: Transcriber, listening: Listening, codes: Sequence[str]) -> None:
    own = model.tokens
    if lacking := [NAMES[code].title() for code in codes if code not in own.languages]:
        remedy = "Use a multilingual one, such as openai/whisper-large-v3-turbo."
        raise invalid_value(listening.languages_field, f"this model lacks {lacking[0]}. {remedy}")
    if listening.translates and not own.translates:
        raise RequestError(
            "unsupported_model",
            "This model was not trained to translate, and would answer in the recording's own "
            "language. Use a full multilingual one, such as openai/whisper-small.",
            "model",
        )
    if listening.times_words and not own.alignment_heads:
        problem = "this model's generation_config.json has no alignment_heads, which words need."
        raise invalid_value("timestamp_granularities", f"{problem} Ask only for segments.")


def _prompt(request: RequestContext, text: str, model: Transcriber) -> list[int]:
    """Its end, where all of it does not fit."""
    within_reach = text[-_MOST_CHARACTERS_A_TOKEN * model.prompt_room :]
    tokens = model.tokens.encode(within_reach) if text.strip() else []
    if len(tokens) > model.prompt_room or within_reach != text:
        request.ignore(["prompt"])
    return tokens[-model.prompt_room :]
