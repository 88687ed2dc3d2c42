"""The parts of a message's content, for every route. None is a reason to refuse a history."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, model_validator

from server.conversation.types import omitted
from server.http.wire import Many, WireModel, as_text, invalid_at, unsupported

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "reasoning_text", "summary_text")
_MEDIA = ("image", "audio", "video", "file")
_PAYLOADS = {"source", "data", "input_audio", "file_id", "file_data"} | {
    f"{media}{ending}" for media in _MEDIA for ending in ("", "_url")
}


class Part(WireModel):
    # The SDKs' own on a replayed reply, and other servers' hints.
    harmless = frozenset(
        {
            "annotations",
            "logprobs",
            "parsed",
            "signature",
            "cache_control",
            "prompt_cache_breakpoint",
        }
    )

    type: str
    text: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, part: Any) -> Any:
        match part:
            case str():
                return {"type": "text", "text": part}
            case {"type": "tool_result", "content": result}:  # As Anthropic's API has it.
                parts = as_result(result)
                parts = map(cls.model_validate, [parts] if isinstance(parts, str) else parts)
                rest = {key: value for key, value in part.items() if key != "content"}
                return rest | {"type": "text", "text": text_of(parts)}
            case {"type": "thinking" | "reasoning" | "refusal" as kind} if kind in part:
                said = part[kind]
                if isinstance(said, list):  # As Mistral nests them.
                    said = "".join(str(p.get("text", "")) for p in said if isinstance(p, dict))
                return {key: value for key, value in part.items() if key != kind} | {"text": said}
        return part

    @property
    def is_unreadable(self) -> bool:
        return self.type not in (*_TEXTS, *_THOUGHTS)

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        if self.is_unreadable:
            yield prefix + self.type[:100]
        else:
            yield from super().unknown_fields(prefix)


def as_parts(content: Any) -> Any:
    if not isinstance(content, str | list):
        raise ValueError("it must be a string or a list of parts")
    return [content] if isinstance(content, str) else content


Content = Annotated[Many[Part], BeforeValidator(as_parts, str | list[Part])]


def as_result(result: Any) -> Any:
    """A tool's result may be any JSON, which then stands as text."""
    is_parts = isinstance(result, list) and result and all(map(_is_part, result))
    return result if is_parts else as_text(result)


def _is_part(item: Any) -> bool:
    """And not data that happens to have a type, as a folder's listing has."""
    if not (isinstance(item, dict) and isinstance(kind := item.get("type"), str)):
        return False
    if kind in _TEXTS:
        return "text" in item
    return any(media in kind for media in _MEDIA) and not _PAYLOADS.isdisjoint(item)


def text_of(parts: Iterable[Part]) -> str:
    """Without thoughts, and with a placeholder for each thing that the model cannot see."""
    texts = (
        _placeholder(p) if p.is_unreadable else p.text for p in parts if p.type not in _THOUGHTS
    )
    return "\n".join(text for text in texts if text is not None)


def thoughts_of(parts: Iterable[Part]) -> str:
    return "\n".join(part.text or "" for part in parts if part.type in _THOUGHTS)


def _placeholder(part: Part) -> str | None:
    return next((omitted(kind) for kind in _MEDIA if kind in part.type), None)


def refuse_unreadable(parts: Iterable[Part] | None, *place: str | int) -> None:
    """For the turn that is being asked about. An answer that ignored its picture would mislead."""
    if parts is None:
        raise invalid_at("a user's last message must have it", *place)
    for index, part in enumerate(parts):
        if part.text is None and part.type in ("text", "input_text"):
            raise invalid_at("a part of this type must have it", *place, index, "text")
        if part.is_unreadable:
            what = f"Content of type {part.type[:100]!r}"
            raise unsupported(what, "Send text parts only.", *place, index, "type")
