"""The compiled sampler against NumPy's, and a step that ends in it."""

import time
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from engines.generation.sampler import Sampler
from engines.generation.sampling import Query, Ranking, answer, in_whole_groups
from engines.native.guard.sampling import are_alike, check_sampling, compiled_answers
from engines.native.sampling.kernel import SamplingStage
from engines.native.sampling.stage import KEPT_ROWS
from engines.native.targets.host import host_targets
from engines.native.threads.pool import shared_pool
from engines.sampling_params import Sampling
from engines.types import Span
from tests.engines.native.common import NATIVE, TOKENS
from tests.runners import open_runner

TARGET = host_targets()[0]
SAMPLINGS = st.builds(
    Sampling,
    temperature=st.sampled_from([0, 2e-5, 0.3, 1.0, 2.0]),
    top_k=st.sampled_from([0, 0, 1, 7, 300, 10**30]),
    top_p=st.sampled_from([0.0, 0.4, 0.9, 1.0]),
    min_p=st.sampled_from([0.0, 0.0, 0.02, 1.0]),
    frequency_penalty=st.sampled_from([0, -0.5]),
    repetition_penalty=st.sampled_from([1, 1.3]),
    logit_bias=st.sampled_from([{}, {2: 9, 0: -100}]),
    seed=st.integers(0, 1000),
)


def compiled(queries, logits, threads=1):
    return compiled_answers(queries, logits, TARGET, shared_pool(TARGET), threads)


def query(row, sampling, size, mask=None, most=None, history=()):
    allowed = in_whole_groups(np.ones(size, bool) if mask is None else mask, size)
    draw = Sampler(sampling, history[:9], size).draw(history[9:], allowed)
    return Query(row, draw, None if most is None else Ranking(most, allowed), True)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    sampling=SAMPLINGS,
    size=st.sampled_from([3, 256, 2048, 4099]),
    allowed_share=st.sampled_from([0, 0.002, 0.5, 1]),
    most=st.sampled_from([None, 0, 1, 20]),
)
def test_it_equals_numpy(sampling, size, allowed_share, most):
    rng = np.random.default_rng(sampling.seed)
    logits = rng.normal(-5, 3, (1, size)).astype(np.float32)
    history = rng.choice(np.argsort(-logits[0])[:30], 25).tolist()
    asked = query(0, sampling, size, rng.random(size) < allowed_share, most, history)
    [ours] = compiled([asked], logits)
    assert are_alike(ours, answer(asked, logits[0]))


@pytest.mark.parametrize("options", [{"temperature": 0}, {"top_k": 2}, {"top_p": 0.1}], ids=str)
def test_tokens_that_tie_stay_together_and_the_first_is_the_best(options):
    logits = np.zeros((40, 5000), np.float32)
    logits[:, [300, 2500, 2501, 4999]] = 20
    samples = compiled([query(n, Sampling(seed=n, **options), 5000) for n in range(40)], logits)
    expected = {300} if "temperature" in options else {300, 2500, 2501, 4999}
    assert {sample.token for sample in samples} == expected


def test_no_answer_depends_on_the_threads_or_on_its_neighbours():
    size, rng = 150_001, np.random.default_rng(0)
    logits = rng.normal(0, [[0.1], [4], [1], [4], [4]], (5, size)).astype(np.float32)
    logits[3, 70_000], logits[4, 0] = np.inf, np.nan
    queries = [query(n, Sampling(top_p=0.9, seed=n), size, most=5) for n in range(5)]

    def facts(sample):
        return sample.is_finite and (
            sample.token,
            sample.probability,
            sample.log_total,
            sample.best,
        )

    together = [*map(facts, compiled(queries, logits, threads=4))]
    assert together == [facts(*compiled([own], logits)) for own in queries]
    assert [own and own[0] for own in together] == [
        *(answer(queries[n], logits[n]).token for n in range(3)),
        *(False, False),
    ]


@pytest.mark.parametrize("target", host_targets()[1:], ids=lambda target: target.name)
@pytest.mark.slow
def test_every_target_passes_the_guard(target):
    assert check_sampling(SamplingStage(), target)


@pytest.mark.parametrize("rows", [3, KEPT_ROWS + 1])
def test_a_step_samples_from_the_logits_of_a_pass_however_late_it_is_asked(tiny_folder, rows):
    runner = open_runner(tiny_folder, **NATIVE | {"threads": 2})
    batch = [Span(0, 0, TOKENS[:50], 1), Span(1, 0, TOKENS[:rows], rows)]
    logits = runner.forward(batch)
    queries = [query(n, Sampling(seed=n), runner.vocab_size, most=2) for n in range(1 + rows)]
    samples, _ = runner.step(batch, lambda: time.sleep(0.05) or queries)
    np.testing.assert_array_equal([sample.logits for sample in samples], logits)
    assert all(map(are_alike, samples, map(answer, queries, logits)))


def test_a_step_outlives_a_caller_that_fails_or_asks_for_too_little(tiny_folder):
    runner = open_runner(tiny_folder, **NATIVE | {"threads": 2})
    batch, asked = [Span(0, 0, TOKENS[:9], 1)], query(0, Sampling(0), runner.vocab_size)
    with pytest.raises(ZeroDivisionError):
        runner.step(batch, lambda: time.sleep(0.05) or 1 / 0)
    with pytest.raises(IndexError):
        runner.step(batch, lambda: [query(0, Sampling(0), 5)])
    [sample], _ = runner.step(batch, lambda: [asked])
    assert sample.token == runner.forward(batch).argmax()


def test_a_step_that_is_broken_off_at_any_point_leaves_later_ones_right(tiny_folder):
    runner, batch = open_runner(tiny_folder, **NATIVE), [Span(0, 0, TOKENS[:200], 1)]
    expected = runner.forward(batch)
    for pause in np.linspace(0, 0.003, 30):
        with pytest.raises(ZeroDivisionError):
            runner.step(batch, lambda pause=pause: time.sleep(pause) or 1 / 0)
        np.testing.assert_array_equal(runner.forward(batch), expected)


def test_a_replys_next_page_is_mapped_during_the_pass_before_and_goes_with_its_slot(
    tiny_folder, monkeypatch
):
    runner, blocks = open_runner(tiny_folder, **NATIVE), []
    new_block = runner.cache.new_block

    def noted(kind, **options):
        blocks.append(weakref.ref(block := new_block(kind, **options)))
        return block

    monkeypatch.setattr(runner.cache, "new_block", noted)
    counts = []
    for start, count in [(0, 63), (63, 1), (64, 1), (65, 63)]:
        runner.step([Span(0, start, [5] * count, 1)], list)
        counts.append(len(blocks))
    runner.cache.trim(0, 0)
    assert counts == [1, 2, 2, 3]
    assert not any(block() for block in blocks)


@pytest.mark.parametrize("logit_rows", [0, 1])
@pytest.mark.usefixtures("least_rounding")
def test_hidden_rows_are_transformers_for_every_token(tiny_folder, logit_rows):
    runner, model = (
        open_runner(tiny_folder, **NATIVE),
        AutoModelForCausalLM.from_pretrained(tiny_folder),
    )
    model.model.norm = torch.nn.Identity()
    layers, texts = (4, 0, 2), (TOKENS[:9], TOKENS[20:25])
    with torch.no_grad():
        states = [model(torch.tensor([t]), output_hidden_states=True).hidden_states for t in texts]
    exact = np.array([np.concatenate([own[layer][0] for own in states]) for layer in layers])
    batch = [Span(slot, 0, text, logit_rows) for slot, text in enumerate(texts)]
    _, hidden = runner.step(batch, list, layers)
    assert (np.linalg.norm(hidden - exact, axis=2) < 0.05 * np.linalg.norm(exact, axis=2)).all()
    with pytest.raises(IndexError):
        runner.step(batch, list, (5,))
