"""The tools of a request, and the chat tools that they stand for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pydantic import model_validator

from server.http.errors import invalid_value
from server.http.wire import Flag, Json, Many, Text, WireModel

_OURS = ("function", "custom", "namespace")


class Tool(WireModel):
    """A function, a custom tool, or a namespace of those. Any other type is left out."""

    type: str = "function"
    name: str | None = None
    description: Text | None = None
    parameters: Any = None
    strict: Flag | None = None
    format: dict[str, Any] | None = None
    tools: Many["Tool"] = []

    @model_validator(mode="before")
    @classmethod
    def _only_ours_are_read(cls, tool: Any) -> Any:
        if isinstance(tool, dict) and (tool.get("type") or "function") not in _OURS:
            return {k: v for k, v in tool.items() if k == "type" or k not in cls.model_fields}
        return tool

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
    tool: Tool
    namespace: Tool | None = None

    @property
    def names(self) -> dict[str, str]:
        """As a call's item has them."""
        group = {"namespace": self.namespace.name or ""} if self.namespace else {}
        return {"name": self.tool.name or "", **group}

    @property
    def name(self) -> str:
        return full_name(self.names.get("namespace"), self.names["name"])

    def as_chat(self) -> Json:
        tool, group = self.tool, self.namespace.description if self.namespace else None
        description = "\n".join(filter(None, [group, tool.description])) or None
        named: Json = {"name": self.name, "description": description}
        if tool.type == "function":
            return {"function": named | {"parameters": tool.parameters, "strict": tool.strict}}
        if tool.type != "custom":
            return {"type": tool.type}
        grammar = dict(tool.format or {"type": "text"})
        form = {"type": grammar.pop("type", None), "grammar": grammar or None}
        return {"type": "custom", "custom": named | {"format": form}}


def flattened(tools: Sequence[Tool]) -> Iterator[Offered]:
    for index, tool in enumerate(tools):
        if tool.type != "namespace":
            yield Offered(f"tools[{index}]", tool)
        for inner, member in enumerate(tool.tools if tool.type == "namespace" else ()):
            yield Offered(f"tools[{index}].tools[{inner}]", member, tool)


def chat_choice(choice: Any) -> Any:
    match choice:
        case "auto" | "none" | "required":
            return choice
        case {"type": "function" | "custom" as kind, "name": str(name), **rest} if rest.keys() <= {
            "namespace"
        }:
            return {"type": kind, kind: {"name": full_name(str(rest.get("namespace") or ""), name)}}
        case {"type": "allowed_tools", "mode": "auto" | "required" as mode, "tools": [*tools]}:
            ours = (t for t in tools if not isinstance(t, dict) or t.get("type") in _OURS)
            allowed = {"mode": mode, "tools": list(map(chat_choice, ours))}
            return {"type": "allowed_tools", "allowed_tools": allowed}
    problem = (
        """it must be 'none', 'auto', 'required', {"type": "function" or "custom", "name": ...} """
        """or {"type": "allowed_tools", "mode": "auto" or "required", "tools": [...]}."""
    )
    raise invalid_value("tool_choice", problem)
