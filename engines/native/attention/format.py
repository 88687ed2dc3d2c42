"""How one KV head's keys and values lie in a page, and how queries and weights multiply them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from engines.native.compiler.values import Array, Rows, Value


@dataclass(frozen=True)
class PageFormat(ABC):
    """A head has its keys and then its values. Products take a tile of rows, and one page."""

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
    def score(self, rows: Value, queries: Array, keys: Array, out: Rows, upcoming: Array) -> None:
        """For the whole page. It prefetches the keys or values that are `upcoming`."""

    @abstractmethod
    def add_values(
        self, rows: Value, weights: Rows, values: Array, places: Value, out: Rows, upcoming: Array
    ) -> None:
        """Weights are 0 past the first `places`, where a page may hold anything."""

    def restore(self, weighted: Array) -> None:  # noqa: B027
        """Undoes, in a sum of values, whatever writing did to each."""
