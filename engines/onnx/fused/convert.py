from pathlib import Path

from tqdm import tqdm

from engines.files.sources import ModelFiles
from engines.onnx.fused.architecture import Architecture
from engines.onnx.fused.checkpoint import Checkpoint
from engines.onnx.fused.graph import DecoderGraph
from engines.onnx.fused.writer import GraphWriter


def convert(files: ModelFiles, model: Architecture, dtype: str, graph_path: Path) -> None:
    """Write a model's graph, and its weights beside it, one tensor at a time."""
    shards = files.weights()
    total = sum(shard.stat().st_size for shard in shards)
    with (
        graph_path.with_suffix(".weights").open("wb") as weights,
        tqdm(desc=f"Converting to {dtype}", total=total, unit="B", unit_scale=True) as bar,
    ):
        writer = GraphWriter(weights)
        DecoderGraph(model, Checkpoint(shards, bar.update), dtype, writer).write()
        writer.save(graph_path)
        bar.update(total - bar.n)  # The files' headers.
