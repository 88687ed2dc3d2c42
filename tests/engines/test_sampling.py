import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from engines.generation.sampler import Sampler
from engines.generation.sampling import Query, answer, best_ids, candidates, noise_size, race
from engines.sampling_params import Sampling


def random_logits(seed, size=1000):
    return np.random.default_rng(seed).normal(0, 3, size).astype(np.float32)


def guess(sampler, logits, draft=()):
    draw = sampler.draw(draft, np.ones(len(logits), bool))
    return answer(Query(0, draw, wants_probability=True), np.array(logits, np.float32))


def pick(sampler, logits):
    sampler.note(token := guess(sampler, logits).token)
    return token


@given(
    seed=st.integers(0, 1000),
    temperature=st.sampled_from([0.3, 1.0, 2.0]),
    top_k=st.sampled_from([1, 3, 7, 300, 5000]),
    top_p=st.sampled_from([0.0, 0.4, 0.9, 1.0]),
    min_p=st.sampled_from([0.0, 0.02, 1.0]),
)
def test_filters_equal_transformers(seed, temperature, top_k, top_p, min_p):
    logits = random_logits(seed)
    warpers = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
    )
    expected = warpers(None, torch.tensor(logits)[None])[0].softmax(0).numpy()
    ids, kept = candidates(logits, Sampling(temperature, top_k, top_p, min_p))
    weights = kept if ids is None else np.bincount(ids, kept, len(logits))
    np.testing.assert_allclose(weights / weights.sum(), expected, atol=1e-5)


def test_draws_follow_the_weights():
    shares = {3: 0.1, 200: 0.2, 256: 0.3, 599: 0.4}  # Across groups, the last one short.
    weights = np.zeros(600, np.float32)
    weights[list(shares)] = list(shares.values())
    noises = np.random.default_rng(0).standard_exponential((20_000, noise_size(600)))
    drawn, ids = [race(None, weights, noise) for noise in noises], np.flatnonzero(weights)
    assert [race(ids, weights[ids], noise) for noise in noises[:500]] == drawn[:500]
    counts = np.bincount(drawn, minlength=600)
    np.testing.assert_allclose(counts / 20_000, weights, atol=0.01)
    assert set(np.flatnonzero(counts)) == set(shares)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_p": 0.9},
        {"temperature": 0},
        {"frequency_penalty": 1, "repetition_penalty": 1.2, "penalty_window": 3},
    ],
    ids=str,
)
def test_a_guess_from_the_true_logits_is_the_later_pick_and_changes_none(options):
    plain, guessing = (Sampler(Sampling(seed=3, **options), [1, 2], 1000) for _ in range(2))
    picks = [pick(plain, random_logits(step % 2)) for step in range(40)]
    guesses = [guess(guessing, random_logits(step % 2), picks[:step]) for step in range(20)]
    assert [pick(guessing, random_logits(step % 2)) for step in range(40)] == picks
    assert [own.token for own in guesses] == picks[:20]
    assert all(0 < own.probability < 1 for own in guesses)


def test_a_seed_survives_rounding_noise_in_the_logits():
    first, second = (Sampler(Sampling(seed=-7), [], 50_000) for _ in range(2))
    for step in range(500):
        logits = random_logits(step, 50_000) / 3
        noise = random_logits(step + 500, 50_000) * 1e-5
        assert pick(first, logits + noise) == pick(second, logits)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 0, 0, 0]),
        ({"presence_penalty": 1.5}, [0, 1, 0, 0]),
        ({"frequency_penalty": 0.6}, [0, 0, 1, 0]),
        ({"repetition_penalty": 3}, [1, 2, 0, 0]),  # Only this one counts the prompt.
        ({"logit_bias": {0: -100, 2: 1.5}}, [2, 2, 2, 2]),
    ],
)
def test_penalties_and_bias(options, expected):
    sampler = Sampler(Sampling(temperature=0, **options), [0], 3)
    assert [pick(sampler, [4, 3, 2]) for _ in expected] == expected


def test_repetition_penalty_lowers_negative_logits_too():
    sampler = Sampler(Sampling(temperature=0, repetition_penalty=2), [0], 3)
    assert pick(sampler, [-2, -3]) == 1


def test_best_ids_are_ordered_and_skip_the_forbidden():
    assert best_ids(np.array([1, -np.inf, 3, 2], np.float32), 20) == [2, 3, 0]


@pytest.mark.parametrize(
    ("window", "expected"), [(None, [2, 3, 0, 0]), (1, [0, 1, 0, 1]), (2, [2, 0, 1, 2])]
)
def test_a_penalty_forgets_what_is_past_its_window(window, expected):
    sampler = Sampler(Sampling(0, repetition_penalty=9, penalty_window=window), [0, 1], 4)
    assert [pick(sampler, [4, 3, 2, 1]) for _ in range(4)] == expected
