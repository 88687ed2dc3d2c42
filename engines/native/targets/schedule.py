"""How a CPU's work is cut: tiles, bands, tasks and prefetches. None of it changes a result."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

MOST_TILE_ROWS = 24
"""No target's `row_alignment` is more."""
MOST_BAND_ROWS = 288
"""That meet a panel of weights while it is in the cache. They fill whole tiles of any size."""


class AttentionCuts(NamedTuple):
    tasks_a_thread: int = 12
    least_tasks_a_thread: int = 3
    most_tokens_in_pieces: int = 32
    """A longer span is cut by its tokens, and not by its chunks."""
    most_chunks_in_a_piece: int = 4
    """They stay in a core's own cache for all sequences that share them."""
    few_rows: int = 8
    few_chunks: int = 8
    """For more of either, a phase that merges costs less than leaving that to one thread."""


@dataclass(frozen=True)
class Schedule:
    attention: ClassVar = AttentionCuts()
    """The same on every target."""

    tile_rows: int
    """How many rows' sums the registers hold at once."""
    wide_rows: int
    """For how many they hold four vectors of sums in integers, rather than two."""
    wide_rows_with_floats: int
    """The same, with as many in floats beside them."""
    token_cost: float
    """What one more token adds to a step of one, as a share of its time."""
    float_vectors: tuple[int, int] = (4, 4)
    """How many vectors of sums in floats alone they hold for each of two rows, and of more."""
    product_rows: tuple[int, int] = (0, 0)
    """In a tile of a product with weights, if not `tile_rows`: for blocks, and for long spans."""
    stored_rows: int = 0
    """Up to this many, or a tile, rows do not repay unpacking weights or the matrix unit."""
    unpacked_blocks: int = 16
    """They stay in the first-level cache."""
    read_streams: int = 1
    """From how many pages at once a core reads memory fastest. A power of two."""
    lines_a_turn: int = 0
    """What a product of many rows prefetches in a turn, where a loop for that costs too much."""
    has_slow_stores: bool = False
    """Whether storing a vector takes as long as four multiplications."""
    spins: int = 2000
    """The turns of a spin loop that take some tens of microseconds."""
    band_rows: int = MOST_BAND_ROWS
    least_band_rows: int = 48
    """Where there are too few tasks. With fewer rows, a band would wait for its weights."""
    tasks_a_thread: int = 32
    """Of a matmul. Threads idle for half a task at a phase's end."""
    least_tasks_a_thread: int = 8
    """Below this, a phase is cut more finely, although that costs a little."""
