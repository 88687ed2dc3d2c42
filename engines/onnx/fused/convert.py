from collections.abc import Sequence
from pathlib import Path

from engines.onnx.fused.architecture import Architecture
from engines.onnx.fused.checkpoint import Checkpoint
from engines.onnx.fused.graph import DecoderGraph
from engines.onnx.fused.writer import GraphWriter
from engines.progress import Report, reporting_bar


def convert(
    shards: Sequence[Path], model: Architecture, dtype: str, graph_path: Path, report: Report
) -> None:
    """Write a model's graph, and its weights beside it, one tensor at a time."""
    bar_class = reporting_bar("converting", graph_path.name, f"Converting to {dtype}", report)
    total = sum(shard.stat().st_size for shard in shards)
    with (
        graph_path.with_suffix(".weights").open("wb") as weights,
        bar_class(total=total) as bar,
    ):
        writer = GraphWriter(weights)
        DecoderGraph(model, Checkpoint(shards, bar.update), dtype, writer).write()
        writer.save(graph_path)
        bar.update(total - bar.n)  # The files' headers.
