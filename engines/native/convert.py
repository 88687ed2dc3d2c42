"""From a checkpoint to the weights that the kernels read, in small pieces and on all cores."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from engines.native.ops.embedding import convert_embedding, embedding_shapes, embedding_tables
from engines.native.program import Program
from engines.native.tensors import Piece
from engines.system.machine import default_threads
from engines.weights.checkpoint import Checkpoint, TensorNames

WEIGHTS = "weights"
_PIECES_A_THREAD = 3


def convert(checkpoint: Checkpoint, program: Program, folder: Path) -> None:
    threads = default_threads()
    waiting: deque[tuple[int | None, Future[NDArray[Any]]]] = deque()
    with (folder / WEIGHTS).open("wb") as file, ThreadPoolExecutor(threads, "convert") as pool:

        def write_all_but(count: int) -> None:
            while len(waiting) > count:
                offset, piece = waiting.popleft()
                if offset is not None:
                    file.seek(offset)
                file.write(piece.result().data)

        for offset, piece in _pieces(checkpoint, program):
            waiting.append((offset, pool.submit(piece)))
            write_all_but(_PIECES_A_THREAD * threads)
        write_all_but(0)
    convert_embedding(program.decoder, checkpoint, folder)
    checkpoint.check_all_read()


def check_names(names: TensorNames, program: Program) -> None:
    """Raises what `convert` would for a tensor that is missing, or that would be left out."""
    deque(_pieces(names, program), maxlen=0)
    embedding_tables(program.decoder, names)
    names.check_all_read()


def _pieces(checkpoint: TensorNames, program: Program) -> Iterator[tuple[int | None, Piece]]:
    """A tensor's first one has its offset."""
    for placed in program.stages:
        for tensor, offset in placed.stage.resources.offsets.items():
            for index, piece in enumerate(tensor.converted(checkpoint, placed.prefix)):
                yield None if index else placed.weight_offset + offset, piece


def layout_of(program: Program) -> str:
    """Changes whenever a description would put other weights in the files, or elsewhere."""
    tensors = [(placed.prefix, placed.stage.resources.offsets) for placed in program.stages]
    return repr((tensors, embedding_shapes(program.decoder)))
