"""The pool that all models share, and the tasks that it is given."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import psutil
import pytest

from engines.native.compiler.code import Kernel
from engines.native.compiler.jit import address_of
from engines.native.compiler.values import I32, I64, Variable
from engines.native.targets.host import host_targets
from engines.native.threads import pool
from engines.native.threads.governor import Governor
from engines.native.threads.job import NAP_SECONDS, NAPS, StepJob
from engines.native.threads.tasks import Tasks
from engines.system.waiting import NAP_TAKES_TIME
from engines.types import Span
from tests.engines.native.common import NATIVE, TOKENS, logits_of
from tests.live import wait_until
from tests.runners import open_runner


def helpers():
    return {thread for thread in threading.enumerate() if thread.name == "kernel"}


@pytest.fixture
def own_pool(monkeypatch):
    """As on four cores. Returns the helpers that it has started."""
    before, fresh = helpers(), pool.Pool(4, host_targets()[0])
    monkeypatch.setattr("engines.native.executable.shared_pool", lambda *_: fresh)
    return lambda: helpers() - before


@pytest.mark.parametrize(
    ("threads", "cores", "expected"),
    [
        ([], 8, []),
        ([8], 8, [7]),
        ([8, 8], 8, [3, 3]),
        ([2, 8], 8, [1, 5]),
        ([3, 3], 16, [2, 2]),
        ([2, 2, 2], 2, [0, 0, 0]),
        ([6], 2, [5]),
    ],
)
def test_models_at_work_share_the_cores_evenly(threads, cores, expected):
    dealt = pool.shares(tuple(threads), cores)
    assert [dealt.count(job) for job in range(len(threads))] == expected
    assert len(dealt) == sum(expected)


def test_loading_more_models_starts_no_more_threads(tiny_folder):
    logits_of(open_runner(tiny_folder, **NATIVE))
    before = helpers()
    for runner in [open_runner(tiny_folder, **NATIVE) for _ in range(3)]:
        logits_of(runner)
    assert helpers() == before != set()


def test_models_that_take_helpers_from_each_other_keep_their_bits(tiny_folder, own_pool):
    def decoded(threads):
        runner = open_runner(tiny_folder, **NATIVE | {"threads": threads})
        return np.concatenate([runner.forward([Span(0, *at, 1)]) for at in steps])

    steps = [(position, [token]) for position, token in enumerate(TOKENS)]
    expected = decoded(1)
    with ThreadPoolExecutor(3) as callers:
        for logits in callers.map(decoded, [4, 2, 4] * 2):
            np.testing.assert_array_equal(logits, expected)
    assert len(own_pool()) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a thread a process")
def test_helpers_sleep_between_steps(tiny_folder, own_pool):
    runner = open_runner(tiny_folder, **NATIVE | {"threads": 2})
    logits_of(runner)
    [helper] = own_pool()
    task = psutil.Process(helper.native_id)
    wait_until(lambda: task.status() == psutil.STATUS_SLEEPING)
    switches = task.num_ctx_switches()
    logits_of(runner)
    wait_until(lambda: task.num_ctx_switches() != switches, 10)
    wait_until(lambda: task.status() == psutil.STATUS_SLEEPING, 10)


@dataclass(frozen=True)
class Meeting(Kernel):
    """Each task notes how many have begun, once all have or it has waited some seconds."""

    PARAMETERS = {"cursor": I64, "record": I64}

    def emit(self, code):
        record, turns = code.arrays["record"], Variable(code.value(0))
        with Tasks(code.arrays["cursor"]).phase(7) as task:
            record.atomic("add", 1, 1)
            with code.repeat_while(lambda: (record.atomic_load(1) < 7) & (turns.value < 10**6)):
                code.external("tokenmill_nap", I32, code.constant(1, I32))
                turns.value += 1
            record[task + 2] = record.atomic_load(1)


def test_every_helper_takes_a_task_also_after_sleeping():
    """There are more than the caller wakes itself."""
    seven, record = pool.Pool(7, host_targets()[0]), np.zeros(9, np.int64)
    record[0] = address_of(Meeting(), host_targets()[0])
    job = StepJob([record.ctypes.data])
    for _ in range(10):
        record[1:] = 0
        time.sleep(0.02)
        seven.run(job, 7)
        assert record[2:].tolist() == [7] * 7


@dataclass(frozen=True)
class Counting(Kernel):
    """Phases of the given sizes. Each task counts itself, and notes how many had before it."""

    PARAMETERS = {"cursor": I64, "record": I64}

    def emit(self, code):
        record, first = code.arrays["record"], Variable(code.value(0))
        sizes, runs, before = (record[field].pointer(I64) for field in (2, 3, 4))
        with code.loop(0, record[1]) as phase:
            with Tasks(code.arrays["cursor"]).phase(sizes[phase]) as task:
                runs.atomic("add", first.value + task, 1)
                with code.when(((first.value + task) % 499).equals(0)):  # Others get the core.
                    code.external("tokenmill_nap", I32, code.constant(1, I32))
                before[first.value + task] = record.atomic("add", 5, 1)
            first.value += sizes[phase]


def test_each_task_runs_once_and_after_the_earlier_phases_while_helpers_come_and_go():
    shared, rng = pool.Pool(21, host_targets()[0]), np.random.default_rng(0)
    sizes = rng.choice([0, 1, 2, 3, 4, 5, 16, 17, 20, 21, 22, 64, 150], 100)
    phases = np.repeat(np.arange(len(sizes)), sizes)

    def run(threads):
        runs, before = np.zeros((2, len(phases)), np.int64)
        arrays = (array.ctypes.data for array in (sizes, runs, before))
        record = np.array([address_of(Counting(), host_targets()[0]), len(sizes), *arrays, 0])
        job = StepJob([record.ctypes.data])
        for _ in range(2):
            runs[:] = record[5] = 0
            shared.run(job, threads)
            assert (runs == 1).all()
            np.testing.assert_array_equal(phases[before], phases)

    run(21)
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(run, [1, 2, 5, 21, 17, 4, 3, 16]))


def test_a_step_is_done_alone_where_no_thread_can_start(tiny_folder, request, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    expected = logits_of(open_runner(tiny_folder, **NATIVE | {"threads": 1}))
    own_pool = request.getfixturevalue("own_pool")  # After any conversion, which starts helpers.
    runner = open_runner(tiny_folder, **NATIVE)
    monkeypatch.setattr("threading.Thread.start", refuse)
    np.testing.assert_array_equal(logits_of(runner), expected)
    assert not own_pool()


@dataclass(frozen=True)
class Stalled(Kernel):
    """Its first task ends only once another thread has slept ten times, or after some seconds."""

    PARAMETERS = {"cursor": I64, "record": I64}

    def emit(self, code):
        job, turns = code.arrays["record"][1].pointer(I64), Variable(code.value(0))
        phase = Tasks(code.arrays["cursor"]).phase
        with (
            phase(1),
            code.repeat_while(
                lambda: (
                    (job.atomic_load(NAPS) < 10)
                    & (turns.value < (10**4 if NAP_TAKES_TIME else 10**7))
                )
            ),
        ):
            code.external("tokenmill_nap", I32, code.constant(1000, I32))
            turns.value += 1
        with phase(0):
            pass


def test_a_thread_that_is_kept_waiting_sleeps():
    record = np.array([address_of(Stalled(), host_targets()[0]), 0])
    job = StepJob([record.ctypes.data])
    job.make_room(2)
    record[1] = job.address
    pool.Pool(2, host_targets()[0]).run(job, 2)
    assert job.idle_seconds >= 10 * NAP_SECONDS


def governed(governor, free_cores, seconds):
    """The share of the best speed. A thread beyond the free cores halves it, and keeps all idle."""
    rng, done, left = random.Random(0), 0, seconds
    while left > 0:
        threads = governor.threads
        is_crowded = threads > free_cores
        step = 0.03 / (free_cores / 2 if is_crowded else threads) * rng.uniform(0.9, 1.1)
        governor.record(1, step, step * (threads - 1) * (0.5 if is_crowded else 0.02))
        done, left = done + 1, left - step
    return done * 0.03 / seconds / free_cores


@pytest.mark.parametrize(("cores", "free"), [(2, 1), (4, 3), (8, 2)])
def test_fewer_threads_are_used_for_as_long_as_more_are_slower(cores, free):
    governor = Governor(cores)
    assert governed(governor, cores, 20) > 0.99
    assert governed(governor, free, 60) > 0.9
    assert governed(governor, cores, 60) > 0.85
    assert governor.threads == cores
