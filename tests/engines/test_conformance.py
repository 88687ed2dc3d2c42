"""What every `ModelRunner` promises, on tiny random models."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from constraints.specs import Output
from engines.generation.sequence import Sequence
from engines.native.runner import NativeRunner
from engines.onnx.export.runner import ExportRunner
from engines.onnx.fused.runner import FusedRunner
from engines.sampling_params import Sampling
from engines.torch.gpu import GpuRunner
from engines.torch.packed import PackedRunner
from engines.torch.stepwise import StepwiseRunner
from engines.types import GenerationRequest, Span
from tests import tiny
from tests.engines.torch.devices import NEEDS_CUDA, use_the_gpus_runner
from tests.exporting import save_traced, save_with_optimum
from tests.runners import (
    EXACT,
    TOKENS,
    assert_matches,
    assert_replies_equal_generate,
    loaded,
    open_runner,
    reference_logits,
    together,
)


def by_optimum(name, *arguments, **options):
    def save(folder):
        return save_with_optimum(folder, *arguments, **options)

    kind = (save, "onnx-export", ExportRunner)
    return pytest.param(kind, id=f"optimum {name}", marks=pytest.mark.optimum)


HYBRID = partial(tiny.save_model, family="lfm2", full_attn_idxs=[1, 3])
WINDOWED = partial(tiny.save_model, family="mistral", head_dim=32, sliding_window=11)
KINDS = [
    pytest.param((tiny.save_model, "native", NativeRunner), id="native"),
    pytest.param((WINDOWED, "native", NativeRunner), id="native with a window"),
    pytest.param((tiny.save_model, "onnx", FusedRunner), id="fused"),
    pytest.param((tiny.save_model, "torch", PackedRunner), id="packed"),
    pytest.param((tiny.save_model, "torch", GpuRunner), id="packed as on a GPU"),
    pytest.param((tiny.save_model, "torch", GpuRunner), id="packed on CUDA", marks=NEEDS_CUDA),
    pytest.param((HYBRID, "torch", StepwiseRunner), id="stepwise"),
    pytest.param((HYBRID, "torch", StepwiseRunner), id="stepwise on CUDA", marks=NEEDS_CUDA),
    pytest.param((save_traced, "auto", ExportRunner), id="export"),
    pytest.param((partial(save_traced, obeys_mask=False), "auto", ExportRunner), id="maskless"),
    by_optimum("llama", "llama"),
    by_optimum("llama with no cache", "llama", task="text-generation"),
    by_optimum("qwen2", "qwen2"),
    by_optimum("mistral with a window", "mistral", sliding_window=11),
    by_optimum("phi3", "phi3"),
    by_optimum("gpt2", "gpt2", num_key_value_heads=4),
]


@dataclass
class Saved:
    model: object
    folder: Path
    options: dict
    runner_class: type
    tolerance: float

    def assert_last(self, logits, tokens):
        expected = reference_logits(self.model, tokens)[-1:]
        np.testing.assert_allclose(logits, expected, atol=self.tolerance)


@pytest.fixture(scope="module", params=KINDS)
def saved(request, tmp_path_factory):
    save, engine, runner_class = request.param
    folder = tmp_path_factory.mktemp("model")
    model = save(folder)
    # The native engine has no fp32. The logits of another text differ by 4 or more.
    finest = {"dtype": "q8", "arithmetic": "careful"} if engine == "native" else {"dtype": "fp32"}
    tolerance = 0.7 if engine == "native" else EXACT
    return Saved(model, folder, {"engine": engine, **finest}, runner_class, tolerance)


@pytest.fixture(autouse=True)
def placed(request, saved, monkeypatch):
    monkeypatch.setitem(saved.options, "device", "cuda" if "CUDA" in request.node.name else "cpu")
    if saved.runner_class is GpuRunner:
        use_the_gpus_runner(monkeypatch)


@pytest.fixture
def runner(saved):
    runner = open_runner(saved.folder, **saved.options, max_sequences=4)
    assert type(runner) is saved.runner_class
    yield runner
    runner.cache.trim(0, 0)


def test_logits_equal_transformers_however_they_are_batched(saved, runner):
    assert_matches(saved.model, runner, saved.tolerance)


def test_logits_are_float32_rows_that_the_caller_may_change(runner):
    none = runner.forward([Span(0, 0, TOKENS[:9], 0)])
    some = runner.forward([Span(0, 9, TOKENS[9:20], 3)])
    assert (none.shape, some.shape) == ((0, tiny.VOCAB_SIZE), (3, tiny.VOCAB_SIZE))
    assert (some.dtype, some.flags.writeable, runner.vocab_size) == (
        "float32",
        True,
        tiny.VOCAB_SIZE,
    )


@pytest.mark.parametrize("start", [0, 30, 59])
def test_a_span_that_starts_early_discards_what_followed(saved, runner, start):
    runner.forward([Span(0, 0, TOKENS[:start] + [7] * (60 - start), 1)])
    logits = runner.forward([Span(0, start, TOKENS[start : start + 1], 1)])
    saved.assert_last(logits, TOKENS[: start + 1])


def test_a_trimmed_slot_keeps_its_start(saved, runner):
    runner.forward([Span(0, 0, TOKENS[:20] + [7] * 200, 1)])
    runner.cache.trim(0, 20)
    saved.assert_last(runner.forward([Span(0, 20, TOKENS[20:25], 1)]), TOKENS[:25])


def test_a_copied_prefix_is_its_own(saved, runner):
    if not runner.cache.reusable:
        pytest.skip("nothing is copied")
    runner.forward([Span(2, 0, TOKENS[:70], 0), Span(1, 0, [7] * 80, 0)])
    runner.cache.copy(2, 1, 50)
    runner.forward([Span(2, 10, [9] * 5, 0)])
    saved.assert_last(runner.forward([Span(1, 50, TOKENS[50:53], 1)]), TOKENS[:53])


def test_the_whole_context_can_be_used_beside_a_prompt(saved, runner):
    full = (TOKENS * 6)[: runner.context]
    runner.forward([Span(0, 0, full[:256], 0)])
    runner.forward([Span(0, 256, full[256:-1], 1)])
    batch = [Span(0, len(full) - 1, full[-1:], 1), Span(1, 0, full[:255], 0)]
    saved.assert_last(runner.forward(batch[: runner.cache.slots]), full)


def test_a_failed_pass_spoils_no_later_one(saved, runner):
    with pytest.raises(Exception, match=r"(?i)index|indices"):
        runner.forward([Span(0, 0, [5, tiny.VOCAB_SIZE + 1], 1)])
    saved.assert_last(runner.forward([Span(0, 0, TOKENS[:9], 1)]), TOKENS[:9])


def test_logits_are_right_after_tokens_are_taken_back(saved, monkeypatch):
    schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
    advance, lengths = Sequence._advance, []

    def checked_advance(sequence, sample):
        saved.assert_last([sample.logits], sequence.tokens)
        lengths.append(len(sequence.tokens))
        return advance(sequence, sample)

    monkeypatch.setattr(Sequence, "_advance", checked_advance)
    with loaded(saved.folder, **saved.options) as ours:
        form = ours.compiler.compile(Output("json", schema))
        likes_one = Sampling(0, logit_bias={ours.text.tokenizer.token_to_id("1"): 9})
        asked = GenerationRequest((5, 6), likes_one, form=form, top_logprobs=0)
        [(tokens, _)] = together([(ours, asked)])
        assert sorted(json.loads(ours.text.tokenizer.decode(tokens))) == [1, 2, 3]
    assert len(set(lengths)) < len(lengths)


def test_behind_the_engine_greedy_replies_equal_transformers(saved):
    assert_replies_equal_generate(
        saved.model, saved.folder, saved.tolerance, **saved.options, max_sequences=4
    )
