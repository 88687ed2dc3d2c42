"""Faults planted in our attention and cache, which a model's first load must find."""

import asyncio
import logging
import os

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from engines.errors import UnsupportedModelError
from engines.memory import Memory
from engines.options import ModelSpec
from engines.registry.catalog import Catalog
from engines.registry.registry import Registry
from engines.torch import encoder
from engines.torch.gpu import GpuRunner
from engines.torch.mapped import PackedStep, TensorKVCache
from engines.torch.packed import PackedRunner
from engines.torch.padded_step import PaddedStep
from engines.torch.pool import PooledKVCache
from engines.torch.stepwise import StepwiseRunner, _Generation
from tests import tiny
from tests.engines.native.test_encoders import save
from tests.engines.torch.devices import ON_CUDA, use_the_gpus_runner
from tests.live import SMOL
from tests.runners import assert_matches, open_runner

# Each takes the sound method, then that method's arguments.
FAULTS = {
    "no mask": (PackedStep, "mask", lambda *_: None),
    "one slot for all": (TensorKVCache, "write", lambda f, c, slot, *rest: f(c, 0, *rest)),
    "NaN": (TensorKVCache, "write", lambda f, *given: f(*given) * torch.nan),
    "no copy": (TensorKVCache, "copy", lambda f, c, source, target, n: f(c, target, target, n)),
    "a trim that spoils": (TensorKVCache, "trim", lambda f, c, slot, n: _spoil(f, c, slot, n)),
    "no kernel": (PackedStep, "mask", lambda *_: torch.ones(2) @ torch.ones(3)),
}
GPU_FAULTS = {
    "no mask": (PaddedStep, "view", lambda f, *given: (f(*given)[0], None)),
    "one place for all": (PooledKVCache, "write", lambda f, c, n, at, new: f(c, n, at * 0, new)),
    "no copy": (PooledKVCache, "_copy", lambda *_: None),
}
WRONG_STEP = (_Generation, "advance", lambda f, generation, token: f(generation, token + 1))


@torch.inference_mode()
def _spoil(trim, cache, slot, tokens):
    trim(cache, slot, tokens)
    for stored in cache._layers[slot].values():
        stored[:, :, tokens // 2 : tokens] = 0


def plant(monkeypatch, owner, name, fault):
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: fault(sound, *given))


@pytest.fixture(autouse=True)
def on_the_cpu_unless_asked(monkeypatch):
    monkeypatch.setattr("engines.torch.devices.has_cuda", lambda: False)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    return folder, tiny.save_model(folder, num_hidden_layers=2)


@pytest.fixture
def opened(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tokenmill"), "propagate", True)
    return lambda **options: open_runner(saved[0], engine="torch", cache_dir=tmp_path, **options)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_packing_leads_to_stepwise(opened, monkeypatch, caplog, fault):
    plant(monkeypatch, *FAULTS[fault])
    assert type(opened()) is StepwiseRunner
    assert "in packed batches" in caplog.text
    assert "one reply at a time" in caplog.text


@pytest.mark.parametrize("device", ["cpu", ON_CUDA])
@pytest.mark.parametrize("fault", GPU_FAULTS)
@pytest.mark.slow
def test_so_does_one_in_the_gpus_runner(opened, monkeypatch, fault, device):
    use_the_gpus_runner(monkeypatch)
    with monkeypatch.context() as patch:
        plant(patch, *GPU_FAULTS[fault])
        assert type(opened(dtype="bf16", device=device)) is StepwiseRunner
    assert type(opened(dtype="bf16", device=device)) is GpuRunner


def test_the_next_way_is_right_and_a_fault_is_not_remembered(saved, opened, monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch, *FAULTS["no mask"])
        runner = opened(max_sequences=1)
    assert type(runner) is StepwiseRunner
    try:
        assert_matches(saved[1], runner)
    finally:
        runner.cache.trim(0, 0)  # Or its thread would wait for the next token for ever.
    assert type(opened(max_sequences=1)) is PackedRunner


@pytest.mark.parametrize("context", [1, 2, 5, 30])
def test_a_short_context_passes(opened, context):
    assert type(opened(context=context)) is PackedRunner


@pytest.mark.slow
def test_a_pass_is_remembered_for_what_was_tried(saved, opened, monkeypatch):
    assert type(opened()) is type(opened(dtype="fp16", max_sequences=1)) is PackedRunner
    plant(monkeypatch, *FAULTS["no copy"])
    assert type(opened()) is PackedRunner
    assert type(opened(dtype="fp16")) is StepwiseRunner
    for changed in ("torch.__version__", "transformers.__version__"):
        with monkeypatch.context() as patch:
            patch.setattr(f"engines.torch.guard.{changed}", "99.0.0")
            assert type(opened()) is StepwiseRunner
    os.utime(saved[0] / "model.safetensors")
    assert type(opened()) is StepwiseRunner


def test_a_cache_dir_that_cannot_be_written_costs_only_time(saved):
    runner = open_runner(saved[0], engine="torch", cache_dir=saved[0] / "config.json")
    assert type(runner) is PackedRunner


def test_with_both_ways_wrong_the_next_engine_runs_it(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("engines.loading.candidates._torch_sees_a_gpu", lambda: True)
    plant(monkeypatch, *FAULTS["no mask"])
    plant(monkeypatch, *WRONG_STEP)
    spec = ModelSpec("m", saved[0], tmp_path, dtype="fp32", threads=1)
    registry = Registry(Catalog([spec]), Memory())

    async def load():
        async with registry.lease("m"):
            await registry.close()
        return registry.entry("m").choice

    choice = asyncio.run(load())
    assert choice.engine == "onnx"
    assert "Not torch: on cpu, step by step" in choice.reason


def test_a_plain_pass_that_overflows_refuses_the_dtype(tmp_path):
    tiny.save_model(tmp_path, num_hidden_layers=1)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.layers.0.mlp.down_proj.weight"] *= np.float32(1e5)
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UnsupportedModelError, match=r"non-finite values\. Try dtype fp32"):
        open_runner(tmp_path, engine="torch", dtype="fp16")
    assert type(open_runner(tmp_path, engine="torch")) is PackedRunner


def test_an_encoder_that_reads_its_padding_takes_one_text_at_a_time(tmp_path, monkeypatch):
    def unmasked(run, model, threads, batch):
        return run(model, threads, batch._replace(attention_mask=batch.attention_mask | 1))

    save(tmp_path, "BERT")
    options = {"engine": "torch", "embedding": {"pooling": "mean", "normalize": True}}
    with monkeypatch.context() as patch:
        plant(patch, encoder, "_run", unmasked)
        assert open_runner(tmp_path, **options).batch_tokens == 0
    assert open_runner(tmp_path, **options).batch_tokens > 0


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
@pytest.mark.parametrize("model", [SMOL, "openai-community/gpt2"])
def test_trained_models_pass_and_their_faults_do_not(tmp_path, monkeypatch, model, dtype):
    options = {"engine": "torch", "dtype": dtype}
    assert type(open_runner(model, cache_dir=tmp_path / "a", **options)) is PackedRunner
    plant(monkeypatch, *FAULTS["a trim that spoils"])
    assert type(open_runner(model, cache_dir=tmp_path / "b", **options)) is StepwiseRunner
