"""Apps send the names of OpenAI's own models and voices, often with no way to change them."""

from engines.types import Task
from server.core.context import RequestContext

_MODELS = {
    "transcription": ("whisper-1", "gpt-transcribe", "gpt-4o-transcribe", "gpt-4o-mini-transcribe"),
    "speech": ("tts-1", "tts-1-hd", "gpt-4o-mini-tts"),
}
VOICES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
)


async def served_name(request: RequestContext, stated: str | None, task: Task) -> str:
    """Theirs mean the first model for the task, unless the config gives them to another."""
    is_theirs = stated in _MODELS[task] and not request.registry.serves(str(stated))
    return await request.model_name(None if is_theirs else stated, task)
