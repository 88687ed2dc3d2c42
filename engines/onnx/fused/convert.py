from pathlib import Path

from engines.onnx.fused.architecture import Architecture
from engines.onnx.fused.graph import DecoderGraph
from engines.onnx.fused.writer import GraphWriter
from engines.weights.checkpoint import Checkpoint


def convert(checkpoint: Checkpoint, model: Architecture, dtype: str, graph_path: Path) -> None:
    """Write a model's graph, and its weights beside it, one tensor at a time."""
    with graph_path.with_suffix(".weights").open("wb") as weights:
        writer = GraphWriter(weights)
        DecoderGraph(model, checkpoint, dtype, writer).write()
        writer.save(graph_path)
