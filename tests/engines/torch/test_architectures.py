"""Tiny random models on the torch engine, against stock transformers."""

import numpy as np
import pytest

from engines.generation.sampling import log_softmax
from engines.torch.gpu import GpuRunner
from engines.torch.packed import PACKED_FAMILIES, PackedRunner
from engines.torch.stepwise import StepwiseRunner
from engines.types import Span
from tests import tiny
from tests.engines.torch.devices import NEEDS_CUDA, ON_CUDA, use_the_gpus_runner
from tests.runners import (
    TOKENS,
    assert_matches,
    assert_replies_equal_generate,
    open_runner,
    reference_logits,
)

WINDOW = {"sliding_window": 11}
LATE_WINDOWS = WINDOW | {"use_sliding_window": True, "max_window_layers": 2}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
PACKED = {
    "llama": {"tie_word_embeddings": True, "attention_bias": True},
    "mistral": WINDOW,
    "qwen2": LATE_WINDOWS,
    "qwen3": LATE_WINDOWS | {"head_dim": 32},
    "smollm3": WINDOW | {"use_sliding_window": True, "no_rope_layer_interval": 2},
    "granite": {"attention_multiplier": 0.4, "logits_scaling": 2.0, "residual_multiplier": 0.5},
    "olmo2": {},
    "starcoder2": WINDOW,
    "gemma": {"head_dim": 24},
    "gemma2": WINDOW | {"head_dim": 16, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 9},
    "gemma3_text": WINDOW | {"head_dim": 16, "sliding_window_pattern": 2},
    "phi": {},
    "phi3": WINDOW,
    "gpt2": {"scale_attn_by_inverse_layer_idx": True, "num_key_value_heads": 4},
    "gpt_neox": {"num_key_value_heads": 4},
    "mixtral": WINDOW | EXPERTS,
    "qwen3_moe": LATE_WINDOWS | EXPERTS | {"moe_intermediate_size": 32},
}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
STEPWISE = {
    "lfm2": {"full_attn_idxs": [1, 3]},
    "mamba": {"state_size": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "mamba_d_state": 4},
    "bloom": {},
    "gpt_oss": WINDOW | EXPERTS | {"head_dim": 16, "intermediate_size": 32},
    "llama": {
        "rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0},
    },
    "phi3": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 128},
}


def test_every_packed_family_is_tested():
    assert PACKED.keys() == PACKED_FAMILIES


@pytest.mark.parametrize("family", PACKED)
@pytest.mark.parametrize(
    ("device", "kind"),
    [("cpu", PackedRunner), ("cpu", GpuRunner), pytest.param("cuda", GpuRunner, marks=NEEDS_CUDA)],
)
@pytest.mark.slow
def test_packed_families_equal_transformers(tmp_path, monkeypatch, family, device, kind):
    if kind is GpuRunner:
        use_the_gpus_runner(monkeypatch)
    model = tiny.save_model(tmp_path, family, **PACKED[family])
    runner = open_runner(tmp_path, engine="torch", device=device)
    assert type(runner) is kind
    assert_matches(model, runner)
    assert_replies_equal_generate(model, tmp_path, engine="torch", device=device)


@pytest.mark.parametrize("family", STEPWISE)
@pytest.mark.parametrize("device", ["cpu", ON_CUDA])
@pytest.mark.slow
def test_the_rest_run_one_at_a_time_and_equal_transformers(tmp_path, family, device):
    model = tiny.save_model(tmp_path, family, **STEPWISE[family])
    # The engine's own sampling defaults must be all that these change.
    tiny.edit_json(tmp_path / "generation_config.json", suppress_tokens=list(range(200)))
    assert type(open_runner(tmp_path, device=device)) is StepwiseRunner
    assert_replies_equal_generate(model, tmp_path, device=device)


@pytest.mark.parametrize(("dtype", "most"), [("bf16", 2e-3), ("fp16", 5e-5)])
@pytest.mark.parametrize("family", ["llama", "lfm2"])
@pytest.mark.parametrize("device", ["cpu", ON_CUDA])
def test_half_precision_stays_close(tmp_path, family, dtype, most, device):
    model = tiny.save_model(tmp_path, family, **(STEPWISE | PACKED)[family])
    runner = open_runner(tmp_path, dtype=dtype, device=device)
    ours = log_softmax(runner.forward([Span(0, 0, TOKENS, 30)]))
    runner.cache.trim(0, 0)
    exact = log_softmax(reference_logits(model, TOKENS)[-30:])
    assert 1e-8 < (np.exp(exact) * (exact - ours)).sum(axis=1).mean() < most
