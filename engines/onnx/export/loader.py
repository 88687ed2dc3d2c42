"""Plans for the ready-made decoder exports that a model has."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import onnxruntime

from engines.errors import FetchError, UnsupportedModelError
from engines.files.model_files import ModelFiles
from engines.files.progress import Report
from engines.loading.plan import Opener, Plan
from engines.onnx.export.files import (
    SUFFIXES,
    data_of,
    export_files,
    graph_of,
    may_have_other_data,
)
from engines.onnx.export.graph import ExportedGraph
from engines.onnx.export.runner import ExportRunner
from engines.options import ModelSpec
from engines.types import ModelRunner

# They round all of a batch's activations on one scale, so neighbours would change a reply.
DYNAMICALLY_QUANTISED = ("q8", "int8", "uint8")
# Memory for each byte of the files. A CPU widens half-precision weights when it loads them.
_GROWTH = {"fp16": 2.2, "q4f16": 2.2}
_USUAL_GROWTH = 1.3
_BARE_GRAPH_BYTES = 16 * 10**6  # A larger one has weights in it.


def plans(files: ModelFiles, spec: ModelSpec) -> Sequence[Plan]:
    graphs = {dtype: graph for dtype in SUFFIXES if (graph := graph_of(files.sizes, dtype))}
    if not graphs:
        raise UnsupportedModelError("it has no onnx/model.onnx or other ready-made export")
    available = onnxruntime.get_available_providers()
    if missing := [provider for provider in spec.providers if provider not in available]:
        raise UnsupportedModelError(
            f"this build of ONNX Runtime has no {missing[0]}. "
            f"Install one that has, or set providers to any of: {', '.join(available)}"
        )
    _fetch_bare_graphs(files, list(graphs.values()))
    files_of = partial(export_files, files.folder, files.sizes)
    exports = {dtype: files_of(dtype) for dtype in graphs}
    config = files.config
    # Four bytes a value, twice over: each step copies the past into the present.
    layout = config.cache_layout(8)

    def prepare(dtype: str, report: Report) -> Opener:
        fetch(files, exports[dtype], report)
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
            is_outdated=lambda: files_of(dtype) != names,
        )

    return [plan(dtype) for dtype in exports]


def fetch(files: ModelFiles, planned: Sequence[str], report: Report) -> None:
    """The graph, and its data if that is as planned. Other data needs a new plan, for its size."""
    graph, *expected = planned
    files.fetch([graph], report)
    data = data_of(files.folder, graph)
    if missing := [name for name in data if name not in files.sizes]:
        raise UnsupportedModelError(
            f"its {graph} keeps tensors in {missing[0][:200]!r}, which is none of its files"
        )
    if data == expected:
        files.fetch(data, report)


def _fetch_bare_graphs(files: ModelFiles, graphs: Sequence[str]) -> None:
    """Where only they can tell the first plan's size. A model that is here needs no network."""
    if not any(map(files.has_fetched, graphs)):
        small = (graph for graph in graphs if files.sizes[graph] <= _BARE_GRAPH_BYTES)
        with suppress(FetchError):  # Another engine may have its files already.
            files.fetch([graph for graph in small if may_have_other_data(files.sizes, graph)])
