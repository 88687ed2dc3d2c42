"""Tokens drawn by torch, against those that NumPy draws from the same logits and noise."""

import random

import numpy as np
import pytest
import torch

from engines.generation.sampling import Draw, Query, answer, in_whole_groups, noise_size
from engines.sampling_params import Sampling
from engines.torch.drawing import draw_rows
from tests.engines.torch.devices import ON_CUDA

pytestmark = pytest.mark.parametrize("device", ["cpu", ON_CUDA])
SIZE = 5000


def random_draw(seed):
    """Its ids, masks and noise are for a larger vocabulary, as a draft model's are."""
    pick, rng, known = random.Random(seed).choice, np.random.default_rng(seed), SIZE + 600
    sampling = Sampling(
        temperature=pick([0, 0.3, 1, 2]),
        top_k=pick([0, 0, 1, 40, 10**6]),
        top_p=pick([1, 1, 0.9, 0.2, 1e-9]),
        min_p=pick([0, 0, 0.05, 1]),
        repetition_penalty=pick([0.5, 1.7]),
    )
    noise = rng.standard_exponential(noise_size(known), np.float32)
    biased = np.sort(rng.integers(known, size=pick([0, 900]), dtype=np.int32))
    return Draw(
        sampling,
        noise if sampling.temperature else None,
        in_whole_groups(rng.random(known) < pick([1, 0.5, 0.003]), known),
        np.unique(rng.integers(known, size=pick([0, 2000]), dtype=np.int32)),
        biased,
        rng.normal(0, 3, len(biased)).astype(np.float32),
    )


@pytest.mark.parametrize("count", [1, 16])
def test_tokens_probabilities_and_logits_are_numpys(device, count):
    for turn in range(160 // count):
        # In bf16, as a model gives them, so that many tie.
        drawn = np.random.default_rng(turn).normal(0, 3, (count + 2, SIZE))
        logits = torch.tensor(drawn).bfloat16().float().numpy()
        rows, ours = range(count, 0, -1), torch.tensor(logits, device=device)
        draws = [random_draw(turn * count + row) for row in rows]
        found = draw_rows(ours, rows, draws).tolist()
        for row, draw, own in zip(rows, draws, found, strict=True):
            exact = answer(Query(row, draw, wants_probability=True), logits[row])
            assert own == [True, exact.token, pytest.approx(exact.probability, rel=1e-3)]
        np.testing.assert_allclose(ours.cpu(), logits, atol=1e-5)


def test_a_row_that_is_spoilt_or_wholly_masked_leaves_the_others_alone(device):
    logits = np.random.default_rng(0).normal(0, 3, (4, SIZE)).astype(np.float32)
    logits[0], logits[1, 7] = np.nan, np.inf
    draw = next(own for own in map(random_draw, range(9)) if own.noise is not None)
    draws = [draw, draw, draw._replace(allowed=draw.allowed & False), draw]
    found = draw_rows(torch.tensor(logits, device=device), range(4), draws).tolist()
    assert [own[0] for own in found] == [False, False, True, True]
    assert found[2][1:] == [0, 0]
    assert found[3][1] == answer(Query(3, draw), logits[3]).token
