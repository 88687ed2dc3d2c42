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
    names, wanted = list(dict.fromkeys(names)), _ownerless(typed[:_LONGEST])
    bare = list(map(_ownerless, names))
    holding = [own for own in bare if len(wanted) > 2 and wanted in own]
    ranked = dict.fromkeys([*holding, *get_close_matches(wanted, bare, 3, 0.7)])
    return [name for own in ranked for name in names if _ownerless(name) == own][:3]


def did_you_mean(typed: str, names: Iterable[str]) -> str:
    """A sentence, after a space; or nothing."""
    near = [name for name in _nearest(typed, names) if name != typed]
    return f" Did you mean {' or '.join(near)}?" if near else ""


def _ownerless(name: str) -> str:
    return name.rpartition("/")[2].casefold()
