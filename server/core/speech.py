"""Text to sound, for every dialect."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from engines.audio.encoding import AudioFormat
from engines.audio.speaker import Speaker
from engines.errors import invalid_value
from engines.loading.failures import explained
from engines.names import did_you_mean
from engines.types import Voice
from server.core.context import RequestContext

_LISTED_NAMES = 12


@dataclass(frozen=True)
class Speaking:
    text: str
    voice: str | None
    """A voice of the model's, one of its speakers, or both with a colon between them."""
    audio_format: AudioFormat
    speed: float = 1


async def speak(request: RequestContext, name: str, speaking: Speaking) -> AsyncIterator[bytes]:
    model = await request.model_for("speech", name)
    assert isinstance(model, Speaker)
    names, asked = model.voices.names, speaking.voice or ""
    first, _, rest = asked.partition(":")
    named = next((own for own in names if own.lower() == first.lower()), None)
    with explained(name, "load a voice of"):
        voice = await model.voice(named or names[0])
    speaker = _speaker(voice, rest if named else asked, () if named else names)
    return model.speak(voice, speaker, speaking.text, speaking.audio_format, speaking.speed)


def _speaker(voice: Voice, asked: str, other_names: Sequence[str]) -> int | None:
    if not asked or asked in voice.speakers:
        return voice.speakers.get(asked)
    known = [*other_names, *voice.speakers]
    listed = ", ".join(known[:_LISTED_NAMES]) + ", ..." * (len(known) > _LISTED_NAMES)
    remedy = did_you_mean(asked, known) or (f" Use one of: {listed}." if known else " Remove it.")
    raise invalid_value("voice", f"this model has no voice or speaker {asked[:80]!r}.{remedy}")
