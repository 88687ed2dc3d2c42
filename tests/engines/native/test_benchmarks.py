"""The profile, the simulation and the machine's report, on a tiny shape."""

import re
import time

import numpy as np
import pytest

from benchmarks import machine
from benchmarks.phases import Profile
from benchmarks.random_runner import RandomModel
from benchmarks.shapes import SHAPES
from benchmarks.simulation import PHASE, replayed
from benchmarks.task_times import batch_at, task_times
from engines.native.targets.host import host_targets

TINY = SHAPES["Qwen3-4B"] | {
    "vocab_size": 512, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 6,
    "head_dim": 32, "num_attention_heads": 2, "num_key_value_heads": 1,
}  # fmt: skip


@pytest.fixture(autouse=True)
def own_cache(cache_dir, monkeypatch):
    monkeypatch.setenv("TOKENMILL_CACHE_DIR", str(cache_dir))


@pytest.mark.parametrize(
    ("tasks", "threads", "rounds"),
    [([1] * 64, 64, 1), ([1] * 65, 64, 2), ([1], 16, 1), ([4, 1, 1, 1, 0, 0, 0, 0], 2, 4)],
)
def test_a_replay_takes_as_long_as_its_busiest_thread_and_the_stated_costs(tasks, threads, rounds):
    assert PHASE < replayed([1e-3 * task for task in tasks], threads) - 1e-3 * rounds < 10 * PHASE


def test_a_few_layers_stand_for_the_whole_model_and_tracing_changes_no_logit():
    model = RandomModel.of(TINY, "q8", 0)
    runner = model.open(1, 2)
    batch = batch_at(runner, "prompt", 64, 30)
    expected = runner.forward(batch).copy()
    profile = Profile(model, 2, task_times(runner, batch, [2, 64], 2, 0))
    assert len(model.program.decoder.blocks) == 2
    counts = profile.by_name(64, lambda _: 1)
    assert {(name.split()[0], count) for name, count in counts.items()} == {
        ("Attention", 6), ("GatedMLP", 6), ("Head", 1), ("Sampling", 1),
    }  # fmt: skip
    assert all((phase.tasks >= 0).all() for phase in profile.cuts[64].phases)
    assert 0 < sum(profile.losses(64).values()) < 1
    assert "efficiency" in "".join(profile.lines())
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(runner.forward(batch), expected)


def test_the_report_has_speeds_a_profile_and_the_simulation():
    text = "\n".join(machine.native(TINY, "q8", host_targets()[0], 3, 0))
    assert re.findall(r"(?m)^\| (\d)(?: \| [\d,.]+){3} \|$", text) == ["1", "2", "3"]
    assert re.search(r"(?m)^\| Attention 1.*%", text)
    assert len(re.findall(r"(?m)^\| \w+ \| (16|64) \| \d+%", text)) == 6


def test_a_model_that_does_not_fit_is_skipped(monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 10**9)
    assert [*machine.native(SHAPES["Qwen3-30B-A3B"], "q8", host_targets()[0], 2, 0)] == [
        "Skipped: there is too little memory."
    ]


def test_torch_is_timed_on_the_device_that_is_named():
    *_, line = machine.on_torch({"tiny": TINY}, "cpu", 0)
    assert re.fullmatch(r"\| tiny( \| [\d,.]+){3} \|", line)


def endless(_seconds):
    time.sleep(600)
    yield "Too late"


@pytest.mark.slow
def test_a_part_that_runs_out_of_time_is_stopped(capfd):
    machine.report([("Endless", endless)], 1)
    said = capfd.readouterr().out
    assert "## Endless" in said and "Stopped: its time ran out." in said and "Too late" not in said
