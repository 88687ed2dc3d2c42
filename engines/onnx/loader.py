import logging
from pathlib import Path

from engines.context import fit_context
from engines.machine import default_threads
from engines.onnx.architecture import read_architecture
from engines.onnx.kv_cache import cache_layout
from engines.onnx.runner import OnnxRunner
from engines.onnx.store import converted_graph
from engines.options import ModelSpec
from engines.sources import ModelFiles
from tokenizers_ext.imports import LATE_IMPORT

logger = logging.getLogger("tokenmill")


def open_onnx_runner(files: ModelFiles, spec: ModelSpec, cache_memory: int) -> OnnxRunner:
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
            from engines.onnx.convert import convert

        convert(files, model, dtype, path)

    graph = converted_graph(spec.cache_dir, files, dtype, write)
    return OnnxRunner(graph, model, context=context, slots=spec.max_sequences, threads=threads)
