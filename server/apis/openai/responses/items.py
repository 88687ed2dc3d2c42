"""The items of a conversation, and the messages that they make."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from constraints.tools.plans import INPUT
from engines.prompts.conversation import Message, ToolCall, as_words
from server.apis.openai.parts import Content, as_result, images_in, parts_of, thoughts_of
from server.apis.openai.responses.tools import SEARCH, ResponseTool, flattened, full_name
from server.core.validation import AsText, Many, WireModel
from server.core.values import read_arguments

_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
REFERENCE = "item_reference"
# The fields that each kind of item has.
_FIELDS = {
    "message": ("role", "content"),
    "reasoning": ("content", "summary"),
    "function_call": ("call_id", "name", "namespace", "arguments"),
    "custom_tool_call": ("call_id", "name", "namespace", "input"),
    **dict.fromkeys(RESULTS[:2], ("call_id", "name", "namespace", "output")),
    "tool_search_call": ("call_id", "arguments", "execution"),
    "tool_search_output": ("call_id", "tools", "execution"),
    REFERENCE: (),
}


class Item(WireModel):
    """A message, a call, its output, reasoning or a reference. Any other type is left out."""

    # What comes back on a replayed item.
    harmless = frozenset({"status", "phase", "parsed_arguments", "encrypted_content"})

    type: str = "message"
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = Field(
        None, validate_default=True
    )
    content: Content | None = None
    summary: Content = []
    call_id: AsText | None = None
    name: str = ""
    namespace: str | None = None
    arguments: Any = ""
    input: str = ""
    execution: Any = None
    tools: Many[ResponseTool] = []
    output: Annotated[Content, BeforeValidator(as_result, Any)] = []

    @model_validator(mode="before")
    @classmethod
    def _by_its_type(cls, data: Any) -> Any:
        match data:
            case {"type": str(kind)} if kind not in _FIELDS:
                return {"type": kind}
            case {"role": "tool", **rest}:  # As chat has it.
                renamed = {"tool_call_id": "call_id", "content": "output"}
                return {renamed.get(str(key), key): v for key, v in rest.items()} | {
                    "type": RESULTS[0]
                }
            case {"id": str()} if all(data[key] is None for key in data.keys() - {"id"}):
                return data | {"type": REFERENCE}
        return data

    @field_validator("role")
    @classmethod
    def _a_message_has_one(cls, role: Any, info: ValidationInfo) -> Any:
        if role is None and info.data.get("type") == "message":
            raise ValueError("an item of type 'message' must have it")
        return role

    @property
    def speaker(self) -> str | None:
        if self.type in ("reasoning", REFERENCE, *_CALLS):
            return "assistant"
        return "tool" if self.type in RESULTS else self.role

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        if self.type not in _FIELDS:
            yield prefix + self.type[:100]
        yield from super().unknown_fields(prefix)
        if self.type == "reasoning":
            yield from images_in(self.content or (), f"{prefix}content")
            yield from images_in(self.summary, f"{prefix}summary")
        stated = self.model_fields_set & type(self).model_fields.keys()
        unused = stated - {"type", "id", *_FIELDS.get(self.type, ())}
        if self.type == "function_call" and not read_arguments(self.arguments)[1]:
            unused.add("arguments")
        yield from (prefix + key for key in sorted(unused))


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


Input = Annotated[Many[Item], BeforeValidator(_as_items, str | list[Item])]


def as_messages(items: Iterable[Item]) -> list[Message]:
    """An assistant's thoughts, words and calls in a row are one message."""
    messages: list[Message] = []
    calls: list[ToolCall] = []
    has_spoken = False
    for index, item in enumerate(items):
        field = f"input[{index}].{'output' if item.type in RESULTS else 'content'}"
        if item.type in RESULTS:
            parts = [*parts_of(item.output, field), *(t.found() for t in flattened(item.tools))]
            messages.append(Message("input", "tool", parts, call_id=item.call_id))
        elif item.type == "message" and item.role and item.role != "assistant":
            messages.append(Message("input", item.role, parts_of(item.content, field)))
        elif item.type in ("message", "reasoning", *_CALLS):
            is_over = has_spoken and item.type not in _CALLS
            if not messages or messages[-1].role != "assistant" or is_over:
                calls, has_spoken = [], False
                messages.append(Message("input", "assistant", calls=calls))
            if item.type in _CALLS:
                calls.append(_as_call(item))
            else:
                messages[-1] = _with_words(messages[-1], item, field)
                has_spoken = item.type == "message"
    return messages


def _as_call(item: Item) -> ToolCall:
    is_function = item.type != "custom_tool_call"
    name = SEARCH if item.type == "tool_search_call" else full_name(item.namespace, item.name)
    arguments = read_arguments(item.arguments)[0] if is_function else {INPUT: item.input}
    return ToolCall(name, arguments, item.call_id)


def _with_words(turn: Message, item: Item, field: str) -> Message:
    parts = item.content or item.summary
    thoughts = turn.thoughts + thoughts_of(parts)
    if item.type == "message":
        return replace(turn, content=parts_of(parts, field), thoughts=thoughts)
    return replace(turn, thoughts=thoughts + as_words(parts_of(parts, field)))
