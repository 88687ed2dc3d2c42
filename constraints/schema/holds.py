"""Which values the mask cannot vouch for. Each is held back until the validator has passed it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

Step = str | int

Holds: TypeAlias = "bool | Mapping[Step | None, Holds]"
"""True holds a whole value, and False none of it. A map goes by key or index; None is any other."""


@dataclass(frozen=True)
class Named:
    """Those of a definition, until `resolve` has put them in its place."""

    name: str


def is_held(holds: Holds, path: Iterable[Step]) -> bool:
    for step in path:
        if not isinstance(holds, Mapping):
            break
        holds = holds.get(step, holds.get(None, False))
    return holds is True


@dataclass(frozen=True)
class IfAny:
    """Holds a whole value if any of these holds a part of it."""

    parts: tuple["Pending", ...]


Pending: TypeAlias = "bool | Mapping[Step | None, Pending] | Named | IfAny"


def resolve(root: Pending, definitions: Mapping[str, Pending]) -> Holds:
    loose: set[str] = set()

    def holds_some(holds: Pending) -> bool:
        if isinstance(holds, Named):
            return holds.name in loose
        if isinstance(holds, bool):
            return holds
        return any(map(holds_some, holds.parts if isinstance(holds, IfAny) else holds.values()))

    while found := {n for n, holds in definitions.items() if n not in loose and holds_some(holds)}:
        loose |= found
    resolved: dict[str, Holds] = {}

    def put(holds: Pending) -> Holds:
        if not holds_some(holds):
            return False
        if isinstance(holds, Named):
            if holds.name not in resolved:
                resolved[holds.name] = True  # Where it comes to itself, it is held whole.
                resolved[holds.name] = put(definitions[holds.name])
            return resolved[holds.name]
        return {k: put(v) for k, v in holds.items()} if isinstance(holds, Mapping) else True

    return put(root)
