import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForCausalLM

from engines.errors import LoadError, UnsupportedModelError
from engines.files.progress import unreported
from engines.generation.sampling import log_softmax
from engines.loading.sources import locate
from engines.onnx.fused.loader import plans
from engines.options import ModelSpec
from engines.types import Span
from tests import tiny
from tests.runners import TOKENS, assert_matches, reference_logits

STRETCHED = {"rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}
WINDOWED = {"use_sliding_window": True, "sliding_window": 11}

MODELS = {
    "llama": ("llama", {}),
    "llama, tied, bf16 shards": (
        "llama",
        {"tie_word_embeddings": True, "stored": "bfloat16", "shard": "60KB"},
    ),
    "llama, biases, fp16": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "stored": "float16"},
    ),
    "llama, wide heads": ("llama", {"head_dim": 48, "num_key_value_heads": 4}),
    "llama, linear rope": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0}}),
    "llama 3 rope": (
        "llama",
        {
            "rope_parameters": {
                "rope_type": "llama3",
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                **STRETCHED,
            }
        },
    ),
    "mistral": ("mistral", {"sliding_window": None}),
    "mistral, window": ("mistral", {"sliding_window": 11}),
    "qwen2": ("qwen2", {}),
    "qwen2, late windows": ("qwen2", {"max_window_layers": 2, **WINDOWED}),
    "qwen2, yarn": ("qwen2", {"rope_parameters": {"rope_type": "yarn", **STRETCHED}}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3, biases, tuned yarn": (
        "qwen3",
        {
            "attention_bias": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "truncate": False,
                "beta_fast": 4.0,
                "mscale": 2.0,
                "mscale_all_dim": 0.5,
                **STRETCHED,
            },
        },
    ),
    "smollm3": ("smollm3", {}),
    "smollm3, windows": ("smollm3", {"no_rope_layer_interval": 2, **WINDOWED}),
}


def runner_for(folder, dtype="fp32"):
    spec = ModelSpec("tiny", folder, folder / "converted", dtype=dtype, max_sequences=4)
    [plan] = [plan for plan in plans(locate(folder), spec) if plan.dtype == dtype]
    return plan.prepare(unreported)(512)


@pytest.mark.parametrize("name", MODELS)
def test_fp32_logits_equal_transformers(tmp_path, name):
    family, options = MODELS[name]
    assert_matches(tiny.save_model(tmp_path, family, **options), runner_for(tmp_path))


@pytest.mark.parametrize("name", MODELS)
def test_older_config_files_mean_the_same(tmp_path, name):
    family, options = MODELS[name]
    tiny.save_model(tmp_path, family, **options)
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    rope["type"] = rope.pop("rope_type")
    config["rope_scaling"] = rope if rope["type"] != "default" else None
    for derived in ("layer_types", "no_rope_layers"):
        config.pop(derived, None)
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_matches(model, runner_for(tmp_path))


@pytest.mark.parametrize(("dtype", "most"), [("q8", 0.003), ("q4", 0.2)])
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_quantised_dtypes_stay_close(tmp_path, family, dtype, most):
    exact = log_softmax(reference_logits(tiny.save_model(tmp_path, family), TOKENS))
    ours = log_softmax(runner_for(tmp_path, dtype).forward([Span(0, 0, TOKENS, len(TOKENS))]))
    assert 1e-6 < (np.exp(exact) * (exact - ours)).sum(axis=1).mean() < most


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gemma2"}, "gemma2"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "ForSequenceClassification"),
        ({"hidden_act": "gelu"}, "activation gelu"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"rope_scaling": {"rope_type": "longrope", "long_factor": [1]}}, "longrope"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 1}}}, "differ by layer"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"layer_types": ["linear_attention"] * 4}, "linear_attention"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
        ({"vocab_size": "many"}, "vocab_size in its config.json"),
        ({"head_dim": 20}, "head_dim 20"),
        ({"num_hidden_layers": 3}, r"hold model\.layers\.3"),
        ({"attention_bias": True}, r"lack the tensor .*q_proj\.bias"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused_by_name(folder, changes, named):
    tiny.edit_json(folder / "config.json", **changes)
    with pytest.raises(UnsupportedModelError, match=named):
        runner_for(folder)


def test_a_config_at_odds_with_its_weights_is_explained(folder):
    tiny.edit_json(folder / "config.json", intermediate_size=96)
    with pytest.raises(LoadError, match=r"gate_proj.*shape"):
        runner_for(folder)


def test_integer_weights_are_refused(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors["lm_head.weight"].astype(np.int8)
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UnsupportedModelError, match="stored as I8"):
        runner_for(folder)
