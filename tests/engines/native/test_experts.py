"""Experts on trained weights, and in MXFP4."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from benchmarks.accuracy import TEXTS
from engines.loading.sources import locate
from tests import tiny
from tests.engines.native.common import NATIVE, TOKENS, divergence, each_target, logits_of
from tests.engines.native.families import is_close, save, stated, with_every_expert
from tests.in_process import serving
from tests.live import SMOL
from tests.runners import open_runner, prepared, reference_logits

EXPERTS = 4


def save_as_mixtral(folder):
    """Every expert is a copy of the MLP, so no router can change what it computes."""
    files = locate(SMOL)
    [weights] = files.fetch(["model.safetensors"])
    for name in (
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        shutil.copyfile(files.folder / name, folder / name)
    kind = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"]}
    tiny.edit_json(folder / "config.json", **kind, num_local_experts=EXPERTS)
    tensors, rng = load_file(weights), np.random.default_rng(0)
    for name in [name for name in tensors if ".mlp." in name]:
        layer, _, part = name.partition(".mlp.")
        own = {"gate": "w1", "down": "w2", "up": "w3"}[part.partition("_")[0]]
        copies = (f"{layer}.block_sparse_moe.experts.{n}.{own}.weight" for n in range(EXPERTS))
        tensors |= dict.fromkeys(copies, tensors.pop(name))
        router = rng.normal(0, 0.3, (EXPERTS, files.config.stated["hidden_size"]))
        tensors[f"{layer}.block_sparse_moe.gate.weight"] = router.astype(np.float32)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.slow
def test_smollm2_as_a_mixtral_chats_and_is_as_accurate(tmp_path, cache_dir):
    save_as_mixtral(tmp_path)
    with serving(tmp_path, cache_dir=tmp_path / "converted", context="512") as server:
        assert "Paris" in server.text(
            "What is the capital of France?", temperature=0, max_tokens=20
        )
    tokens = AutoTokenizer.from_pretrained(tmp_path).encode(json.loads(TEXTS.read_bytes())["prose"])
    model = AutoModelForCausalLM.from_pretrained(locate(SMOL).folder, dtype=torch.float32)
    exact = reference_logits(model, tokens)
    runners = open_runner(tmp_path, **NATIVE), open_runner(SMOL, **NATIVE, cache_dir=cache_dir)
    sparse, dense = (divergence(exact, logits_of(runner, tokens)).mean() for runner in runners)
    assert sparse == pytest.approx(dense, rel=0.15)


@each_target
@pytest.mark.usefixtures("least_rounding")
@pytest.mark.slow
def test_mxfp4_is_read_as_transformers_reads_it_and_stays_at_four_bits(
    tmp_path, monkeypatch, target
):
    monkeypatch.setattr("engines.native.preparation.host_targets", lambda: [target])
    model = save(
        tmp_path, "gpt-oss", with_every_expert(stated("gpt-oss") | {"num_local_experts": 4})
    )
    at_eight_bits = prepared(tmp_path, **NATIVE)[0].sizing.plan.weight_bytes
    tensors, rng, count = load_file(tmp_path / "model.safetensors"), np.random.default_rng(0), 0
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        blocks = rng.integers(0, 256, (experts, outputs, inputs // 32, 16), np.uint8)
        scales = rng.integers(121, 124, blocks.shape[:-1], np.uint8)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        unpacked = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales))
        model.get_parameter(name).data = unpacked.float()
        count += unpacked.numel()
    save_file(tensors, tmp_path / "model.safetensors")
    tiny.edit_json(tmp_path / "config.json", quantization_config={"quant_method": "mxfp4"})
    assert is_close(reference_logits(model, TOKENS), logits_of(open_runner(tmp_path, **NATIVE)))
    saved = at_eight_bits - prepared(tmp_path, **NATIVE)[0].sizing.plan.weight_bytes
    # Weights that stay as they are stored also need no factors.
    assert 8.5 - 4.25 <= 8 * saved / count < 8.5 - 4
