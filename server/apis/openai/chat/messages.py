"""The wire type of a message. What a client replays is taken as well as it can be."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import AliasChoices, ConfigDict, Field, model_validator

from engines.prompts import conversation as types
from server.apis.openai.chat.tools import ToolCall
from server.apis.openai.parts import Content, as_result, parts_of, thoughts_of
from server.core.values import CalledFunction
from server.http.wire import Many, Text, WireModel, unbuilt_fields

_RESULTS = ("tool", "function")


class Message(WireModel):
    """Only the last one, if it is a user's, must have content."""

    model_config = ConfigDict(json_schema_extra={"required": ["role"]})
    harmless = frozenset({"annotations", "parsed"})  # The SDK's own, on a replayed reply.
    unbuilt = unbuilt_fields("images", [], remedy="Send each as an 'image_url' part of 'content'.")

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | None = None
    refusal: str | None = None
    name: str | None = None
    tool_calls: Many[ToolCall] = []
    function_call: CalledFunction | None = None
    tool_call_id: Text | None = None
    reasoning_content: Text | None = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )

    @model_validator(mode="before")
    @classmethod
    def _what_is_replayed_may_be_any_json(cls, data: Any) -> Any:
        if not isinstance(data, dict) or (content := data.get("content")) is None:
            return data
        is_odd = data.get("role") == "assistant" and not isinstance(content, list)
        is_data = is_odd or data.get("role") in _RESULTS
        return data | {"content": as_result(content)} if is_data else data

    @property
    def is_result(self) -> bool:
        return self.role in _RESULTS

    @property
    def calls(self) -> list[ToolCall]:
        older = [ToolCall(function=self.function_call)] if self.function_call else []
        return [*self.tool_calls, *older] if self.role == "assistant" else []

    def neutral(self, field: str) -> types.Message:
        parts = parts_of(self.content, f"{field}.content")
        return types.Message(
            field,
            "tool" if self.role == "function" else self.role,
            parts if types.as_words(parts) else self.refusal or "",
            self.reasoning_content or thoughts_of(self.content or ()),
            [call.neutral() for call in self.calls],
            self.tool_call_id,
            self.name,
        )

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.tool_calls and not self.calls:
            yield f"{prefix}tool_calls"
