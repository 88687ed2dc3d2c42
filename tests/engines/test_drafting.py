"""Drafts change how many passes a reply takes, and nothing else."""

import asyncio
from dataclasses import replace

import pytest

from constraints.specs import Output
from engines.generation.guesses import History
from engines.generation.pace import DraftCost
from engines.generation.speculator import Speculator
from engines.memory import Memory
from engines.native.runner import NativeRunner
from engines.sampling_params import Sampling
from engines.types import LONGEST_DRAFT, GenerationRequest
from tests import tiny
from tests.constraints.test_json_schema import BY_THE_MASK, BY_THE_VALIDATOR
from tests.engines.test_engine import KINDS
from tests.forms import Bench
from tests.runners import NEVER_END, loaded, requests, together


class Alone(Speculator):
    """With no other reply before it or beside it."""

    def __init__(self, prompt, prediction, pieces):
        super().__init__(prompt, prediction, pieces, History())

    def draft(self, *arguments, ask=None):
        questions, answer = super().draft(*arguments), None
        try:
            while True:
                answer = ask(*questions.send(answer)) if ask else next(questions)
        except StopIteration as end:
            return end.value


@pytest.fixture
def passes(monkeypatch):
    batches, step = [], NativeRunner.step
    monkeypatch.setattr(
        NativeRunner, "step", lambda r, b, *a, **k: batches.append(b) or step(r, b, *a, **k)
    )
    return batches


@pytest.fixture
def with_and_without(tiny_folder, cache_dir, passes):
    """The replies, which must be equal, and how many times fewer passes drafts took."""

    def run(make_requests, **options):
        replies, counts = [], []
        for drafting in (False, True):
            passes.clear()
            with loaded(
                tiny_folder, dtype="q8", cache_dir=cache_dir, drafting=drafting, **options
            ) as model:
                answers = together([(model, request) for request in make_requests(model)])
            replies.append(
                [str(a) if isinstance(a, Exception) else (a[0], a[1].reason) for a in answers]
            )
            counts.append(len(passes))
        assert replies[0] == replies[1]
        return [reply[0] for reply in replies[0]], counts[0] / counts[1]

    return run


def test_repetitive_replies_with_penalties_in_a_full_cache(with_and_without):
    def repetitive(_):
        for n, request in enumerate(requests(8)):
            bias = NEVER_END | {50: 9 + n, 51: 8}
            sampling = replace(request.sampling, logit_bias=bias, frequency_penalty=0.02)
            yield replace(request, sampling=sampling)

    _, gain = with_and_without(
        repetitive, memory=Memory(cache_limit=512 * KINDS["native"].token_bytes)
    )
    assert gain > 1.5


def test_constrained_replies_also_when_taken_back(with_and_without):
    def constrained(model):
        for seed, (schema, _, _) in enumerate(BY_THE_MASK + BY_THE_VALIDATOR):
            form = model.compiler.compile(Output("json", schema))
            yield GenerationRequest((5, 6), Sampling(seed=seed), max_tokens=60, form=form)

    _, gain = with_and_without(constrained, max_sequences=1)
    assert gain > 1.1


def test_forced_text_takes_few_passes_and_ends_at_a_stop_or_the_limit(with_and_without):
    def forced(model):
        form = model.compiler.compile(Output("choice", ["0123456789" * 2 + "!" + "9876543210" * 9]))
        whole = GenerationRequest((5, 6), form=form)
        return [whole, replace(whole, stops=("!",)), replace(whole, max_tokens=7)]

    replies, gain = with_and_without(forced)
    assert len(replies[0]) > len(replies[1]) > len(replies[2]) == 7
    assert gain > 10


def test_drafted_rows_get_their_own_logprobs_and_may_end_from_the_same_token_on(
    tiny_folder, cache_dir
):
    async def run(model, request):
        deltas = [delta async for delta in model.engine.submit(request)]
        return [token for delta in deltas for token in delta.sampled], len(deltas)

    sampling = Sampling(seed=1, repetition_penalty=1.5, logit_bias={tiny.END: 100})
    request = GenerationRequest((5, 6), sampling, min_tokens=40, top_logprobs=3)
    with loaded(tiny_folder, dtype="q8", cache_dir=cache_dir) as model:
        plain, steps = asyncio.run(run(model, request))
        prediction = (*(token.id for token in plain[:-1]), 7, 8, 9)
        drafted, fewer = asyncio.run(run(model, replace(request, prediction=prediction)))
    assert (drafted, len(plain)) == (plain, 41)
    assert fewer < steps * 0.8


def test_a_prediction_is_picked_up_again_after_a_difference(with_and_without):
    request = GenerationRequest((5, 6), Sampling(seed=1, logit_bias=NEVER_END), max_tokens=200)
    [reply], _ = with_and_without(lambda _: [request])
    prediction = (*reply[:50], 7, 8, 9, *reply[50:120], *reply[130:])
    _, gain = with_and_without(lambda _: [replace(request, prediction=prediction)])
    assert gain > 3


def test_an_earlier_reply_drafts_for_its_own_key_alone(tiny_folder, cache_dir, passes):
    request = GenerationRequest((5, 6), Sampling(seed=1, logit_bias=NEVER_END), max_tokens=150)
    replies, counts = [], []
    with loaded(tiny_folder, dtype="q8", cache_dir=cache_dir) as model:
        for owner in "aba":
            assert not model.engine.drafts.tallies[3].drafted
            passes.clear()
            replies += together([(model, replace(request, owner=owner))])
            counts.append(len(passes))
        source, drafted, accepted = model.engine.drafts.tallies[3]
    assert replies[0][0] == replies[1][0] == replies[2][0]
    assert counts[2] < min(counts[:2]) / 3
    assert (source, drafted >= accepted > 100) == ("history", True)


def test_a_history_keeps_only_its_end():
    history = History()
    for reply in "abc":
        history.add(reply * 20_000, history.acceptance)
    assert history.text == "b" * 12_768 + "c" * 20_000


def test_drafting_backs_off_where_it_is_wrong_and_returns_where_it_is_right():
    drafter, drafted = Alone([1, 2, 3, 1], (), []), []
    for token in [t for n in range(100, 200) for t in (n, 1)] + [*range(10)] * 20:
        drafted.append(len(drafter.draft(100, DraftCost(0.2).least_chance(1), None)))
        drafter.note(token)
    assert sum(drafted[:200]) < 5
    assert drafted[-1] == LONGEST_DRAFT


def test_a_fair_guess_is_tried_alone_but_not_in_a_crowd():
    drafter = Alone([1, 2, 3, 4, 9, 1, 2], (), [])
    assert drafter.draft(1, DraftCost(0.2).least_chance(1), None) == [3]
    assert drafter.draft(1, DraftCost(0.2).least_chance(8), None) == []


def test_within_a_string_it_drafts_without_masks_and_still_keeps_to_the_grammar(monkeypatch):
    bench = Bench(tiny.byte_level_tokenizer())
    grammar = bench.compiler.compile(Output("regex", "[^z]*;0123")).constraint.grammar
    a, b, c, z, end = map(bench.tokenizer.token_to_id, "abcz;")
    drafter, masks, mask = Alone([a, b, c, z], (), bench.vocabulary.pieces), [], grammar.mask
    monkeypatch.setattr(grammar, "mask", lambda: masks.append(1) or mask())

    def draft_after(token):
        drafter.note_mask(mask())
        drafter.note(token)
        grammar.advance(token)
        return drafter.draft(9, 0, grammar)

    assert (draft_after(a), masks) == ([b, c], [])
    draft_after(end)
    assert masks


def test_what_was_taken_back_is_not_guessed_from():
    drafter = Alone([1, 2, 3, 7, 8, 9, 1, 2], (), [])
    for token in (7, 8):
        drafter.note(token)
    drafter.forget(2)
    assert drafter.draft(1, 0.1, None) == [3]


@pytest.mark.parametrize("true_cost", [0.06, 0.4])
def test_the_cost_of_a_draft_is_learnt_despite_slow_steps_and_forgotten_unused(true_cost):
    cost = DraftCost(0.2)
    for step in range(60):
        drafted, slowdown = step % 4, 5 if step % 7 == 0 else 1
        cost.record(drafted, 0.03 * (1 + true_cost * drafted) * slowdown)
    assert cost.least_chance(1) == pytest.approx(true_cost)
    for _ in range(200):
        cost.record(0, 0.03)
    assert cost.least_chance(1) == 0.2


@pytest.mark.parametrize(
    ("sampled", "taken_back", "kept"),
    [([2, 3], 1, 1), ([2, 3, 9], 2, 1), ([2, 9], 1, 1), ([2], 5, 0)],
)
def test_a_guess_that_a_constraint_takes_back_was_not_accepted(sampled, taken_back, kept):
    speculator = Alone([1, 2, 3, 4, 5] * 9 + [1], [], [b"a"] * 10)
    speculator.begin_check(len(speculator.draft(2, 0, None)))
    for token in sampled:
        speculator.note(token)
    speculator.forget(taken_back)
    assert (len(speculator.checked), speculator.accepted) == (2, kept)
