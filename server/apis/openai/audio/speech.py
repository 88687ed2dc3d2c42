"""/v1/audio/speech."""

import base64
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from engines.audio.encoding import FORMATS, AudioFormat
from server.apis.openai.audio.names import VOICES, served_name
from server.core.context import Answer, Content, RequestContext
from server.core.reply import once_begun
from server.core.speech import Speaking, speak
from server.core.validation import Json, Shape, WireModel, unbuilt_fields

_MOST_CHARACTERS = 4096


class _VoiceId(Shape):
    id: str


class SpeechRequest(WireModel):
    harmless = frozenset({"user"})
    unbuilt = unbuilt_fields("instructions", "", remedy="Piper's voices take none. Remove it.")

    model: str | None = None
    input: Annotated[str, Field(min_length=1, max_length=_MOST_CHARACTERS)]
    voice: str | None = None
    response_format: AudioFormat = "mp3"
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1
    stream_format: Literal["audio", "sse"] = "audio"

    @field_validator("voice", mode="before", json_schema_input_type=str | _VoiceId | None)
    @classmethod
    def _by_id(cls, given: Any) -> Any:
        return given.get("id", given) if isinstance(given, dict) else given


class SpeechEvent(Shape):
    type: Literal["speech.audio.delta", "speech.audio.done"]
    audio: str | None = None


async def create_speech(request: RequestContext, asked: SpeechRequest) -> Answer:
    if is_theirs := asked.voice in VOICES:
        request.ignore(["voice"])
    voice = None if is_theirs else asked.voice
    speaking = Speaking(asked.input, voice, asked.response_format, asked.speed)
    name = await served_name(request, asked.model, "speech")
    sound = await once_begun(await speak(request, name, speaking))
    if asked.stream_format == "sse":
        return _events(sound)
    return Content(FORMATS[asked.response_format].media_type, sound)


async def _events(sound: AsyncIterator[bytes]) -> AsyncIterator[Json]:
    async for data in sound:
        if data:
            yield {"type": "speech.audio.delta", "audio": base64.b64encode(data).decode()}
    yield {"type": "speech.audio.done"}
