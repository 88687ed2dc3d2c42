"""A recurrent state behind the engine: what is reused, and that no reuse changes a reply."""

import json
import random
from dataclasses import replace

import pytest

from constraints.specs import Output
from engines.generation.sequence import Sequence
from engines.memory import Memory
from engines.native.runner import NativeRunner
from engines.sampling_params import Sampling
from engines.types import GenerationRequest
from tests import tiny
from tests.engines.native.common import NATIVE, logits_of
from tests.engines.native.families import save, stated
from tests.engines.native.test_pages import TEXT, asking
from tests.runners import loaded, open_runner, requests, together

END, THINK = (tiny.END,), (7, 8)
SYSTEM = TEXT[:700] + END


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("hybrid"), "Qwen3.5 text"
    save(folder, name, stated(name) | {"max_position_embeddings": 8192})
    return folder


def ask(model, prompt, max_tokens=8, **options):
    """Its reply, and how many tokens were reused. The same request must get the same one cold."""
    request = replace(asking(prompt, max_tokens), **options)
    [(warm, finish)] = together([(model, request)])
    [(cold, _)] = together([(model, replace(request, owner=str(random.random())))])
    assert warm == cold
    return tuple(warm), finish.cached_tokens


@pytest.mark.parametrize(
    "question", [121, 150, *(pytest.param(n, marks=pytest.mark.slow) for n in range(122, 128))]
)
@pytest.mark.slow
def test_the_next_turn_recomputes_at_most_a_page(hybrid, question):
    """The questions end at every place near the end of a page."""
    start = SYSTEM + TEXT[900 : 900 + question] + END + (5, 6)
    with loaded(hybrid, **NATIVE) as model:
        reply, _ = ask(model, start + THINK, 150)
        ways = {"without thoughts": start, "respelled": start + THINK + reply[:90]}
        for kept in [*ways.values(), start + THINK + reply[:-1]]:
            assert len(kept) - 64 < ask(model, kept + END + TEXT[:30])[1] <= len(kept)


def test_edits_regenerations_system_prompts_and_choices_reuse_what_comes_before(hybrid):
    turns = [SYSTEM, TEXT[900:1300] + END, TEXT[1400:1900] + END, TEXT[2000:2400] + END]
    whole = sum(turns, ())
    with loaded(hybrid, **NATIVE) as model:
        ask(model, whole)
        assert ask(model, whole)[1] >= len(whole) - 64
        for count in (1, 2, 3):
            before = sum(turns[:count], ())
            assert ask(model, before + TEXT[5:300])[1] > len(before) - 64


def test_requests_that_come_together_and_choices_compute_their_start_once(hybrid, monkeypatch):
    step, counts = NativeRunner.step, []

    def counted(runner, batch, *more, **named):
        counts.extend(len(span.tokens) for span in batch)
        return step(runner, batch, *more, **named)

    monkeypatch.setattr(NativeRunner, "step", counted)
    asked = [asking(TEXT[:1000] + TEXT[at : at + 20], 1) for at in range(4)]
    with loaded(hybrid, **NATIVE) as model:
        together([(model, request) for request in asked])
        together([(model, replace(asking(TEXT[1000:2000], 1), choices=4))])
    assert sum(counts) < 2 * (1020 + 3 * 64)


def test_short_requests_do_not_push_out_a_long_prompt(hybrid, tiny_folder):
    for folder in (hybrid, tiny_folder):
        with loaded(folder, Memory(cache_limit=20_000_000), **NATIVE, max_sequences=4) as model:
            together([(model, asking(TEXT[:824]))])
            together([(model, asking(TEXT[at : at + 70])) for at in range(1, 41)])
            assert ask(model, TEXT[:824])[1] >= 768


@pytest.mark.parametrize("limit", [None, 6_500_000])
@pytest.mark.slow
def test_a_seed_keeps_its_reply_in_a_crowd_with_drafts_and_little_memory(hybrid, limit):
    with loaded(hybrid, **NATIVE, drafting=False) as model:
        alone = [together([(model, request)])[0][0] for request in requests(8)]
    guesses = [tuple(9 if n % 11 == 0 else t for n, t in enumerate(reply, 1)) for reply in alone]
    guided = [replace(r, prediction=g) for r, g in zip(requests(8), guesses, strict=True)]
    with loaded(hybrid, Memory(cache_limit=limit), **NATIVE, max_sequences=5) as model:
        replies = together([(model, request) for request in guided])
    assert [tokens for tokens, _ in replies] == alone
    assert all(finish.accepted_predictions for _, finish in replies)
    assert any(finish.rejected_predictions for _, finish in replies)


def test_logits_keep_their_bits_after_a_constraint_takes_tokens_back(hybrid, monkeypatch):
    schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
    advance, cold, lengths = Sequence._advance, open_runner(hybrid, **NATIVE), []

    def checked_advance(sequence, sample):
        assert (logits_of(cold, sequence.tokens)[-1] == sample.logits).all()
        lengths.append(len(sequence.tokens))
        return advance(sequence, sample)

    monkeypatch.setattr(Sequence, "_advance", checked_advance)
    with loaded(hybrid, **NATIVE) as ours:
        form = ours.compiler.compile(Output("json", schema))
        likes_one = Sampling(0, logit_bias={ours.text.tokenizer.token_to_id("1"): 9})
        asked = GenerationRequest(TEXT[:125], likes_one, form=form, top_logprobs=0)
        [(tokens, _)] = together([(ours, asked)])
        assert sorted(json.loads(ours.text.tokenizer.decode(tokens))) == [1, 2, 3]
    assert len(set(lengths)) < len(lengths)
