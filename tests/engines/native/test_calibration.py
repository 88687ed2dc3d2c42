"""Balancing and the trial, on tiny models of each kind."""

import json
import logging

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from engines.loading.choice import choose
from engines.memory import Memory
from engines.native.calibration import trial
from engines.native.calibration.balance import input_factors
from engines.native.formats.dtypes import format_for
from engines.native.guard.checks import multiplied, normal, random_blocks, weights_of
from engines.native.targets.host import host_targets
from engines.options import ModelSpec
from engines.types import EncoderText, Span
from engines.weights.blocks import MXFP4, Q4_K, Q6_K, Q8, Q8_0
from tests.engines.native import test_encoders
from tests.engines.native.common import NATIVE, TOKENS, each_target, logits_of
from tests.engines.native.families import save, stated, with_every_expert
from tests.runners import open_runner, prepared, reference_logits

FASTEST = NATIVE | {"arithmetic": "fast"}
EVERY_NINTH = np.s_[3::9]


def scale(folder, changes):
    """By the end of a tensor's name: which part of it, and by how much."""
    tensors = load_file(file := folder / "model.safetensors")
    for ending, (part, factor) in changes.items():
        names = [name for name in tensors if name.endswith(ending)]
        assert names, ending
        for name in names:
            tensors[name][part] *= factor
    save_file(tensors, file)


def rows(factor, which=EVERY_NINTH):
    return which, factor


def columns(factor, which=EVERY_NINTH):
    return np.s_[:, which], factor


def error(exact, runner):
    return np.std(logits_of(runner) - exact) / exact.std()


PAIR = np.s_[5::64]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("Qwen3", {"k_norm.weight": rows(256, PAIR), "q_norm.weight": rows(1 / 256, PAIR)}),
        (
            "Mixtral",
            {"0.w3.weight": rows(256), "0.w2.weight": columns(1 / 256)}
            | {"5.w3.weight": rows(1 / 256), "5.w2.weight": columns(256)},
        ),
        pytest.param(
            "Gemma 4 E2B text",
            {
                "k_norm.weight": rows(256, np.s_[5::128]),
                "q_norm.weight": rows(1 / 256, np.s_[5::128]),
            },
            marks=pytest.mark.slow,
        ),
        ("GPT-2", {"ln_2.weight": rows(256), "ln_2.bias": rows(256), "c_fc.weight": rows(1 / 256)}),
        ("Granite-4-H", {"mamba.norm.weight": rows(256), "out_proj.weight": columns(1 / 256)}),
    ],
    ids=["normed keys", "experts", "shared keys", "a layer norm", "a recurrent layer"],
)
@pytest.mark.slow
def test_how_a_model_splits_a_channel_makes_no_difference(tmp_path, name, changes):
    config = with_every_expert(stated(name)) if name == "Mixtral" else None
    exact = reference_logits(save(tmp_path, name, config), TOKENS)
    plain = error(exact, open_runner(tmp_path, **FASTEST))
    scale(tmp_path, changes)
    assert error(exact, open_runner(tmp_path, **FASTEST)) < 1.25 * plain


@pytest.mark.slow
def test_nor_how_an_encoder_does(tmp_path):
    model, some = test_encoders.save(tmp_path, "BERT"), test_encoders.texts(60, 150)
    options = test_encoders.POOLED | FASTEST
    plain = test_encoders.errors(model, open_runner(tmp_path, **options), some).mean()
    changes = {"attention.output.dense.weight": columns(1 / 256)}
    for part, factor in {"query": 1 / 256, "key": 256, "value": 256}.items():
        changes |= {f"{part}.weight": rows(factor), f"{part}.bias": rows(factor)}
    scale(tmp_path, changes)
    assert test_encoders.errors(model, open_runner(tmp_path, **options), some).mean() < 1.25 * plain


@pytest.mark.slow
def test_a_short_text_is_next_to_exact_beside_a_long_one(tmp_path):
    model, some = test_encoders.save(tmp_path, "BERT"), test_encoders.texts(3, 40, 8)
    ours = open_runner(tmp_path, **test_encoders.POOLED).run([*map(EncoderText, some)])
    for ids, states in zip(some[::2], ours[::2], strict=True):
        exact = model(torch.tensor([ids])).last_hidden_state[0].detach().numpy()
        assert np.std(states - exact) < 0.002 * exact.std()


@each_target
@pytest.mark.parametrize("scheme", [Q8, Q8_0, Q4_K, Q6_K, MXFP4], ids=lambda scheme: scheme.name)
@pytest.mark.slow
def test_a_second_term_keeps_the_neighbours_of_a_huge_input(scheme, target):
    blocks = random_blocks(scheme)
    weights = weights_of(blocks, format_for(scheme), target).T
    for count in (1, 19):
        inputs = normal(count, len(weights))
        inputs[:, ::32] *= 200
        out, rounded = multiplied(format_for(scheme), blocks, inputs, target, terms=2)
        assert np.std(rounded - inputs) < 0.02
        assert np.std(out - rounded @ weights) < 1e-4 * out.std()


def test_the_logits_after_a_first_token_are_careful_in_any_batch_and_change_no_others(tmp_path):
    save(tmp_path, "Llama 3.2")
    scale(tmp_path, {"o_proj.weight": rows(0.01, np.s_[:])})  # Attention stays as it is.
    fast, careful = (open_runner(tmp_path, **NATIVE, arithmetic=a) for a in ("fast", "careful"))
    firsts = [Span(slot, 0, [token], 1) for slot, token in enumerate(TOKENS[:12])]
    exact, ours = careful.forward(firsts), fast.forward(firsts)
    batch = [Span(0, 0, TOKENS[:9], 2), Span(1, 0, TOKENS[:9], 9)]
    skipping, whole = np.split(fast.forward(batch), [2])
    np.testing.assert_array_equal(whole[0], ours[0])
    np.testing.assert_array_equal(whole[-2:], skipping)
    fast._after_firsts = lambda _: {}
    assert np.std(ours - exact) < 0.2 * np.std(fast.forward(firsts) - exact)


def save_biased(folder, bias):
    """Its second layer's keys are nearly all bias."""
    save(folder, "Qwen2", stated("Qwen2") | {"use_sliding_window": False, "rope_theta": 1e9})
    tensors = load_file(file := folder / "model.safetensors")
    tensors["model.layers.1.self_attn.k_proj.bias"].reshape(-1, 32)[:, -8:] = bias
    save_file(tensors, file)
    return folder


@pytest.fixture
def biased(tmp_path):
    return save_biased(tmp_path, 100)


def caches(runner):
    layers = (placed.stage.resources for placed in runner.program.stages)
    return [own.precision.cache for own in layers if own.pages]


@pytest.mark.slow
def test_only_the_layer_that_loses_takes_the_careful_path_and_the_plan_knows(biased, caplog):
    spec = ModelSpec("m", biased, biased / "converted", **NATIVE)
    before = choose(spec, Memory()).sizing.plan.layout
    choice, opener = prepared(biased, **NATIVE)
    with caplog.at_level(logging.INFO, "tokenmill"):
        runner = opener(choice.sizing.context)
    assert caches(runner) == ["q8", "fp16", "q8"]
    assert "keys and values lost too much in layer 1, so they stay in fp16" in caplog.text
    assert before != runner.cache.layout == choice.sizing.plan.layout
    assert choose(spec, Memory()).sizing.plan.layout == runner.cache.layout


def test_settings_overrule_the_trial_with_a_warning(biased, caplog):
    assert caches(open_runner(biased, **NATIVE, arithmetic="careful")) == ["fp16"] * 3
    assert "at auto" not in caplog.text
    for setting in ({"kv_cache_dtype": "q8"}, {"arithmetic": "fast"}):
        caplog.clear()
        assert caches(open_runner(biased, **NATIVE, **setting)) == ["q8"] * 3
        assert "too much in layer 1. Leave arithmetic and kv_cache_dtype at auto" in caplog.text


def test_a_result_is_kept_and_one_that_is_lost_is_found_again(biased, monkeypatch):
    expected = logits_of(open_runner(biased, **NATIVE))
    [file], [weights] = (biased.rglob(name) for name in ("trial-*", "weights"))
    kept, made = json.loads(file.read_bytes()), weights.stat().st_mtime_ns
    for damage in ("", "[[1, ", "[[7, 7]]", json.dumps(kept[:-1]), "3"):
        file.write_text(damage)
        np.testing.assert_array_equal(logits_of(open_runner(biased, **NATIVE)), expected)
        assert json.loads(file.read_bytes()) == kept
    assert weights.stat().st_mtime_ns == made
    monkeypatch.delattr(trial.Trial, "judge")
    np.testing.assert_array_equal(logits_of(open_runner(biased, **NATIVE)), expected)


@pytest.mark.slow
def test_another_cpu_has_a_trial_of_its_own_on_the_same_conversion(biased, monkeypatch):
    open_runner(biased, **NATIVE)
    [weights] = biased.rglob("weights")
    made = weights.stat().st_mtime_ns
    monkeypatch.setattr("engines.native.preparation.host_targets", lambda: host_targets()[1:])
    assert caches(open_runner(biased, **NATIVE)) == ["q8", "fp16", "q8"]
    assert len([*biased.rglob("trial-*")]) == 2
    assert weights.stat().st_mtime_ns == made


@pytest.mark.slow
def test_shared_keys_stay_in_fp16_since_a_borrowers_queries_may_be_any_size(tmp_path, caplog):
    save(tmp_path, "Gemma 4 E2B text")
    with caplog.at_level(logging.INFO, "tokenmill"):
        assert caches(open_runner(tmp_path, **NATIVE)) == ["fp16"] * 4
    assert "keys and values lost" not in caplog.text


def test_another_dtypes_trial_tells_a_plan_what_to_expect(biased):
    tried = open_runner(biased, **NATIVE).cache.layout
    spec = ModelSpec("m", biased, biased / "converted", **NATIVE | {"dtype": "q4"})
    assert choose(spec, Memory()).sizing.plan.layout == tried


@pytest.mark.parametrize("count", [1, 4, 16, 96])
def test_factors_from_a_few_gated_rows_do_no_harm_to_other_rows(count):
    gates, ups = np.random.default_rng(0).normal(0, 2, (2, count + 200, 768)).astype(np.float32)
    seen, later = np.split((gates - 1.5) / (1 + np.exp(2.5 - 1.7 * gates)) * ups, [count])
    factors = input_factors([(0, seen)], np.ones((1, 768), np.float32))
    # A product's noise goes with both sides' norms.
    assert np.square(later * factors).mean() * (factors**-2).mean() < 1.1 * np.square(later).mean()
