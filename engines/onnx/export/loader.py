"""Plans for the ready-made decoder exports that a model has."""

from collections.abc import Sequence
from functools import partial

import onnxruntime

from engines.errors import UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.loading.plan import Opener, Plan
from engines.onnx.export.graph import ExportedGraph
from engines.onnx.export.layout import SUFFIXES, export_files
from engines.onnx.export.runner import ExportRunner
from engines.options import ModelSpec
from engines.types import ModelRunner

# They round all of a batch's activations on one scale, so neighbours would change a reply.
DYNAMICALLY_QUANTISED = ("q8", "int8", "uint8")
# Memory for each byte of the files. A CPU widens half-precision weights when it loads them.
_GROWTH = {"fp16": 2.2, "q4f16": 2.2}
_USUAL_GROWTH = 1.3


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    exports = {dtype: names for dtype in SUFFIXES if (names := export_files(files.sizes, dtype))}
    if not exports:
        raise UnsupportedModelError("it has no onnx/model.onnx or other ready-made export")
    available = onnxruntime.get_available_providers()
    if missing := [provider for provider in spec.providers if provider not in available]:
        raise UnsupportedModelError(
            f"this build of ONNX Runtime has no {missing[0]}. "
            f"Install one that has, or set providers to any of: {', '.join(available)}"
        )
    config = files.config
    # Four bytes a value, twice over: each step copies the past into the present.
    layout = config.cache_layout(8)

    def prepare(dtype: str, report: Report) -> Opener:
        files.fetch(exports[dtype], report)
        return partial(open_runner, dtype)

    def open_runner(dtype: str, context: int) -> ModelRunner:
        graph = ExportedGraph(files.folder / exports[dtype][0], config, spec)
        slots = 1 if dtype in DYNAMICALLY_QUANTISED else spec.max_sequences
        whole = graph.needs_whole_prompts or config.rope_depends_on_length
        return ExportRunner(graph, layout, context, slots=slots, whole_prompts=whole)

    def plan(dtype: str) -> Plan:
        names = exports[dtype]
        size = sum(files.sizes[name] for name in names) * _GROWTH.get(dtype, _USUAL_GROWTH)
        note = "one reply at a time, with no drafts" if dtype in DYNAMICALLY_QUANTISED else None
        preparing = partial(prepare, dtype)
        return Plan(
            dtype,
            names,
            int(size),
            layout,
            config.context,
            preparing,
            note=note,
            takes_drafts=dtype not in DYNAMICALLY_QUANTISED,
        )

    return [plan(dtype) for dtype in exports]
