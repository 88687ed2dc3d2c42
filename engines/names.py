"""Model names as people type them."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST = 256


def meant_by(typed: str, names: Iterable[str]) -> list[str]:
    """Those that it spells in another case; else those that it spells without their owner."""
    folded, known = typed.casefold(), list(dict.fromkeys(names))
    in_another_case = [name for name in known if name.casefold() == folded]
    return in_another_case or [name for name in known if _ownerless(name) == folded]


def _nearest(typed: str, names: Iterable[str]) -> list[str]:
    """At most three, the nearest first."""
    by_own = {name: _ownerless(name) for name in names}
    wanted = _ownerless(typed[:_LONGEST])
    holding = [own for own in by_own.values() if len(wanted) > 2 and wanted in own]
    order = [*holding, *get_close_matches(wanted, by_own.values(), 3, 0.7)]
    return sorted((n for n in by_own if by_own[n] in order), key=lambda n: order.index(by_own[n]))[
        :3
    ]


def did_you_mean(typed: str, names: Iterable[str]) -> str:
    """A sentence, after a space; or nothing."""
    near = [name for name in _nearest(typed, names) if name != typed]
    return f" Did you mean {' or '.join(near)}?" if near else ""


def _ownerless(name: str) -> str:
    return name.rpartition("/")[2].casefold()
