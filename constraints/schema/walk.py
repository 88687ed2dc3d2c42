"""A schema as it was written: its subschemas, its references and the order of its keys."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

Schema = dict[str, Any]

IN_PLACE = ("allOf", "anyOf", "oneOf", "if", "then", "else", "not")
_INSIDE = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)
DEPENDENT = ("dependencies", "dependentSchemas")
MAPS = ("properties", "patternProperties", "$defs", "definitions", *DEPENDENT)
APPLICATORS = frozenset([*IN_PLACE, *_INSIDE, *MAPS])
TYPES = ("null", "boolean", "number", "string", "array", "object")
_TYPE_OF = {type(None): "null", bool: "boolean", str: "string", list: "array", dict: "object"}
_DATA = ("const", "enum", "default", "examples", "example")


def under(schema: Schema, keyword: str) -> Iterator[tuple[str, Schema]]:
    """The schemas that one keyword holds, each with its pointer from `schema`."""
    value = schema.get(keyword)
    members: Any = [(None, value)]
    if isinstance(value, list):
        members = enumerate(value)
    elif isinstance(value, dict) and keyword in MAPS:
        members = value.items()
    for key, member in members:
        if isinstance(member, dict):
            yield pointer_to([keyword] if key is None else [keyword, key]), member


def subschemas(
    schema: Schema, pointer: str = "#", *, anywhere: bool = False
) -> Iterator[tuple[str, Schema]]:
    """Itself first. `anywhere` looks under unknown keywords too, where a $ref may point."""
    yield pointer, schema
    for keyword in list(schema):
        if keyword in APPLICATORS or (anywhere and keyword not in _DATA):
            for step, member in under(schema, keyword):
                yield from subschemas(member, pointer + step, anywhere=anywhere)


def type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "number")


def pointer_to(path: list[Any]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


class Document:
    def __init__(self, root: Schema) -> None:
        self.root = root

    def at(self, reference: str) -> "Location":
        return Location(self, self.find(reference))

    def find(self, reference: str) -> list[Schema]:
        """Loosely: it takes no account of the base that a nested id sets."""
        address, _, fragment = unquote(reference).partition("#")
        if fragment and not fragment.startswith("/"):
            return [node for name, node in self._named if name.endswith(f"#{fragment}")][:1]
        named = (node for name, node in self._named if name.endswith(address))
        node: Any = next(named, self.root) if address else self.root
        for step in fragment.split("/")[1:]:
            members = dict(enumerate(node)) if isinstance(node, list) else node
            key = step.replace("~1", "/").replace("~0", "~")
            if not isinstance(members, dict):
                return []
            node = members.get(int(key) if isinstance(node, list) and key.isdecimal() else key)
        return [node] if isinstance(node, dict) else []

    @cached_property
    def _named(self) -> list[tuple[str, Schema]]:
        base = str(self.root.get("$id") or self.root.get("id") or "")
        return [
            (f"#{name}" if key == "$anchor" else urljoin(base, name).rstrip("#"), node)
            for _, node in subschemas(self.root, anywhere=True)
            for key in ("$id", "id", "$anchor")
            if isinstance(name := node.get(key), str)
        ]


@dataclass
class Location:
    """The subschemas for one place in a value. They order its keys, which the normal form sorts."""

    document: Document
    nodes: Iterable[Schema]

    def member(self, key: str | None) -> "Location":
        """None stands for the keys that are not declared."""

        def nodes() -> Iterator[Schema]:
            for node, _ in self._parts:
                if isinstance(declared := node.get("properties", {}).get(key), dict):
                    yield declared
                elif declared is None:
                    for keyword in ("patternProperties", "additionalProperties"):
                        yield from (member for _, member in under(node, keyword))

        return Location(self.document, nodes())

    def item(self) -> "Location":
        keywords = ("prefixItems", "items", "additionalItems", "contains")
        nodes = (m for node, _ in self._parts for k in keywords for _, m in under(node, k))
        return Location(self.document, nodes)

    def keys(self, known: Collection[str]) -> list[str]:
        """`known` in order, with any declared beside them: the normal form leaves out free ones."""
        lists = [
            list(node["properties"])
            for node, certain in self._parts
            if "properties" in node and (certain or node["properties"].keys() & known)
        ]
        whole = [keys for keys in lists if set(known).issubset(keys)]
        required = [key for node, _ in self._parts for key in _required(node) if key in known]
        ordered = [*sorted(whole, key=len)[:1], *lists, required, known]
        return list(dict.fromkeys(key for keys in ordered for key in keys))

    @cached_property
    def _parts(self) -> list[tuple[Schema, bool]]:
        """Each with whether it always applies."""
        parts: list[tuple[Schema, bool]] = []
        seen = set()

        def add(node: Schema, certain: bool) -> None:
            if id(node) in seen:
                return
            seen.add(id(node))
            if not isinstance(node.get("properties", {}), dict):
                return
            if "properties" not in node:
                parts.append((node, certain))
            for keyword, value in node.items():
                if keyword == "properties":
                    parts.append((node, certain))
                elif keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
                    for target in self.document.find(str(value)):
                        add(target, certain)
                elif keyword in IN_PLACE or keyword in DEPENDENT:
                    for _, member in under(node, keyword):
                        add(member, certain and keyword == "allOf")

        nodes = list(self.nodes)
        for node in nodes:
            add(node, len(nodes) == 1)
        return parts


def _required(node: Schema) -> list[str]:
    required = node.get("required")
    return required if isinstance(required, list) else []
