"""The parts of a message's content, for every route. None is a reason to refuse a history."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

from pydantic import WithJsonSchema, model_validator

from engines.prompts import conversation as types
from server.core.validation import Many, WireModel, as_text, invalid_at, unsupported
from server.core.values import one_or_many

_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "reasoning_text", "summary_text")
_MEDIA = ("image", "audio", "video", "file")
_PAYLOADS = {"source", "data", "input_audio", "file_id", "file_data"} | {
    f"{media}{ending}" for media in _MEDIA for ending in ("", "_url")
}
_DETAILS = ("auto", "low", "high", "original")
_DETAIL = {"enum": list(_DETAILS)}
_IMAGE_URL = {"type": "object", "properties": {"url": {"type": "string"}, "detail": _DETAIL}}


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
    image_url: Annotated[Any, WithJsonSchema({"anyOf": [{"type": "string"}, _IMAGE_URL]})] = None
    detail: Annotated[Any, WithJsonSchema(_DETAIL)] = None

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, part: Any) -> Any:
        match part:
            case str():
                return {"type": "text", "text": part}
            case {"type": "input_json", "data": data}:
                return {"type": "text", "text": as_text(data)}
            case {"type": "tool_result", "content": result}:  # As Anthropic's API has it.
                parts = as_result(result)
                parts = map(cls.model_validate, [parts] if isinstance(parts, str) else parts)
                return part | {"content": list(parts)}
            case {"type": "thinking" | "reasoning" | "refusal" as kind} if kind in part:
                said = part[kind]
                if isinstance(said, list):  # As Mistral nests them.
                    said = "".join(str(p.get("text", "")) for p in said if isinstance(p, dict))
                return {key: value for key, value in part.items() if key != kind} | {"text": said}
        return part

    @property
    def is_image(self) -> bool:
        return "image" in self.type

    @property
    def is_file(self) -> bool:
        return self.type in ("file", "input_file")

    @property
    def is_unreadable(self) -> bool:
        is_attached = self.is_image or self.is_file
        return not (self.type in (*_TEXTS, *_THOUGHTS) or is_attached or self._result)

    def neutral(self, field: str) -> list[types.Part]:
        """Without thoughts, and with a placeholder for what no model here can take."""
        if self.is_image:
            is_low, file_id = self._detail == "low", self._of_file("file_id")
            return [types.Image(field, self._source, self.type[:100], is_low, file_id=file_id)]
        if self.is_file:
            source = self._of_file("file_data") or self._of_file("file_url") or self._source
            name, file_id = self._of_file("filename"), self._of_file("file_id")
            return [types.Document(field, source, self.type, name, file_id=file_id)]
        if self._result:
            return types.quoted(parts_of(self._result, f"{field}.content"))
        if self.is_unreadable:
            kind = next((kind for kind in _MEDIA if kind in self.type), None)
            return [types.omitted(kind)] if kind else []
        return [] if self.text is None or self.type in _THOUGHTS else [self.text]

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        """Whether an image or a file is lost shows only later."""
        if self.is_unreadable:
            yield prefix + self.type[:100]
        elif not (self.is_image or self.is_file):
            read = f"{prefix}content" if self._result else None
            yield from (name for name in super().unknown_fields(prefix) if name != read)
            yield from (prefix + key for key in ("image_url", "detail") if getattr(self, key))
        elif self._detail not in (None, *_DETAILS):
            yield f"{prefix}detail"

    @property
    def _result(self) -> "list[Part] | None":
        return (self.model_extra or {}).get("content") if self.type == "tool_result" else None

    def _of_file(self, key: str) -> str | None:
        """Chat nests these in `file`, and Responses does not."""
        own = self.model_extra or {}
        value = own["file"].get(key) if isinstance(own.get("file"), dict) else own.get(key)
        return value if isinstance(value, str) else None

    @property
    def _source(self) -> str | None:
        """Agents also pass on the spellings of Anthropic's API and of MCP."""
        match self.image_url or self.model_extra:
            case str(source) | {"url": str(source)} | {"data": str(source)}:
                return source
            case {"source": {"data": str(source)}} | {"image": str(source)}:
                return source
        return None

    @property
    def _detail(self) -> Any:
        inner = self.image_url.get("detail") if isinstance(self.image_url, dict) else None
        return inner or self.detail


Content = Annotated[Many[Part], one_or_many("parts", str | list[Part])]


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


def parts_of(parts: Iterable[Part] | None, field: str) -> list[types.Part]:
    return [each for n, part in enumerate(parts or ()) for each in part.neutral(f"{field}[{n}]")]


def images_in(parts: Iterable[Part], path: str) -> Iterator[str]:
    """Their names as ignored fields, for a place that takes only text."""
    return (f"{path}[].{part.type[:100]}" for part in parts if part.is_image or part.is_file)


def thoughts_of(parts: Iterable[Part]) -> str:
    return "\n".join(part.text or "" for part in parts if part.type in _THOUGHTS)


def refuse_unreadable(parts: Iterable[Part] | None, *place: str | int) -> None:
    """For the turn that is being asked about. An answer that ignored its file would mislead."""
    if parts is None:
        raise invalid_at("a user's last message must have it", *place)
    for index, part in enumerate(parts):
        if part.text is None and part.type in ("text", "input_text"):
            raise invalid_at("a part of this type must have it", *place, index, "text")
        if part.is_unreadable:
            what = f"Content of type {part.type[:100]!r}"
            raise unsupported(what, "Send text, images or files.", *place, index, "type")
