"""The fused decoder graph. A change to what this writes needs a new `store.FORMAT_VERSION`.

A step's tokens stay packed in one [tokens, width] matrix. Only attention sees them padded to
[slots, span]: `pad_index` gathers them into that shape, and `unpad_index` picks them out again.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engines.onnx.fused.architecture import Architecture, Layer
from engines.onnx.fused.runner import EMBEDDING, GRAPH, WEIGHTS
from engines.onnx.fused.writer import GraphWriter
from engines.weights.checkpoint import Checkpoint
from engines.weights.conversion import Conversion
from engines.weights.quantize import Quantization, quantize
from engines.weights.tables import convert_tables

# The layers' products, then the head's: 4 bits there would cost the most accuracy of all.
_QUANTIZATION: dict[str, tuple[Quantization | None, Quantization | None]] = {
    "fp32": (None, None),
    "q8": (Quantization(bits=8, block=32), Quantization(bits=8, block=32)),
    "q4": (Quantization(bits=4, block=32), Quantization(bits=8, block=32)),
}
_INT8_ACTIVATIONS = 4


class DecoderGraph:
    def __init__(
        self, model: Architecture, checkpoint: Checkpoint, dtype: str, writer: GraphWriter
    ) -> None:
        self._model = model
        self._checkpoint = checkpoint
        self._layer_scheme, self._head_scheme = _QUANTIZATION[dtype]
        self._graph = writer

    def write(self) -> None:
        graph, model = self._graph, self._model
        self._declare_inputs()
        table_shape = (model.vocab_size, model.hidden_size)
        update = graph.input("embeddings", np.float32, ["tokens", model.hidden_size])
        residual = None
        for index, layer in enumerate(model.layers):
            prefix = f"model.layers.{index}"
            normed, residual = self._add_and_norm(residual, update, f"{prefix}.input_layernorm")
            update = self._attention(normed, f"{prefix}.self_attn", index, layer)
            normed, residual = self._add_and_norm(
                residual, update, f"{prefix}.post_attention_layernorm"
            )
            update = self._mlp(normed, f"{prefix}.mlp")
        normed, _ = self._add_and_norm(residual, update, "model.norm")
        tied = model.tied_head and "lm_head.weight" not in self._checkpoint
        head = "model.embed_tokens.weight" if tied else "lm_head.weight"
        self._product(
            graph.op("Gather", normed, "logit_index"),
            self._checkpoint.read(head, *table_shape),
            self._head_scheme,
            output=graph.output("logits", np.float32, ["rows", model.vocab_size]),
        )
        self._checkpoint.check_all_read()

    def _declare_inputs(self) -> None:
        graph = self._graph
        graph.input("pad_index", np.int64, ["slots", "span"])
        graph.input("unpad_index", np.int64, ["tokens", 2])
        graph.input("logit_index", np.int64, ["rows"])
        graph.input("span_lengths", np.int32, ["slots"])
        graph.input("last_positions", np.int32, ["slots"])
        graph.input("longest", np.int32, [1])
        for table in ("cos", "sin"):
            graph.input(table, np.float32, ["capacity", self._model.head_dim // 2])

    def _attention(self, x: str, prefix: str, index: int, layer: Layer) -> str:
        graph, model = self._graph, self._model
        query_size, kv_size = model.heads * model.head_dim, model.kv_heads * model.head_dim
        sizes = {"q_proj": query_size, "k_proj": kv_size, "v_proj": kv_size}
        qkv = self._linear(x, model.hidden_size, prefix, sizes, bias=model.qkv_bias)
        if model.qk_norm:
            query, key, value = graph.node(
                "Split", [qkv, graph.integers(*sizes.values())], [None] * 3, axis=1
            )
            query = self._norm_heads(query, f"{prefix}.q_norm", model.heads)
            key = self._norm_heads(key, f"{prefix}.k_norm", model.kv_heads)
            qkv = graph.op("Concat", query, key, value, axis=1)

        cache_shape: list[int | str] = ["slots", model.kv_heads, "capacity", model.head_dim]
        halves = (2 * index, 2 * index + 1)  # Keys, then values.
        past = [graph.input(f"past.{half}", np.float32, cache_shape) for half in halves]
        present = [graph.output(f"present.{half}", np.float32, cache_shape) for half in halves]
        tables = ["cos", "sin"] if layer.rotary else ["", ""]
        padded = graph.op("Gather", qkv, "pad_index")
        attended, *_ = graph.node(
            "GroupQueryAttention",
            [
                padded,
                "",
                "",
                *past,
                "last_positions",
                "longest",
                *tables,
                *[""] * 7,
                "span_lengths",
            ],
            [None, *present],
            num_heads=model.heads,
            kv_num_heads=model.kv_heads,
            do_rotary=int(layer.rotary),
            local_window_size=layer.window or -1,
        )
        packed = graph.op("GatherND", attended, "unpad_index")
        sizes = {"o_proj": model.hidden_size}
        return self._linear(packed, query_size, prefix, sizes, bias=model.output_bias)

    def _mlp(self, x: str, prefix: str) -> str:
        hidden, inner, bias = self._model.hidden_size, self._model.mlp_size, self._model.mlp_bias
        gate = self._linear(x, hidden, prefix, {"gate_proj": inner}, bias=bias)
        up = self._linear(x, hidden, prefix, {"up_proj": inner}, bias=bias)
        silu = self._graph.op("QuickGelu", gate, alpha=1.0)
        gated = self._graph.op("Mul", silu, up)
        return self._linear(gated, inner, prefix, {"down_proj": hidden}, bias=bias)

    def _add_and_norm(self, residual: str | None, update: str, name: str) -> tuple[str, str]:
        """Return the normalised sum and the sum."""
        if residual is None:
            return self._norm(update, name, self._model.hidden_size), update
        normed, _, _, total = self._graph.node(
            "SkipSimplifiedLayerNormalization",
            [update, residual, self._gain(name, self._model.hidden_size)],
            [None, "", "", None],
            epsilon=self._model.norm_epsilon,
        )
        return normed, total

    def _norm_heads(self, x: str, name: str, heads: int) -> str:
        graph, head_dim = self._graph, self._model.head_dim
        normed = self._norm(graph.op("Reshape", x, graph.integers(-1, head_dim)), name, head_dim)
        return graph.op("Reshape", normed, graph.integers(-1, heads * head_dim))

    def _norm(self, x: str, name: str, size: int) -> str:
        gain, epsilon = self._gain(name, size), self._model.norm_epsilon
        return self._graph.op("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=epsilon)

    def _gain(self, name: str, size: int) -> str:
        return self._graph.weight(self._checkpoint.read(f"{name}.weight", size).astype(np.float32))

    def _linear(
        self, x: str, width: int, prefix: str, sizes: Mapping[str, int], *, bias: bool
    ) -> str:
        """Several linear layers of one input, as one product."""

        def stacked(kind: str, *columns: int) -> NDArray[Any]:
            read = self._checkpoint.read
            return np.concatenate(
                [read(f"{prefix}.{name}.{kind}", size, *columns) for name, size in sizes.items()]
            )

        biases = self._graph.weight(stacked("bias").astype(np.float32)) if bias else ""
        return self._product(x, stacked("weight", width), self._layer_scheme, biases)

    def _product(
        self,
        x: str,
        weight: NDArray[Any],
        scheme: Quantization | None,
        bias: str = "",
        output: str | None = None,
    ) -> str:
        graph = self._graph
        if scheme is None:
            stored = graph.weight(weight.astype(np.float32, copy=False))
            return graph.op("Gemm", x, stored, bias, output=output, transB=1)
        codes, scales = quantize(weight, scheme)
        if scheme.bits == 4:
            codes = codes[..., 0::2] | (codes[..., 1::2] << np.uint8(4))
        return graph.op(
            "MatMulNBits",
            *(x, graph.weight(codes), graph.weight(scales), "", "", bias),
            output=output,
            N=weight.shape[0],
            K=weight.shape[1],
            bits=scheme.bits,
            block_size=scheme.block,
            accuracy_level=_INT8_ACTIVATIONS,
        )


def convert(
    checkpoint: Checkpoint, model: Architecture, dtype: str, conversion: Conversion
) -> None:
    """Write a model's graph, and its weights beside it, one tensor at a time."""
    convert_tables({EMBEDDING: (model.vocab_size, model.hidden_size)}, checkpoint, conversion)
    with conversion.create(WEIGHTS) as weights, conversion.create(GRAPH) as graph:
        writer = GraphWriter(weights)
        DecoderGraph(model, checkpoint, dtype, writer).write()
        graph.write(writer.serialized())
