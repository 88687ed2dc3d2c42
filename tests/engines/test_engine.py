"""Equivalences on a tiny random model, through the real runners that we wrote."""

import asyncio
import shutil
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest

from constraints.specs import Output
from engines.cache.pages import PagedKVCache
from engines.errors import ContextLengthError, GenerationError, ShuttingDownError
from engines.memory import Memory
from engines.native.runner import NativeRunner
from engines.onnx.fused.runner import FusedRunner, MappedKVCache
from engines.sampling_params import Sampling
from engines.types import GenerationRequest, Span
from engines.weights.tables import Table
from tests import tiny
from tests.runners import NEVER_END, loaded, read, requests, together

VALUES_A_TOKEN = 4 * 2 * 2 * 32  # Layers, keys and values, heads, head size.
Kind = namedtuple("Kind", "dtype runner method cache token_bytes")
KINDS = {
    "native": Kind("q8", NativeRunner, "step", PagedKVCache, VALUES_A_TOKEN * 9 // 8),
    "onnx": Kind("fp32", FusedRunner, "forward", MappedKVCache, 4 * VALUES_A_TOKEN),
}


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture(scope="module")
def load(kind, tiny_folder, cache_dir):
    def load(memory=None, folder=tiny_folder, **options):
        return loaded(folder, memory, cache_dir=cache_dir, dtype=kind.dtype, **options)

    return load


@pytest.fixture(scope="module")
def cold_and_alone(load):
    replies = []
    for request in requests(10):
        with load() as model:
            [(tokens, finish)] = together([(model, request)])
        assert (finish.cached_tokens, finish.completion_tokens) == (0, request.max_tokens)
        replies.append(tokens)
    return replies


@pytest.mark.parametrize(("cache_tokens", "slots"), [(100_000, 16), (100_000, 3), (512, 16)])
def test_batched_equals_alone_however_full_the_cache(
    kind, load, cold_and_alone, cache_tokens, slots
):
    with load(Memory(cache_limit=cache_tokens * kind.token_bytes), max_sequences=slots) as model:
        replies = together([(model, request) for request in requests(10)])
    assert [tokens for tokens, _ in replies] == cold_and_alone


def test_cached_equals_cold(load, cold_and_alone):
    with load() as model:
        together([(model, request) for request in requests(10)])
        for request, expected in zip(requests(10), cold_and_alone, strict=True):
            [(tokens, finish)] = together([(model, request)])
            assert (tokens, finish.cached_tokens) == (expected, len(request.prompt) - 1)


def test_two_models_share_one_small_budget(kind, load, cold_and_alone):
    memory = Memory(cache_limit=512 * kind.token_bytes)
    with load(memory) as first, load(memory) as second:
        replies = together(list(zip([first, second] * 5, requests(10), strict=True)))
    assert [tokens for tokens, _ in replies] == cold_and_alone
    assert memory.host.cache.used == 0


def test_the_context_is_cut_to_the_budget_and_ends_a_reply(kind, load, caplog):
    with load(Memory(cache_limit=256 * kind.token_bytes)) as model:
        fits = GenerationRequest((5,) * 200, Sampling(logit_bias=NEVER_END), max_tokens=10**9)
        ((_, finish),) = together([(model, fits)])
        with pytest.raises(ContextLengthError, match=r"256 tokens.*has 256 tokens"):
            together([(model, replace(fits, prompt=(5,) * 256))])
    assert (finish.reason, finish.completion_tokens) == ("length", 56)
    assert "context cut from 32768 to 256" in caplog.text


def test_padded_rows_are_never_sampled(load):
    with load() as model:
        known = len(model.text.tokenizer.token_bytes)
        sampling = Sampling(logit_bias={known: 100, 50: 50}, temperature=0)
        [(tokens, _)] = together([(model, GenerationRequest((5,), sampling, max_tokens=3))])
    assert tokens == [50, 50, 50]


def test_every_end_id_ends_a_reply(load, tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    tiny.save_tokenizer(folder, template=tiny.TEMPLATE.replace("<|end|>", "<|unused|>"))
    tiny.edit_json(folder / "generation_config.json", eos_token_id=[70, 71])
    tiny.edit_json(folder / "config.json", eos_token_id=[1, 72])
    with load(folder=folder) as model:
        assert 72 not in model.vocabulary.end_ids  # Ordinary, and left over from a base model.
        for end in (tiny.END, 2, 70, 71, 1):
            request = GenerationRequest((5,), Sampling(logit_bias={end: 100}), max_tokens=9)
            [(tokens, finish)] = together([(model, request)])
            assert (tokens, finish.reason, finish.completion_tokens) == ([], "stop", 1)


def test_closing_a_stream_frees_its_slot_at_the_next_step(kind, load, monkeypatch):
    streams, steps, forward = [], [], getattr(kind.runner, kind.method)

    def closing_forward(runner, batch, *more, **named):
        steps.append([list(span.tokens) for span in batch])
        if len(steps) == 3:
            streams[0].close()
        return forward(runner, batch, *more, **named)

    async def run(model):
        streams.append(model.engine.submit(GenerationRequest((5,), Sampling(logit_bias={6: 100}))))
        await read(model.engine.submit(GenerationRequest((7, 8), max_tokens=1)))

    monkeypatch.setattr(kind.runner, kind.method, closing_forward)
    with load(max_sequences=1, drafting=False) as model:
        asyncio.run(run(model))
    assert steps == [[[5]], [[6]], [[6]], [[7, 8]]]


@pytest.mark.parametrize("skipped", [0, 1])
def test_a_stop_string_runs_no_token_too_many(kind, load, monkeypatch, skipped):
    """Its last byte is a token's last, or not."""
    request = GenerationRequest((5, 6), Sampling(seed=1, logit_bias=NEVER_END), max_tokens=150)
    steps, forward = [], getattr(kind.runner, kind.method)
    monkeypatch.setattr(
        kind.runner, kind.method, lambda *a, **k: steps.append(a) or forward(*a, **k)
    )
    with load(drafting=False) as model:
        form = model.compiler.compile(Output("regex", "[a-z ]{999}"))
        [(tokens, _)] = together([(model, replace(request, form=form))])
        pieces = [model.vocabulary.pieces[token].decode() for token in tokens]
        last = next(n for n in range(9, len(pieces)) if len(pieces[n]) > 1)
        stop = "".join(pieces[last - 4 : last + 1])
        steps.clear()
        asked = replace(request, form=form, stops=(stop[: len(stop) - skipped],))
        [(shown, finish)] = together([(model, asked)])
    assert shown == tokens[: last - 4]
    assert finish.completion_tokens == len(steps) == last + 1


def test_broken_logits_end_only_their_own_request(load, monkeypatch):
    look_up, poison = Table.__getitem__, tiny.VOCAB_SIZE - 1

    def poisoned(table, tokens):
        rows = look_up(table, tokens)
        rows[np.equal(tokens, poison)] = np.nan
        return rows

    monkeypatch.setattr(Table, "__getitem__", poisoned)
    [healthy] = requests(1)
    with load() as model:
        (_, finish), error = together([(model, healthy), (model, GenerationRequest((9, poison)))])
    assert isinstance(error, GenerationError)
    assert finish.completion_tokens == healthy.max_tokens


@pytest.mark.parametrize("broken", ["mask", "advance"])
def test_a_broken_constraint_ends_only_its_own_request(load, monkeypatch, broken):
    [healthy] = requests(1)
    with load() as model:
        form = model.compiler.compile(Output("regex", "[a-z]{30}"))
        monkeypatch.setattr(f"constraints.matcher.Matcher.{broken}", lambda *_: 1 / 0)
        pairs = [(model, healthy), (model, GenerationRequest((9,), form=form))]
        (_, finish), error = together(pairs)
    assert isinstance(error, GenerationError)
    assert finish.completion_tokens == healthy.max_tokens


def test_the_engine_outlives_a_failed_forward_pass(kind, load, monkeypatch):
    forward, wrong = getattr(kind.runner, kind.method), [Span(0, 0, [10**6], 1)]
    with load() as model:
        with monkeypatch.context() as patch:
            patch.setattr(
                kind.runner, kind.method, lambda r, _, *a, **k: forward(r, wrong, *a, **k)
            )
            [error] = together([(model, GenerationRequest((5,)))])
        [(_, finish)] = together([(model, GenerationRequest((5,), max_tokens=1))])
    assert isinstance(error, GenerationError)
    assert finish.completion_tokens == 1


@pytest.mark.parametrize("broken", ["copy", "trim"])
def test_the_engine_outlives_a_failing_cache(kind, load, monkeypatch, broken):
    def out_of_memory(*_):
        raise MemoryError

    with load(max_sequences=2) as model:
        asked = [(model, request) for request in requests(6)]
        together(asked[:2])
        with monkeypatch.context() as patch:
            is_paged = broken == "copy" and hasattr(kind.cache, "fill")
            patch.setattr(kind.cache, "fill" if is_paged else broken, out_of_memory)
            assert any(isinstance(reply, GenerationError) for reply in together(asked[2:]))
        assert all(isinstance(reply, tuple) for reply in together(asked))


def test_closing_the_engine_fails_open_requests(load):
    async def run(model):
        stream = model.engine.submit(GenerationRequest((5,), Sampling(logit_bias=NEVER_END)))
        model.engine.close()
        await read(stream)

    with load() as model, pytest.raises(ShuttingDownError):
        asyncio.run(run(model))
