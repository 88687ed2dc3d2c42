"""The scheduler against a cache that records which token it holds at each position."""

import random

import pytest

from engines.cache.budget import CacheBudget
from engines.cache.whole_slots import WholeSlots
from engines.generation.pace import Pace
from engines.generation.scheduler import Job, Scheduler, work_of
from engines.types import STEP_TOKENS, CacheLayout, KVCache, Span


class RecordingCache(KVCache):
    layout = CacheLayout(block_tokens=4, block_bytes=4)
    reusable = True

    def __init__(self, slots):
        self.slots = slots
        self.rows = [[] for _ in range(slots)]

    def copy(self, source, target, tokens):
        self.rows[target][:tokens] = self.rows[source][:tokens]

    def trim(self, slot, tokens):
        del self.rows[slot][tokens:]


class Model:
    def __init__(self, budget, slots=4, rng=None, step_tokens=STEP_TOKENS):
        """With `rng`, it drafts."""
        self.rng, self.step_tokens = rng, step_tokens
        self.cache = RecordingCache(slots)
        self.scheduler = Scheduler(WholeSlots(self.cache, budget), (), step_tokens)
        self.lengths = {}

    def add(self, prompt, new_tokens=1):
        job = Job(prompt)
        self.lengths[job] = len(job.tokens) + new_tokens
        self.scheduler.add(job)
        return job

    def step(self, *prompt_work):
        for job in self.scheduler.decoding:
            room = self.lengths[job] - len(job.tokens) - 1
            job.draft = (
                self.rng.choices(range(3), k=min(room, self.rng.randrange(5))) if self.rng else []
            )
        plan = self.scheduler.schedule(*prompt_work)
        self.scheduler.commit(plan)
        assert len({span.slot for span in plan.values()}) == len(plan)
        assert sum(len(span.tokens) for span in plan.values()) <= self.step_tokens
        for job, span in plan.items():
            row = self.cache.rows[span.slot]
            row[span.start :] = span.tokens
            assert row == (job.tokens + job.draft)[: span.start + len(span.tokens)]
            if span.logit_rows:
                for guess in [*job.draft[: span.logit_rows - 1], None]:
                    job.tokens.append(sum(job.tokens) % 3)
                    if job.tokens[-1] != guess:
                        break
                self.scheduler.rewind(job)
                if len(job.tokens) == self.lengths[job]:
                    self.scheduler.remove(job)
        return {job: len(span.tokens) for job, span in plan.items()}

    def finish(self):
        computed = 0
        while self.scheduler.jobs:
            computed += sum(self.step().values())
        return computed


@pytest.mark.parametrize("seed", range(150))
def test_two_models_stay_in_one_budget_and_every_job_ends(seed):
    rng = random.Random(seed)
    budget = CacheBudget(rng.choice([120, 200, 1000]))
    models = [Model(budget, rng.randint(1, 5), rng) for _ in range(2)]
    stems = [rng.choices(range(3), k=70) for _ in range(3)]
    for step in range(2000):
        model = rng.choice(models)
        if step < 100 and rng.random() < 0.25:
            prompt = rng.choice(stems)[: rng.randint(0, 70)] + rng.choices(
                range(3), k=rng.randint(1, 20)
            )
            model.add(prompt, rng.randint(1, 30))
        if step < 100 and model.scheduler.jobs and rng.random() < 0.03:
            model.scheduler.remove(rng.choice(model.scheduler.jobs))
        model.step()
        held = sum(m.cache.layout.bytes_for(len(row)) for m in models for row in m.cache.rows)
        assert held <= budget.used <= budget.size
    assert not any(model.scheduler.jobs for model in models)
    assert not any(tenant.busy for tenant in budget.tenants)
    assert not budget.queue


def test_a_long_prompt_is_read_in_chunks_beside_a_running_reply():
    model = Model(CacheBudget(10_000))
    reply = model.add([1], new_tokens=3)
    model.step()
    long = model.add([2] * 1000)
    assert model.step(48) == {reply: 1, long: 48}
    model.step(48)
    assert model.step(10_000) == {long: STEP_TOKENS}


def test_only_a_step_with_no_stream_and_few_logits_is_longer():
    class Scoring(Job):
        first_wanted = 0

    model = Model(CacheBudget(10_000), step_tokens=1024)
    long = model.add([2] * 3000)
    assert model.step(10_000) == {long: 1024}
    reply = model.add([1], new_tokens=2)
    model.step(10)
    assert model.step(10_000) == {reply: 1, long: STEP_TOKENS - 1}
    model.scheduler.add(Scoring([3] * 2000))
    assert sum(len(s.tokens) for s in model.scheduler.schedule(10_000).values()) == STEP_TOKENS


def test_a_short_rest_of_a_prompt_joins_the_step_before_unless_a_stream_waits():
    model = Model(CacheBudget(10_000))
    first = model.add([1] * 110, new_tokens=5)
    assert model.step(100) == {first: 110}
    second = model.add([2] * 110)
    assert model.step(100) == {first: 1, second: 100}


def test_chunks_shrink_as_attention_grows():
    model = Model(CacheBudget(10_000))
    long = model.add([2] * 5000)
    chunks = []
    while long in model.scheduler.jobs:
        chunks.append(model.step(90)[long])
    assert chunks[:-1] == sorted(chunks[:-1], reverse=True)
    assert (chunks[0], chunks[-2]) == (90, 40)


@pytest.mark.parametrize(("allowance", "most"), [(10_000, STEP_TOKENS), (32, 16 + 32)])
def test_drafts_keep_within_the_step_and_the_allowance(allowance, most):
    model = Model(CacheBudget(10_000), slots=16)
    jobs = [model.add([token], new_tokens=99) for token in range(16)]
    model.step()
    for job in jobs:
        job.draft = [1] * 24
    plan = model.scheduler.schedule(allowance)
    assert 16 < sum(len(span.tokens) for span in plan.values()) <= most


def test_the_pace_keeps_steps_short_and_recovers_from_a_stall():
    model, pace, times = Model(CacheBudget(10_000)), Pace(), []
    long = model.add([2] * 4000)
    while long in model.scheduler.jobs:
        start = len(model.cache.rows[0])
        count = model.step(pace.allowance(beside_streams=True))[long]
        times.append(2 if len(times) == 9 else 0.01 + count * (1 + start / 1500) / 800)
        pace.record(work_of(Span(0, start, [2] * count, 0)), times[-1])
    assert sorted(times)[-2] < 0.2
    assert len(times) < 120


def test_a_brief_step_does_not_pass_for_a_slow_machine():
    pace = Pace()
    pace.record(2000, 0.05)
    pace.record(10, 0.007)
    assert pace.allowance(beside_streams=False) == 14_000
    pace.record(2000, 0.5)
    assert pace.allowance(beside_streams=False) == 1400


def test_a_short_prompt_does_not_wait_for_a_long_one():
    model = Model(CacheBudget(10_000))
    model.add([1] * 5000)
    model.step()
    short = model.add([2] * 10)
    model.step()
    assert short not in model.scheduler.jobs


def test_a_shared_prefix_is_computed_once():
    model = Model(CacheBudget(10_000))
    for ending in range(4):
        model.add([7] * 600 + [ending])
    assert model.finish() == 600 + 4


def test_conversations_with_one_system_prompt_keep_their_own_turns():
    model = Model(CacheBudget(10_000))
    first, second = ([7] * 100 + [speaker] * 40 for speaker in (8, 9))
    for prompt in (first, second):
        model.add(prompt)
        model.finish()
    next_turns = [model.add([*prompt, 5]) for prompt in (first, second)]
    model.finish()
    assert [job.cached_tokens for job in next_turns] == [140, 140]


def test_the_least_recently_used_prefix_gives_way():
    model = Model(CacheBudget(200))
    for token in (1, 2, 1, 3):
        model.add([token] * 100)
        model.finish()
    kept = model.add([1] * 100)
    model.finish()
    assert kept.cached_tokens == 99


def test_a_busy_model_does_not_starve_another():
    budget = CacheBudget(100)
    busy, other = Model(budget), Model(budget)
    large = other.add([1] * 90)
    for token in range(20):
        busy.add([token] * 20, new_tokens=3)
        busy.step()
        other.step()
    assert large not in other.scheduler.jobs


def test_a_full_cache_trims_an_old_conversation_and_does_not_drop_it():
    model = Model(CacheBudget(1000))
    chats = [[7, 7, 7] + [speaker] * length for speaker, length in ((8, 597), (9, 417))]
    jobs = []
    for prompt in [*chats, *chats]:
        jobs.append(model.add(prompt))
        model.finish()
    assert [job.cached_tokens for job in jobs] == [0, 3, 580, 400]


def test_waiting_for_a_prefix_does_not_cost_a_job_its_turn():
    model = Model(CacheBudget(10_000), slots=2)
    model.add([7] * 600, new_tokens=50)
    sharing = model.add([7] * 600 + [1])
    later = model.add([2] * 5, new_tokens=50)
    while sharing in model.scheduler.jobs:
        assert later not in model.step()


def test_when_the_cache_fills_the_oldest_job_ends_first():
    model = Model(CacheBudget(100))
    jobs = [model.add([token] * 20, new_tokens=60) for token in range(4)]
    ended = []
    while model.scheduler.jobs:
        ended += [job for job in model.step() if job not in model.scheduler.jobs]
    assert ended == jobs
