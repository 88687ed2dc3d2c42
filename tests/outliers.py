"""A trained Llama with a few huge channels, as larger models have. Its function stays the same."""

import json
import shutil

import ml_dtypes  # noqa: F401  Teaches NumPy bf16.
import numpy as np
from safetensors.numpy import load_file, save_file

from engines.models.description import Heads


def keys(layer, heads, factor, rng):
    """The two rotary pairs that turn slowest."""
    for name, change in [("k_proj", factor), ("q_proj", 1 / factor)]:
        weights = layer(f"self_attn.{name}")
        weights.reshape(-1, heads.dim // 2, weights.shape[1])[:, -2:] *= change


def values(layer, heads, factor, rng):
    rows, columns = layer("self_attn.v_proj"), layer("self_attn.o_proj")
    for head in range(heads.kv_count):
        dims = rng.choice(heads.dim, 2, replace=False)
        rows[head * heads.dim + dims] *= factor
        columns.reshape(len(columns), heads.kv_count, -1, heads.dim)[:, head, :, dims] /= factor


def gains(layer, heads, factor, rng):
    readers = {
        "input_layernorm": [f"self_attn.{part}_proj" for part in "qkv"],
        "post_attention_layernorm": ["mlp.gate_proj", "mlp.up_proj"],
    }
    for norm, names in readers.items():
        _move(layer(norm), [*map(layer, names)], 3, factor, rng)


def mlp(layer, heads, factor, rng):
    _move(layer("mlp.up_proj"), [layer("mlp.down_proj")], 8, factor, rng)


def key_bias(layer, heads, factor, rng):
    """As in Qwen2.5, on the slowest pairs. RoPE turns it, so this one does change the function."""
    biases = layer("self_attn.k_proj", "bias").reshape(-1, heads.dim // 2)[:, -2:]
    biases[:] = factor * rng.choice([-1, 1], biases.shape)


def _move(source, readers, count, factor, rng):
    channels = rng.choice(len(source), count, replace=False)
    source[channels] *= factor
    for weights in readers:
        weights[:, channels] /= factor


def plant(source, folder, kinds, factor):
    """A `factor` that is a power of two rounds nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in source.glob("*token*.json"):
        shutil.copy(file, folder)
    config = json.loads((source / "config.json").read_text())
    tensors, rng = load_file(source / "model.safetensors"), np.random.default_rng(0)
    count = config["num_attention_heads"]
    heads = Heads(count, config["num_key_value_heads"], config["hidden_size"] // count)
    if key_bias in kinds:
        config["attention_bias"] = True
        for name in [name for name in tensors if ".self_attn." in name]:
            tensors[name.replace("weight", "bias")] = np.zeros_like(tensors[name][:, 0])
    if gains in kinds:
        config["tie_word_embeddings"] = False
        head = tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
        _move(tensors["model.norm.weight"], [head], 3, factor, rng)
    for number in range(config["num_hidden_layers"]):

        def layer(name, kind="weight", number=number):
            return tensors[f"model.layers.{number}.{name}.{kind}"]

        for kind in kinds:
            kind(layer, heads, factor, rng)
    (folder / "config.json").write_text(json.dumps(config | {"head_dim": heads.dim}))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder
