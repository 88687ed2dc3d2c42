"""The items of a conversation, and the chat messages that they make."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, WithJsonSchema, field_validator

from server.apis.openai.chat.tools import CalledFunction
from server.http.errors import invalid_value
from server.http.wire import Json, Many, WireModel, unsupported

_TEXT_KINDS = ("input_text", "output_text", "text", "reasoning_text", "summary_text")
# The fields that each kind of item needs.
_NEEDS = {
    "message": ("role", "content"),
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "reasoning": (),
}


class Part(WireModel):
    harmless = frozenset({"annotations", "logprobs", "parsed", "prompt_cache_breakpoint"})

    type: str
    text: str

    @field_validator("type")
    @classmethod
    def _only_text(cls, kind: str) -> str:
        if kind not in _TEXT_KINDS:
            raise unsupported(f"Content of type {kind[:100]!r}", "Send 'input_text' parts only.")
        return kind


def _as_parts(content: Any) -> Any:
    if not isinstance(content, str | list):
        raise ValueError("it must be a string or a list of text parts")
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content


Parts = Annotated[Many[Part], BeforeValidator(_as_parts, str | list[Part])]
Needed = Field(None, validate_default=True)


class Item(WireModel):
    """A message, a function_call, a function_call_output or a reasoning item."""

    # What comes back on a replayed item.
    harmless = frozenset({"id", "phase", "parsed_arguments", "encrypted_content"})

    type: Annotated[str, WithJsonSchema({"enum": list(_NEEDS)})] = "message"
    status: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = Needed
    content: Parts | None = Needed
    summary: Parts = []
    call_id: str | None = Needed
    name: str | None = Needed
    arguments: str | None = Needed
    output: Parts | None = Needed

    @field_validator("type")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if kind not in _NEEDS:
            raise unsupported(f"An item of type {kind[:100]!r}", f"Use {', '.join(_NEEDS)}.")
        return kind

    @field_validator("role", "content", "call_id", "name", "arguments", "output")
    @classmethod
    def _is_there(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None and info.field_name in _NEEDS.get(kind := info.data.get("type", ""), ()):
            raise ValueError(f"an item of type '{kind}' must have it")
        if (
            value
            and info.field_name == "arguments"
            and info.data.get("status") != "incomplete"
            and not isinstance(CalledFunction.as_object(value), dict)
        ):
            raise ValueError("it must hold a JSON object")
        return value

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        used = {"type", "status", *(_NEEDS[self.type] or ("content", "summary"))}
        stated = self.model_fields_set & type(self).model_fields.keys()
        yield from (prefix + key for key in sorted(stated - used))


def check_calls_match(messages: Iterable[Json]) -> None:
    called = set[str]()
    for message in messages:
        called.update(call["id"] for call in message.get("tool_calls", ()))
        if message["role"] == "tool" and (id_ := message["tool_call_id"]) not in called:
            problem = f"no function_call before its output has the call_id {id_[:100]!r}."
            raise invalid_value("input", f"{problem} Send the call, or 'previous_response_id'.")


def as_messages(items: Iterable[Item]) -> list[Json]:
    """An assistant's thoughts, words and calls in a row are one message."""
    messages: list[Json] = []
    for item in items:
        if (item.type, item.status) == ("function_call", "incomplete"):
            continue  # A template cannot show half a call.
        parts = item.content or item.output or item.summary
        text = "\n".join(part.text for part in parts)
        if item.type == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item.call_id, "content": text})
        elif item.type == "message" and item.role != "assistant":
            messages.append({"role": item.role, "content": text})
        else:
            last = messages[-1] if messages else {}
            is_over = item.type != "function_call" and "content" in last
            if last.get("role") != "assistant" or is_over:
                messages.append(last := {"role": "assistant"})
            if item.type == "function_call":
                function = {"name": item.name, "arguments": item.arguments}
                last.setdefault("tool_calls", []).append({"id": item.call_id, "function": function})
            elif item.type == "reasoning":
                last["reasoning_content"] = last.get("reasoning_content", "") + text
            else:
                last["content"] = text
    return messages
