"""How one KV head's keys and values lie in a page, and how queries and weights multiply them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from engines.native.compiler.values import Array, Rows, Value
from engines.types import PAGE_TOKENS

CHUNK_PAGES = 4
CHUNK_TOKENS = CHUNK_PAGES * PAGE_TOKENS
BLOCK_ROWS = 24
"""The most that a product takes. They fill whole tiles, which share a page in the L1 cache."""


class Chunk(NamedTuple):
    """Its keys or its values, as far as some rows see them."""

    pages: Array
    """Their address in each page."""
    upcoming: Array
    """For each page, the keys or values to prefetch while it is read."""
    first_page: Value
    end_page: Value
    end: Value
    """From this place on, a page may hold anything."""
    spread: Value
    """2 to that power of tiles may share the prefetching."""
    first_tile: Value


@dataclass(frozen=True)
class PageFormat(ABC):
    """A head has its keys and then its values. Products take a block of rows, and a chunk."""

    dim: int

    @property
    @abstractmethod
    def part_bytes(self) -> int:
        """Of the keys, and of the values."""

    @property
    @abstractmethod
    def query_floats(self) -> int:
        """The room that a query takes."""

    @abstractmethod
    def write_query(self, out: Array, query: Array) -> None: ...

    @abstractmethod
    def write_key(self, keys: Array, place: Value, key: Array) -> None: ...

    @abstractmethod
    def write_value(self, values: Array, place: Value, value: Array) -> None: ...

    @abstractmethod
    def score(self, rows: Value, queries: Array, keys: Chunk, out: Rows) -> None:
        """For whole pages."""

    def scaled(self, weights: Value, values: Array, place: Value) -> Value:
        """What `sum_values` takes for the weights from that place of a page on."""
        return weights

    @abstractmethod
    def sum_values(self, rows: Value, weights: Rows, values: Chunk, out: Rows) -> None:
        """Weights are 0 for the places that a row does not see."""

    def restore(self, weighted: Array) -> None:  # noqa: B027
        """Undoes, in a sum of values, whatever writing did to each."""
