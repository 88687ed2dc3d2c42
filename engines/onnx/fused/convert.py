from engines.onnx.fused.architecture import Architecture
from engines.onnx.fused.graph import DecoderGraph
from engines.onnx.fused.runner import EMBEDDING, GRAPH, WEIGHTS
from engines.onnx.fused.writer import GraphWriter
from engines.weights.checkpoint import Checkpoint
from engines.weights.conversion import Conversion
from engines.weights.tables import convert_tables


def convert(
    checkpoint: Checkpoint, model: Architecture, dtype: str, conversion: Conversion
) -> None:
    """Write a model's graph, and its weights beside it, one tensor at a time."""
    convert_tables({EMBEDDING: (model.vocab_size, model.hidden_size)}, checkpoint, conversion)
    with conversion.create(WEIGHTS) as weights, conversion.create(GRAPH) as graph:
        writer = GraphWriter(weights)
        DecoderGraph(model, checkpoint, dtype, writer).write()
        graph.write(writer.serialized())
