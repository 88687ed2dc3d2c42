"""The order of an object's keys. The normal form sorts them, so it is read from the original."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from constraints.schema.walk import DEPENDENT, IN_PLACE, Schema, subschemas, under


class Document:
    def __init__(self, root: Schema) -> None:
        self.root = root

    def at(self, reference: str) -> "Place":
        return Place(self, self.find(reference))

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
class Place:
    """The parts of the original that describe one place in a value."""

    document: Document
    nodes: Iterable[Schema]

    def member(self, key: str | None) -> "Place":
        """None stands for the keys that are not declared."""

        def nodes() -> Iterator[Schema]:
            for node, _ in self._parts:
                if isinstance(declared := node.get("properties", {}).get(key), dict):
                    yield declared
                elif declared is None:
                    for keyword in ("patternProperties", "additionalProperties"):
                        yield from (member for _, member in under(node, keyword))

        return Place(self.document, nodes())

    def item(self) -> "Place":
        keywords = ("prefixItems", "items", "additionalItems", "contains")
        nodes = (m for node, _ in self._parts for k in keywords for _, m in under(node, k))
        return Place(self.document, nodes)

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
