"""The kernels against transformers, and against themselves bit for bit."""

import random
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from engines.errors import GenerationError, UnsupportedModelError
from engines.models.config import ModelConfig
from engines.models.families import describe
from engines.native.formats.dtypes import DTYPES
from engines.native.precision import FAST, everywhere
from engines.native.program import Program
from engines.native.targets.host import host_targets
from engines.types import GenerationRequest, Span
from engines.weights.blocks import Q4_0, Q8
from tests import tiny
from tests.engines.native.common import NATIVE, TOKENS, divergence, each_target, logits_of
from tests.engines.native.families import MODELS, has_experts, is_mostly_close, save, stated
from tests.runners import loaded, open_runner, reference_logits, requests, together

# No size is a multiple of more than the kernels demand.
ODD = {"head_dim": 96, "num_attention_heads": 6, "hidden_size": 96, "vocab_size": 443}
FASTEST = NATIVE | {"arithmetic": "fast"}


@pytest.fixture
def folder(tiny_folder):
    return tiny_folder


@each_target
@pytest.mark.slow
@pytest.mark.emulated_too
def test_each_target_is_as_close_as_onnx_runtime(tmp_path, monkeypatch, target):
    monkeypatch.setattr("engines.native.preparation.host_targets", lambda: [target])
    monkeypatch.setitem(DTYPES, "q8", lambda _: replace(Q8, largest_norm=0))  # As theirs round.
    exact = reference_logits(tiny.save_model(tmp_path, "qwen3", attention_bias=True, **ODD), TOKENS)
    ours, theirs = (
        divergence(exact, logits_of(open_runner(tmp_path, dtype="q8", **options))).mean()
        for options in (
            {"engine": "native", "arithmetic": "fast", "kv_cache_dtype": "fp16"},
            {"engine": "onnx"},
        )
    )
    # Bounded pairs cost most where no input stands out, as in a random model.
    assert 0.7 < ours / theirs < (1.35 if target.largest_word else 1.2)


@each_target
@pytest.mark.slow
def test_a_cache_in_bytes_is_close_and_takes_little_over_half(tmp_path, monkeypatch, target):
    monkeypatch.setattr("engines.native.preparation.host_targets", lambda: [target])
    sizes = ODD | {"num_key_value_heads": 2}
    exact = reference_logits(
        save(tmp_path, "Llama 1 and 2", stated("Llama 1 and 2") | sizes), TOKENS
    )
    small, large = (open_runner(tmp_path, **FASTEST, kv_cache_dtype=d) for d in ("auto", "fp16"))
    assert small.cache.layout.block_bytes < 0.55 * large.cache.layout.block_bytes
    rounded, plain = (divergence(exact, logits_of(runner)).mean() for runner in (small, large))
    assert plain < rounded < 2 * plain


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_each_family_stays_near_with_all_the_rounding_that_users_get(tmp_path, name):
    exact = reference_logits(save(tmp_path, name), TOKENS)
    ours = logits_of(open_runner(tmp_path, **FASTEST))
    assert (
        np.median(np.std(ours - exact, axis=1)) < (0.2 if has_experts(name) else 0.1) * exact.std()
    )


@pytest.mark.parametrize(
    ("kind", "threads", "arithmetic"),
    [
        (None, 3, "fast"),
        (70, 2, "careful"),
        (200, 9, "fast"),
        pytest.param("Qwen3-Next", 3, "fast", marks=pytest.mark.slow),
        pytest.param("Qwen3-Next", 3, "careful", marks=pytest.mark.slow),
        ("Granite-4-H-MoE", 2, "fast"),
        pytest.param("LFM2-MoE", 5, "auto", marks=pytest.mark.slow),
        *(
            pytest.param(name, 3, arithmetic, marks=pytest.mark.slow)
            for name in ("Qwen4-MoE", "GLM-4.7-Flash", "Heads of 80")
            for arithmetic in ("fast", "careful")
        ),
        *(
            pytest.param(name, 5, "auto", marks=pytest.mark.slow)
            for name in (
                "DeepSeek-V2-Lite",
                "DeepSeek-V3",
                "GLM-4.5-Air",
                "Nemotron Nano 2",
                "Nemotron 3 Nano",
                "LFM3",
                "Muse Glimmer",
                "Gemma 3n text",
            )
        ),
        pytest.param("gpt-oss", 3, "auto", marks=pytest.mark.slow),
        pytest.param(
            "Gemma 4 E2B text", 2, "fast", marks=[pytest.mark.slow, pytest.mark.emulated_too]
        ),
    ],
)
def test_logits_have_the_same_bits_however_they_are_batched_shared_or_rewound(
    tmp_path, kind, threads, arithmetic
):
    length = {"max_position_embeddings": 1200}
    options = NATIVE | {"arithmetic": arithmetic}
    if kind in MODELS:
        config = stated(kind)
        config.get("text_config", config).update(length)
        save(tmp_path, kind, config)
    else:
        tiny.save_model(tmp_path, "mistral", head_dim=32, sliding_window=kind, **length)
    texts = [TOKENS * 3, TOKENS[:150] + (TOKENS * 3)[:149:-1]]
    alone = open_runner(tmp_path, **options | {"threads": 1})
    expected = [logits_of(alone, text) for text in texts]
    runner, rng = open_runner(tmp_path, **options | {"threads": threads}), random.Random(0)
    slots = [(0, 0)] * 4  # Which text, and how much of it.
    for _ in range(250):
        source, target = rng.sample(range(4), 2)
        if rng.random() < 0.1:
            slots[target] = text, length = (
                slots[source][0],
                max(0, slots[source][1] - rng.randrange(400)),
            )
            runner.cache.copy(source, target, length)
        batch, wanted = [], []
        for slot in rng.sample(range(4), rng.randint(1, 4)):
            text, length = slots[slot]
            start = min(1199, max(0, length - rng.choice([0, 0, 0, 1, 9, 70])))
            start = runner.cache.resumable(slot, start)
            text = rng.randrange(2) if start <= 150 else text
            end = min(1200, start + rng.choice([1, 1, 2, 5, 7, 20, 64, 64]))
            rows = rng.randint(0, end - start)
            tokens, drafted = texts[text][start:end], rng.randrange(min(20, end - start))
            wrong = [5] * rng.choice([0, 0, 3]) * (end - start < 60 and end < 1190 and not rows)
            batch.append(Span(slot, start, tokens + wrong, rows, drafted=drafted + len(wrong)))
            wanted.append(expected[text][end - rows : end])
            slots[slot] = text, end
        np.testing.assert_array_equal(runner.forward(batch), np.concatenate(wanted))


@pytest.mark.slow
@pytest.mark.parametrize("target", host_targets()[1:], ids=lambda target: target.name)
@pytest.mark.usefixtures("least_rounding")
def test_recurrent_layers_and_experts_on_the_other_targets(tmp_path, monkeypatch, target):
    monkeypatch.setattr("engines.native.preparation.host_targets", lambda: [target])
    exact = reference_logits(save(tmp_path, "Qwen3-Next"), TOKENS)
    assert is_mostly_close(exact, logits_of(open_runner(tmp_path, **NATIVE)))


def test_a_seeded_reply_is_the_same_alone_and_in_a_crowd_with_drafts(folder):
    with loaded(folder, **NATIVE, drafting=False) as model:
        alone = [together([(model, request)])[0][0] for request in requests(8)]
    guided = [
        replace(r, prediction=tuple(reply)) for r, reply in zip(requests(8), alone, strict=True)
    ]
    with loaded(folder, **NATIVE, max_sequences=5) as model:
        replies = together([(model, request) for request in guided])
    assert [tokens for tokens, _ in replies] == alone
    assert all(finish.accepted_predictions > 10 for _, finish in replies)


@pytest.mark.parametrize(
    "span",
    [
        Span(0, 0, [448], 1),
        Span(0, 0, [-1], 1),
        Span(0, 32768, [1], 1),
        Span(0, 9, [1], 1),
        Span(0, 0, [1] * 257, 1),
    ],
)
def test_what_would_leave_the_arrays_never_reaches_the_kernels(folder, span):
    with pytest.raises(IndexError):
        open_runner(folder, **NATIVE).forward([span])


@pytest.mark.parametrize("before", [(5,), (5, 6), (5, 6, 7)])
def test_a_damaged_row_ends_its_own_request_and_spoils_no_later_one(tmp_path, before):
    tiny.save_model(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.embed_tokens.weight"][9] = np.nan
    save_file(tensors, tmp_path / "model.safetensors")
    with loaded(tmp_path, **NATIVE, max_sequences=1) as model:
        bad, good = (GenerationRequest(p, max_tokens=1) for p in [(*before, 9, 8), (*before, 4)])
        error, (_, finish) = together([(model, bad), (model, good)])
    assert isinstance(error, GenerationError)
    assert finish.completion_tokens == 1


def test_values_beyond_fp16_stay_finite(tmp_path):
    tiny.save_model(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.layers.0.self_attn.v_proj.weight"] *= 1e5
    save_file(tensors, tmp_path / "model.safetensors")
    assert np.isfinite(logits_of(open_runner(tmp_path, **NATIVE))).all()


def test_another_width_is_left_to_the_onnx_graph(tmp_path):
    tiny.save_model(tmp_path, hidden_size=48)
    with pytest.raises(UnsupportedModelError, match="no multiple of 32"):
        open_runner(tmp_path, **NATIVE)
    assert type(open_runner(tmp_path, dtype="q8")).__name__ == "FusedRunner"


def test_compiled_code_follows_the_kinds_of_layer_and_not_their_number():
    def kinds(layers):
        config = ModelConfig(
            tiny.SIZES | {"model_type": "gemma3_text", "num_hidden_layers": layers}
        )
        program = Program(describe(config), DTYPES["q8"], everywhere(FAST))
        assert len(program.stages) == 2 * layers + 1
        return {stage.symbol(host_targets()[0]) for stage in program.kinds}

    assert kinds(6) == kinds(48)
    assert len(kinds(48)) == 4  # Attention with a window and without, the MLP and the head.


@pytest.mark.slow
def test_each_matrix_can_have_a_format_of_its_own(tiny_folder, monkeypatch):
    def error(formats):
        monkeypatch.setitem(DTYPES, "q4", formats)
        ours = logits_of(open_runner(tiny_folder, **NATIVE | {"dtype": "q4"}))
        return divergence(logits_of(open_runner(tiny_folder, **NATIVE)), ours).mean()

    one = error(lambda name: Q4_0 if name == "model.layers.2.self_attn.k_proj" else Q8)
    assert 0 < one < error(lambda _: Q4_0) / 4


@pytest.mark.slow
def test_a_description_that_changes_the_weights_layout_converts_again(tmp_path, monkeypatch):
    tiny.save_model(tmp_path)
    open_runner(tmp_path, **NATIVE)
    monkeypatch.setitem(DTYPES, "q8", lambda _: Q4_0)
    expected = logits_of(open_runner(tmp_path, **NATIVE, cache_dir=tmp_path / "new"))
    np.testing.assert_array_equal(logits_of(open_runner(tmp_path, **NATIVE)), expected)


@pytest.mark.parametrize(("name", "skipped"), [("Qwen3", 2), ("LFM2", 2), ("Gemma 4 E2B text", 9)])
def test_a_step_without_logits_ends_at_the_last_stage_with_state(name, skipped):
    program = Program(describe(ModelConfig(stated(name))), DTYPES["q8"], everywhere(FAST))
    assert len(program.stages) - program.stages_with_state == skipped
