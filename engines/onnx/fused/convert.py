from pathlib import Path

from engines.decoder.architecture import Architecture
from engines.decoder.checkpoint import Checkpoint
from engines.onnx.fused.graph import DecoderGraph
from engines.onnx.fused.writer import GraphWriter


def convert(checkpoint: Checkpoint, model: Architecture, dtype: str, graph_path: Path) -> None:
    """Write a model's graph, and its weights beside it, one tensor at a time."""
    with graph_path.with_suffix(".weights").open("wb") as weights:
        writer = GraphWriter(weights)
        DecoderGraph(model, checkpoint, dtype, writer).write()
        writer.save(graph_path)
