"""Runners and engines on a model's folder, and transformers to compare them with."""

import asyncio
import random
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from engines.loading.model import open_model, prepare_model
from engines.memory import Memory
from engines.options import ModelSpec
from engines.sampling_params import Sampling
from engines.types import GenerationRequest, Span
from tests import tiny

TOKENS = np.random.default_rng(0).integers(0, tiny.VOCAB_SIZE, 90).tolist()
EXACT = 3e-4
NEVER_END = {tiny.END: -100}


def prepared(folder, memory=None, **options):
    defaults = {"cache_dir": Path(folder, "converted"), "dtype": "fp32", "threads": 1}
    return prepare_model(ModelSpec("tiny", folder, **defaults | options), memory or Memory())


def open_runner(folder, **options):
    choice, opener = prepared(folder, **options)
    return opener(choice.sizing.context)


@contextmanager
def loaded(folder, memory=None, **options):
    model = open_model(*prepared(folder, memory, **options))
    try:
        yield model
    finally:
        model.engine.close()


def reference_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def assert_matches(model, runner, tolerance=EXACT):
    """Two sequences, cut at different places, with an idle slot between them if there is room."""
    texts = {1: TOKENS, 3: TOKENS[::-1]} if runner.cache.slots > 3 else {0: TOKENS}
    ours = {slot: [] for slot in texts}
    for lengths in [(40, 1), (1, 30), (1, 1), (47, 57), (1, 1)]:
        batch = [
            Span(slot, len(ours[slot]), texts[slot][len(ours[slot]) :][:length], length)
            for slot, length in zip(texts, lengths, strict=False)
        ]
        logits = list(runner.forward(batch))
        for span in batch:
            ours[span.slot] += [logits.pop(0) for _ in span.tokens]
        assert not logits
    for slot, tokens in texts.items():
        np.testing.assert_allclose(ours[slot], reference_logits(model, tokens), atol=tolerance)


def requests(count):
    rng = random.Random(0)
    stem = rng.choices(range(3, 290), k=300)
    return [
        GenerationRequest(
            prompt=(
                *stem[: rng.randint(0, 300)],
                *rng.choices(range(3, 290), k=rng.randint(1, 40)),
            ),
            sampling=Sampling(temperature=rng.choice([0, 1]), seed=seed, logit_bias=NEVER_END),
            max_tokens=rng.randint(20, 150),
        )
        for seed in range(count)
    ]


async def read(stream):
    deltas = [delta async for delta in stream]
    return [token.id for delta in deltas for token in delta.tokens], deltas[-1].finish


def together(pairs):
    async def run():
        reads = (read(model.engine.submit(request)) for model, request in pairs)
        return await asyncio.wait_for(asyncio.gather(*reads, return_exceptions=True), 120)

    return asyncio.run(run())


def assert_replies_equal_generate(model, folder, tolerance=EXACT, **options):
    """Greedy, first alone and then all at once. Rounded weights may turn a near tie."""
    textless = [*range(len(tiny.SPECIAL)), *range(290, tiny.VOCAB_SIZE)]
    sampling = Sampling(temperature=0, logit_bias=dict.fromkeys(textless, -100))
    asked = [replace(r, sampling=sampling, max_tokens=10 + n) for n, r in enumerate(requests(4))]
    with loaded(folder, **options) as ours:
        [(alone, _)] = together([(ours, asked[0])])
        replies = [tokens for tokens, _ in together([(ours, request) for request in asked])]
    assert alone == replies[0]
    for request, reply in zip(asked, replies, strict=True):
        if tolerance == EXACT:
            limits = {"max_new_tokens": request.max_tokens, "suppress_tokens": textless}
            expected = model.generate(torch.tensor([request.prompt]), do_sample=False, **limits)
            assert reply == expected[0, len(request.prompt) :].tolist()
        else:
            logits = reference_logits(model, [*request.prompt, *reply[:-1]])[-request.max_tokens :]
            logits[:, textless] = -np.inf
            assert (logits.max(axis=1) - logits[range(len(logits)), reply]).max() < tolerance
