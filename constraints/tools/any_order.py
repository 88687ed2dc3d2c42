"""JSON whose keys come in any order, as Lark rules. llguidance's own JSON has a fixed one.

A rule's parameter has a bit for each key that has been written. Whatever holds no object with
declared keys is left to llguidance.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from llguidance import regex_to_lark

from constraints.literals import literal
from constraints.schema.definitions import has_value
from constraints.schema.grammar import WHITESPACE, json_grammar
from constraints.schema.plan import SchemaPlan
from constraints.schema.walk import Schema, subschemas

_BITS = 64
_UNREACHABLE = 2**24  # Items in one reply. Lark cannot count to some that schemas allow.
_COUNTS = ("minProperties", "maxProperties")
_ANY_KEY = r'/"([^"\\\x00-\x1F\x7F]|\\["\\bfnrt])*"/'


def for_any_order(plan: SchemaPlan) -> SchemaPlan:
    """Holds the whole value, where these rules let more through than its schema does."""
    is_loose = any(
        node.get("patternProperties")
        or any(key in node for key in _COUNTS)
        or len(node.get("required", ())) > _BITS
        for _, node in subschemas(plan.masked)
        if _needs_rules(node)
    )
    return replace(plan, holds=True) if is_loose else plan


def quoted(text: str) -> str:
    """As a Lark literal."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f") if text else ""


class Rules:
    """The rules of one Lark grammar, and the JSON grammars that they name."""

    def __init__(self, *, one_line: bool) -> None:
        self._one_line = one_line
        self.lines = [f"GAP: /{' ' if one_line else WHITESPACE}/"]
        self.grammars: list[dict[str, Any]] = []
        self._known: dict[str, str] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"rule_{self._count}"

    def add(self, *options: str) -> str:
        name = self.name()
        self.lines.append(f"{name}: {' | '.join(options)}")
        return name

    def in_any_order(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        others: Sequence[str],
        between: str,
        *,
        others_wait: bool = False,
    ) -> str:
        """Each of the required ones once, the optional at most once, and others at will."""
        members = [*required, *optional]
        once, many = members[:_BITS], members[_BITS:]
        if not (once or others):
            return ""
        first, rest = self.name(), self.name()
        options = [f"{m} {rest}::set_bit({n}) %if bit_clear({n})" for n, m in enumerate(once)]
        is_whole = f" %if is_ones([0:{min(len(required), _BITS)}])" if required else ""
        options += (f"{member} {rest}::_" for member in many)
        options += (f"{other} {rest}::_{is_whole * others_wait}" for other in others)
        has_room = "" if others or many else f" %if not(is_ones([0:{len(once)}]))"
        self.lines.append(f"{first}::_ : {' | '.join(options)}")
        self.lines.append(f'{rest}::_ : {between} {first}::_{has_room} | ""{is_whole}')
        return self.add(f"{first}::0x0") + ("" if required else "?")

    def value(self, schema: Schema) -> str:
        """For a schema as `Lowering` leaves it."""
        return _Values(self, schema.get("$defs", {})).of(schema)

    def fixed_order(self, schema: Schema) -> str:
        if (key := json.dumps(schema)) not in self._known:
            self._known[key] = name = f"json_{len(self.grammars)}"
            self.grammars.append(json_grammar(schema, name, one_line=self._one_line))
        return f"@{self._known[key]}"


class _Values:
    def __init__(self, rules: Rules, definitions: Schema) -> None:
        self._rules, self._definitions = rules, definitions
        self._named: dict[str, str] = {}

    def of(self, schema: Schema | bool) -> str:
        node = {k: v for k, v in schema.items() if k != "$defs"} if isinstance(schema, dict) else {}
        if "$ref" in node:
            return self._reference(node["$ref"].rpartition("/")[2])
        if node.get("enum") == [{}]:
            return '"{" GAP? "}"'
        if not _needs_rules(node):
            return self._rules.fixed_order(node)
        if "anyOf" in node or "enum" in node:
            options = node.get("anyOf") or map(_constant, node["enum"])
            return self._rules.add(*(self.of(o) for o in options if self._has_value(o)))
        if node["type"] == "array":
            return self._array(node)
        return self._object(node)

    def _reference(self, name: str) -> str:
        if name not in self._named:
            self._named[name] = self._rules.name()
            self._rules.lines.append(f"{self._named[name]}: {self.of(self._definitions[name])}")
        return self._named[name]

    def _has_value(self, schema: Any) -> bool:
        return has_value(schema, self._definitions)

    def _object(self, node: Schema) -> str:
        members = {
            key: self._member(quoted(json.dumps(key, ensure_ascii=False)), value)
            for key, value in node["properties"].items()
            if self._has_value(value)
        }
        required = [members.pop(key) for key in node.get("required", ())]
        others = list(self._other_members(node))
        # Or a small model begins with keys that it copies from its prompt's example.
        is_silent = node.get("additionalProperties", True) is True and not node.get(
            "patternProperties"
        )
        inside = self._rules.in_any_order(
            required, [*members.values()], others, '"," GAP?', others_wait=is_silent
        )
        return self._rules.add(f'"{{" GAP? {inside} "}}"')

    def _member(self, key: str, value: Any) -> str:
        return self._rules.add(f'{key} GAP? ":" GAP? {self.of(value)} GAP?')

    def _other_members(self, node: Schema) -> Iterator[str]:
        for pattern, value in node.get("patternProperties", {}).items():
            if self._has_value(value):
                key = self._rules.fixed_order({"type": "string", "pattern": pattern})
                yield self._member(key, value)
        if self._has_value(other := node.get("additionalProperties", True)):
            keys = (literal(json.dumps(key, ensure_ascii=False)) for key in node["properties"])
            declared = regex_to_lark("|".join(keys))
            terminal = self._rules.name().upper()
            self._rules.lines.append(
                f"{terminal}: {_ANY_KEY}" + f" & ~/{declared}/" * bool(declared)
            )
            yield self._member(terminal, other)

    def _array(self, node: Schema) -> str:
        least, most = node.get("minItems", 0), node.get("maxItems")
        most = None if most is None or most > _UNREACHABLE else most
        stated, items = node.get("prefixItems", [])[:most], node.get("items", True)
        first = [self.of(item) for item in takewhile(self._has_value, stated)]
        if len(first) < len(stated) or not self._has_value(items):
            most = len(first)
        elif not first and most != 0:
            first = [self.of(items)]
        rest = ""
        if most is None or most > len(first):
            counts = f"{max(0, least - len(first))},{'' if most is None else most - len(first)}"
            rest = f'("," GAP? {self.of(items)} GAP?){{{counts}}}'
        for index, item in reversed(list(enumerate(first))):
            comma = '"," GAP?' if index else ""
            rest = self._rules.add(f"{comma} {item} GAP? {rest}") + "?" * (index >= least)
        return self._rules.add(f'"[" GAP? {rest} "]"')


def _needs_rules(node: Schema) -> bool:
    return any(_has_order(part) or "$ref" in part for _, part in subschemas(node))


def _has_order(node: Schema) -> bool:
    """Whether its own keys could come in two orders, or it lists values whose keys could."""
    declared = node.get("properties", {})
    is_open = node.get("additionalProperties") is not False or node.get("patternProperties")
    parts = (part for value in node.get("enum", ()) for _, part in subschemas(_constant(value)))
    return len(declared) + bool(is_open) > 1 or any(len(p.get("required", ())) > 1 for p in parts)


def _constant(value: Any) -> Schema:
    if isinstance(value, dict) and value:
        members = {key: _constant(member) for key, member in value.items()}
        closed = {"type": "object", "additionalProperties": False}
        return closed | {"properties": members, "required": list(value)}
    if isinstance(value, list) and value:
        items = list(map(_constant, value))
        return {"type": "array", "prefixItems": items, "items": False, "minItems": len(value)}
    return {"enum": [value]}
