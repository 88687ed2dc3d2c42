"""The tools of a request, and the choice among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import model_validator

from constraints.specs import Output
from engines.errors import invalid_value
from engines.prompts import tools as neutral
from engines.prompts.conversation import FoundTool, Message
from server.apis.openai.fields import Grammar
from server.core.validation import AsText, Flag, Json, Many, WireModel
from server.core.values import function_tool

SEARCH = "tool_search"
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
        return Grammar.model_validate(dict(self)).output() if self.syntax else None


class ResponseTool(WireModel):
    """A function, a custom tool, a namespace or the client's search. Any other is left out."""

    type: str = "function"
    name: str | None = None
    description: AsText | None = None
    parameters: Any = None
    strict: Flag | None = None
    format: InputFormat | None = None
    tools: Many["ResponseTool"] = []
    defer_loading: Flag = False
    execution: Any = None

    @model_validator(mode="before")
    @classmethod
    def _only_ours_are_read(cls, tool: Any) -> Any:
        if not isinstance(tool, dict):
            return tool
        if (kind := tool.get("type") or "function") == SEARCH and tool.get("execution") == "client":
            return {key: value for key, value in tool.items() if key not in ("name", "format")}
        if kind not in _OURS:
            own = cls.model_fields.keys() - {"type", "execution"}
            return {key: value for key, value in tool.items() if key not in own}
        has_format = kind == "custom" and tool.get("format")
        return {key: value for key, value in tool.items() if key != "format" or has_format}

    @model_validator(mode="after")
    def _has_a_name(self) -> Self:
        if self.type in _OURS and self.name is None:
            raise ValueError(f"a tool of the type '{self.type}' must have a 'name'")
        return self

    @property
    def is_search(self) -> bool:
        return (self.type, self.execution) == (SEARCH, "client")

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        return super().unknown_fields(prefix) if self.type in _OURS or self.is_search else iter(())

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
    is_deferred: bool = False

    @property
    def names(self) -> dict[str, str]:
        """As a call's item has them."""
        group = {"namespace": self.namespace.name or ""} if self.namespace else {}
        return {"name": SEARCH if self.tool.is_search else self.tool.name or "", **group}

    @property
    def name(self) -> str:
        return full_name(self.names.get("namespace"), self.names["name"])

    def neutral(self) -> neutral.Tool | None:
        tool, group = self.tool, self.namespace.description if self.namespace else None
        description = "\n".join(filter(None, [group, tool.description])) or None
        if tool.type == "function" or tool.is_search:
            field = f"{self.field}.parameters"
            made = function_tool(field, self.name, description, tool.parameters, strict=tool.strict)
        elif tool.type == "custom":
            form = tool.format.output() if tool.format else None
            made = neutral.Tool.for_text(f"{self.field}.format", self.name, description, form)
        else:
            return None
        return replace(made, is_deferred=self.is_deferred)

    def found(self) -> FoundTool:
        """With its definition, so that a stored conversation still has the tool."""
        source = self.tool.model_dump(exclude_unset=True)
        if self.namespace:
            group = self.namespace.model_dump(include={"type", "name", "description"})
            source = group | {"tools": [source]}
        return FoundTool(self.name, source)


def flattened(tools: Sequence[ResponseTool]) -> Iterator[Offered]:
    can_defer = any(tool.is_search for tool in tools)
    for index, tool in enumerate(tools):
        if tool.type != "namespace":
            yield Offered(f"tools[{index}]", tool, None, can_defer and tool.defer_loading)
        for inner, member in enumerate(tool.tools if tool.type == "namespace" else ()):
            is_deferred = can_defer and (tool.defer_loading or member.defer_loading)
            yield Offered(f"tools[{index}].tools[{inner}]", member, tool, is_deferred)


def with_found(listed: Sequence[Offered], history: Sequence[Message]) -> list[Offered]:
    """And the tools that only the results of searches define."""
    parts = (part for message in history for part in message.parts)
    sources = {p.name: p.source for p in parts if isinstance(p, FoundTool) and p.source}
    for tool in listed:
        sources.pop(tool.name, None)
    found = flattened([ResponseTool.model_validate(source) for source in sources.values()])
    return [*listed, *(replace(tool, field="input[].tools[]", is_deferred=True) for tool in found)]


def read_choice(choice: Any, *, parallel: bool) -> neutral.ToolChoice:
    match choice:
        case "auto" | "none" | "required":
            return neutral.ToolChoice(mode=choice, parallel=parallel)
        case {"type": "allowed_tools", "mode": "auto" | "required", "tools": [*tools]}:
            ours = (
                t for t in tools if not isinstance(t, dict) or t.get("type") in (*_OURS, SEARCH)
            )
            names = list(map(_chosen, ours))
            return neutral.ToolChoice(mode=choice["mode"], names=names, parallel=parallel)
    return neutral.ToolChoice(mode="one", names=[_chosen(choice)])


def _chosen(choice: Any) -> str:
    match choice:
        case {"type": "tool_search"}:
            return SEARCH
        case {"type": "function" | "custom", "name": str(name), **rest} if rest.keys() <= {
            "namespace"
        }:
            return full_name(str(rest.get("namespace") or ""), name)
    problem = (
        """it must be 'none', 'auto', 'required', {"type": "function" or "custom", "name": ...} """
        """or {"type": "allowed_tools", "mode": "auto" or "required", "tools": [...]}."""
    )
    raise invalid_value("tool_choice", problem)
