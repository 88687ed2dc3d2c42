"""What this machine could do at best: bare loops that read memory, and that multiply bytes."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import function_of
from engines.native.compiler.values import I8, I32, Value, Variable
from engines.native.formats.dtypes import format_for
from engines.native.formats.format import BLOCK, GROUP, GROUPS
from engines.native.kernels.byte_matmul import byte_tile, tile_columns
from engines.native.kernels.prefetching import in_streams, lead_bytes
from engines.native.targets.target import Target
from engines.system.buffers import LINE, aligned, mapped
from engines.system.numa import spread
from engines.weights.blocks import Q8

_TURN_BYTES = 4 * LINE
_BLOCKS, _PASSES = 8, 200_000  # They stay in the first-level cache.
_TRIES = 5


@dataclass(frozen=True)
class _Read(Kernel):
    PARAMETERS = {"memory": I8, "size": None}

    def emit(self, code: Code) -> None:
        memory, total = code.arrays["memory"], Variable(code.constant(0, I32).broadcast(code.lanes))
        with code.loop(0, code.integers["size"], _TURN_BYTES) as turn:
            for line in range(0, _TURN_BYTES, LINE):
                in_streams(memory + turn + (line + lead_bytes(code.target))).prefetch()
                total.value |= (memory + turn + line).of(I32).vector()
        memory.of(I32)[0] = total.value


@dataclass(frozen=True)
class _Multiply(Kernel):
    """Tiles of `q8`'s products, with no scales."""

    PARAMETERS = {"memory": I8, "passes": None}

    def emit(self, code: Code) -> None:
        memory, rows, columns = (
            code.arrays["memory"],
            code.target.schedule.tile_rows,
            self.columns(code.target),
        )
        products, tile = (
            code.target.products(format_for(Q8).arithmetic.codes),
            byte_tile(code, rows, columns),
        )
        zero = code.constant(0, I32).broadcast(code.lanes)

        def right(block: Value, group: int) -> dict[int, Value]:
            first = memory + (block * GROUPS + group) * (GROUP * columns.stop)
            return {at: first.vector(GROUP * at, GROUP * code.lanes) for at in columns}

        with code.loop(0, code.integers["passes"] * _BLOCKS) as turn:
            left = [(memory + (turn % _BLOCKS * rows + row) * BLOCK).of(I32) for row in range(rows)]
            tile.add(
                left,
                partial(right, turn % _BLOCKS),
                range(GROUPS),
                lambda _, total: products.continued(total, zero),
            )
        for index, total in enumerate(tile.totals().values()):
            memory.of(I32)[index * code.lanes] = total

    @staticmethod
    def columns(target: Target) -> range:
        return tile_columns(target, target.schedule.tile_rows, 4 * target.lanes)


def bytes_a_second(target: Target, threads: int, size: int) -> float:
    """Of that much memory, read over and over. The CPU's caches help as they would with weights."""
    share = max(1, size // threads // _TURN_BYTES) * _TURN_BYTES
    memory, read = mapped(share * threads, is_huge=True), function_of(_Read(), target)
    spread(memory)
    memory[:] = 1
    return len(memory) / _least_seconds(
        lambda n: read(memory.ctypes.data + n * share, share), threads
    )


def products_a_second(target: Target, threads: int) -> float:
    width, multiply = _Multiply.columns(target).stop, function_of(_Multiply(), target)
    rooms = [aligned(_BLOCKS * BLOCK * width, np.uint8) for _ in range(threads)]
    seconds = _least_seconds(lambda n: multiply(rooms[n].ctypes.data, _PASSES), threads)
    return threads * _PASSES * _BLOCKS * BLOCK * target.schedule.tile_rows * width / seconds


def _least_seconds(work: Callable[[int], None], threads: int) -> float:
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            started = time.perf_counter()
            list(pool.map(work, range(threads)))
            times.append(time.perf_counter() - started)
    return min(times)
