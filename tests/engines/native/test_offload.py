"""Experts that are read from disk as they are chosen."""

import errno
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from engines.errors import ExpertsUnreadError, InsufficientMemoryError, SourceChangedError
from engines.loading.choice import choose
from engines.memory import Memory
from engines.native.offload import cache
from engines.native.offload.cache import ExpertCache
from engines.options import ModelSpec
from engines.types import Span
from tests import tiny
from tests.engines.native.common import NATIVE, TOKENS, logits_of
from tests.engines.native.drafters import PAIRS
from tests.engines.native.families import save, stated
from tests.engines.native.test_drafters import assert_equals_reference
from tests.in_process import serving
from tests.runners import open_runner

LARGE = {"num_experts": 64, "moe_intermediate_size": 256, "hidden_size": 256}


def offloaded(folder, spare=0, **options):
    """With room for one layer's experts and `spare` bytes."""
    spec = ModelSpec("tiny", folder, folder / "converted", **NATIVE | options)
    offloading = choose(spec, Memory()).sizing.plan.offloading()
    return offloading.plan_for(offloading.least_bytes + spare).prepare(lambda _: None)(512)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save(own := tmp_path_factory.mktemp("experts"), "Qwen3-MoE")
    return own


@pytest.fixture
def reads(monkeypatch):
    """Each expert's."""
    counts, read = Counter(), ExpertCache._read
    monkeypatch.setattr(
        ExpertCache, "_read", lambda own, key, slot: (counts.update([key]), read(own, key, slot))
    )
    return counts


def in_steps(runner):
    """A prompt, and then two texts token by token."""
    rows = [runner.forward([Span(0, 0, TOKENS[:90], 90)])]
    for at in range(30):
        spans = [Span(0, 90 + at, [TOKENS[90 + at]], 1), Span(1, at, [TOKENS[-at]], 1)]
        rows.append(runner.forward(spans))
    return np.concatenate(rows)


@pytest.mark.slow
def test_logits_have_the_same_bits_as_from_memory(folder, reads):
    expected = in_steps(open_runner(folder, **NATIVE))
    assert not reads
    np.testing.assert_array_equal(in_steps(offloaded(folder, threads=3)), expected)
    assert max(reads.values()) > 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("gpt-oss", "q8"),
        ("Gemma 4 26B-A4B", "q8"),
        ("Qwen4-MoE text", "q8"),
        ("GLM-4.7-Flash", "q4"),
        ("Nemotron 3 Nano", "q8"),
        ("Granite-4-H-MoE", "q3"),
    ],
)
def test_so_have_each_familys(tmp_path, name, dtype):
    save(tmp_path, name)
    expected = in_steps(open_runner(tmp_path, **NATIVE | {"dtype": dtype}))
    np.testing.assert_array_equal(in_steps(offloaded(tmp_path, 10**5, dtype=dtype)), expected)


@pytest.mark.slow
def test_a_prompt_reads_no_expert_twice_and_leaves_most_for_the_next(folder, reads):
    runner = offloaded(folder, 60 * offloaded(folder).executable.split.slot_bytes)
    for _ in range(3):
        reads.clear()
        runner.forward([Span(0, 0, TOKENS, 1)])
        assert max(reads.values()) == 1
    assert len(reads) < 0.85 * runner.executable.split.experts


@pytest.mark.slow
def test_most_of_a_layers_experts_are_forecast(tmp_path, monkeypatch):
    model = save(tmp_path, "Qwen3-MoE")
    for name, parameter in model.named_parameters():  # As in a trained model, a layer adds little.
        parameter.data *= 0.02 if "o_proj" in name or "down_proj" in name else 1
    model.save_pretrained(tmp_path)
    asked, request = [], ExpertCache._request
    runner = offloaded(tmp_path)
    monkeypatch.setattr(
        ExpertCache, "_request", lambda own, *keys: (asked.append(keys), request(own, *keys))
    )
    runner.forward([Span(0, 0, TOKENS[:1], 0)])
    runner.forward([Span(0, 1, TOKENS[1:2], 1)])
    needed, coming = zip(*asked[-4:], strict=True)
    assert sum(len({*own} & {*early}) for own, early in zip(needed[1:], coming, strict=False)) >= 18


@pytest.mark.parametrize("fault", ["Input/output error", "no read has ended"])
def test_a_failing_or_stalled_disk_fails_its_step_alone(folder, monkeypatch, fault):
    runner, mended = offloaded(folder), threading.Event()
    expected = logits_of(runner)

    def broken(*_):
        if "no read" in fault:
            mended.wait(10)
        raise OSError(errno.EIO, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(cache, "_PATIENCE_SECONDS", 0.05)
        patch.setattr(runner.executable.cache._file, "read_again", broken)
        for _ in range(2):
            with pytest.raises(ExpertsUnreadError, match=fault):
                logits_of(runner)
    mended.set()
    cache.wait([own.future for own in runner.executable.cache._reads.values()])
    np.testing.assert_array_equal(logits_of(runner), expected)


@pytest.mark.slow
def test_a_conversion_that_is_written_to_gives_no_wrong_reply(tmp_path):
    def blank(path):
        path.write_bytes(bytes(path.stat().st_size))

    save(tmp_path, "Qwen3-MoE")
    expected = logits_of(runner := offloaded(tmp_path))
    [weights] = tmp_path.rglob("weights")
    [table] = weights.parent.glob("*embed*")
    blank(table)
    np.testing.assert_array_equal(logits_of(runner), expected)
    blank(weights)
    with pytest.raises(SourceChangedError, match="has changed"):
        logits_of(runner)


@pytest.mark.slow
def test_only_a_model_that_does_not_fit_leaves_experts_on_disk(tmp_path):
    save(tmp_path, "Qwen3-MoE", stated("Qwen3-MoE") | LARGE | {"num_hidden_layers": 16})
    spec = ModelSpec("m", tmp_path, tmp_path / "converted", threads=2)
    least = choose(spec, Memory()).alternatives[-1].footprint.total
    assert choose(spec, Memory(least)).sizing.plan.disk_note is None
    short = choose(spec, Memory(least - 10**6))
    assert short.sizing.plan.dtype == "q4"
    assert "MB of its experts stay on disk" in short.sizing.plan.disk_note
    assert not short.shortfall()
    long = replace(spec, dtype="q8")
    tiny.edit_json(tmp_path / "config.json", max_position_embeddings=2**16)
    short = choose(long, Memory(choose(long, Memory()).sizing.footprint.total - 10**6))
    assert "would fit with" in str(short.shortfall())
    assert isinstance(choose(spec, Memory(10**6)).shortfall(), InsufficientMemoryError)


@pytest.mark.slow
@pytest.mark.usefixtures("no_rounding")
def test_a_drafter_finds_the_models_head(tmp_path):
    pair = PAIRS["mtp with experts"](tmp_path)
    assert_equals_reference(pair, offloaded(pair.folder))


@pytest.mark.slow
def test_a_recurrent_state_survives_a_failed_step(tmp_path, monkeypatch):
    name, read, left = "Qwen3.5-MoE text", ExpertCache._read, [10**9]
    save(tmp_path, name, stated(name) | LARGE | {"num_hidden_layers": 16})
    whole = choose(ModelSpec("m", tmp_path, tmp_path, dtype="q8", threads=1), Memory()).sizing

    def failing(*arguments):
        left[0] -= 1
        if left[0] < 0:
            raise OSError(errno.EIO, "Input/output error")
        read(*arguments)

    monkeypatch.setattr(ExpertCache, "_read", failing)
    config = f"max_memory: {whole.footprint.total // 10**6 - 1}MB"
    with serving(tmp_path, dtype="q8", config=config, cache_dir=tmp_path / "converted") as server:
        assert (
            "MB of its experts stay on disk" in server.log and "it reads experts at" in server.log
        )
        body = {"model": server.model, "prompt": [*range(3, 153)], "max_tokens": 20, "seed": 1}

        def reply(**more):
            return server.http.post("/v1/completions", json=body | {"logprobs": 1} | more)

        expected = reply().raise_for_status().json()["choices"]
        for left[0] in (0, 30, 200):
            assert "Input/output error" in reply(max_tokens=300, min_tokens=300).text
            left[0] = 10**9
            assert reply().json()["choices"] == expected
