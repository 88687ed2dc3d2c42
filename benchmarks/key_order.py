"""Puts an instance's keys in the order in which a mask makes a model write them."""

from functools import cached_property
from typing import Any

import jsonschema_rs as rs

from constraints.schema.walk import Schema


class KeyOrder:
    def __init__(self, masked: Schema) -> None:
        self._root = masked

    def apply(self, value: Any, schema: Any = None) -> Any:
        if not isinstance(value, dict | list):
            return value
        schema = self._shape(value, self._root if schema is None else schema)
        for constant in schema.get("enum", ()):
            if rs.is_valid({"const": constant}, value):  # To Python, False equals 0.
                return constant
        if isinstance(value, list):
            first, rest = schema.get("prefixItems", []), schema.get("items", True)
            return [
                self.apply(v, first[n] if n < len(first) else rest) for n, v in enumerate(value)
            ]
        keys = [key for key in [*schema.get("properties", ()), *value] if key in value]
        return {
            key: self.apply(value[key], self._member(schema, key)) for key in dict.fromkeys(keys)
        }

    def _shape(self, value: Any, schema: Any) -> Schema:
        """The first alternative that admits the value."""
        if isinstance(schema, bool):
            return {}
        if "$ref" in schema:
            return self._shape(value, self._definitions[schema["$ref"].rpartition("/")[2]])
        for option in schema.get("anyOf", ()):
            if rs.is_valid({"allOf": [option], "$defs": self._definitions}, value):
                return self._shape(value, option)
        return dict(schema)

    def _member(self, schema: Schema, key: str) -> Any:
        patterns = schema.get("patternProperties", {}).items()
        matching = (
            member for pattern, member in patterns if rs.is_valid({"pattern": pattern}, key)
        )
        other = next(matching, schema.get("additionalProperties", True))
        return schema.get("properties", {}).get(key, other)

    @cached_property
    def _definitions(self) -> Schema:
        return dict(self._root.get("$defs", {}))
