"""Drafters that read hidden states equal their references, and change no reply."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from constraints.specs import Output
from engines.errors import LoadError, UnsupportedModelError
from engines.generation.proposer import DraftQuery
from engines.generation.sampler import Sampler
from engines.generation.sampling import in_whole_groups
from engines.generation.scheduler import Job
from engines.memory import Memory
from engines.native.drafter.runner import NativeDrafter
from engines.native.program import Program
from engines.options import ModelSpec
from engines.sampling_params import Sampling
from engines.types import GenerationRequest, Span
from tests import tiny
from tests.constraints.test_json_schema import BY_THE_VALIDATOR
from tests.engines.native.common import NATIVE, TOKENS, slow_unless
from tests.engines.native.drafters import PAIRS, DFlash, Eagle3, Mtp
from tests.runners import loaded, open_runner, prepared, requests, together

DRAFT, OTHER = [7, 8, 9], TOKENS[:128] + TOKENS[300:309]
CLOSE = 0.005
each_pair = pytest.mark.parametrize(
    "name", [slow_unless(name == "mtp", name, name=name) for name in PAIRS]
)


@pytest.fixture(scope="module")
def pair_of(tmp_path_factory):
    made = {}
    return lambda name: (
        made.get(name) or made.setdefault(name, PAIRS[name](tmp_path_factory.mktemp("pair")))
    )


def guessed(runner, texts):
    """For each slot's text, the logits after it and after each of the draft's tokens."""
    slots = {Job(text): slot for slot, text in texts.items()}
    assert runner.drafter.begin(slots, is_alone=False) == [*slots]
    allowed = in_whole_groups(np.ones(runner.vocab_size, np.bool_), runner.vocab_size)
    draw, rows = Sampler(Sampling(0), [], runner.vocab_size).draw([], allowed), []
    for depth in range(len(DRAFT) + 1):
        samples = runner.drafter.propose([DraftQuery(job, DRAFT[:depth], draw) for job in slots])
        assert [own.token for own in samples] == [own.logits.argmax() for own in samples]
        rows.append([own.logits.copy() for own in samples])
    return zip(texts.values(), np.swapaxes(rows, 0, 1), strict=True)


def guesses_through_reuse_and_roll_back(runner):
    runner.forward([Span(0, 0, TOKENS[:3], 1)])
    yield from guessed(runner, {0: TOKENS[:4]})
    runner.forward([Span(0, 3, TOKENS[3:126], 0)])
    # Of five drafts, which cross the end of a page, three are right.
    runner.forward([Span(0, 126, [*TOKENS[126:130], 5, 6], 6, drafted=5)])
    yield from guessed(runner, {0: TOKENS[:131]})
    runner.cache.copy(0, 2, 128)
    runner.forward([Span(2, 128, OTHER[128:-1], 1), Span(0, 130, TOKENS[130:131], 1)])
    yield from guessed(runner, {0: TOKENS[:132], 2: OTHER})


def error(exact, ours):
    known = np.isfinite(exact)
    assert (ours[~known] < -1e6).all()
    return (ours - exact)[known].std() / exact[known].std()


def errors_of(pair, found, **faults):
    return np.array([error(pair.logits(text, DRAFT, **faults), ours) for text, ours in found])


def assert_equals_reference(pair, runner):
    found = [*guesses_through_reuse_and_roll_back(runner)]
    assert errors_of(pair, found).max() < CLOSE
    for fault in ({"rows_back": 1}, {"rows_back": -1}, {"later": 1}, {"later": -1}):
        assert errors_of(pair, found, **fault).max() > 2 * CLOSE


@each_pair
@pytest.mark.usefixtures("no_rounding")
@pytest.mark.slow
def test_its_logits_are_its_references_and_not_those_of_another_row_or_position(
    name, pair_of, tmp_path
):
    pair = pair_of(name)
    assert_equals_reference(
        pair, open_runner(pair.folder, **NATIVE | pair.options, cache_dir=tmp_path)
    )


@each_pair
@pytest.mark.slow
def test_it_is_close_with_the_default_arithmetic_too(name, pair_of):
    runner = open_runner((pair := pair_of(name)).folder, **NATIVE | pair.options)
    assert errors_of(pair, guesses_through_reuse_and_roll_back(runner)).max() < 0.15


@each_pair
def test_right_or_wrong_it_changes_no_reply_in_a_crowd_or_under_a_schema(
    name, pair_of, monkeypatch
):
    def replies(**options):
        with loaded(pair.folder, **NATIVE | pair.options | options) as model:
            form = model.compiler.compile(Output("json", BY_THE_VALIDATOR[0][0]))
            formed = GenerationRequest((5, 6), Sampling(seed=2), max_tokens=60, form=form)
            asked = [replace(own, owner=str(n % 2)) for n, own in enumerate([*requests(4), formed])]
            found = together([(model, own) for own in asked])
            found += together([(model, replace(asked[1], owner="alone"))])
            tallies = model.engine.drafts and model.engine.drafts.tallies
        texts = [[*r.prompt, *own] for r, (own, _) in zip(asked, found, strict=False)]
        return texts, found[-1][0], tallies

    def mostly_right(drafter, asks):
        sizes.append(len(asks))
        for (job, draft, _), sample in zip(asks, samples := propose(drafter, asks), strict=True):
            known = [*job.tokens, *draft]
            for text in (text for text in expected if text[:-1][: len(known)] == known):
                sample.token = text[len(known)] if len(known) % 9 else sample.token
                sample.probability = 0.95
        return samples

    pair, propose, sizes = pair_of(name), NativeDrafter.propose, []
    expected, alone, _ = replies(drafting=False)
    monkeypatch.setattr(NativeDrafter, "propose", mostly_right)
    monkeypatch.setattr(NativeDrafter, "cost", lambda *_: 0.02)  # It is as large as a tiny model.
    monkeypatch.setattr(Program, "token_cost", lambda *_: 0.1)
    *found, tallies = replies()
    assert found == [expected, alone]
    source, drafted, accepted = tallies[-1]
    assert name.startswith(source) and drafted > accepted > 30 and max(sizes) > 1


def test_one_that_is_always_wrong_is_seldom_asked(pair_of, monkeypatch):
    def wrong(drafter, asks):
        for sample in (samples := propose(drafter, asks)):
            sample.token = 1
        calls.append(asks)
        return samples

    propose, calls = NativeDrafter.propose, []
    monkeypatch.setattr(NativeDrafter, "propose", wrong)
    monkeypatch.setattr(NativeDrafter, "cost", lambda *_: 0.1)
    sampling = Sampling(seed=1, logit_bias={tiny.END: -100, 1: -100})
    with loaded(pair_of("mtp").folder, **NATIVE) as model:
        together([(model, GenerationRequest((5, 6), sampling, max_tokens=400))])
    assert 5 < len(calls) < 40


@pytest.mark.slow
@pytest.mark.usefixtures("no_rounding")
def test_with_many_tokens_the_likely_ones_get_the_models_own_logits(tmp_path):
    pair = Mtp(tmp_path, vocab_size=40_000)
    runner = open_runner(pair.folder, **NATIVE)
    runner.forward([Span(0, 0, TOKENS[:9], 1)])
    [(text, ours)] = guessed(runner, {0: TOKENS[:10]})
    exact = pair.logits(text, DRAFT)
    best = [np.take_along_axis(own, exact.argsort()[:, -10:], 1) for own in (ours, exact)]
    assert np.quantile(abs(best[0] - best[1]), 0.9) < 0.15 * exact.std() < np.std(ours - exact)
    assert np.std(ours - exact) < 0.45 * exact.std()


def test_a_model_runs_without_its_own_drafter_if_that_is_broken_or_gone(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tokenmill")
    tensors = load_file(file := Mtp(tmp_path).folder / "model.safetensors")
    for lost, warnings in [("mtp.fc", 1), ("mtp.", 0)]:
        caplog.clear()
        save_file({k: v for k, v in tensors.items() if not k.startswith(lost)}, file)
        assert open_runner(file.parent, **NATIVE).drafter is None
        assert caplog.text.count("without its drafter: its weights lack") == warnings


def test_its_memory_is_planned_and_never_costs_the_model_its_place(pair_of):
    folder = pair_of("mtp").folder
    plain, drafted = (prepared(folder, **NATIVE, drafting=on)[0].sizing for on in (False, True))
    assert (plain.plan.drafter, drafted.plan.drafter) == (None, "mtp")
    assert drafted.footprint.weights > plain.footprint.weights
    choice, opener = prepared(folder, Memory(plain.footprint.total), **NATIVE)
    assert (choice.sizing.footprint.total, opener(64).drafter) == (plain.footprint.total, None)


@pytest.mark.slow
def test_each_drafter_of_a_model_keeps_its_conversion(tmp_path):
    first = Eagle3(tmp_path)
    second = ModelSpec("other", DFlash(tmp_path / "other").draft, tmp_path)
    manifests = []
    for options in (first.options, {"draft": second}) * 2:
        prepared(first.folder, **NATIVE | options)
        found = first.folder.glob("converted/native/*/*/manifest.json")
        manifests.append({file: file.stat().st_mtime_ns for file in found})
    assert len(manifests[1]) == 3 and manifests[1] == manifests[3]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mtp", "eagle3", "dflash"])
def test_replies_that_push_each_other_out_of_a_full_cache_stay_the_same(name, pair_of, monkeypatch):
    monkeypatch.setattr(NativeDrafter, "cost", lambda *_: 0)
    pair, replies = pair_of(name), []
    size = prepared(pair.folder, **NATIVE | pair.options)[0].sizing.footprint.cache
    for drafting in (False, True):
        options = NATIVE | pair.options | {"drafting": drafting}
        with loaded(pair.folder, Memory(cache_limit=size * 5 // 4), **options) as model:
            replies.append([own for own, _ in together([(model, r) for r in requests(8)])])
    assert replies[0] == replies[1]


def test_a_drafter_is_refused_by_itself_and_for_another_model(tmp_path):
    pair = Eagle3(tmp_path)
    with pytest.raises(UnsupportedModelError, match="Give it as that one's `draft`"):
        prepared(pair.draft, **NATIVE)
    with pytest.raises(
        UnsupportedModelError, match=r"only the native engine reads drafters .* remove `draft`"
    ):
        prepared(pair.folder, engine="torch", **pair.options)
    tiny.edit_json(pair.draft / "config.json", target_hidden_size=96)
    with pytest.raises(
        LoadError, match=r"drafter as a draft: .* hidden size is 96, not 64.* remove `draft`"
    ):
        prepared(pair.folder, **NATIVE | pair.options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["markov_head.markov_w1.weight", "layers.0.attention_conv.base_kernel"]
)
def test_dspark_and_dflash_2_are_refused_by_a_tensor_of_their_own(name, tmp_path):
    file = (pair := DFlash(tmp_path)).draft / "model.safetensors"
    save_file(load_file(file) | {name: np.ones((4, 64), np.float32)}, file)
    with pytest.raises(LoadError, match=name):
        prepared(pair.folder, **NATIVE | pair.options)
