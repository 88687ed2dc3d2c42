"""A draft model changes how many passes a reply takes, and nothing else."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest

from constraints.specs import Output
from engines.errors import LoadError
from engines.generation.draft_model import DraftModel
from engines.generation.speculator import ProposerLimits
from engines.native.runner import NativeRunner
from engines.options import ModelSpec
from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from tests import tiny
from tests.constraints.test_json_schema import BY_THE_VALIDATOR
from tests.engines.native.families import save, stated
from tests.engines.test_drafting import Alone
from tests.runners import NEVER_END, loaded, prepared, requests, together

PROMPT = tuple(range(3, 290)) * 2


@pytest.fixture
def passes(monkeypatch):
    """By whether they are the draft's. Tiny models all take as long, so its cost is set."""
    counts, step = Counter(), NativeRunner.step

    def counted(runner, *more, **named):
        counts["draft" if runner.cache.slots == 1 else "large"] += 1
        return step(runner, *more, **named)

    monkeypatch.setattr(NativeRunner, "step", counted)
    monkeypatch.setattr(DraftModel, "cost", lambda *_: 0.05)
    return counts


@pytest.fixture
def options(cache_dir):
    return lambda draft: {
        "dtype": "q8",
        "cache_dir": cache_dir,
        "draft": draft and ModelSpec("small", draft, cache_dir, kv_cache_dtype="fp16"),
    }


def one_by_one(model):
    form = model.compiler.compile(Output("json", BY_THE_VALIDATOR[0][0]))
    asked = [
        GenerationRequest(PROMPT[:40], Sampling(0, logit_bias=NEVER_END), max_tokens=60),
        GenerationRequest(PROMPT[:9], Sampling(top_p=0.9, seed=1, logit_bias=NEVER_END), 300),
        GenerationRequest((5, 6), Sampling(seed=2), max_tokens=60, form=form),
        GenerationRequest(PROMPT, Sampling(seed=3, logit_bias=NEVER_END), max_tokens=40),
    ]
    return [together([(model, request)])[0][0] for request in asked]


@pytest.mark.slow
def test_a_good_draft_saves_passes_and_none_changes_a_reply(tiny_folder, tmp_path, options, passes):
    # A hybrid, with other padding, whose context the replies outgrow.
    save(tmp_path, "LFM2", stated("LFM2") | {"vocab_size": 320, "max_position_embeddings": 200})
    replies, counts = [], []
    for draft in (None, tiny_folder, tmp_path):
        passes.clear()
        with loaded(tiny_folder, **options(draft)) as model:
            replies.append(one_by_one(model))
        counts.append(passes.copy())
    assert replies[0] == replies[1] == replies[2]
    without, good, bad = counts
    assert good["large"] < without["large"] / 2
    assert bad["draft"] > 0


def test_a_short_reply_to_a_long_prompt_reads_nothing_and_a_failure_ends_none(
    tiny_folder, options, passes, monkeypatch, caplog
):
    short = GenerationRequest(PROMPT, Sampling(seed=1, logit_bias=NEVER_END), max_tokens=5)
    with loaded(tiny_folder, **options(tiny_folder)) as model:
        together([(model, short)])
        assert not passes["draft"]
        monkeypatch.setattr(DraftModel, "_sample_after", lambda *_: 1 / 0)
        [(_, finish)] = together([(model, replace(short, max_tokens=40))])
    assert finish.completion_tokens == 40
    assert caplog.text.count("A draft model failed") == 1


def test_it_stands_aside_in_a_crowd(tiny_folder, options, passes):
    with loaded(tiny_folder, **options(tiny_folder)) as model:
        together([(model, replace(r, prompt=(5, 6), max_tokens=100)) for r in requests(6)])
    assert passes["draft"] < passes["large"] / 4


def test_a_drafts_length_follows_how_often_the_model_is_right():
    def lengths(is_right):
        drafter = Alone([1], (), [])
        for token in range(10, 70):

            def ask(draft, allowed, token=token):
                return (token + len(draft) if is_right else 5), 0.7

            yield len(drafter.draft(20, 0.1, None, ProposerLimits(lambda _: 0.1), ask=ask))
            drafter.note(token)

    right, wrong = list(lengths(True)), list(lengths(False))
    assert 2 <= right[0] < right[-1] / 2
    assert sum(wrong[20:]) < 15


def test_a_model_that_has_stood_aside_comes_back_once_it_is_right():
    drafter, lengths = Alone([1], (), []), []
    for token in range(10, 500):

        def ask(draft, allowed, token=token):
            return (token + len(draft) if token > 200 else 5), 0.7

        lengths.append(len(drafter.draft(20, 0.3, None, ProposerLimits(lambda _: 0.2), ask=ask)))
        drafter.note(token)
    assert sum(lengths[20:190]) < 4 and min(lengths[-50:]) > 1


def test_its_memory_is_planned_and_another_tokenizer_is_refused(tiny_folder, tmp_path, options):
    alone, both = (prepared(tiny_folder, **options(d))[0].sizing for d in (None, tiny_folder))
    assert both.footprint.weights > 2 * alone.footprint.weights
    other = shutil.copytree(tiny_folder, tmp_path / "other")
    tiny.save_tokenizer(other, tiny.sentencepiece_tokenizer)
    with pytest.raises(LoadError, match=r"small as a draft: its token 3 .* same tokenizer"):
        prepared(tiny_folder, **options(other))
    with pytest.raises(LoadError, match=r"as a draft: there is no folder"):
        prepared(tiny_folder, **options(tmp_path / "absent"))
