import logging
from pathlib import Path

from engines.files.sources import ModelFiles
from engines.loading.context import fit_context
from engines.machine import default_threads
from engines.onnx.fused.architecture import read_architecture
from engines.onnx.fused.kv_cache import cache_layout
from engines.onnx.fused.runner import FusedRunner
from engines.onnx.fused.store import converted_graph
from engines.options import ModelSpec
from tokenizers_ext.imports import LATE_IMPORT

logger = logging.getLogger("tokenmill")


def open_onnx_runner(files: ModelFiles, spec: ModelSpec, cache_memory: int) -> FusedRunner:
    """Refuses what it can before any weights are downloaded."""
    model = read_architecture(files.read_json("config.json"))
    context = fit_context(spec, model.context, cache_layout(model), cache_memory)
    dtype = "q8" if spec.dtype == "auto" else spec.dtype
    threads = spec.threads or default_threads()
    logger.info(
        "Loading %s: onnx, %s, %d threads, %d tokens of context", spec.name, dtype, threads, context
    )

    def write(path: Path) -> None:
        with LATE_IMPORT:  # A cached model is spared importing onnx.
            from engines.onnx.fused.convert import convert

        convert(files, model, dtype, path)

    graph = converted_graph(spec.cache_dir, files, dtype, write)
    return FusedRunner(graph, model, context=context, slots=spec.max_sequences, threads=threads)
