"""Which keys an object may have. The normal form also states a closed object in this way."""

from dataclasses import dataclass, field
from typing import Any, Self

import jsonschema_rs as rs
from jsonschema_rs import CanonicalSchema
from jsonschema_rs.canonical import AnyOfView, ConstView, EnumView, StringView

from constraints.schema.strings import lower_string


@dataclass
class Names:
    schema: CanonicalSchema
    listed: list[Any] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    is_whole: bool = True
    """Whether the list and the patterns say it all."""

    @classmethod
    def of(cls, schema: CanonicalSchema) -> Self:
        names, view = cls(schema), schema.view()
        for branch in view.branches if isinstance(view, AnyOfView) else [schema]:
            match option := branch.view():
                case ConstView(value):
                    names.listed.append(value)
                case EnumView(values):
                    names.listed += values
                case StringView() if pattern := _as_pattern(option):
                    names.patterns.append(pattern)
                case _:
                    names.is_whole = False
        return names

    def admits(self, key: str) -> bool:
        if self.is_whole:
            return key in self.listed or any(matches(pattern, key) for pattern in self.patterns)
        schema: Any = self.schema.to_json_schema()
        return rs.is_valid(schema, key, validate_formats=True, offline=True)


def matches(pattern: str, key: str) -> bool:
    return rs.is_valid({"pattern": pattern}, key)


def _as_pattern(name: StringView) -> str | None:
    schema, loose = lower_string(name)
    if not loose and schema.keys() == {"type", "pattern"}:
        return str(schema["pattern"])
    if not loose and schema.keys() <= {"type", "minLength", "maxLength"}:
        return rf"^[\s\S]{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}}$"
    return None
