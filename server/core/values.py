"""The values and fields that several dialects spell alike."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from constraints import specs
from engines.errors import contradiction, invalid_value
from engines.prompts import tools
from engines.prompts.conversation import EFFORTS, Effort, Thinking
from engines.sampling_params import Sampling
from server.core.validation import (
    AsText,
    Count,
    Flag,
    Integer,
    Json,
    Many,
    WireModel,
    read_embedded,
)

STOP_CHARACTERS = 256
Budget = Annotated[Integer, Field(ge=-1)]
"""-1 sets none."""
_BUDGETS = (
    "thinking_token_budget",
    "thinking_budget_tokens",
    "thinking_budget",
    "reasoning_budget",
    "reasoning_budget_tokens",
)


def one_or_many(noun: str, kind: Any) -> BeforeValidator:
    """For a list, where one string may stand alone."""

    def as_list(given: Any) -> Any:
        if not isinstance(given, str | list):
            raise ValueError(f"it must be a string or a list of {noun}")
        return [given] if isinstance(given, str) else given

    return BeforeValidator(as_list, kind)


def _as_schema(value: Any) -> Any:
    if isinstance(value, str):
        value = read_embedded(value)
    if not isinstance(value, dict | bool):
        raise ValueError("it must be a JSON schema: an object, true or false")
    return value


Schema = Annotated[Any, AfterValidator(_as_schema)]
Stop = Annotated[str, Field(max_length=STOP_CHARACTERS)]
Stops = Annotated[Many[Stop], one_or_many("strings", Stop | list[Stop])]
Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[Integer, Field(ge=0)]


class Filters(WireModel):
    """None leaves the model's own default."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_k: Annotated[Integer, Field(ge=-1)] | None = None
    top_p: Share | None = None

    def sampling(self) -> Json:
        """Of the fields that this class declares: an unknown one is only reported."""
        names = (f.name for f in fields(Sampling) if f.name in type(self).model_fields)
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Function(WireModel):
    name: str
    description: AsText | None = None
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


def _from_a_flag(given: Any) -> Any:
    return {"type": "enabled" if given else "disabled"} if isinstance(given, bool) else given


class Reasoning(WireModel):
    effort: Effort | None = None
    enabled: bool | None = None
    max_tokens: Budget = -1


class ThinkingOptions(WireModel):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Count | None = None
    display: str = "summarized"

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.type == "between_tools":  # It is taken as adaptive.
            yield f"{prefix}type"


class ThinkingFields(WireModel):
    # Clients mix every API's switches, so every dialect takes them all.
    reasoning_effort: Effort | None = None
    reasoning: Reasoning = Reasoning()
    thinking: Annotated[
        ThinkingOptions | None, BeforeValidator(_from_a_flag, ThinkingOptions | bool)
    ] = None
    think: Any = None
    enable_thinking: Flag | None = None
    thinking_token_budget: Budget = -1
    thinking_budget_tokens: Budget = -1
    thinking_budget: Budget = -1
    reasoning_budget: Budget = -1
    reasoning_budget_tokens: Budget = -1
    chat_template_kwargs: dict[str, Any] = {}

    @field_validator("think", mode="before", json_schema_input_type=bool | Effort)
    @classmethod
    def _a_switch_or_a_level(cls, given: Any) -> Any:
        if isinstance(given, str) and given.lower() in ("true", "false"):
            return given.lower() == "true"
        if not (isinstance(given, bool) or given in EFFORTS):
            raise ValueError("it must be true, false, or a level such as 'low' or 'high'")
        return given

    @property
    def hides_thoughts(self) -> bool:
        """Only a dialect with signatures can."""
        return False

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.thinking and self.thinking.display != "summarized" and not self.hides_thoughts:
            yield "thinking.display"

    @property
    def template_switches(self) -> list[Any]:
        kwargs = self.chat_template_kwargs
        return [kwargs[name] for name in ("enable_thinking", "thinking") if name in kwargs]

    @property
    def levels(self) -> dict[str, Any]:
        return {
            "reasoning_effort": self.reasoning_effort,
            "reasoning.effort": self.reasoning.effort,
            "think": self.think if isinstance(self.think, str) else None,
        }

    def stated_thinking(self) -> Thinking | None:
        think, options, levels = self.think, self.thinking, self.levels
        budgets = {
            "thinking.budget_tokens": options and options.budget_tokens,
            "reasoning.max_tokens": self.reasoning.max_tokens,
            **{name: getattr(self, name) for name in _BUDGETS},
        }
        budgets = {name: tokens for name, tokens in budgets.items() if tokens not in (None, -1)}
        switches = {
            **{name: level != "none" for name, level in levels.items() if level},
            **({"think": think} if isinstance(think, bool) else {}),
            "thinking": options and options.type != "disabled",
            "reasoning.enabled": self.reasoning.enabled,
            "enable_thinking": self.enable_thinking,
        }
        field, is_on = agreed(switches)
        (_, effort), (bound, budget) = agreed(levels), agreed(budgets)
        if field:
            return Thinking(field, effort, budget) if is_on else Thinking(field, "none")
        # A budget only bounds thinking, so it gives way to a template's switch.
        if bound and budget and False not in self.template_switches:
            return Thinking(bound, budget=budget)
        return Thinking(bound, "none") if bound and not budget else None


def agreed(spellings: dict[str, Any]) -> tuple[str | None, Any]:
    stated = [(name, value) for name, value in spellings.items() if value is not None]
    for name, value in stated:
        if value != stated[0][1]:
            raise contradiction(name, stated[0][0])
    return stated[0] if stated else (None, None)
