"""What the paged cache holds, with windows and without."""

import gc
import random
from dataclasses import replace

import psutil
import pytest

from engines.cache.pages import PagedKVCache
from engines.cache.recurrent import StateSize
from engines.memory import Memory
from engines.sampling_params import Sampling
from engines.system.memory import trim_heap
from engines.types import CacheLayout, GenerationRequest, WindowBlocks
from tests import tiny
from tests.engines.native.common import NATIVE
from tests.runners import NEVER_END, loaded, together

PAGE_BYTES = 2**17
TEXT = tuple(random.Random(0).choices(range(3, 290), k=3000))


def resident():
    """Without the heap's free part, which an earlier test's idle pool may give back at any time."""
    trim_heap()
    return psutil.Process().memory_info().rss


def resident_growth():
    gc.collect()
    before = resident()
    # The rest of a huge page, and the pieces' own objects.
    return lambda: pytest.approx(resident() - before, abs=2**21 + 2**20)


def test_shared_pages_take_memory_once_and_until_the_last_slot_lets_go():
    cache, grown = PagedKVCache({None: PAGE_BYTES}, StateSize(), 2), resident_growth()
    cache.open_for_writing(0, 0, 40_000)
    cache.copy(0, 1, 10_001)
    cache.open_for_writing(1, 10_001, 10_002)
    assert cache.layout.bytes_for(40_000) == grown()
    cache.trim(0, 0)
    assert cache.layout.bytes_for(10_000) == grown()


def test_only_the_pages_that_a_step_fills_are_left_for_its_threads_to_touch():
    cache, grown = PagedKVCache({None: 2**23}, StateSize(), 1), resident_growth()
    cache.open_for_writing(0, 0, 10)
    cache.open_for_writing(0, 10, 300, is_lazy=True)
    assert all(cache.addresses(0, None))
    assert grown() == 2 * 2**23


def test_a_windows_memory_does_not_grow_with_the_text():
    cache, grown = PagedKVCache({1024: 4 * PAGE_BYTES}, StateSize(), 1), resident_growth()
    for start in range(0, 40_000, 250):
        cache.open_for_writing(0, start, start + 250)
    assert grown() == 20 * 4 * PAGE_BYTES


@pytest.mark.parametrize("seed", range(20))
def test_a_slot_holds_what_its_next_token_sees_and_no_more_than_its_budget(seed):
    rng = random.Random(seed)
    window = rng.choice([1, 63, 64, 65, 300])
    cache, lengths = PagedKVCache({None: 1, window: 1000}, StateSize(), 2), [0, 0]
    for _ in range(200):
        slot, source = rng.randrange(2), rng.randrange(2)
        start = lengths[slot]
        if rng.random() < 0.15:
            start = cache.resumable(source, max(0, lengths[source] - rng.randrange(900)))
            cache.copy(source, slot, start)
        lengths[slot] = end = start + rng.choice([1, 7, 64, 256])
        cache.open_for_writing(slot, start, end)
        full, windowed = (cache.addresses(slot, kind) for kind in (None, window))
        assert all(full) and all(windowed[max(0, start + 1 - window) // 64 :])
        assert 4096 * len(full) + 1000 * sum(map(bool, windowed)) <= cache.layout.bytes_for(end)
        assert cache.resumable(slot, start) == start


def test_addresses_follow_the_blocks_that_a_slot_takes_over():
    cache = PagedKVCache({None: 1, 64: 1}, StateSize(), 2)
    for slot, end in [(0, 200), (1, 200), (1, 900), (1, 901)]:
        cache.open_for_writing(slot, min(end - 1, len(cache.pages[slot]) * 64), end)
        before = [cache.addresses(slot, kind)[1] for kind in (None, 64)]
    cache.adopt(1, 1, cache.pages[0][1])
    after = [cache.addresses(1, kind)[1] for kind in (None, 64)]
    assert before[1] == 0
    assert after == [cache.pages[0][1][kind].address for kind in (None, 64)]


@pytest.mark.parametrize("size", [0, 9, 10, 45, 50, 51, 999])
def test_a_layout_knows_how_many_tokens_fit(size):
    layout = CacheLayout(4, 1, (WindowBlocks(9, most=5),))
    assert layout.bytes_for(layout.tokens_in(size)) <= size
    assert layout.bytes_for(layout.tokens_in(size) + 1) > size


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemma")
    options = {"head_dim": 32, "sliding_window": 70, "max_position_embeddings": 32768}
    tiny.save_model(folder, "gemma3_text", **options, sliding_window_pattern=4)
    return folder


def asking(prompt, max_tokens=8):
    sampling = Sampling(seed=1, logit_bias=NEVER_END | dict.fromkeys((1, 2), -100))
    return GenerationRequest(tuple(prompt), sampling, max_tokens)


@pytest.mark.parametrize(
    ("kept", "cached", "cached_in_little_memory"),
    [
        pytest.param(2699, 2699, 2699, id="the next turn"),
        pytest.param(2300, 2300, 2048, id="a reply whose middle was rewritten"),
        pytest.param(1999, 1999, 1999, id="a regenerated reply"),
        pytest.param(900, 900, 0, id="an edit far back"),
    ],
)
@pytest.mark.parametrize("limit", [None, 2_000_000])
@pytest.mark.slow
def test_a_later_prompt_reuses_what_the_windows_allow_and_equals_a_cold_one(
    gemma, kept, cached, cached_in_little_memory, limit
):
    cached = cached_in_little_memory if limit else cached
    with loaded(gemma, Memory(cache_limit=limit), **NATIVE) as model:
        [(reply, _)] = together([(model, asking(TEXT[:2000], 700))])
        later = asking([*TEXT[:2000], *reply][:kept] + [1] * 20)
        [(warm, finish)] = together([(model, later)])
        [(cold, _)] = together([(model, replace(later, owner="another"))])
    assert (warm, finish.cached_tokens) == (cold, cached)


def test_a_system_prompt_is_kept_for_the_requests_after(gemma):
    with loaded(gemma, **NATIVE) as model:
        asked = [asking(TEXT[:1500] + TEXT[at : at + 600]) for at in (0, 700, 900)]
        replies = [together([(model, request)])[0] for request in asked]
    assert [finish.cached_tokens for _, finish in replies] == [0, 1500, 1500]


def test_a_new_chat_reuses_the_system_prompt_of_a_long_one(gemma):
    with loaded(gemma, **NATIVE) as model:
        for turn in range(4):
            together([(model, asking(TEXT[: 1030 + 600 * turn], 1))])
        [(_, finish)] = together([(model, asking(TEXT[:1000] + TEXT[:30]))])
    assert finish.cached_tokens == 1000


def test_requests_that_arrive_together_share_a_long_prefix(gemma):
    with loaded(gemma, **NATIVE) as model:
        asked = [asking(TEXT[:1500] + TEXT[at : at + 600]) for at in (0, 700, 900)]
        replies = together([(model, request) for request in asked])
    assert [finish.cached_tokens for _, finish in replies] == [0, 1500, 1500]


def test_windows_let_a_longer_context_into_the_same_memory(gemma):
    layer_bytes = 2 * 2 * 32 * 2  # For a token: keys and values, heads, head size, fp16.
    with loaded(gemma, Memory(cache_limit=7200 * layer_bytes), **NATIVE) as model:
        assert model.engine.context > 3000  # All four layers in full would leave 1,800.
        alone = [together([(model, asking(TEXT[at:], 300))])[0][0] for at in (0, 900, 1800)]
        crowded = together([(model, asking(TEXT[at:], 300)) for at in (0, 900, 1800)])
    assert [tokens for tokens, _ in crowded] == alone
