"""What becomes of weights that came quantised."""

from collections import Counter

from engines.loading.sizing import megabytes
from engines.native.program import Program
from engines.weights.blocks import Q8
from engines.weights.origins import Origin

STORED = "stored"


def note_on(origin: Origin, program: Program) -> str:
    """Which are used as they are, and what the others cost."""
    sizes = Counter[str]()
    for placed in program.stages:
        for matrix in placed.stage.resources.inputs:
            sizes[matrix.weight_format.scheme.name] += matrix.size
    widened = sizes.pop(Q8.name, 0)
    kept = ", ".join(f"{megabytes(size)} MB of {name}" for name, size in sizes.most_common())
    notes = [f"{kept} as stored"] * bool(kept)
    notes += [f"{megabytes(widened)} MB rounded to q8"] * bool(widened)
    if rare := origin.rare_types():
        kinds = ", ".join(sorted(rare))
        notes[-1] += f", where the file has {megabytes(sum(rare.values()))} MB of {kinds}"
    return "; ".join(notes)
