"""From a checkpoint to the weights that the kernels read, in small pieces and on all cores."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from engines.native.ops.embedding import convert_tables
from engines.native.program import PlacedStage, Stages
from engines.native.tensors import Matrix, Piece, Rounder
from engines.system.cores import default_threads
from engines.weights.checkpoint import TensorNames

WEIGHTS = "weights"
_PIECES_A_THREAD = 3


Rounders: TypeAlias = Callable[[int], Mapping[str, Rounder]]
"""Is called for each stage in turn, with its number. Gives them by their matrices' names."""


def convert(
    checkpoint: TensorNames, program: Stages, folder: Path, rounders: Rounders = lambda _: {}
) -> None:
    convert_tables(program.tables, checkpoint, folder)
    with (folder / WEIGHTS).open("wb") as file:
        for number, placed in enumerate(program.stages):
            for offset, data in converted_stage(checkpoint, placed, rounders(number)):
                file.seek(placed.weight_offset + offset)
                file.write(data.data)
    checkpoint.check_all_read()


def converted_stage(
    checkpoint: TensorNames, placed: PlacedStage, rounders: Mapping[str, Rounder]
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Its bytes, piece by piece, each with its offset in the stage."""
    threads, end = default_threads(), 0
    with ThreadPoolExecutor(threads, "convert") as pool:
        begun = ((at, pool.submit(piece)) for at, piece in _pieces(checkpoint, placed, rounders))
        waiting = deque(islice(begun, _PIECES_A_THREAD * threads))
        while waiting:
            offset, piece = waiting.popleft()
            waiting.extend(islice(begun, 1))
            data, start = (
                piece.result().reshape(-1).view(np.uint8),
                end if offset is None else offset,
            )
            end = start + len(data)
            yield start, data


def check_names(names: TensorNames, program: Stages) -> None:
    """Raises what `convert` would for a tensor that is missing, or that would be left out."""
    for placed in program.stages:
        deque(_pieces(names, placed, {}), maxlen=0)
    for name, shape in program.tables.items():
        names.matrix(f"{name}.weight", *shape)
    names.check_all_read()


def _pieces(
    checkpoint: TensorNames, placed: PlacedStage, rounders: Mapping[str, Rounder]
) -> Iterator[tuple[int | None, Piece]]:
    """A tensor's first one has its offset."""
    for tensor, offset in placed.stage.resources.offsets.items():
        if isinstance(tensor, Matrix) and (rounder := rounders.get(tensor.source.tensors[0])):
            pieces = tensor.converted(checkpoint, placed.prefix, rounder)
        else:
            pieces = tensor.converted(checkpoint, placed.prefix)
        for index, piece in enumerate(pieces):
            yield None if index else offset, piece


def layout_of(program: Stages) -> str:
    """Changes whenever a description would put other weights in the files, or elsewhere."""
    tensors = [(placed.prefix, placed.stage.resources.offsets) for placed in program.stages]
    return repr(([entry for entry in tensors if entry[1]], program.tables))
