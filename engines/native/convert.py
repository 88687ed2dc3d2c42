"""From safetensors files to the weights that the kernels read, one tensor at a time."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray
from safetensors.numpy import save_file

from engines.native.layout import BLOCK, PANEL, Layout, padded
from engines.onnx.fused.architecture import Architecture, Layer
from engines.weights.checkpoint import Checkpoint
from engines.weights.quantize import Quantization, quantize

WEIGHTS, EMBEDDINGS = "weights", "embeddings.safetensors"
NO_WINDOW = 2**31 - 1

Parts = Iterator[tuple[str, NDArray[Any]]]


def convert(checkpoint: Checkpoint, model: Architecture, bits: int, folder: Path) -> None:
    layout = Layout(model, bits)
    with (folder / WEIGHTS).open("wb") as file:

        def put(offset: int, array: NDArray[Any]) -> None:
            file.seek(offset)
            file.write(array.data)

        for index, layer in enumerate(model.layers):
            for name, array in _layer(checkpoint, model, f"model.layers.{index}", layer, bits):
                put(index * layout.layer.size + layout.layer.offsets[name], array)
        shape = (model.vocab_size, model.hidden_size)
        table = checkpoint.read("model.embed_tokens.weight", *shape)
        tied = model.tied_head and "lm_head.weight" not in checkpoint
        head = table if tied else checkpoint.read("lm_head.weight", *shape)
        gain = checkpoint.read("model.norm.weight", model.hidden_size).astype(np.float32)
        put(layout.head_offset + layout.head.offsets["norm"], gain)
        put(layout.head_offset + layout.head.offsets["logits"], _panels(head, None, 8))
    checkpoint.check_all_read()
    # Left in its stored type: exact, and only a step's own rows are read.
    save_file({"table": table}, folder / EMBEDDINGS)
    shutil.copymode(folder / WEIGHTS, folder / EMBEDDINGS)  # safetensors ignores the umask.


def _layer(
    checkpoint: Checkpoint, model: Architecture, prefix: str, layer: Layer, bits: int
) -> Parts:
    def matrix(width: int, sizes: dict[str, int], has_bias: bool) -> NDArray[np.uint8]:
        def stacked(kind: str, *columns: int) -> NDArray[Any]:
            parts = (checkpoint.read(f"{prefix}.{n}.{kind}", s, *columns) for n, s in sizes.items())
            return np.concatenate(list(map(_whole_panels, parts)))

        return _panels(stacked("weight", width), stacked("bias") if has_bias else None, bits)

    def gain(name: str, size: int) -> NDArray[np.float32]:
        return checkpoint.read(f"{prefix}.{name}.weight", size).astype(np.float32)

    hidden, inner = model.hidden_size, model.mlp_size
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
    yield "rotary", np.array([layer.rotary], np.int32)
    yield "window", np.array([min(layer.window or NO_WINDOW, NO_WINDOW)], np.int32)
    for name in ("input_layernorm", "post_attention_layernorm"):
        yield name, gain(name, hidden)
    for name in ("q_norm", "k_norm") if model.qk_norm else ():
        yield name, gain(f"self_attn.{name}", model.head_dim)
    sizes = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
    yield "qkv", matrix(hidden, sizes, model.qkv_bias)
    yield "output", matrix(queries, {"self_attn.o_proj": hidden}, model.output_bias)
    sizes = {"mlp.gate_proj": inner, "mlp.up_proj": inner}
    yield "gate_and_up", matrix(hidden, sizes, model.mlp_bias)
    yield "down", matrix(inner, {"mlp.down_proj": hidden}, model.mlp_bias)


def _whole_panels(array: NDArray[Any]) -> NDArray[Any]:
    missing = padded(len(array), PANEL) - len(array)
    return np.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1)) if missing else array


def _panels(weight: NDArray[Any], bias: NDArray[Any] | None, bits: int) -> NDArray[np.uint8]:
    codes, scales = quantize(_whole_panels(weight), Quantization(bits, BLOCK, bfloat16))
    panels, blocks = len(codes) // PANEL, codes.shape[1]
    groups = codes.reshape(panels, PANEL, blocks, BLOCK // 4, 4).transpose(0, 2, 3, 1, 4)
    if bits == 4:
        groups = groups[:, :, 0::2] | (groups[:, :, 1::2] << np.uint8(4))
    scale_bytes = scales.reshape(panels, PANEL, blocks).transpose(0, 2, 1).copy().view(np.uint8)
    body = np.concatenate([groups.reshape(panels, blocks, -1), scale_bytes], axis=2)
    biases = np.zeros(panels * PANEL, np.float32) if bias is None else bias.astype(np.float32)
    return np.concatenate([biases.view(np.uint8).reshape(panels, -1), body.reshape(panels, -1)], 1)
