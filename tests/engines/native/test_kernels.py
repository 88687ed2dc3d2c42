"""The kernels against transformers, and against themselves bit for bit."""

import random
from dataclasses import replace

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

pytest.importorskip("llvmlite", reason="the kernels are for Linux on x86-64")

from engines.errors import GenerationError, UnsupportedModelError
from engines.generation.sampling import log_softmax
from engines.native.cpu import instruction_sets
from engines.types import GenerationRequest, Span
from tests import tiny
from tests.engines.onnx.test_graph import MODELS
from tests.runners import loaded, open_runner, reference_logits, requests, together

TOKENS = np.random.default_rng(1).integers(0, 430, 400).tolist()
NATIVE = {"engine": "native", "dtype": "q8", "threads": 3}
# No size is a multiple of more than the kernels demand.
ODD = {"head_dim": 96, "num_attention_heads": 6, "hidden_size": 96, "vocab_size": 443}


def logits_of(runner, tokens=TOKENS, slot=0):
    spans = (Span(slot, at, tokens[at : at + 200], len(tokens[at : at + 200])) for at in (0, 200))
    return np.concatenate([runner.forward([span]) for span in spans if span.tokens])


def divergence(exact, ours):
    exact, ours = log_softmax(exact), log_softmax(ours)
    return (np.exp(exact) * (exact - ours)).sum(axis=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    tiny.save_model(folder, head_dim=32)
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_every_position_is_close_to_transformers(tmp_path, name):
    family, options = MODELS[name]
    model = tiny.save_model(tmp_path, family, **options | {"head_dim": 32})
    found = divergence(reference_logits(model, TOKENS), logits_of(open_runner(tmp_path, **NATIVE)))
    assert found.mean() < 0.005
    assert found.max() < 0.05


@pytest.mark.parametrize("dtype", ["q8", "q4"])
@pytest.mark.parametrize("isa", instruction_sets(), ids=lambda isa: isa.name)
def test_each_instruction_set_is_as_close_as_onnx_runtime(tmp_path, monkeypatch, isa, dtype):
    monkeypatch.setattr("engines.native.loader.instruction_sets", lambda: [isa])
    exact = reference_logits(tiny.save_model(tmp_path, "qwen3", attention_bias=True, **ODD), TOKENS)
    ours, theirs = (
        divergence(exact, logits_of(open_runner(tmp_path, engine=engine, dtype=dtype))).mean()
        for engine in ("native", "onnx")
    )
    assert 0.8 < ours / theirs < 1.2


@pytest.mark.parametrize("window", [None, 70])
def test_logits_have_the_same_bits_however_they_are_batched_shared_or_rewound(tmp_path, window):
    tiny.save_model(tmp_path, "mistral", head_dim=32, sliding_window=window)
    texts = [TOKENS, TOKENS[:150] + TOKENS[:149:-1]]
    alone = open_runner(tmp_path, **NATIVE | {"threads": 1})
    expected = [logits_of(alone, text) for text in texts]
    runner, rng = open_runner(tmp_path, **NATIVE), random.Random(0)
    slots = [(0, 0)] * 4  # Which text, and how much of it.
    for _ in range(300):
        source, target = rng.sample(range(4), 2)
        if rng.random() < 0.3:
            slots[target] = text, length = slots[source][0], rng.randint(0, slots[source][1])
            runner.cache.copy(source, target, length)
        batch, wanted = [], []
        for slot in rng.sample(range(4), rng.randint(1, 4)):
            text, length = slots[slot]
            start = min(399, max(0, length - rng.choice([0, 0, 0, 1, 9, 70])))
            text = rng.randrange(2) if start <= 150 else text
            end = min(400, start + rng.choice([1, 1, 2, 5, 7, 33, 64]))
            rows = rng.randint(0, end - start)
            batch.append(Span(slot, start, texts[text][start:end], rows))
            wanted.append(expected[text][end - rows : end])
            slots[slot] = text, end
        np.testing.assert_array_equal(runner.forward(batch), np.concatenate(wanted))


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
    [Span(0, 0, [448], 1), Span(0, 0, [-1], 1), Span(0, 512, [1], 1), Span(0, 0, [1] * 257, 1)],
)
def test_what_would_leave_the_arrays_never_reaches_the_kernels(folder, span):
    with pytest.raises(IndexError):
        open_runner(folder, **NATIVE).forward([span])


@pytest.mark.parametrize("before", [(5,), (5, 6), (5, 6, 7)])
def test_a_damaged_row_ends_its_own_request_and_spoils_no_later_one(tmp_path, before):
    tiny.save_model(tmp_path, head_dim=32)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.embed_tokens.weight"][9] = np.nan
    save_file(tensors, tmp_path / "model.safetensors")
    with loaded(tmp_path, **NATIVE, max_sequences=1) as model:
        bad, good = (GenerationRequest(p, max_tokens=1) for p in [(*before, 9, 8), (*before, 4)])
        error, (_, finish) = together([(model, bad), (model, good)])
    assert isinstance(error, GenerationError)
    assert finish.completion_tokens == 1


def test_values_beyond_fp16_stay_finite(tmp_path):
    tiny.save_model(tmp_path, head_dim=32)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.layers.0.self_attn.v_proj.weight"] *= 1e5
    save_file(tensors, tmp_path / "model.safetensors")
    assert np.isfinite(logits_of(open_runner(tmp_path, **NATIVE))).all()


def test_a_step_is_done_alone_where_no_thread_can_start(folder, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    expected, runner = logits_of(open_runner(folder, **NATIVE)), open_runner(folder, **NATIVE)
    monkeypatch.setattr("threading.Thread.start", refuse)
    np.testing.assert_array_equal(logits_of(runner), expected)


def test_shared_pages_take_memory_once_and_until_the_last_slot_lets_go(folder):
    cache, process = open_runner(folder, **NATIVE).cache, psutil.Process()
    before = process.memory_info().rss

    def assert_holds(tokens):
        grown = process.memory_info().rss - before
        assert grown == pytest.approx(cache.layout.bytes_for(tokens), abs=2e6)

    cache.open_for_writing(0, 0, 40_000)
    cache.copy(0, 1, 10_001)
    cache.open_for_writing(1, 10_001, 10_002)
    assert_holds(40_000)
    cache.trim(0, 0)
    assert_holds(10_000)


def test_other_head_sizes_are_left_to_the_onnx_graph(tiny_folder, cache_dir):
    with pytest.raises(UnsupportedModelError, match="no multiple of 32"):
        open_runner(tiny_folder, **NATIVE, cache_dir=cache_dir)
    assert type(open_runner(tiny_folder, dtype="q8", cache_dir=cache_dir)).__name__ == "FusedRunner"
