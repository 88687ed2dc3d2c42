"""The fields that all of Ollama's requests for a model share."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from constraints.specs import Output
from engines.errors import invalid_value
from engines.prompts.conversation import ANY_OBJECT, ReplyFormat, Truncation
from engines.types import Task
from server.core.context import RequestContext
from server.core.decoding import Decoding
from server.core.samplers import Samplers
from server.core.validation import Alias, Integer, WireModel, unbuilt_fields
from server.core.values import Amount, ThinkingFields

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_AMOUNT = r"(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_PART = re.compile(rf"{_AMOUNT}(ns|us|µs|ms|s|m|h)")
_DURATION = re.compile(rf"[+-]?(?:(?:{_PART.pattern}){{1,8}}|{_AMOUNT})")
_FOR_EVER = 10**9


def _seconds(given: Any) -> Any:
    """A number of them, or a time as Go spells it."""
    if isinstance(given, str) and _DURATION.fullmatch(given):
        parts = _PART.findall(given) or [(given.lstrip("+-"), "s")]
        total = sum(float(amount) * _UNITS[unit] for amount, unit in parts)
        given = -total if given[0] == "-" else total
    if isinstance(given, bool) or not isinstance(given, int | float):
        raise ValueError("it must be seconds or a time such as '5m', or -1 for no limit")
    return float(given if 0 <= given < _FOR_EVER else _FOR_EVER)


class ModelFields(WireModel):
    model: str | None = None
    keep_alive: Annotated[float | None, BeforeValidator(_seconds, float | str)] = None

    async def served(self, request: RequestContext, task: Task = "generation") -> str:
        """The model's name. Like unloading, `keep_alive` takes an admin and a real name."""
        name = await request.model_name(self.model, task)
        if self.keep_alive is None:
            return name
        if request.is_admin and not request.registry.is_stand_in(name):
            request.idle_time = self.keep_alive if self.keep_alive < _FOR_EVER else math.inf
        else:
            request.ignore(["keep_alive"])
        return name


class Options(Samplers):
    """Those that set up Ollama's runner, such as num_gpu, are reported as unknown."""

    unbuilt = unbuilt_fields("tfs_z", 1)

    num_predict: Annotated[Integer, Field(ge=-2)] = -1
    num_ctx: Amount = 0


def _as_format(given: Any) -> Any:
    match given:
        case {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return given.get("schema") or "json"
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
    raise invalid_value("response_format", "it must be as in OpenAI's API. Or use 'format'.")


class Generating(ModelFields, ThinkingFields):
    unbuilt = {
        **unbuilt_fields("tool_choice", "auto", remedy="Remove it, or use /v1/chat/completions."),
        **unbuilt_fields("_debug_render_only", False, remedy="Use /tokenize."),
    }
    aliases = {
        **{name: Alias(f"options.{name}") for name in Options.model_fields},
        "max_tokens": Alias("options.num_predict"),
        "max_completion_tokens": Alias("options.num_predict"),
        "repetition_penalty": Alias("options.repeat_penalty"),
        "response_format": Alias("format", _as_format),
    }

    options: Options = Field(default_factory=Options)
    stream: bool = True
    format: Any = None
    truncate: bool = True
    shift: bool = False
    logprobs: bool = False
    top_logprobs: Amount = 0

    @field_validator(
        "format", mode="before", json_schema_input_type=Literal["", "json"] | dict[str, Any]
    )
    @classmethod
    def _json_or_a_schema(cls, given: Any) -> Any:
        if not (isinstance(given, dict) or given in ("", "json")):
            raise ValueError("it must be 'json' or a JSON schema")
        return given

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.shift:  # A reply ends with the context.
            yield "shift"
        if self.top_logprobs and not self.logprobs:
            yield "top_logprobs"

    def decoding(self) -> Decoding:
        options = self.options
        return Decoding(
            options.sampling_as_in_llama_cpp(),
            options.num_predict if options.num_predict >= 0 else None,
            options.stop,
            "options.stop",
            self.top_logprobs if self.logprobs else None,
            sampling_fields=options.sampling_fields("options."),
            states_limit="num_predict" in options.model_fields_set,
        )

    def wanted_format(self) -> ReplyFormat | None:
        if isinstance(self.format, dict):
            return ReplyFormat("format", Output("json", self.format))
        return ReplyFormat("format", ANY_OBJECT) if self.format else None

    def truncation(self) -> Truncation | None:
        context = self.options.num_ctx or None
        return Truncation(context, self.decoding().max_tokens) if self.truncate else None
