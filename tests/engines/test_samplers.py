"""DRY, XTC, typical, top-n-sigma, dynamic temperature, mirostat, and orders of them."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from constraints.specs import Output
from engines.errors import UnmetConstraintError
from engines.generation.sampler import Sampler
from engines.generation.sampling import Query, answer
from engines.options import ModelSpec
from engines.sampling_params import LLAMA_CPP_ORDER, ORDER, Sampling
from engines.types import GenerationRequest
from tests import tiny
from tests.constraints.test_json_schema import BY_THE_VALIDATOR
from tests.engines.test_sampling import random_logits
from tests.engines.torch.devices import NEEDS_CUDA, use_the_gpus_runner
from tests.runners import NEVER_END, loaded, together

CHANCES = np.array([0.4, 0.3, 0.2, 0.1])
LETTERS = [b"a", b"b", b"c", b":", b"d:e", b"ab"]
MIXES = [
    Sampling(0, dry_multiplier=0.8, dry_penalty_last_n=-1, dry_allowed_length=1),
    Sampling(0.9, top_k=30, typical_p=0.8, xtc_probability=0.5, xtc_threshold=0.03),
    Sampling(0.3, 40, dry_multiplier=1, dynatemp_range=0.2, samplers=LLAMA_CPP_ORDER[::-1]),
    Sampling(top_n_sigma=1.5, min_p=0.9, min_keep=3, repetition_penalty=1.2, top_k=9),
    Sampling(mirostat=1, mirostat_tau=3, mirostat_eta=0.5),
    Sampling(0.5, mirostat=2, mirostat_tau=3, mirostat_eta=0.5),
]


def sampled(sampler, logits, draft=()):
    draw = sampler.draw(draft, np.ones(len(logits), bool))
    sample = answer(Query(0, draw), np.array(logits, np.float32))
    sampler.finish(sample, draft)
    return sample


def chances(sampler, logits):
    """Of each token, as the next draw has them."""
    left = sampler.candidates(sampled(sampler, logits).drawn_from)
    return np.bincount(left.ids, np.exp(left.logprobs), len(logits))


def sampler_of(sampling, prompt=(), size=4, token_bytes=LETTERS):
    return Sampler(replace(sampling, ranks_candidates=True), prompt, size, 0, token_bytes)


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        # The entropy is 1.28, and the surprises are 0.92, 1.20, 1.61 and 2.30.
        ({"typical_p": 0.25}, [0, 3, 0, 0]),
        ({"typical_p": 0.45}, [0, 3, 2, 0]),
        ({"typical_p": 0, "min_keep": 3}, [4, 3, 2, 0]),
        ({"top_n_sigma": 1}, [4, 3, 0, 0]),  # The logits' deviation is 0.52.
        ({"top_n_sigma": -1}, [4, 3, 2, 1]),
        ({"xtc_probability": 1, "xtc_threshold": 0.19}, [0, 0, 2, 1]),
        ({"xtc_probability": 1, "xtc_threshold": 0.39}, [4, 3, 2, 1]),
        ({"xtc_probability": 1, "xtc_threshold": 0.19, "min_keep": 3}, [4, 3, 2, 1]),
        ({"top_p": 0.1, "min_keep": 2}, [4, 3, 0, 0]),
        ({"min_p": 1, "min_keep": 9}, [4, 3, 2, 1]),
        ({"dynatemp_range": 0.5, "dynatemp_exponent": 2}, CHANCES ** (1 / (0.5 + 0.92322**2))),
        ({"temperature": 0.5, "top_p": 0.8}, [16, 9, 0, 0]),
        ({"temperature": 0.5, "top_p": 0.8, "samplers": LLAMA_CPP_ORDER}, [16, 9, 4, 0]),
        ({"temperature": 0.5, "top_k": 1, "samplers": ("temperature",) * 2}, [256, 81, 16, 1]),
        ({"repetition_penalty": 2, "top_k": 2}, [0, 3, 2, 0]),
        ({"repetition_penalty": 2, "top_k": 2, "samplers": ORDER[::-1]}, [1.6, 3, 0, 0]),
        ({"temperature": 0, "xtc_probability": 1, "xtc_threshold": 0.25}, [1, 0, 0, 0]),
        (
            {"temperature": 0, "xtc_probability": 1, "xtc_threshold": 0.25}
            | {"samplers": LLAMA_CPP_ORDER},
            [0, 1, 0, 0],
        ),
        ({"mirostat": 2, "mirostat_tau": 1, "top_k": 1}, [4, 3, 0, 0]),  # Up to 2 bits.
        ({"mirostat": 2, "mirostat_tau": 0}, [1, 0, 0, 0]),
        ({"mirostat": 1, "mirostat_tau": 0.75}, [4, 3, 0, 0]),  # A slope of 0.69 gives 2.5.
    ],
    ids=str,
)
def test_what_each_leaves(options, weights):
    logits, expected = np.log(CHANCES), np.divide(weights, sum(weights))
    np.testing.assert_allclose(
        chances(sampler_of(Sampling(**options), [0]), logits), expected, 1e-4
    )
    # Also where the runner draws.
    samplers = (Sampler(Sampling(seed=seed, **options), [0], 4) for seed in range(8))
    assert all(expected[sampled(sampler, logits).token] for sampler in samplers)


@pytest.mark.parametrize("options", [{}, {"top_k": 9, "min_p": 0.1}, {"top_p": 0.9}], ids=str)
def test_a_runner_draws_what_the_steps_would(options):
    sampling = Sampling(0.8, seed=1, frequency_penalty=1, **options)
    runners, steps = Sampler(sampling, [], 1000), sampler_of(sampling, size=1000)
    for step in range(30):
        [token] = {sampled(own, random_logits(step % 3)).token for own in (runners, steps)}
        runners.note(token), steps.note(token)


def test_xtc_comes_as_often_as_asked():
    sampler = Sampler(Sampling(xtc_probability=0.3, xtc_threshold=0.01, seed=0), [], 2)
    tokens = []
    for _ in range(600):
        tokens.append(sampled(sampler, np.log([0.98, 0.02])).token)
        sampler.note(0)
    assert np.mean(tokens) == pytest.approx(0.3 + 0.7 * 0.02, abs=0.05)


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_holds_the_surprise_and_forgets_what_is_taken_back(version):
    sampler = sampler_of(Sampling(mirostat=version, mirostat_tau=2.5, seed=0), size=1000)
    logits, surprises = -1.1 * np.log(np.arange(1, 1001)), []
    first = chances(sampler, logits)
    for _ in range(300):
        sample = sampled(sampler, logits)
        sampler.note(sample.token, sample.probability)
        surprises.append(-math.log2(sample.probability))
    assert np.mean(surprises) == pytest.approx(2.5, abs=0.1)
    assert not np.array_equal(chances(sampler, logits), first)
    sampler.forget(300)
    np.testing.assert_array_equal(chances(sampler, logits), first)


@pytest.mark.filterwarnings("error")
def test_the_most_extreme_settings_still_draw_an_allowed_token():
    edges = {
        "temperature": [0, 1e-5, 1, 100],
        "repetition_penalty": [0.01, 100],
        "top_k": [0, 2, 10**30],
        "min_keep": [0, 0, 10**30],
        "mirostat": [0, 0, 0, 1, 2],
        "dry_allowed_length": [0, 2**31 - 1],
        **dict.fromkeys(("top_p", "min_p", "typical_p", "xtc_probability"), (0, 1e-300, 1)),
        **dict.fromkeys(("dynatemp_range", "dynatemp_exponent", "top_n_sigma"), (0, 1e-300, 100)),
        **dict.fromkeys(("dry_multiplier", "mirostat_tau", "mirostat_eta"), (0, 1e-300, 100)),
        "dry_base": [1, 100],
        "xtc_threshold": [0, 0.5],
    }
    for seed in range(300):
        rng = random.Random(seed)
        order = tuple(rng.choices(rng.sample(ORDER, rng.choice([2, 9])), k=rng.choice([3, 16])))
        own = Sampling(**{name: rng.choice(edges[name]) for name in edges}, samplers=order)
        sampler = Sampler(replace(own, seed=seed), [0, 1] * 30, 6, 0, LETTERS)
        allowed = np.arange(6) < rng.choice([1, 2, 6])
        for logits in (np.zeros(6, np.float32), 30 * random_logits(seed, 6)):
            sample = answer(Query(0, sampler.draw((), allowed)), logits)
            sampler.finish(sample)
            sampler.note(sample.token, sample.probability)
            assert allowed[sample.token], own


def dry_penalties(sampler, draft=()):
    draw = sampler.draw(draft, None)
    return dict(zip(draw.biased.tolist(), (-draw.biases).tolist(), strict=True))


def dry_by_definition(own, text):
    breakers = [breaker.encode() for breaker in own.dry_sequence_breakers]
    spelt = [b"".join(LETTERS[id_] for id_ in text[:end]) for end in range(len(text) + 1)]
    ends = [spelt[-1].rfind(b) + len(b) for b in breakers if b in spelt[-1]]
    unbroken = sum(len(before) >= max(ends, default=0) for before in spelt[:-1])
    text, longest = text[-own.dry_penalty_last_n :] if own.dry_penalty_last_n > 0 else text, {}
    for place in range(1, len(text)) if len(text) > own.dry_allowed_length else ():
        for length in range(own.dry_allowed_length, min(place, unbroken) + 1):
            is_repeat = text[place - length : place] == text[len(text) - length :]
            if is_repeat and not any(b in LETTERS[text[place]] for b in breakers):
                longest[text[place]] = max(length, longest.get(text[place], 0))
    return {id_: 0.5 * 2 ** (n - own.dry_allowed_length) for id_, n in longest.items()}


TEXTS = st.lists(st.sampled_from([0, 0, 0, 0, 1, 1, 1, 2, 3, 4, 5]), max_size=12)


@settings(max_examples=60)
@given(
    prompt=TEXTS,
    turns=st.lists(st.tuples(TEXTS, st.integers(0, 4), st.integers(0, 3)), max_size=4),
    allowed=st.integers(0, 3),
    window=st.sampled_from([-1, 2, 7, 64]),
    breakers=st.sampled_from([(), (":",), ("bab", "c")]),
)
def test_dry_is_its_definition_through_drafts_and_rewinds(prompt, turns, allowed, window, breakers):
    own = Sampling(dry_multiplier=0.5, dry_base=2, dry_sequence_breakers=breakers)
    own = replace(own, dry_allowed_length=allowed, dry_penalty_last_n=window)
    text = prompt * 2
    sampler = Sampler(own, text, 6, 0, LETTERS)
    for draft, accepted, taken_back in turns:
        for count in range(len(draft) + 1):
            expected = dry_by_definition(own, text + draft[:count])
            assert dry_penalties(sampler, draft[:count]) == pytest.approx(expected)
        for token in (written := [*draft[:accepted], 1]):
            sampler.note(token)
        text += written[: max(0, len(written) - taken_back)]
        if taken_back:
            sampler.forget(min(taken_back, len(written)))


def test_dry_over_a_long_run_of_one_token_stays_finite():
    """Comparing each place from scratch would take 2 * 10**10 steps."""
    own = Sampling(1e-5, dry_multiplier=100, dry_base=100, dry_penalty_last_n=-1, top_p=0.5)
    for order in (ORDER, ORDER[::-1] * 2):
        sampler = Sampler(replace(own, samplers=order), [0] * 200_000, 6, 0, LETTERS)
        assert dry_penalties(sampler, [0, 0]) in ({}, {0: pytest.approx(1e30)})
        assert sampled(sampler, [9, *[-np.float32(1e30)] * 5], [0]).token in range(6)
    assert sampled(Sampler(own, [0] * 999, 6, 0, LETTERS), [9, 1, 0, 0, 0, 0]).token == 1


@pytest.mark.parametrize(
    ("options", "overruled"),
    [
        ({"mirostat": 2, "top_k": 5, "temperature": 0.5, "top_p": 1}, {"top_k"}),
        (
            {"samplers": ("top_k",), "top_k": 5, "temperature": 0, "top_n_sigma": -1},
            {"temperature"},
        ),
        ({"dry_multiplier": 1, "dry_penalty_last_n": 0}, {"dry_multiplier"}),
    ],
)
def test_what_is_on_and_has_no_effect_is_known(options, overruled):
    assert set(Sampling(**options).overruled) == overruled


def mixed_requests(model):
    """The schema's replies are taken back again and again."""
    form = model.compiler.compile(Output("json", BY_THE_VALIDATOR[0][0]))
    for seed, own in enumerate(MIXES):
        own = replace(own, seed=seed)
        yield GenerationRequest((5, 6, 7) * 4, replace(own, logit_bias=NEVER_END), 30)
        yield GenerationRequest((5, 6), own, 30, form=form)


def replies(model, asked):
    return [str(own) if isinstance(own, Exception) else own[0] for own in together(asked)]


@pytest.mark.parametrize(
    ("engine", "device"),
    [
        ("native", None),
        pytest.param("onnx", None, marks=pytest.mark.slow),
        pytest.param("torch", None, marks=pytest.mark.slow),
        pytest.param("torch", "cpu", marks=pytest.mark.slow, id="the GPU's runner"),
        pytest.param("torch", "cuda", marks=[pytest.mark.slow, NEEDS_CUDA]),
    ],
)
def test_a_seeds_reply_is_the_same_alone_batched_drafted_and_with_logprobs(
    tiny_folder, cache_dir, engine, device, monkeypatch
):
    rewinds, forget = [], Sampler.forget
    monkeypatch.setattr(Sampler, "forget", lambda s, n: rewinds.append(s) or forget(s, n))
    options = {"engine": engine, "cache_dir": cache_dir, "device": device or "cpu"}
    options["dtype"] = "q8" if engine == "native" else "fp32"
    if device:
        use_the_gpus_runner(monkeypatch)
    with loaded(tiny_folder, drafting=False, **options) as model:
        alone = [replies(model, [(model, own)])[0] for own in mixed_requests(model)]
        scored = [(model, replace(own, top_logprobs=2)) for own in mixed_requests(model)]
        assert replies(model, scored) == alone
    assert any(own._sampling.mirostat for own in rewinds)
    assert len({tuple(reply) for reply in alone[::2]}) == len(MIXES)
    with loaded(tiny_folder, **options) as model:
        for own, reply in zip(mixed_requests(model), alone, strict=True):
            predicted = replace(own, prediction=(*reply[:9], 7, *reply[9:]))
            assert replies(model, [(model, predicted)]) == [reply]
        assert sum(tally.accepted for tally in model.engine.drafts.tallies) > 50


@pytest.mark.slow
def test_a_draft_model_guesses_with_the_same_samplers(tiny_folder, cache_dir, monkeypatch):
    monkeypatch.setattr("engines.generation.draft_model.DraftModel.cost", lambda *_: 0.05)
    found = []
    for draft in (None, ModelSpec("small", tiny_folder, cache_dir)):
        with loaded(tiny_folder, dtype="q8", cache_dir=cache_dir, draft=draft) as model:
            found.append([replies(model, [(model, own)]) for own in mixed_requests(model)])
            _, drafted, accepted = model.engine.drafts.tallies[-1]
    assert found[0] == found[1]
    assert accepted > 0.6 * drafted > 30


def test_a_ban_holds_even_against_a_constraint(tiny_folder, cache_dir):
    with loaded(tiny_folder, dtype="q8", cache_dir=cache_dir) as model:
        form = model.compiler.compile(Output("choice", ["1"]))
        bans = dict.fromkeys(range(tiny.VOCAB_SIZE), -math.inf)
        asked = [
            (model, GenerationRequest((5,), replace(own, logit_bias=bans), form=form))
            for own in MIXES[:2]
        ]
        assert [type(error) for error in together(asked)] == [UnmetConstraintError] * 2
