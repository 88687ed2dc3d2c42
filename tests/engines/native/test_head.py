"""A head in two halves: what is rough where only likely tokens are drawn, on trained weights."""

from dataclasses import replace

import numpy as np
import pytest

from engines.generation.sampling import log_softmax
from engines.types import LIKELY_TOKENS, Sampling, Span
from tests.engines.native.test_accuracy import DEFAULTS, texts
from tests.live import SMOL
from tests.runners import open_runner


def test_likely_tokens_are_exact_and_no_row_depends_on_another(cache_dir):
    runner = open_runner(SMOL, **DEFAULTS, cache_dir=cache_dir)
    spans = [Span(slot, 0, text[:40], 40) for slot, text in enumerate(texts()[:2])]
    exact = runner.forward(spans)
    rough = runner.forward([replace(span, only_likely=True) for span in spans])
    is_rough, logprobs = rough != exact, log_softmax(exact)
    assert is_rough.mean() > 0.5 and (np.exp(logprobs) * is_rough).sum(axis=1).max() < 0.02
    best = np.argsort(-exact)[:, : LIKELY_TOKENS // 2]
    assert np.abs(np.take_along_axis(log_softmax(rough) - logprobs, best, 1)).max() < 0.002

    mixed = runner.forward([spans[0], replace(spans[1], only_likely=True)])
    np.testing.assert_array_equal(mixed, [*exact[:40], *rough[40:]])
    alone = runner.forward([Span(1, 39, spans[1].tokens[39:], 1, only_likely=True)])
    np.testing.assert_array_equal(alone, rough[-1:])


@pytest.mark.parametrize(
    ("sampling", "is_cut"),
    [
        *((Sampling(**own), True) for own in ({"top_p": 0.95}, {"top_k": 40}, {"min_p": 0.05})),
        (Sampling(0), True),
        *((Sampling(**own), False) for own in ({}, {"top_p": 0.99}, {"top_k": 200})),
        (Sampling(1.2, top_p=0.9), False),
        (Sampling(0, logit_bias={1: -100}), False),
        (Sampling(0, repetition_penalty=1.1), False),
        (Sampling(0, presence_penalty=1), False),
    ],
)
def test_whatever_could_reach_an_unlikely_token_gets_all_logits(sampling, is_cut):
    assert sampling.draws_only_likely == is_cut
