"""For a cache in pages. A slot only runs a sequence; what it has computed goes to `Prefixes`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import pairwise

from engines.cache.budget import CacheBudget
from engines.cache.pages import PagedKVCache, needed, pages_for
from engines.cache.prefixes import Node, Prefixes
from engines.cache.saved_prefixes import PrefixFiles, SavedPrefixes
from engines.cache.slots import Slot, SlotTable, Text
from engines.options import PrefixFolder
from engines.types import PAGE_TOKENS, Span

_PASSING_SHARE_OF_BUDGET = 1 / 16
# A snapshot can take as much as 1,000 tokens' keys and values, and before this saves little.
_FIRST_LASTING_POSITION = 256

_FIRST_TURNS, _LAST_TURNS = 2, 4
_LONGEST_GAP = 2048
_ROLE_TOKENS = 8  # Two turns still agree in their role's name.
_QUESTION_TOKENS = 256  # Another question about one document, or a system prompt with today's date.


@dataclass
class _Run:
    path: list[Node] = field(default_factory=list)
    """Its whole pages, which it keeps from being evicted."""
    branches: set[int] = field(default_factory=set)
    """The positions ahead from which another text is likely to go on."""
    prompt_length: int = 0
    all_branches: Collection[int] = ()


class PagedSlots(SlotTable):
    def __init__(
        self, cache: PagedKVCache, budget: CacheBudget, folder: PrefixFolder | None = None
    ) -> None:
        self._cache = cache
        self._prefixes = Prefixes(cache.layout.block_bytes)
        self._runs = [_Run() for _ in range(cache.slots)]
        self._saved = folder and SavedPrefixes(PrefixFiles(folder), cache, self._prefixes, budget)
        cache.wants_snapshot = self._wants_snapshot
        super().__init__(cache, budget)

    @property
    def used(self) -> int:
        return super().used + self._prefixes.used

    @property
    def busy(self) -> int:
        return super().busy + self._prefixes.busy

    def cached_length(self, text: Text) -> int:
        with self._budget.lock:
            known, nodes = self._prefixes.find(text.tokens, text.most_reused, text.lineage)
            return self._cache.last_start([node.blocks for node in nodes], known)

    def acquire(self, text: Text) -> Slot | None:
        with self._budget.lock:
            known, nodes = self._prefixes.find(text.tokens, text.most_reused, text.lineage)
            start = self._cache.last_start([node.blocks for node in nodes], known)
            path = nodes[: start // PAGE_TOKENS]
            size = self._unpinned_bytes(text, path)
            slot = next((slot for slot in self._slots if not slot.busy), None)
            if not (slot and self._budget.admits(self, size)):
                return None
            branches = likely_branches(text, known) if self._cache.forgotten_kinds else ()
            ahead = {start, *(place for place in branches if place > start)}
            self._cache.fill(slot.index, [node.blocks for node in nodes[: pages_for(start)]])
            self._runs[slot.index] = _Run(path, ahead, len(text.tokens), branches)
            self._prefixes.pin(path)
            slot.tokens, slot.lineage, slot.busy = [*text.tokens[:start]], text.lineage, True
            for place in sorted(branches, reverse=True):
                if _FIRST_LASTING_POSITION <= place < start:  # They must not age before its pages.
                    self._make_lasting(slot, path, place)
            self.grow(slot, len(text.tokens))
            return slot

    def load_saved(self, text: Text) -> Callable[[], bool] | None:
        if not self._saved:
            return super().load_saved(text)
        with self._budget.lock:
            _, nodes = self._prefixes.find(text.tokens, text.most_reused, text.lineage)
            if self._unpinned_bytes(text, nodes) > self._budget.spare:
                return None  # It would be evicted before its request could start.
        loading = self._saved.load(text)
        return lambda: bool(loading and not loading.done())

    def expect_branch(self, slot: Slot, position: int) -> None:
        self._runs[slot.index].branches.add(position)

    def record(self, slot: Slot, span: Span) -> None:
        super().record(slot, span)
        certain, run = len(slot.tokens) - span.drafted, self._runs[slot.index]
        is_prompt = span.start < run.prompt_length
        if is_prompt or certain // PAGE_TOKENS > len(run.path):
            with self._budget.lock:
                self._publish(slot, certain, with_tail=is_prompt)

    def rewind(self, slot: Slot, length: int) -> None:
        if length >= len(slot.tokens):
            return
        cache, path = self._cache, self._runs[slot.index].path
        with self._budget.lock:
            if not cache.can_start(slot.index, length):
                for number, node in enumerate(path):
                    cache.adopt(slot.index, number, node.blocks)
            length = cache.resumable(slot.index, length)
            self._prefixes.unpin(path[length // PAGE_TOKENS :])
            del slot.tokens[length:], path[length // PAGE_TOKENS :]
            cache.trim(slot.index, length)

    def discard(self, slot: Slot) -> None:
        with self._budget.lock:
            roots = self._prefixes.roots[slot.lineage].children
            if first := roots.get(tuple(slot.tokens[:PAGE_TOKENS])):
                first.detach()  # Nothing finds it or its children now, so they grow old and go.
            super().discard(slot)

    def release(self, slot: Slot) -> None:
        with self._budget.lock:
            run = self._runs[slot.index]
            run.branches.add(len(slot.tokens))
            try:
                self._publish(slot, len(slot.tokens), with_tail=True, is_last=True)
                if self._saved:  # Only now: a text that turns out damaged has been discarded.
                    self._saved.save(slot.lineage, run.path, [*run.all_branches, len(slot.tokens)])
            finally:
                self._prefixes.unpin(run.path)
                self._runs[slot.index] = _Run()
                slot.tokens, slot.size, slot.busy = [], 0, False
                self._cache.trim(slot.index, 0)
            self._budget.evict()

    def close(self) -> None:
        if self._saved:
            self._saved.close()
        super().close()

    def oldest_use(self) -> int | None:
        return self._prefixes.oldest_use()

    def give_way(self, excess: int) -> None:
        self._prefixes.drop_oldest()

    def _unpinned_bytes(self, text: Text, path: list[Node]) -> int:
        pinned = self._layout.block_bytes * sum(bool(node.users) for node in path)
        return self._layout.bytes_for(len(text.tokens)) - pinned

    def _own_bytes(self, slot: Slot, tokens: int) -> int:
        shared = len(self._runs[slot.index].path) * self._layout.block_bytes
        return self._layout.bytes_for(tokens) - shared

    def _wants_snapshot(self, slot: int, page: int) -> bool:
        """All through a reply: a client may send it back in other tokens, from any place on."""
        run = self._runs[slot]
        is_branch = any(place // PAGE_TOKENS == page + 1 for place in run.branches)
        is_in_reply = (page + 1) * PAGE_TOKENS >= run.prompt_length
        return is_branch or is_in_reply or self._cache.has_small_snapshots

    def _publish(self, slot: Slot, length: int, *, with_tail: bool, is_last: bool = False) -> None:
        run, pages, prefixes = self._runs[slot.index], self._cache.pages[slot.index], self._prefixes
        # No snapshot stands inside a page, so the start of one would serve nobody.
        end = (
            length if with_tail and not self._cache.is_recurrent else length - length % PAGE_TOKENS
        )
        tail: list[Node] = []
        for number in range(len(run.path), pages_for(end)):
            tokens = tuple(slot.tokens[number * PAGE_TOKENS : min(end, (number + 1) * PAGE_TOKENS)])
            node = prefixes.add(
                run.path[-1] if number else prefixes.roots[slot.lineage], tokens, pages[number]
            )
            if len(tokens) < PAGE_TOKENS:
                tail = [node] * (node.tokens == tokens)
                break
            self._cache.adopt(slot.index, number, node.blocks)
            prefixes.pin([node])
            run.path.append(node)
            slot.size -= self._layout.block_bytes
        reached = length if is_last else len(run.path) * PAGE_TOKENS
        for place in sorted(place for place in run.branches if place <= reached):
            run.branches.remove(place)
            if place >= _FIRST_LASTING_POSITION:
                self._make_lasting(slot, run.path + tail, place)
        prefixes.limit_passing(int(self._budget.size * _PASSING_SHARE_OF_BUDGET))
        if not is_last:
            self._budget.evict()

    def _make_lasting(self, slot: Slot, nodes: list[Node], place: int) -> None:
        for kind in self._cache.forgotten_kinds:
            # From its page's start too, since a sibling of that page may be the one that is found.
            for number in {*needed(kind, place), *needed(kind, place - place % PAGE_TOKENS)}:
                if number < len(nodes):
                    spare = self._cache.pages[slot.index][number].get(kind)
                    self._prefixes.make_lasting(nodes[number], kind, spare)


def likely_branches(text: Text, known: int) -> set[int]:
    """Where a later prompt will likely leave this one. A cache that forgets keeps its state there.

    `known` is where it leaves the nearest cached text, as the next one may.
    """
    length = len(text.tokens)
    ends = [place for place, token in enumerate(text.tokens, 1) if token in text.turn_ends]
    turns = [*ends[:_FIRST_TURNS], *ends[-_LAST_TURNS:]]
    lengths = {end: end - start for start, end in pairwise([0, *ends])}
    return {
        known,
        length - 1,
        *turns,
        *(min(end + _ROLE_TOKENS, length - 1) for end in turns),
        *(end - _QUESTION_TOKENS for end in turns if lengths[end] > 2 * _QUESTION_TOKENS),
        *range(_LONGEST_GAP, length, _LONGEST_GAP),
    }
