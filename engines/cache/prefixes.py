"""The pages that a model's texts have filled, as a tree in which each is found by its tokens.

A page counts once, however many texts share it. Its window blocks and snapshot come and go apart
from it: `lasting` ones stay until the budget needs them, and passing ones only while they are new.
"""

from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from engines.cache.budget import CLOCK
from engines.cache.pages import CacheBlock, Kind, Page
from engines.cache.slots import Lineage, shared_length
from engines.types import PAGE_TOKENS

Tokens = tuple[int, ...]


@dataclass(eq=False)
class Node:
    tokens: Tokens = ()
    """A whole page's, or fewer at the end of a text."""
    parent: "Node | None" = None
    blocks: Page = field(default_factory=dict)
    children: dict[Tokens, "Node"] = field(default_factory=dict)
    order: list[Tokens] = field(default_factory=list)
    """The children's tokens, sorted, so that those which begin most alike are neighbours."""
    users: int = 0

    def nearest(self, tokens: Tokens) -> tuple[int, "Node"]:
        """The child that shares the most of them, and how many."""
        at = bisect_left(self.order, tokens)
        keys = self.order[max(0, at - 1) : at + 1]
        length, key = max(((shared_length(key, tokens), key) for key in keys), default=(0, ()))
        return length, self.children.get(key, self)

    def detach(self) -> None:
        if self.parent:
            del self.parent.children[self.tokens]
            del self.parent.order[bisect_left(self.parent.order, self.tokens)]
            self.parent = None


class Prefixes:
    def __init__(self, page_bytes: int) -> None:
        self._page_bytes = page_bytes
        self.roots = defaultdict[Lineage, Node](Node)
        self.used = self.busy = self._passing_bytes = 0
        # Each in the order of their last use. A page is always newer than its children.
        self._idle = OrderedDict[Node, int]()
        self._lasting = OrderedDict[tuple[Node, Kind], int]()
        self._passing = OrderedDict[tuple[Node, Kind], int]()

    def find(self, tokens: Sequence[int], most: int, lineage: Lineage) -> tuple[int, list[Node]]:
        """How many of the first `most` tokens have been computed, and in which pages."""
        node, path = self.roots[lineage], list[Node]()
        for start in range(0, most, PAGE_TOKENS):
            key = tuple(tokens[start : min(most, start + PAGE_TOKENS)])
            if len(key) < PAGE_TOKENS or key not in node.children:
                length, nearest = node.nearest(key)
                return start + length, path + [nearest] * bool(length)
            path.append(node := node.children[key])
        return most, path

    def add(self, parent: Node, tokens: Tokens, page: Page) -> Node:
        """A node that is there already keeps its own blocks, which equal those of the `page`."""
        length, node = parent.nearest(tokens)
        if length < len(tokens):
            before = parent.order[: bisect_left(parent.order, tokens)][-1:]
            for start in (key for key in before if tokens[: len(key)] == key):
                self._remove(parent.children[start])  # It was this page's beginning.
            parent.children[tokens] = node = Node(tokens, parent)
            insort(parent.order, tokens)
            self.used += self._page_bytes
        if node.tokens == tokens:
            for kind, block in page.items():
                if kind not in node.blocks:
                    self._attach(node, kind, block)
        if not (node.users or node.children):
            self._touch(node)
        return node

    def make_lasting(self, node: Node, kind: Kind, spare: CacheBlock | None) -> None:
        """`spare` serves if the block has gone."""
        if spare and kind not in node.blocks:
            self._attach(node, kind, spare)
        if kind in node.blocks:
            self._passing_bytes -= self._size(node, kind) * ((node, kind) in self._passing)
            self._passing.pop((node, kind), None)
            self._lasting.pop((node, kind), None)
            self._lasting[node, kind] = next(CLOCK)

    def limit_passing(self, size: int) -> None:
        while self._passing_bytes > size:
            self._drop(*next(iter(self._passing)))

    def pin(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.busy += self._page_bytes * (not node.users)
            self._idle.pop(node, None)
            node.users += 1

    def unpin(self, path: Sequence[Node]) -> None:
        for node in reversed(path):
            node.users -= 1
            if not node.users:
                self.busy -= self._page_bytes
                self._touch(node)

    def oldest_use(self) -> int | None:
        queues = self._idle, self._lasting, self._passing
        return min((next(iter(queue.values())) for queue in queues if queue), default=None)

    def drop_oldest(self) -> None:
        oldest = self.oldest_use()
        for blocks in (self._passing, self._lasting):
            if next(iter(blocks.values()), None) == oldest:
                return self._drop(*next(iter(blocks)))
        return self._remove(next(iter(self._idle)))

    def _touch(self, node: Node) -> None:
        self._idle.pop(node, None)
        self._idle[node] = next(CLOCK)

    def _size(self, node: Node, kind: Kind) -> int:
        return len(node.blocks[kind].bytes)

    def _attach(self, node: Node, kind: Kind, block: CacheBlock) -> None:
        node.blocks[kind], block.is_shared = block, True
        if kind is not None:
            self._passing[node, kind] = next(CLOCK)
            self._passing_bytes += self._size(node, kind)
            self.used += self._size(node, kind)

    def _drop(self, node: Node, kind: Kind) -> None:
        if self._passing.pop((node, kind), None) is not None:
            self._passing_bytes -= self._size(node, kind)
        self._lasting.pop((node, kind), None)
        self.used -= self._size(node, kind)
        del node.blocks[kind]

    def _remove(self, node: Node) -> None:
        for kind in node.blocks.keys() - {None}:
            self._drop(node, kind)
        del self._idle[node]
        node.blocks.clear()
        node.detach()
        self.used -= self._page_bytes
