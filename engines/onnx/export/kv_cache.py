from dataclasses import dataclass, field

from engines.onnx.export.graph import Past
from engines.types import CacheLayout, KVCache


@dataclass
class Held:
    """A slot's tokens, and the graph's cache for the first few of them."""

    past: Past
    tokens: list[int] = field(default_factory=list)

    @property
    def computed(self) -> int:
        return int(self.past[0].shape[2]) if self.past else 0


class ArrayKVCache(KVCache):
    """Each slot keeps the arrays that the graph last returned for it. They are never modified."""

    def __init__(self, empty: Past, layout: CacheLayout, slots: int, *, reusable: bool) -> None:
        self.layout = layout
        self.slots = slots
        self.reusable = reusable
        self.held = [Held(empty) for _ in range(slots)]

    def copy(self, source: int, target: int, tokens: int) -> None:
        held = self.held[source]
        past = [array[:, :, :tokens].copy() for array in held.past]
        self.held[target] = Held(past, held.tokens[:tokens])

    def trim(self, slot: int, tokens: int) -> None:
        if tokens < len(self.held[slot].tokens):
            self.copy(slot, slot, tokens)
