"""The scheduler on pages that record which tokens they hold."""

import gc
import random
import weakref

import pytest

from engines.cache import pages
from engines.cache.budget import CacheBudget
from engines.cache.paged_slots import PagedSlots
from engines.cache.recurrent import StateSize
from engines.generation.scheduler import Job, Scheduler

PAGE = 4096
KINDS = {
    "plain": ({None: PAGE}, StateSize()),
    "windowed": ({None: PAGE, 100: PAGE}, StateSize()),
    "hybrid": ({None: PAGE}, StateSize(PAGE, PAGE)),
}


class Model:
    def __init__(self, kind, budget, slots=3):
        self.cache = pages.PagedKVCache(*KINDS[kind], slots)
        self.slots = PagedSlots(self.cache, budget)
        self.scheduler, self.lengths = Scheduler(self.slots, [0]), {}

    def add(self, prompt, new_tokens=1):
        self.scheduler.add(job := Job(prompt))
        self.lengths[job] = len(prompt) + new_tokens
        return job

    def step(self, rng):
        for job in self.scheduler.decoding:
            room = self.lengths[job] - len(job.tokens) - 1
            job.draft = rng.choices([1, 2], k=min(room, rng.randrange(5)))
        plan = self.scheduler.schedule(rng.choice([30, 256]))
        for job, span in plan.items():
            self._forward(span, (job.tokens + job.draft)[: span.start + len(span.tokens)])
        self.scheduler.commit(plan)
        for job, span in plan.items():
            for guess in [*job.draft[: span.drafted], None] if span.logit_rows else ():
                job.tokens.append(1 + sum(job.tokens) % 2)
                if job.tokens[-1] != guess:
                    break
            if span.logit_rows:
                if rng.random() < 0.01:
                    del job.tokens[max(1, len(job.tokens) - rng.randrange(400)) :]
                job.draft = []
                self.scheduler.rewind(job)
                if len(job.tokens) >= self.lengths[job]:
                    self.scheduler.remove(job)

    def _forward(self, span, text):
        assert self.cache.can_start(span.slot, span.start)
        self.cache.open_for_writing(span.slot, span.start, len(text), span.drafted)
        own = self.cache.pages[span.slot]
        for window in (kind for kind in own[-1] if kind != pages.SNAPSHOT):
            for position, token in enumerate(span.tokens, span.start):
                own[position // 64][window].bytes[position % 64] = token
            first = pages.oldest_seen(span.start, window) // 64
            held = b"".join(page[window].bytes[:64].tobytes() for page in own[first:])
            assert held.startswith(bytes(text[64 * first :]))

    def finish(self):
        while self.scheduler.jobs:
            self.step(random.Random(0))


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.slow
def test_two_models_stay_in_one_budget_and_every_page_holds_its_own_text(seed, monkeypatch):
    blocks, make = weakref.WeakSet(), pages.CacheBlock
    monkeypatch.setattr(pages, "CacheBlock", lambda *a, **k: blocks.add(b := make(*a, **k)) or b)
    rng = random.Random(seed)
    budget = CacheBudget(PAGE * rng.choice([34, 60, 400]))
    models = [Model(kind, budget) for kind in rng.choices([*KINDS], k=2)]
    stems = [rng.choices(range(9), k=500) for _ in range(3)]
    for step in range(20_000):
        model = rng.choice(models)
        if step < 200 and rng.random() < 0.12:
            prompt = rng.choice(stems)[: rng.randint(0, 500)] + [3] * rng.randint(1, 20)
            model.add(prompt, rng.randint(1, 90))
        if step < 200 and model.scheduler.jobs and rng.random() < 0.02:
            model.scheduler.remove(rng.choice(model.scheduler.jobs))
        model.step(rng)
        assert sum(len(block.bytes) for block in blocks) <= budget.used <= budget.size
        if step > 200 and not any(model.scheduler.jobs for model in models):
            break
    assert (budget.spare, budget.queue) == (budget.size, {})
    gc.disable()  # Memory must not wait for a collection.
    for model in models:
        model.slots.close()
    left = len(blocks), [model.slots.used for model in models]
    gc.enable()
    assert left == (0, [0, 0])


def test_a_shared_page_counts_once():
    model = Model("plain", budget := CacheBudget(100 * PAGE), slots=8)
    jobs = [model.add([7] * 64 * 80 + [ending], 20) for ending in range(8)]
    while model.scheduler.counts[0] < 8:
        model.step(random.Random(0))
    model.finish()
    assert budget.used == 88 * PAGE
    assert all(job.cached_tokens > 64 * 79 for job in jobs[1:])  # None waits for the last few.


def test_the_least_recently_used_text_gives_way_from_its_end():
    model = Model("plain", CacheBudget(25 * PAGE))
    jobs = []
    for token in (1, 2, 1, 3, 1, 2):
        jobs.append(model.add([token] * 640))
        model.finish()
    assert [job.cached_tokens for job in jobs] == [0, 0, 639, 0, 639, 256]


def reused(model, prompt, new_tokens=1):
    job = model.add(prompt, new_tokens)
    model.finish()
    return job.cached_tokens


@pytest.mark.parametrize("kind", ["hybrid", "windowed"])
def test_a_system_prompt_lasts_as_long_as_a_conversation_that_has_it(kind):
    model, rng = Model(kind, CacheBudget(220 * PAGE)), random.Random(0)
    text = system = [3] * 1900 + [0]
    for _ in range(25):
        text = [*text, *rng.choices(range(1, 9), k=90), 0]
        reused(model, text)
        reused(model, rng.choices(range(1, 9), k=900))
    assert reused(model, [*system, *[9] * 300]) > len(system) - 64


@pytest.mark.parametrize("kind", ["hybrid", "windowed"])
def test_a_full_cache_still_keeps_the_places_within_a_reply(kind):
    model, rng = Model(kind, CacheBudget(800 * PAGE)), random.Random(0)
    for _ in range(30):
        reused(model, rng.choices(range(1, 9), k=2000))
    job = model.add([5] * 1000, 900)
    model.finish()
    assert reused(model, [*job.tokens[:1600], 9, 9]) == 1600


def test_a_start_that_two_prompts_have_shared_serves_all_later_ones():
    model = Model("windowed", CacheBudget(900 * PAGE))
    counts = [reused(model, [3] * 1901 + [9 - n] * 3000) for n in range(5)]
    assert min(counts[2:]) > 1901 - 64


def test_a_failed_request_discards_no_text_that_only_begins_like_it():
    model = Model("hybrid", CacheBudget(100 * PAGE))
    reused(model, [3] * 1001)
    failing = model.add([3] + [4] * 10, 9)
    model.step(random.Random(0))
    model.scheduler.discard(failing)
    model.scheduler.remove(failing)
    assert reused(model, [3] * 1001) == 960


@pytest.mark.parametrize("length", range(378, 386))
def test_a_turn_that_differs_after_its_role_recomputes_at_most_a_page(length):
    model, shared = Model("hybrid", CacheBudget(100 * PAGE)), [*[3] * length, 0, 4, 4, 4, 4]
    reused(model, [*shared, *[5] * 200, 0])
    assert reused(model, [*shared, 6, 0]) >= len(shared) - 64


def test_another_question_about_a_document_reuses_most_of_it():
    model, document = Model("hybrid", CacheBudget(100 * PAGE)), [3] * 1800
    counts = [reused(model, [*document, *[token] * 100, 0]) for token in (4, 5, 6)]
    assert counts == [0, 1600, 1792]
