"""ONNX exports of tiny models: traced here for the quick suite, or made by Optimum."""

import subprocess
import sys
import warnings
from pathlib import Path

import onnx
import torch
from transformers import DynamicCache

from tests import tiny

OPTIMUM = Path(sys.prefix, "optimum/bin/optimum-cli")


class _Decoder(torch.nn.Module):
    def __init__(self, model, obeys_mask):
        super().__init__()
        self.model, self.obeys_mask = model, obeys_mask

    def forward(self, input_ids, attention_mask, position_ids, *past):
        cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        keys = torch.arange(attention_mask.shape[1])
        hidden = keys > keys[past[0].shape[2] :, None]
        hidden = hidden | (attention_mask[:, None, None] == (0 if self.obeys_mask else -1))
        output = self.model(input_ids, hidden * -1e9, position_ids, cache, use_cache=True)
        return output.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


def trace(model, path, *, obeys_mask=True, external_data=False):
    """Writes a Llama's graph with the inputs and outputs that Optimum gives it."""
    config = model.config
    cache = [f"{n}.{kind}" for n in range(config.num_hidden_layers) for kind in ("key", "value")]
    ids = torch.ones(2, 3, dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": ids.new_ones(2, 8), "position_ids": ids + 4}
    axes = {name: {0: "rows", 1: f"{name}_length"} for name in inputs}
    for name in cache:
        past = torch.zeros(2, config.num_key_value_heads, 5, config.head_dim)
        inputs[f"past_key_values.{name}"], axes[f"past_key_values.{name}"] = (
            past,
            {0: "rows", 2: "past"},
        )
    path.parent.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Decoder(model, obeys_mask).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=["logits", *(f"present.{name}" for name in cache)],
            dynamic_axes=axes,
            dynamo=False,
        )
    if external_data:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path.name}_data")


def tensor_in(location):
    entry = onnx.StringStringEntryProto(key="location", value=location)
    return onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL, external_data=[entry])


def graph_with_data_in(*locations):
    """Enough to plan with."""
    graph = onnx.GraphProto(initializer=map(tensor_in, locations))
    return onnx.ModelProto(graph=graph).SerializeToString()


def save_traced(folder, **options):
    """A folder with the export alone in it, as in Transformers.js's repositories."""
    model = tiny.save_model(folder)
    trace(model, folder / "onnx/model.onnx", **options)
    (folder / "model.safetensors").unlink()
    return model


def optimum_export(source, folder, *flags, task="text-generation-with-past"):
    command = [OPTIMUM, "export", "onnx", "--model", source, "--task", task, *flags, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def save_with_optimum(folder, family="llama", *flags, task="text-generation-with-past", **options):
    source = folder / "source"
    model = tiny.save_model(source, family, **options)
    if rope := getattr(model.config, "rope_parameters", None):  # As transformers 4 spells it.
        tiny.edit_json(source / "config.json", rope_theta=rope.get("rope_theta", 1e4))
    optimum_export(source, folder, *flags, task=task)
    for name in ("special_tokens_map.json", "added_tokens.json"):  # The family's, not this model's.
        (folder / name).unlink(missing_ok=True)
    tiny.save_tokenizer(folder)
    return model
