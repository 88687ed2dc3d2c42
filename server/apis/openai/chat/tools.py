"""The wire types of tools, the choice among them, and earlier calls."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from constraints import specs
from constraints.tools.plans import INPUT, TEXT_PARAMETERS
from server.http.wire import Flag, Json, Many, Text, WireModel, invalid_at, read_embedded

# What every format can write as it stands.
_NAME = re.compile(r'[^"\\<>\x00-\x1f\x7f]{1,256}')
_ANY_ARGUMENTS: Json = {"additionalProperties": True}


class Function(WireModel):
    name: str
    description: Text | None = None
    parameters: Any = None
    strict: Flag | None = None

    @cached_property
    def arguments_schema(self) -> Json | None:
        stated = self.parameters
        if isinstance(stated, str):
            with suppress(ValueError):
                stated = read_embedded(stated)
        return stated if isinstance(stated, dict | None) else _ANY_ARGUMENTS

    @model_validator(mode="after")
    def _strict_needs_a_schema(self) -> Self:
        if self.strict and self.arguments_schema is _ANY_ARGUMENTS:
            problem = f"the tool {self.name[:100]!r} is strict, so it must be a JSON schema"
            raise invalid_at(problem, "parameters")
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if self.arguments_schema is not self.parameters:
            yield f"{prefix}parameters"


class Grammar(WireModel):
    syntax: Literal["lark", "regex"]
    definition: str


class InputFormat(WireModel):
    type: Literal["text", "grammar"]
    grammar: Grammar | None = None

    @model_validator(mode="after")
    def _goes_with_its_type(self) -> Self:
        if (self.type == "grammar") != bool(self.grammar):
            raise ValueError("it must have a grammar when 'type' is 'grammar', and only then")
        return self


class Custom(WireModel):
    """It takes free text. The model sees a function with one string argument."""

    name: str
    description: Text | None = None
    format: InputFormat | None = None


class Tool(WireModel):
    """Any type but function and custom is one that another server would run. It is left out."""

    harmless = frozenset({"cache_control"})

    type: str = "function"
    function: Function | None = None
    custom: Custom | None = None

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        if self.type in ("function", "custom") and not getattr(self, self.type):
            raise ValueError(f"a tool of the type '{self.type}' must have '{self.type}'")
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        return super().unknown_fields(prefix) if self.spec else iter(())

    @cached_property
    def spec(self) -> specs.Tool | None:
        if self.type == "function" and (function := self.function):
            return specs.Tool(function.name, function.arguments_schema, bool(function.strict))
        if self.type == "custom" and (custom := self.custom):
            grammar = custom.format.grammar if custom.format else None
            kind: Literal["grammar", "regex"] = "regex"
            if grammar and grammar.syntax == "lark":
                kind = "grammar"
            output = specs.Output(kind, grammar.definition) if grammar else None
            return specs.Tool(custom.name, TEXT_PARAMETERS, input=output)
        return None

    def for_template(self) -> Json:
        assert self.spec
        stated = self.custom if self.type == "custom" else self.function
        description = stated.description if stated else None
        if form := self.spec.input:
            description = (
                f"{description or ''}\nIts {INPUT} keeps to this {form.kind}:\n{form.value}"
            )
        shown = {
            "name": self.spec.name,
            "description": description,
            "parameters": self.spec.parameters,
        }
        function = {key: value for key, value in shown.items() if value is not None}
        return {"type": "function", "function": function}


def usable(tools: Sequence[Tool]) -> dict[str, int]:
    """Each one's index, by name. A strict tool that would be left out raises ValueError."""
    found: dict[str, int] = {}
    for index, tool in enumerate(tools):
        if not (spec := tool.spec):
            continue
        if spec.name not in found and _NAME.fullmatch(spec.name):
            found[spec.name] = index
        elif spec.strict:
            fault = "is that of another" if spec.name in found else "cannot be written in a call"
            raise ValueError(f"the name {spec.name[:100]!r} {fault}, so rename that tool")
    return found


class ToolChoice(WireModel):
    """Each of OpenAI's spellings is brought to that of `allowed_tools`."""

    mode: Literal["none", "auto", "required", "one"]
    tools: Many[Tool] | None = None

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> Json:
        keys = (["function"], ["type", "custom"], ["type", "allowed_tools"])
        objects = ({"type": "object", "required": required} for required in keys)
        return {"anyOf": [{"enum": ["none", "auto", "required"]}, *objects]}

    @model_validator(mode="before")
    @classmethod
    def _from_any_spelling(cls, choice: Any) -> Any:
        match choice:
            case "none" | "auto" | "required":
                return {"mode": choice}
            case {"type": "allowed_tools", "allowed_tools": {"mode": "auto" | "required"}}:
                return choice["allowed_tools"]
            case {"function": {"name": str()}} | {"type": "custom", "custom": {"name": str()}}:
                return {"mode": "one", "tools": [choice]}
        raise ValueError(
            """it must be 'none', 'auto', 'required' or {"type": "function", "function": """
            """{"name": ...}}"""
        )

    @property
    def is_forced(self) -> bool:
        return self.mode in ("required", "one")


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


class CalledFunction(WireModel):
    harmless = frozenset({"parsed_arguments"})  # The SDK's own, on a replayed reply.

    name: str = ""
    arguments: Any = {}

    @cached_property
    def reading(self) -> tuple[Json, bool]:
        return read_arguments(self.arguments)

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        if not self.reading[1]:
            yield f"{prefix}arguments"


class CalledCustom(WireModel):
    name: str = ""
    input: str = ""


class ToolCall(WireModel):
    harmless = frozenset({"index", "type"})

    id: Text | None = None
    function: CalledFunction = Field(default_factory=CalledFunction)
    custom: CalledCustom | None = None

    def for_template(self) -> Json:
        function = {"name": self.function.name, "arguments": self.function.reading[0]}
        if self.custom:
            function = {"name": self.custom.name, "arguments": {INPUT: self.custom.input}}
        return {"type": "function", **({"id": self.id} if self.id else {}), "function": function}
