"""A schema's values in a notation with brackets, as Lark rules. Keys come in any order."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import jsonschema_rs as rs
from llguidance import regex_to_lark

from constraints.schema.grammar import in_rust
from constraints.schema.lower import has_value
from constraints.schema.walk import TYPES, Schema
from constraints.tools.notations import BARE_KEY, JSON, PYTHON_CONSTANTS, Brackets
from constraints.tools.rules import Rules, one_of, quoted

_UNREACHABLE = 2**24  # Items in one reply. Lark cannot count to some that schemas allow.
_QUOTED_KEY = r'"([^"\\\x00-\x1F\x7F]|\\["\\bfnrt])*"'
_UNICODE_ESCAPE = r"u([0-9a-ce-fA-CE-F]#|[dD][0-7])##|u[dD][89abAB]##\\u[dD][c-fC-F]##".replace(
    "#", "[0-9a-fA-F]"
)


def text_limits(schema: Schema) -> Iterator[str]:
    """What a mask can do for a string without escapes. The validator does the rest."""
    options = [" & ".join(text_limits(option)) for option in schema.get("anyOf", ())]
    if options and all(options):
        yield f"({' | '.join(f'({option})' for option in options)})"
    if schema.get("type") in ("null", ["null"]):
        schema = {"enum": [None]}
    if "enum" in schema:
        values: Sequence[Any] = schema["enum"]
        texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
        texts += (word for word, v in PYTHON_CONSTANTS.items() if any(v is own for own in values))
        yield f"/{one_of(texts)}/"
    if schema.get("type") == "string":
        if schema.keys() & {"minLength", "maxLength"}:
            yield f"/(?s:.{{{schema.get('minLength', 0)},{schema.get('maxLength', '')}}})/"
        if anchored := re.fullmatch(
            r"\^((?:[^^$]|(?<=\[)\^|\$(?=.*\]))*)\$", schema.get("pattern", "")
        ):
            yield f"/{regex_to_lark(in_rust(anchored[1]), 'dw')}/"


def python_words(schema: Schema) -> list[str]:
    return [quoted(word) for word, value in PYTHON_CONSTANTS.items() if rs.is_valid(schema, value)]


class Values:
    """For a schema as `Lowering` leaves it, and for its parts."""

    def __init__(self, rules: Rules, notation: Brackets, root: Schema) -> None:
        self._rules, self._notation = rules, notation
        self._definitions: Schema = root.get("$defs", {})
        self._named: dict[tuple[str | None, bool], str] = {}

    def of(self, schema: Schema | bool, *, is_outer: bool = False) -> str:
        node = {k: v for k, v in schema.items() if k != "$defs"} if isinstance(schema, dict) else {}
        if "$ref" in node or not node:
            return self._recursive(node["$ref"].rpartition("/")[2] if node else None, is_outer)
        if options := _alternatives(node):
            return self._rules.add(
                *(
                    self.of(option, is_outer=is_outer)
                    for option in options
                    if self._has_value(option)
                )
            )
        if node.get("type") == "object":
            return self._object(node, is_outer)
        if node.get("type") == "array":
            return self._array(node)
        if node.get("type") == "string":
            return self._string(node)
        return self._scalar(node)

    def _recursive(self, name: str | None, is_outer: bool) -> str:
        """A definition, or for None any value."""
        if (name, is_outer) not in self._named:
            self._named[name, is_outer] = rule = self._rules.name()
            schema = {"type": list(TYPES)} if name is None else self._definitions[name]
            self._rules.lines.append(f"{rule}: {self.of(schema, is_outer=is_outer)}")
        return self._named[name, is_outer]

    def _has_value(self, schema: Any) -> bool:
        return has_value(schema, self._definitions)

    def _scalar(self, node: Schema) -> str:
        rules, notation = self._rules, self._notation
        if notation == JSON:
            return rules.json(node)
        texts = [value for value in node.get("enum", ()) if isinstance(value, str)]
        options = [
            rules.exact(notation.string(t, quote)) for t in texts for quote in notation.quotes
        ]
        if others := [value for value in node.get("enum", ()) if not isinstance(value, str)]:
            node = {"enum": others}
        if others or not texts:
            options += [rules.json(node), *python_words(node)]
        return rules.add(*options)

    def _string(self, node: Schema) -> str:
        rules, quotes = self._rules, self._notation.quotes
        if self._notation.is_raw:
            text = rules.text_until(quotes[0], text_limits(node))
            return rules.add(f"{rules.exact(quotes[0])} {text}")
        if len(node) > 1:
            return rules.json(node)
        # llguidance's own has no \/, and a model that has begun one would be steered elsewhere.
        escapes = rf"""\\(["\\\/bfnrt{"'" * len(quotes[1:])}]|{_UNICODE_ESCAPE})"""
        controls = r"\x00-\x1F" if self._notation == JSON else r"\x00-\x08"
        return rules.terminal(
            " | ".join(rf"/{q}([^{q}\\{controls}]|{escapes})*{q}/" for q in quotes)
        )

    def _object(self, node: Schema, is_outer: bool) -> str:
        rules, properties = self._rules, node.get("properties", {})
        opening, colon, closing = map(quoted, self._notation.marks(is_outer=is_outer))
        keys = {key: self._notation.keys(key, is_outer=is_outer) for key in properties}

        def member(key: str, value: Any) -> str:
            return rules.add(f"{key} GAP? {colon} GAP? {self.of(value)} GAP?")

        members = {
            key: member(f"({' | '.join(map(rules.exact, keys[key]))})", value)
            for key, value in properties.items()
            if self._has_value(value)
        }
        required = [members.pop(key) for key in node.get("required", ())]
        is_bare = self._notation.is_bare(is_outer=is_outer)
        declared = [spelling for spellings in keys.values() for spelling in spellings]
        others = [
            member(self._other_key(pattern, declared, is_bare), value)
            for pattern, value in _undeclared(node).items()
            if self._has_value(value)
        ]
        # Or a small model begins with keys that it copies from its prompt's example.
        is_silent = _undeclared(node) == {None: True}
        inside = rules.in_any_order(
            required, [*members.values()], others, '"," GAP?', others_wait=is_silent
        )
        return rules.add(f"{opening} GAP? {inside} {closing}")

    def _other_key(self, pattern: str | None, declared: Sequence[str], is_bare: bool) -> str:
        rules, quotes = self._rules, self._notation.quotes
        if pattern is not None and not is_bare:
            return rules.json({"type": "string", "pattern": pattern})
        if self._notation.is_raw:
            odd = f"{rules.exact(quotes[0])} {rules.text_until(quotes[0], [f'~/{BARE_KEY}/'])}"
            return rules.add(rules.other_than(BARE_KEY, declared), odd)
        either = "|".join(_QUOTED_KEY.replace('"', quote) for quote in quotes)
        if not is_bare:
            return rules.other_than(either, declared)
        odd = rules.terminal(f"{rules.other_than(either, declared)} & ~/.{BARE_KEY}./")
        return rules.add(rules.other_than(BARE_KEY, declared), odd)

    def _array(self, node: Schema) -> str:
        least, most = node.get("minItems", 0), node.get("maxItems")
        most = None if most is None or most > _UNREACHABLE else most
        stated, items = node.get("prefixItems", [])[:most], node.get("items", True)
        first = [self.of(item) for item in takewhile(self._has_value, stated)]
        if len(first) < len(stated) or not self._has_value(items):
            most = len(first)
        item = self.of(items) if most is None or most > len(first) else ""
        first = first or [item] * bool(item)
        rest = ""
        if most is None or most > len(first):
            counts = f"{max(0, least - len(first))},{'' if most is None else most - len(first)}"
            rest = f'("," GAP? {item} GAP?){{{counts}}}'
        for index, rule in reversed(list(enumerate(first))):
            comma = '"," GAP?' if index else ""
            rest = self._rules.add(f"{comma} {rule} GAP? {rest}") + "?" * (index >= least)
        return self._rules.add(f'"[" GAP? {rest} "]"')


def _undeclared(node: Schema) -> dict[str | None, Any]:
    return {**node.get("patternProperties", {}), None: node.get("additionalProperties", True)}


def _alternatives(node: Schema) -> list[Schema]:
    """Empty for a node that is one container, or only scalars."""
    if isinstance(node.get("type"), list):
        return [{"type": kind} for kind in node["type"]]
    values = node.get("enum", ())
    if containers := [value for value in values if isinstance(value, dict | list)]:
        scalars = [value for value in values if not isinstance(value, dict | list)]
        return [*map(constant_schema, containers), *[{"enum": scalars}] * bool(scalars)]
    return list(node.get("anyOf", ()))


def constant_schema(value: dict[str, Any] | list[Any]) -> Schema:
    if isinstance(value, dict):
        members = {key: {"enum": [member]} for key, member in value.items()}
        closed = {"type": "object", "additionalProperties": False}
        return closed | {"properties": members, "required": list(value)}
    items = [{"enum": [item]} for item in value]
    return {"type": "array", "prefixItems": items, "items": False, "minItems": len(value)}
