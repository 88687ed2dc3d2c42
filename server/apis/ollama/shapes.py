"""The shapes of replies. Durations are in nanoseconds."""

from typing import Any, Literal

from server.core.validation import Shape


class OllamaError(Shape):
    error: str


class _Line(Shape):
    model: str
    created_at: str
    done: bool
    done_reason: Literal["stop", "length", "load", "unload"] = "stop"
    logprobs: list[dict[str, Any]] = []
    dropped_messages: int = 0
    total_duration: int = 0
    load_duration: int = 0
    prompt_eval_count: int = 0
    prompt_eval_duration: int = 0
    eval_count: int = 0
    eval_duration: int = 0


class MadeFunction(Shape):
    index: int
    name: str
    arguments: dict[str, Any]


class MadeCall(Shape):
    id: str
    function: MadeFunction


class Spoken(Shape):
    role: Literal["assistant"]
    content: str
    thinking: str = ""
    tool_calls: list[MadeCall] = []


class ChatLine(_Line):
    message: Spoken


class GenerateLine(_Line):
    response: str
    thinking: str = ""
    context: list[int] = []


class Vectors(Shape):
    model: str
    embeddings: list[list[float]]
    prompt_eval_count: int
    total_duration: int
    load_duration: int
    truncated_inputs: list[int] = []
    windowed_inputs: list[int] = []


class Vector(Shape):
    embedding: list[float]
    truncated_inputs: list[int] = []
    windowed_inputs: list[int] = []


class Details(Shape):
    parent_model: str
    format: str
    family: str
    families: list[str]
    parameter_size: str
    quantization_level: str


class _Row(Shape):
    name: str
    model: str
    digest: str
    size: int
    details: Details


class Tag(_Row):
    modified_at: str


class Tags(Shape):
    models: list[Tag]


class Process(_Row):
    expires_at: str
    size_vram: int
    context_length: int


class Processes(Shape):
    models: list[Process]


class Shown(Shape):
    modelfile: str
    parameters: str
    template: str
    system: str = ""
    details: Details
    model_info: dict[str, str | int]
    capabilities: list[
        Literal["completion", "embedding", "rerank", "transcription", "speech"]
        | Literal["tools", "insert", "thinking", "vision"]
    ]
    modified_at: str


class Version(Shape):
    version: str
    tokenmill: str


class Change(Shape):
    status: str
    digest: str = ""
    total: int = 0
    completed: int = 0
