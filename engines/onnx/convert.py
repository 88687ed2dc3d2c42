from pathlib import Path

from tqdm import tqdm

from engines.onnx.architecture import Architecture
from engines.onnx.checkpoint import Checkpoint
from engines.onnx.graph import DecoderGraph
from engines.onnx.writer import GraphWriter
from engines.sources import ModelFiles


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
