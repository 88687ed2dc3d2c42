"""The kinds of value that several dialects spell alike."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from constraints import specs
from engines.errors import invalid_value
from engines.prompts import tools
from engines.types import Sampling
from server.core.validation import Flag, Integer, Json, Many, Text, WireModel, read_embedded

STOP_CHARACTERS = 256
_LLAMA_CPP_PENALTY_WINDOW = 64


def _as_list(stop: Any) -> Any:
    if not isinstance(stop, str | list):
        raise ValueError("it must be a string or a list of strings")
    return [stop] if isinstance(stop, str) else stop


def _as_schema(value: Any) -> Any:
    if isinstance(value, str):
        value = read_embedded(value)
    if not isinstance(value, dict | bool):
        raise ValueError("it must be a JSON schema: an object, true or false")
    return value


Schema = Annotated[Any, AfterValidator(_as_schema)]
Stop = Annotated[str, Field(max_length=STOP_CHARACTERS)]
Stops = Annotated[Many[Stop], BeforeValidator(_as_list, Stop | list[Stop])]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[Integer, Field(ge=0)]
Repetition = Annotated[float, Field(ge=0.01, le=100)]


class Filters(WireModel):
    """None leaves the model's own default."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Annotated[Integer, Field(ge=-1)] | None = None
    top_p: Share | None = None

    def sampling(self) -> Json:
        """Of the fields that this class declares: an unknown one is only reported."""
        names = (f.name for f in fields(Sampling) if f.name in type(self).model_fields)
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Samplers(Filters):
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repeat_penalty: Repetition | None = None
    repeat_last_n: Annotated[Integer, Field(ge=-1)] = -1
    seed: Annotated[Integer, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Stops = []

    def sampling(self) -> Json:
        stated = super().sampling()
        if self.repeat_penalty is not None:
            stated.setdefault("repetition_penalty", self.repeat_penalty)
        if self.repeat_last_n >= 0:
            stated["penalty_window"] = self.repeat_last_n
        if self.seed == -1:  # Random, on every other server.
            del stated["seed"]
        return stated

    def sampling_as_in_llama_cpp(self) -> Json:
        """Its users choose their penalties for its window."""
        stated = self.sampling()
        has_penalty = any(name.endswith("_penalty") for name in stated)
        if has_penalty and "repeat_last_n" not in self.model_fields_set:
            stated["penalty_window"] = _LLAMA_CPP_PENALTY_WINDOW
        return stated


class Function(WireModel):
    name: str
    description: Text | None = None
    parameters: Any = None
    strict: Flag | None = None

    def neutral(self, field: str) -> tools.Tool:
        return function_tool(
            f"{field}.parameters", self.name, self.description, self.parameters, strict=self.strict
        )


class CalledFunction(WireModel):
    harmless = frozenset({"index", "parsed_arguments"})  # What comes back on a replayed reply.

    name: str = ""
    arguments: Any = {}

    @cached_property
    def reading(self) -> tuple[Json, bool]:
        return read_arguments(self.arguments)

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if not self.reading[1]:
            yield f"{prefix}arguments"


def function_tool(
    schema_field: str, name: str, description: str | None, stated: Any, *, strict: bool | None
) -> tools.Tool:
    """`stated` is meant as the schema of its arguments."""
    schema = stated
    if isinstance(stated, str):
        with suppress(ValueError):
            schema = read_embedded(stated)
    if not isinstance(schema, dict | None):
        if strict:
            problem = f"the tool {name[:100]!r} is strict, so it must be a JSON schema."
            raise invalid_value(schema_field, problem)
        schema = {"additionalProperties": True}
    spec = specs.Tool(name, schema, bool(strict))
    return tools.Tool(schema_field, spec, description, is_loosened=schema is not stated)


def read_arguments(stated: Any) -> tuple[Json, bool]:
    """As the object that a template needs, and whether that is all that they said."""
    if not isinstance(stated, str):
        return (stated, True) if isinstance(stated, dict) else ({"arguments": stated}, False)
    for is_whole in (True, False):
        with suppress(ValueError):
            value = read_embedded(stated.strip() or "{}", cut=not is_whole)
            if isinstance(value, dict):
                return value, is_whole
            if is_whole:  # Some clients encode them twice.
                return {} if value is None else read_arguments(value)[0], False
    return {"arguments": stated}, False


def question_at(roles: Sequence[str | None], *, may_prefill: bool = False) -> int | None:
    """The user's message that is a demand. After a tool's result, agents speak for the tool."""
    spoken = [(at, role) for at, role in enumerate(roles) if role in ("user", "assistant", "tool")]
    if may_prefill and spoken and spoken[-1][1] == "assistant":
        spoken.pop()
    unanswered = list(takewhile(lambda each: each[1] != "assistant", reversed(spoken)))
    is_asked = unanswered and all(role == "user" for _, role in unanswered)
    return unanswered[0][0] if is_asked else None
