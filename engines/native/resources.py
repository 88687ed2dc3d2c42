"""What an operation can own: tensors, scratch, state, and tables that Python fills each step."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from engines.cache.recurrent import StateSize
from engines.models.description import Heads
from engines.native.compiler.code import Fields, Kernel
from engines.native.compiler.values import F32
from engines.native.formats.dtypes import Formats
from engines.native.formats.format import padded
from engines.native.kernels.activations import most_row_bytes
from engines.native.kernels.matmul import Matmul
from engines.native.precision import Precision
from engines.native.targets.schedule import MOST_TILE_ROWS
from engines.native.tensors import CacheFactors, Matrix, Tensor
from engines.system.buffers import LINE
from engines.types import Batch

LOGITS = "logits"
"""Among a step's `rows`."""


class PageTables(Protocol):
    def addresses(self, slot: int, window: int | None) -> "array[int]":
        """By page number."""


@dataclass(slots=True)
class Step:
    """One forward pass. A row is a token, and rows are in the batch's order."""

    batch: Batch
    positions: NDArray[np.int64]
    """A number for each row, or one for each row and each of RoPE's frequencies."""
    residual: NDArray[np.float32]
    cache: PageTables
    threads: int
    rows: Mapping[str, NDArray[np.float32]] = field(default_factory=dict)
    """What else its stages read or write, by the names of their `Given` tables."""

    @property
    def carried(self) -> list[NDArray[np.float32]]:
        """All that one stage may hand on to the next."""
        return [self.residual, *(rows for name, rows in self.rows.items() if name != LOGITS)]


Filled: TypeAlias = "Mapping[str, NDArray[Any] | array[int] | int]"
"""A short list of integers is far quicker to hand over as an `array`."""


class Table(ABC):
    """Inputs that change with each step. Equal tables are filled once for all layers."""

    FIELDS: ClassVar[Fields]

    @abstractmethod
    def fill(self, step: Step) -> Filled: ...


@dataclass(frozen=True)
class Tokens(Table):
    """The table that every stage has."""

    FIELDS = {"count": None, "threads": None, "residual": F32}

    def fill(self, step: Step) -> Filled:
        return {"count": len(step.positions), "threads": step.threads, "residual": step.residual}


@dataclass(frozen=True)
class Given(Table):
    """One of a step's `rows`. Where it has none by that name, the stride is 0."""

    FIELDS = {"first": F32, "stride": None}

    name: str

    def fill(self, step: Step) -> Filled:
        rows = step.rows.get(self.name)
        return (
            {"first": 0, "stride": 0}
            if rows is None
            else {"first": rows, "stride": rows.strides[0] // 4}
        )


class Extent(NamedTuple):
    """A size that grows with a workspace's capacity, which is in tokens."""

    a_token: int = 0
    fixed: int = 0

    def at(self, capacity: int) -> int:
        return self.a_token * capacity + self.fixed


EACH_TOKEN = Extent(1, MOST_TILE_ROWS)
CAPACITY_STEP = LINE // 4
"""Capacities are multiples of it, so that all scratch begins at a cache line."""
SKEW = LINE // 4
"""Added to a wide row, it keeps a column's rows from falling in one set of a cache."""
COUNTERS = 2048


@dataclass(frozen=True)
class Scratch:
    """Rows of floats, usually one for each token. It lasts until the end of its stage."""

    offset: Extent
    width: int
    rows: Extent


@dataclass(frozen=True)
class Pages:
    """A layer's state: bytes in each of a sequence's pages, or in those of its window."""

    size: int
    window: int | None
    is_borrowed: bool = False
    """Whether they are those of the last layer with that window."""


@dataclass(frozen=True)
class Projections:
    """Where attention leaves its queries, keys and values, before RoPE and their factors."""

    scratch: Scratch
    starts: Mapping[str, int]
    heads: Heads
    pairs: Sequence[tuple[int, int]]
    """The dimensions that turn together. They come out as two halves."""
    factors: CacheFactors
    matrices: int
    """How many of its stage's make them."""
    source: tuple[Scratch, int] | None = None
    """If the keys and values are of other rows than the step's: where, and of how many."""


T = TypeVar("T", bound=Tensor)
K = TypeVar("K", bound=Kernel)


class Resources:
    """Of one stage. Its operations claim theirs as they are built."""

    def __init__(self, width: int, format_of: Formats, precision: Precision) -> None:
        self.width = width
        """Of the residual stream."""
        self.format_of = format_of
        """By a name within the stage."""
        self.precision = precision
        self.offsets: dict[Tensor, int] = {}
        self.inputs: dict[Matrix, Scratch] = {}
        """In the order in which they are multiplied."""
        self.shares: Scratch | None = None
        """With experts: for each that has any rows, its number, its first row and their count.
        The last row begins with how many those are."""
        self.projections: Projections | None = None
        self.weight_bytes = 0
        self.scratch_bytes = Extent()
        self.tables: list[Table] = [Tokens()]
        self.kernels: list[Kernel] = []
        self.pages: Pages | None = None
        self.state = StateSize()
        self.streams_experts = False
        self.streamed: list[tuple[Matrix, int]] = []
        """Each term of those whose panels are on disk, or in the cache of experts."""
        self.chosen_experts = 0
        self.sparse_bytes = 0.0
        """Of the weights that a token picks for itself, those that it reads."""
        self.unread_bytes = 0.0
        self.counters = self.scratch(LINE // 4, Extent(fixed=COUNTERS))
        """Every stage has them in this place, and leaves them at 0."""

    def tensor(self, tensor: T) -> T:
        if tensor not in self.offsets:
            self.offsets[tensor] = self.weight_bytes
            self.weight_bytes += padded(tensor.size, LINE)
        return tensor

    def kernel(self, kernel: K) -> K:
        """One that it calls, and that the guard checks first."""
        self.kernels.append(kernel)
        return kernel

    def scratch(self, width: int, rows: Extent = EACH_TOKEN) -> Scratch:
        claimed = Scratch(self.scratch_bytes, width, rows)
        a_token, fixed = self.scratch_bytes
        self.scratch_bytes = Extent(
            a_token + 4 * width * rows.a_token, fixed + padded(4 * width * rows.fixed, LINE)
        )
        return claimed

    def stream(self, matrix: Matrix) -> None:
        """Before it is claimed. Only what follows its panels lies among the stage's weights."""
        self.streamed += [(matrix, term) for term in range(matrix.terms)]
        self.offsets[matrix] = self.weight_bytes - matrix.order_offset
        self.weight_bytes += padded(matrix.size - matrix.order_offset, LINE)

    def matrix(self, matrix: Matrix, rows: Extent) -> list[Scratch]:
        """Claims it, and room for each term of its quantised inputs."""
        self.kernel(Matmul(matrix.weight_format))
        width = most_row_bytes(matrix.arithmetic, padded(matrix.inputs)) // 4
        claimed = [self.scratch(width, rows) for _ in range(self.precision.terms)]
        self.inputs[self.tensor(matrix)] = claimed[0]
        return claimed

    def recurrent(self, state: int, log: int) -> StateSize:
        """Claims floats in a sequence's state and in its log. Returns where they begin."""
        before = self.state
        self.state = before.plus(StateSize(state, log))
        return before

    def read_sparsely(self, size: int, chosen: int, count: int) -> None:
        self.chosen_experts, share = chosen, chosen / count
        self.sparse_bytes += size * share
        self.unread_bytes += size * (1 - share)

    def table(self, table: Table) -> Table:
        self.tables.append(table)
        return table
