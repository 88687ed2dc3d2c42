"""The GPU's runner: its pool of blocks, its padded steps and its graphs."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from engines.torch import graphs, padding, pool
from engines.torch.devices import memory_of, pick_device
from engines.torch.gpu import GpuRunner
from engines.torch.padding import Rectangle, pad
from engines.types import EncoderText, Span
from tests import tiny
from tests.engines.native import test_encoders
from tests.engines.torch.devices import NEEDS_CUDA, ON_CUDA, use_the_gpus_runner
from tests.engines.torch.test_architectures import PACKED
from tests.runners import EXACT, TOKENS, loaded, open_runner, reference_logits, requests, together

SLOTS = 5
EVERYWHERE = pytest.mark.parametrize("device", ["cpu", ON_CUDA])


@pytest.fixture(autouse=True)
def tight_pool(monkeypatch):
    """With next to no spare blocks, it moves often."""
    use_the_gpus_runner(monkeypatch)
    monkeypatch.setattr(pool, "_SPARE_OF_FREE_MEMORY", 0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """One layer has a window."""
    folder, late = tmp_path_factory.mktemp("gpu"), {"max_window_layers": 1, "num_hidden_layers": 2}
    return folder, tiny.save_model(folder, "qwen3", **PACKED["qwen3"] | late)


def opened(folder, device, **options):
    runner = open_runner(folder, engine="torch", device=device, max_sequences=SLOTS, **options)
    assert type(runner) is GpuRunner
    return runner


def pool_bytes(runner):
    return sum(stored.nbytes for stored in runner.cache._layers.values())


def wander(model, runner, seed, steps):
    """Random prompts, replies, drafts, copies and trims, each checked against a plain pass."""
    rng, texts = random.Random(seed), [[] for _ in range(SLOTS)]
    for _ in range(steps):
        source, target = rng.sample(range(SLOTS), 2)
        kept = rng.randint(0, len(texts[source]))
        runner.cache.copy(source, target, kept)
        texts[target] = texts[source][:kept]
        del texts[source][rng.randint(0, len(texts[source])) :]
        runner.cache.trim(source, len(texts[source]))
        slots = rng.sample(range(SLOTS), rng.randint(1, SLOTS))
        for widths in ([1, 3, 8, 9, 150], *[rng.choice([[1], [1, 2, 5]])] * 4):
            batch = []
            for slot in slots:
                new = rng.choices(range(tiny.VOCAB_SIZE), k=rng.choice(widths))
                start = min(len(texts[slot]), runner.context - len(new))
                batch.append(Span(slot, start, new, rng.randint(0, min(len(new), 5))))
                texts[slot][start:] = new
            expected = [
                reference_logits(model, texts[s.slot])[len(texts[s.slot]) - s.logit_rows :]
                for s in batch
            ]
            np.testing.assert_allclose(runner.forward(batch), np.concatenate(expected), atol=EXACT)


@EVERYWHERE
def test_any_mix_of_spans_copies_and_trims_equals_transformers(saved, device, monkeypatch):
    monkeypatch.setattr(padding, "_SHORT_TEXT", 32)
    runner = opened(saved[0], device)
    moves = runner.cache.moves
    wander(saved[1], runner, 0, 12)
    assert runner.cache.moves > moves + 6


@EVERYWHERE
def test_the_pool_follows_what_is_cached(saved, device):
    runner = opened(saved[0], device)
    layout = runner.cache.layout
    runner.forward([Span(slot, 0, (TOKENS * 5)[:400], 0) for slot in range(SLOTS)])
    assert 1 <= pool_bytes(runner) / (SLOTS * layout.bytes_for(400)) < 1.2
    for slot in range(SLOTS):
        runner.cache.trim(slot, 70 * (slot == 1))
    assert pool_bytes(runner) == layout.bytes_for(70) + layout.block_bytes
    logits = runner.forward([Span(1, 70, TOKENS[70:71], 1)])
    np.testing.assert_allclose(logits, reference_logits(saved[1], TOKENS[:71])[-1:], atol=EXACT)


@EVERYWHERE
def test_nan_outside_a_text_does_not_reach_it(saved, device):
    runner = opened(saved[0], device)
    runner.forward([Span(slot, 0, TOKENS, 0) for slot in range(SLOTS)])
    with torch.inference_mode():
        for stored in runner.cache._layers.values():
            stored.fill_(torch.nan)
    logits = runner.forward([Span(slot, 0, TOKENS[: 3 + 5 * slot], 1) for slot in range(3)])
    np.testing.assert_allclose(logits, reference_logits(saved[1], TOKENS)[2:13:5], atol=EXACT)


@EVERYWHERE
def test_a_pool_that_cannot_grow_loses_nothing(saved, device, monkeypatch):
    granted = iter([torch.Tensor.new_empty])

    def for_one_layer(like, shape):
        if not (new_empty := next(granted, None)):
            raise torch.OutOfMemoryError
        return new_empty(like, shape)

    runner = opened(saved[0], device)
    runner.forward([Span(0, 0, TOKENS[:50], 0)])
    with monkeypatch.context() as patch, pytest.raises(torch.OutOfMemoryError):
        patch.setattr(torch.Tensor, "new_empty", for_one_layer)
        runner.forward([Span(1, 0, TOKENS * 3, 0)])
    logits = runner.forward([Span(0, 50, TOKENS[50:], 1), Span(1, 0, TOKENS, 1)])
    np.testing.assert_allclose(logits, reference_logits(saved[1], TOKENS)[[-1, -1]], atol=EXACT)


def shape_of(*ends_and_widths):
    batch = [Span(n, end - new, [1] * new, 1) for n, (end, new) in enumerate(ends_and_widths)]
    return pad(batch, [range(1, 600)] * len(batch), 64)[0]


def test_a_long_text_and_a_prompt_pad_no_others():
    assert shape_of((30_000, 1), (300, 1), (40, 3), (100, 100), (9, 1)).rectangles == (
        Rectangle(1, 1, 32768),
        Rectangle(1, 128, 256),
        Rectangle(4, 4, 384),
    )


def test_a_reply_of_thousands_of_tokens_has_few_shapes():
    assert len({shape_of((end, 1)) for end in range(1, 8192, 7)}) == 11


@NEEDS_CUDA
@pytest.mark.parametrize("replies", [1, 3])
@pytest.mark.parametrize(
    ("family", "dtype"),
    [*((family, "bf16") for family in PACKED), ("llama", "fp16"), ("llama", "fp32")],
)
def test_a_graph_gives_the_logits_of_a_plain_run(tmp_path, family, dtype, replies, monkeypatch):
    monkeypatch.setattr(pool, "_SPARE_OF_FREE_MEMORY", 0.01)
    tiny.save_model(tmp_path, family, **PACKED[family])
    runner = opened(tmp_path, "cuda", dtype=dtype)
    if not runner._graphs:
        pytest.skip("its experts wait for the GPU")
    runner.forward([Span(slot, 0, TOKENS[slot : 60 + slot], 0) for slot in range(3)])
    steps = [[Span(slot, 60 + n, [n + slot], 1) for slot in range(replies)] for n in range(9)]
    passes = []
    runner._model.register_forward_hook(lambda *_: passes.append(1))
    replayed = [runner.forward(batch) for batch in steps]
    assert len(passes) == graphs._PLAIN_RUNS + 2
    runner._graphs = None
    np.testing.assert_array_equal(replayed, [runner.forward(batch) for batch in steps])


@NEEDS_CUDA
def test_models_record_and_free_memory_side_by_side(saved, monkeypatch):
    monkeypatch.setattr(graphs, "_PLAIN_RUNS", 0)
    monkeypatch.setattr(graphs, "_MOST_GRAPHS", 2)
    runners = [opened(saved[0], "cuda") for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        running = [threads.submit(wander, saved[1], own, n, 5) for n, own in enumerate(runners)]
        opened(saved[0], "cuda")
        memory_of(pick_device("cuda")).reclaim()
        assert [own.exception() for own in running] == [None] * 3


@NEEDS_CUDA
def test_unloading_gives_the_memory_back(saved):
    def taken_and_left():
        with loaded(saved[0], engine="torch", device="cuda") as model:
            replies = together([(model, request) for request in requests(6)])
            assert all(finish.reason == "length" for _, finish in replies)
            taken = torch.cuda.memory_allocated()
        del model
        memory_of(pick_device("cuda")).reclaim()
        return taken, torch.cuda.memory_allocated()

    for _ in range(2):  # cuBLAS keeps a workspace for each thread that has run beside another.
        _, before = taken_and_left()
    taken, left = taken_and_left()
    assert left <= before < taken


@EVERYWHERE
@pytest.mark.parametrize("name", ["BERT", "ModernBERT", "Qwen3-Embedding"])
def test_an_encoder_outlives_an_unknown_token_and_equals_transformers(tmp_path, name, device):
    model = test_encoders.save(tmp_path, name)
    options = {"engine": "torch", "embedding": {"pooling": "mean", "normalize": True}}
    encoder = open_runner(tmp_path, device=device, **options)
    with pytest.raises(IndexError, match="embeddings only for"):
        encoder.run([EncoderText([3, tiny.VOCAB_SIZE])])
    texts = test_encoders.texts(5, 70, 33)
    for text, ours in zip(texts, encoder.run([*map(EncoderText, texts)]), strict=True):
        with torch.no_grad():
            expected = model(torch.tensor([text])).last_hidden_state[0]
        np.testing.assert_allclose(ours, expected, atol=EXACT)
