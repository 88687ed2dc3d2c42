"""The shapes of replies and errors."""

from typing import Any, Literal

from pydantic import ConfigDict

from engines.errors import RequestError
from server.core.timings import ReadSoFar
from server.core.validation import Json, Shape


class Problem(Shape):
    message: str
    type: str
    param: str | None
    code: str


class Error(Shape):
    error: Problem


def error_body(error: RequestError, _id: str = "") -> Json:
    kind = "server_error" if error.is_fault else "invalid_request_error"
    kind = "rate_limit_error" if error.code == "overloaded" else kind
    return {
        "error": {"message": str(error), "type": kind, "param": error.field, "code": error.code}
    }


class Usage(Shape):
    prompt_tokens: int
    total_tokens: int
    completion_tokens: int = 0
    prompt_tokens_details: dict[str, int] = {}
    completion_tokens_details: dict[str, int] = {}


def usage(prompt: int, completion: int, cached: int) -> Json:
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


def response_usage(read: int, cached: int, written: int = 0, reasoned: int = 0) -> Json:
    """As the newer routes name the counts."""
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": reasoned},
        "total_tokens": read + written,
    }


class Logprob(Shape):
    token: str
    logprob: float
    bytes: list[int]
    top_logprobs: list["Logprob"] = []


class ChatLogprobs(Shape):
    content: list[Logprob]
    refusal: None


class Call(Shape):
    function: dict[Literal["name", "arguments"], str] = {}
    custom: dict[Literal["name", "input"], str] = {}
    id: str = ""
    type: Literal["function", "custom"] = "function"
    index: int = 0


class ReplyMessage(Shape):
    role: Literal["assistant"] = "assistant"
    content: str | None = None
    refusal: None = None
    reasoning_content: str = ""
    tool_calls: list[Call] = []
    function_call: dict[Literal["name", "arguments"], str] = {}


class _Choice(Shape):
    index: int
    finish_reason: Literal["stop", "length", "tool_calls", "function_call"] | None


class ChatChoice(_Choice):
    message: ReplyMessage
    logprobs: ChatLogprobs | None


class ChunkChoice(_Choice):
    delta: ReplyMessage
    logprobs: ChatLogprobs | None


class TextLogprobs(Shape):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(_Choice):
    text: str
    logprobs: TextLogprobs | None


class _Completion(Shape):
    id: str
    created: int
    model: str
    usage: Usage | None = None
    timings: dict[str, float] = {}
    prompt_progress: ReadSoFar | None = None


class ChatCompletion(_Completion):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]
    dropped_messages: int = 0


class ChatChunk(_Completion):
    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]
    dropped_messages: int = 0


class TextCompletion(_Completion):
    object: Literal["text_completion"]
    choices: list[TextChoice]


class OutputPart(Shape):
    type: Literal["output_text", "reasoning_text"]
    text: str
    annotations: list[None] = []
    logprobs: list[Logprob] = []


class OutputItem(Shape):
    id: str
    type: Literal["message", "reasoning", "function_call", "custom_tool_call", "tool_search_call"]
    status: Literal["in_progress", "completed", "incomplete"]
    role: Literal["assistant"] = "assistant"
    content: list[OutputPart] = []
    summary: list[None] = []
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    execution: Literal["client"] = "client"
    arguments: str | dict[str, Any] = ""
    input: str = ""


class Response(Shape):
    """Also repeats the request's options."""

    model_config = ConfigDict(extra="allow")

    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Literal["in_progress", "completed", "incomplete", "failed"]
    error: dict[str, str] | None
    incomplete_details: dict[str, str] | None
    output: list[OutputItem]
    usage: dict[str, int | dict[str, int]] | None


class ResponseEvent(Shape):
    """Its other fields go by its type, as in OpenAI's API."""

    model_config = ConfigDict(extra="allow")

    type: str
    sequence_number: int
    response: Response | None = None
    item: OutputItem | None = None
    part: OutputPart | None = None


class InputTokens(Shape):
    object: Literal["response.input_tokens"]
    input_tokens: int


class Deleted(Shape):
    id: str
    object: Literal["response"]
    deleted: Literal[True]


class Embedding(Shape):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(Shape):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: Usage
    truncated_inputs: list[int] = []
    windowed_inputs: list[int] = []


class Tokens(Shape):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None
    token_bytes: list[list[int]] = []


class Detokenized(Shape):
    prompt: str
    content: str
