"""From a checkpoint to the weights that the kernels read, one tensor at a time."""

from pathlib import Path

from engines.native.ops.embedding import convert_embedding, embedding_shapes
from engines.native.program import Program
from engines.weights.checkpoint import Checkpoint

WEIGHTS = "weights"


def convert(checkpoint: Checkpoint, program: Program, folder: Path) -> None:
    with (folder / WEIGHTS).open("wb") as file:
        for placed in program.stages:
            for tensor, offset in placed.stage.resources.offsets.items():
                file.seek(placed.weight_offset + offset)
                file.writelines(part.data for part in tensor.converted(checkpoint, placed.prefix))
    convert_embedding(program.decoder, checkpoint, folder)
    checkpoint.check_all_read()


def layout_of(program: Program) -> str:
    """Changes whenever a description would put other weights in the files, or elsewhere."""
    tensors = [(placed.prefix, placed.stage.resources.offsets) for placed in program.stages]
    return repr((tensors, embedding_shapes(program.decoder)))
