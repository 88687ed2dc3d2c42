"""For templates that spell out a tool's arguments themselves, and follow no `$ref` or `anyOf`."""

from collections.abc import Mapping
from typing import Any

_MOST_COPIES = 500  # Definitions that use each other twice would grow without bound.
_INDIRECT = ("$ref", "anyOf", "allOf")
_NULL = {"type": "null"}


class Inlined:
    """A tool with its definitions in their places, and `X or null` as a nullable X."""

    def __init__(self, tool: Mapping[str, Any]) -> None:
        function = tool.get("function", {})
        self._root = function.get("parameters") or {}
        self._copies = 0
        self.is_whole = True
        self.tool = {**tool, "function": {**function, "parameters": self._of(self._root, ())}}

    def _of(self, schema: Any, path: tuple[str, ...]) -> Any:
        if not isinstance(schema, dict):
            return schema
        for keyword in filter(schema.__contains__, _INDIRECT):
            value = schema[keyword]
            if (meant := self._meant(keyword, value, path)) is not None:
                rest = {key: other for key, other in schema.items() if key != keyword}
                return self._of(meant | rest, (*path, value) if keyword == "$ref" else path)
            self.is_whole = False
        inner = {"items": self._of(schema["items"], path)} if "items" in schema else {}
        if isinstance(members := schema.get("properties"), dict):
            inner["properties"] = {key: self._of(value, path) for key, value in members.items()}
        return schema | inner

    def _meant(self, keyword: str, value: Any, path: tuple[str, ...]) -> dict[str, Any] | None:
        if keyword != "$ref":
            others = [part for part in value if part != _NULL] if isinstance(value, list) else []
            if len(others) != 1 or not isinstance(others[0], dict):
                return None
            return others[0] | ({"nullable": True} if len(value) > 1 else {})
        self._copies += 1
        if value in path or self._copies > _MOST_COPIES or not str(value).startswith("#/"):
            return None
        target: Any = self._root
        for step in value.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return target if isinstance(target, dict) else None
