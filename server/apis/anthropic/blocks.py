"""Turns and their content blocks. What a client replays is taken as well as it can be."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema

from engines.prompts.conversation import (
    Document,
    FoundTool,
    Image,
    Message,
    Part,
    ToolCall,
    as_words,
    omitted,
    quoted,
)
from server.core.validation import AsText, Flag, Many, WireModel, as_text
from server.core.values import one_or_many, read_arguments

_SIGNED = "tokenmill:"
_QUOTES = ("document", "search_result")
_READABLE = ("text", "image", "thinking", "tool_use", "tool_result", "tool_reference", *_QUOTES)
_IMAGE_SOURCE = {
    "type": "object",
    "properties": {key: {"type": "string"} for key in ("type", "media_type", "data", "file_id")},
}
# Claude Code puts this first, with a checksum that differs in every request.
BILLING = re.compile(r"x-anthropic-billing-header:(?: *[\w-]+=[^;\s]*;?)*\s*")


def _as_result(result: Any) -> Any:
    """Any JSON may stand as its text."""
    are_blocks = isinstance(result, list) and all(
        isinstance(item, dict) and isinstance(item.get("type"), str) for item in result
    )
    return result if are_blocks else [as_text(result)]


class Block(WireModel):
    # Hints for Anthropic's cache, and what the SDKs add to a reply that is replayed.
    harmless = frozenset({"cache_control", "caller", "parsed_output"})

    type: str
    text: AsText | None = None
    thinking: AsText = ""
    signature: AsText = ""
    id: AsText | None = None
    name: AsText = ""
    input: Any = {}
    tool_name: AsText = ""
    tool_use_id: AsText | None = None
    content: Annotated[Many["Block"], BeforeValidator(_as_result, Any)] = []
    is_error: Flag = False
    title: AsText | None = None
    context: AsText | None = None
    source: Annotated[
        AsText | None, WithJsonSchema({"anyOf": [{"type": "string"}, _IMAGE_SOURCE]})
    ] = None
    """Of an image or a file, only its base64 or its URL is kept."""
    file_id: SkipJsonSchema[AsText | None] = None

    @model_validator(mode="before")
    @classmethod
    def _by_its_type(cls, block: Any) -> Any:
        match block:
            case str():
                return {"type": "text", "text": block}
            case {"type": "document", "source": {"type": "text", "data": content}} | {
                "type": "document",
                "source": {"type": "content", "content": content},
            }:
                return block | {"source": None, "content": content}
            case {"type": "image", "source": {"data": str(given)} | {"url": str(given)}}:
                return {"type": "image", "source": given}
            case {"type": "image", "source": {"file_id": str(given)}}:
                return {"type": "image", "file_id": given}
            case {"type": "document", "source": {"data": str(given)} | {"url": str(given)}}:
                return block | {"source": given}
            case {"type": "document", "source": {"file_id": str(given)}}:
                return block | {"source": None, "file_id": given}
            case {"type": str(kind)} if kind in ("image", "document") or kind not in _READABLE:
                return {"type": kind}
        return block

    @property
    def is_unreadable(self) -> bool:
        is_empty = self.type == "document" and not (self.content or self.source or self.file_id)
        return self.type not in _READABLE or is_empty

    def parts(self, field: str) -> list[Part]:
        """What the model gets of it, beside thoughts, calls and results."""
        if self.is_unreadable:
            return [omitted(self.type)] if self.type == "document" else []
        if self.type == "image":
            return [Image(field, self.source, self.type, file_id=self.file_id)]
        if self.type == "document" and not self.content:
            file = Document(field, self.source, self.type, self.title, file_id=self.file_id)
            return [*filter(None, [self.context]), file]
        if self.type == "tool_reference":
            return [FoundTool(self.tool_name)]
        if self.type in _QUOTES:
            inner = quoted(parts_of(self.content, f"{field}.content"))
            head: list[Part] = [line for line in (self.title, self.source, self.context) if line]
            return head + (inner if as_words(inner) else []) or [""]
        return [self.text] if self.type == "text" and self.text is not None else []

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        if self.is_unreadable:
            yield prefix + self.type[:100]
            return
        yield from super().unknown_fields(prefix)
        if self.type == "tool_use" and not read_arguments(self.input)[1]:
            yield f"{prefix}input"


Content = Annotated[Many[Block], one_or_many("blocks", str | list[Block])]


def parts_of(blocks: Iterable[Block], field: str) -> list[Part]:
    return [part for n, block in enumerate(blocks) for part in block.parts(f"{field}[{n}]")]


def without_billing(system: list[Part]) -> list[Part]:
    texts = list(takewhile(lambda part: isinstance(part, str), system))
    if not (found := BILLING.match(opening := as_words(texts))):
        return system
    return [*filter(None, [opening[found.end() :]]), *system[len(texts) :]]


class Turn(WireModel):
    role: Literal["user", "assistant", "system"]
    content: Content

    def of_type(self, kind: str) -> list[Block]:
        return [block for block in self.content if block.type == kind]

    def neutral(self, field: str) -> Iterator[Message]:
        """Each result is a message of its own."""
        results = [
            _result(block, field, f"{field}.content[{n}].content")
            for n, block in enumerate(self.content)
            if block.type == "tool_result"
        ]
        parts = parts_of(self.content, f"{field}.content")
        if self.role == "assistant":
            blocks = self.of_type("thinking")
            thoughts = "\n".join(block.thinking or thoughts_in(block.signature) for block in blocks)
            calls = [
                ToolCall(block.name, read_arguments(block.input)[0], block.id)
                for block in self.of_type("tool_use")
            ]
            yield Message(field, "assistant", parts, thoughts, calls)
        yield from results
        if self.role != "assistant" and (as_words(parts) or not results):
            yield Message(field, self.role, parts)

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        for kind in ("thinking", "tool_use"):
            if self.role != "assistant" and self.of_type(kind):
                yield f"{prefix}content[].{kind}"


def _result(block: Block, field: str, content_field: str) -> Message:
    parts = parts_of(block.content, content_field)
    # No template has a place for it.
    if block.is_error and "error" not in as_words(parts)[:40].lower():
        first = parts.pop(0) if parts and isinstance(parts[0], str) else ""
        parts.insert(0, f"Error: {first}")
    return Message(field, "tool", parts, call_id=block.tool_use_id)


def signature(hidden_thoughts: str = "") -> str:
    """Clients send a thinking block back only if it has one. Nothing in it is secret.

    It carries the thoughts that a caller asked not to see, for the turns to come.
    """
    return _SIGNED + b64encode(hidden_thoughts.encode()).decode()


def thoughts_in(given: str) -> str:
    if given.startswith(_SIGNED):
        with suppress(ValueError):
            return b64decode(given.removeprefix(_SIGNED)).decode()
    return ""
