"""Turns and their content blocks. What a client replays is taken as well as it can be."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from server.apis.anthropic.signatures import thoughts_in
from server.conversation.tools import read_arguments
from server.conversation.types import Message, PastCall, omitted
from server.http.wire import Flag, Many, Text, WireModel, as_text

_READABLE = ("text", "thinking", "tool_use", "tool_result", "document", "search_result")
_MEDIA = ("image", "document")
# Claude Code puts this first, with a checksum that differs in every request.
_BILLING = re.compile(r"x-anthropic-billing-header:(?: *[\w-]+=[^;\s]*;?)*\s*")


def _as_blocks(content: Any) -> Any:
    if not isinstance(content, str | list):
        raise ValueError("it must be a string or a list of blocks")
    return [content] if isinstance(content, str) else content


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
    text: Text | None = None
    thinking: Text = ""
    signature: Text = ""
    id: Text | None = None
    name: Text = ""
    input: Any = {}
    tool_use_id: Text | None = None
    content: Annotated[Many["Block"], BeforeValidator(_as_result, Any)] = []
    is_error: Flag = False
    title: Text | None = None
    context: Text | None = None
    source: Text | None = None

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
            case {"type": str(kind)} if kind in _MEDIA or kind not in _READABLE:
                return {"type": kind}
        return block

    @property
    def is_unreadable(self) -> bool:
        return self.type not in _READABLE or (self.type == "document" and not self.content)

    @property
    def words(self) -> str | None:
        """What the model reads of it, beside thoughts, calls and results."""
        if self.is_unreadable:
            return omitted(self.type) if self.type in _MEDIA else None
        if self.type in ("document", "search_result"):
            lines = (self.title, self.source, self.context, text_of(self.content))
            return "\n".join(filter(None, lines))
        return self.text if self.type == "text" else None

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        if self.is_unreadable:
            yield prefix + self.type[:100]
            return
        yield from super().unknown_fields(prefix)
        if self.type == "tool_use" and not read_arguments(self.input)[1]:
            yield f"{prefix}input"


Content = Annotated[Many[Block], BeforeValidator(_as_blocks, str | list[Block])]


def text_of(blocks: Iterable[Block]) -> str:
    return "\n".join(words for block in blocks if (words := block.words) is not None)


def without_billing(system: str) -> str:
    return system[found.end() :] if (found := _BILLING.match(system)) else system


class Turn(WireModel):
    role: Literal["user", "assistant", "system"]
    content: Content

    def of_type(self, kind: str) -> list[Block]:
        return [block for block in self.content if block.type == kind]

    def neutral(self, field: str) -> Iterator[Message]:
        """Each result is a message of its own."""
        results = [_result(block, field) for block in self.of_type("tool_result")]
        text = text_of(self.content)
        if self.role == "assistant":
            blocks = self.of_type("thinking")
            thoughts = "\n".join(block.thinking or thoughts_in(block.signature) for block in blocks)
            calls = [
                PastCall(block.name, read_arguments(block.input)[0], block.id)
                for block in self.of_type("tool_use")
            ]
            yield Message(field, "assistant", text, thoughts, calls)
        yield from results
        if self.role != "assistant" and (text or not results):
            yield Message(field, self.role, text)

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        for kind in ("thinking", "tool_use"):
            if self.role != "assistant" and self.of_type(kind):
                yield f"{prefix}content[].{kind}"


def _result(block: Block, field: str) -> Message:
    text = text_of(block.content)
    if block.is_error and "error" not in text[:40].lower():  # No template has a place for it.
        text = f"Error: {text}"
    return Message(field, "tool", text, call_id=block.tool_use_id)
