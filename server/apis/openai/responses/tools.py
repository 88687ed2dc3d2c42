"""The tools of a request, and the choice among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import model_validator

from constraints.specs import Output
from engines.errors import invalid_value
from engines.prompts import tools as neutral
from server.core.validation import Flag, Json, Many, Text, WireModel
from server.core.values import function_tool

_OURS = ("function", "custom", "namespace")


class InputFormat(WireModel):
    type: Literal["text", "grammar"]
    syntax: Literal["lark", "regex"] | None = None
    definition: str | None = None

    @model_validator(mode="after")
    def _goes_with_its_type(self) -> Self:
        if {self.syntax is None, self.definition is None} != {self.type == "text"}:
            raise ValueError(
                "it must have 'syntax' and 'definition' when 'type' is 'grammar', and only then"
            )
        return self

    def output(self) -> Output | None:
        kind: Literal["grammar", "regex"] = "grammar" if self.syntax == "lark" else "regex"
        return self.syntax and Output(kind, self.definition)


class ResponseTool(WireModel):
    """A function, a custom tool, or a namespace of those. Any other type is left out."""

    type: str = "function"
    name: str | None = None
    description: Text | None = None
    parameters: Any = None
    strict: Flag | None = None
    format: InputFormat | None = None
    tools: Many["ResponseTool"] = []

    @model_validator(mode="before")
    @classmethod
    def _only_ours_are_read(cls, tool: Any) -> Any:
        if not isinstance(tool, dict):
            return tool
        if (kind := tool.get("type") or "function") not in _OURS:
            return {k: v for k, v in tool.items() if k == "type" or k not in cls.model_fields}
        has_format = kind == "custom" and tool.get("format")
        return {key: value for key, value in tool.items() if key != "format" or has_format}

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if self.type in _OURS and self.name is None:
            raise ValueError(f"a tool of the type '{self.type}' must have a 'name'")
        return self

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        return super().unknown_fields(prefix) if self.type in _OURS else iter(())

    def as_echoed(self) -> Json:
        nulls = dict.fromkeys(["description", "parameters", "strict"] * (self.type == "function"))
        return {"type": self.type} | nulls | self.model_dump(exclude_unset=True)


def full_name(namespace: str | None, name: str) -> str:
    """What the model knows a tool by."""
    return f"{namespace}.{name}" if namespace else name


@dataclass(frozen=True)
class Offered:
    field: str
    tool: ResponseTool
    namespace: ResponseTool | None = None

    @property
    def names(self) -> dict[str, str]:
        """As a call's item has them."""
        group = {"namespace": self.namespace.name or ""} if self.namespace else {}
        return {"name": self.tool.name or "", **group}

    @property
    def name(self) -> str:
        return full_name(self.names.get("namespace"), self.names["name"])

    def neutral(self) -> neutral.Tool | None:
        tool, group = self.tool, self.namespace.description if self.namespace else None
        description = "\n".join(filter(None, [group, tool.description])) or None
        if tool.type == "function":
            field = f"{self.field}.parameters"
            return function_tool(field, self.name, description, tool.parameters, strict=tool.strict)
        if tool.type != "custom":
            return None
        form = tool.format.output() if tool.format else None
        return neutral.Tool.for_text(f"{self.field}.format", self.name, description, form)


def flattened(tools: Sequence[ResponseTool]) -> Iterator[Offered]:
    for index, tool in enumerate(tools):
        if tool.type != "namespace":
            yield Offered(f"tools[{index}]", tool)
        for inner, member in enumerate(tool.tools if tool.type == "namespace" else ()):
            yield Offered(f"tools[{index}].tools[{inner}]", member, tool)


def read_choice(choice: Any, *, parallel: bool) -> neutral.ToolChoice:
    match choice:
        case "auto" | "none" | "required":
            return neutral.ToolChoice(mode=choice, parallel=parallel)
        case {"type": "allowed_tools", "mode": "auto" | "required", "tools": [*tools]}:
            ours = (t for t in tools if not isinstance(t, dict) or t.get("type") in _OURS)
            names = list(map(_chosen, ours))
            return neutral.ToolChoice(mode=choice["mode"], names=names, parallel=parallel)
    return neutral.ToolChoice(mode="one", names=[_chosen(choice)])


def _chosen(choice: Any) -> str:
    match choice:
        case {"type": "function" | "custom", "name": str(name), **rest} if rest.keys() <= {
            "namespace"
        }:
            return full_name(str(rest.get("namespace") or ""), name)
    problem = (
        """it must be 'none', 'auto', 'required', {"type": "function" or "custom", "name": ...} """
        """or {"type": "allowed_tools", "mode": "auto" or "required", "tools": [...]}."""
    )
    raise invalid_value("tool_choice", problem)
