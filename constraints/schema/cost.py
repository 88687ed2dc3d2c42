"""Whether the validator can afford to say why a value fails.

It explains each alternative anew, so k of them that share a recursive member cost k ** depth.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from constraints.schema.order import Document
from constraints.schema.walk import DEPENDENT, IN_PLACE, Schema, subschemas, under

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_OTHER_KEYS = ("patternProperties", "additionalProperties", "unevaluatedProperties")
_REPEATED_VISITS = 300


class ErrorCost:
    def __init__(self, schema: Schema) -> None:
        self._root = schema
        self._targets: dict[str, list[Schema]] = {}
        self._refers: dict[int, bool] = {}

    def is_bearable(self, value: Any) -> bool:
        known: dict[tuple[int, int], int] = {}

        def visits(node: Schema, part: Any) -> int:
            if not self._has_reference(node):
                return 0
            if (key := (id(node), id(part))) not in known:
                known[key] = 0
                known[key] = 1 + sum(visits(*pair) for pair in self._below(node, part))
            return known[key]

        try:
            return visits(self._root, value) <= _REPEATED_VISITS + 3 * len(known)
        except RecursionError:
            return False

    @cached_property
    def _documents(self) -> list[Document]:
        nodes = (node for _, node in subschemas(self._root, anywhere=True))
        return [Document(n) for n in nodes if n is self._root or n.keys() & {"$id", "id"}]

    def _targets_of(self, reference: str) -> list[Schema]:
        """Whatever it may mean: a part with an id of its own is the base of those inside it."""
        if reference not in self._targets:
            bases = self._documents if reference.startswith("#") else self._documents[:1]
            self._targets[reference] = [node for base in bases for node in base.find(reference)]
        return self._targets[reference]

    def _has_reference(self, node: Schema) -> bool:
        if id(node) not in self._refers:
            text = str(node)
            self._refers[id(node)] = any(keyword in text for keyword in _REFERENCES)
        return self._refers[id(node)]

    def _below(self, node: Schema, part: Any) -> Iterator[tuple[Schema, Any]]:
        for keyword, stated in node.items():
            if keyword in _REFERENCES:
                yield from ((target, part) for target in self._targets_of(str(stated)))
            elif keyword in IN_PLACE or keyword in DEPENDENT:
                yield from ((member, part) for _, member in under(node, keyword))
            elif keyword in _ITEMS and isinstance(part, list):
                if isinstance(stated, list):
                    yield from (
                        p for p in zip(stated, part, strict=False) if isinstance(p[0], dict)
                    )
                elif isinstance(stated, dict):
                    yield from ((stated, item) for item in part)
            elif keyword == "properties" and isinstance(part, dict):
                yield from (
                    (stated[k], v) for k, v in part.items() if isinstance(stated.get(k), dict)
                )
            elif keyword in _OTHER_KEYS and isinstance(part, dict):
                free = [v for k, v in part.items() if k not in node.get("properties", ())]
                yield from ((member, v) for _, member in under(node, keyword) for v in free)
