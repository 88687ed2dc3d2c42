"""The shapes of replies."""

from typing import Any, Literal

from server.core.validation import Shape


class Cause(Shape):
    type: str
    message: str
    details: dict[str, Any] = {}


class AnthropicError(Shape):
    type: Literal["error"]
    error: Cause
    request_id: str


class ContentBlock(Shape):
    type: Literal["text", "thinking", "tool_use"]
    text: str = ""
    thinking: str = ""
    signature: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}


class MessageUsage(Shape):
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int
    output_tokens_details: dict[Literal["thinking_tokens"], int] = {}


class AssistantMessage(Shape):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[ContentBlock]
    stop_reason: str | None
    stop_sequence: str | None
    usage: MessageUsage


class MessageEvent(Shape):
    type: str
    message: AssistantMessage | None = None
    index: int = 0
    content_block: ContentBlock | None = None
    delta: dict[str, str | None] = {}
    usage: MessageUsage | None = None


class TokenCount(Shape):
    input_tokens: int


class ModelInfo(Shape):
    type: Literal["model"]
    id: str
    display_name: str
    created_at: str
    lifecycle: Literal["active"]
    max_input_tokens: int | None
    max_tokens: int | None
    vision: bool


class ModelPage(Shape):
    data: list[ModelInfo]
    has_more: bool
    first_id: str | None
    last_id: str | None
