"""The head's short way draws what the whole head does, on trained weights."""

from dataclasses import replace

import numpy as np
import pytest

from engines.generation.sampler import Sampler
from engines.generation.sampling import Query, in_whole_groups
from engines.native import shortlisting
from engines.native.shortlisting import Shortlisting
from engines.sampling_params import LLAMA_CPP_ORDER, Sampling
from engines.types import GenerationRequest, Span
from tests.engines.native.test_accuracy import DEFAULTS, texts
from tests.live import SMOL
from tests.runners import loaded, open_runner, together

CUT = [
    Sampling(0),
    Sampling(0, repetition_penalty=1.3, logit_bias={28: -100, 260: -5}),
    Sampling(1.5, top_k=5, top_p=0.9),
    Sampling(top_k=3, presence_penalty=2, frequency_penalty=1),
    Sampling(0, dry_multiplier=5, dry_allowed_length=0, dry_sequence_breakers=()),
    Sampling(1.5, 6, xtc_probability=0.5, dynatemp_range=1, samplers=LLAMA_CPP_ORDER),
    Sampling(0.8, min_p=0.1),
]


@pytest.fixture
def always(monkeypatch):
    """Whatever it costs. Lists the steps that took it."""
    taken = []
    monkeypatch.setattr(Shortlisting, "note", lambda _, batch: taken.append(batch))
    monkeypatch.setattr(shortlisting, "_SCATTERED_COST", 0)
    return taken


def test_all_that_can_be_drawn_has_the_whole_heads_bits(cache_dir, always):
    runner = open_runner(SMOL, **DEFAULTS, cache_dir=cache_dir)
    allowed = in_whole_groups(np.ones(runner.vocab_size, np.bool_), runner.vocab_size)
    allowed[260:300], rough = False, []
    for sampling, text in zip([Sampling(0), Sampling(top_k=20), CUT[-1]], texts(), strict=False):
        sampler = Sampler(sampling, [], runner.vocab_size)
        shortlist, draw = sampler.shortlist(allowed), sampler.draw([], allowed)
        whole = np.where(allowed, runner.forward([Span(0, 0, text[:49], 49)]), -np.inf)
        for start in range(1, 49, 3):
            span = Span(0, start, text[start : start + 3], 3, shortlist=shortlist)
            samples, _ = runner.step([span], lambda draw=draw: [Query(n, draw) for n in range(3)])
            for exact, own in zip(whole[start:], samples, strict=False):
                listed = exact >= np.sort(exact)[-shortlist.count] - shortlist.distance
                np.testing.assert_array_equal(own.drawn_from[listed], exact[listed])
                assert own.drawn_from[~listed].max() < exact[listed].min()
                rough.append(np.mean(own.drawn_from != exact))
    assert len(always) == 48 and np.mean(rough[:48]) > 0.6


def test_replies_are_the_same_as_beside_one_that_needs_every_logit(cache_dir, always):
    prompt = tuple(texts()[1][:12])
    asked = [
        GenerationRequest(prompt, replace(own, seed=n), max_tokens=24, min_tokens=24, owner=str(n))
        for n, own in enumerate(CUT)
    ]
    with loaded(SMOL, **DEFAULTS, cache_dir=cache_dir) as model:
        alone = [together([(model, own)])[0][0] for own in asked]
        steps = len(always)
        whole = together([(model, replace(own, top_logprobs=1)) for own in asked])
    assert alone == [tokens for tokens, _ in whole] and len(always) == steps > 60


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(),
        Sampling(top_k=10**400),
        Sampling(top_p=0.5, min_p=0.1),
        Sampling(0, logit_bias={1: 3}),
        Sampling(0, presence_penalty=-1),
        Sampling(0, repetition_penalty=0.9),
        Sampling(top_k=5, top_n_sigma=1),
        Sampling(top_k=5, dynatemp_range=1),
        Sampling(top_k=5, mirostat=2),
        Sampling(min_p=0.1, min_keep=2),
    ],
)
def test_whatever_could_reach_any_token_has_no_shortlist(sampling):
    assert Sampler(sampling, [], 256).shortlist(np.ones(256, np.bool_)) is None
