"""The logprobs of chosen tokens after many prompts, for rerankers and decisions."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from engines.loading.model import LoadedModel
from engines.types import GenerationRequest
from server.core.context import RequestContext

T = TypeVar("T")


async def label_logprobs(
    request: RequestContext, model: LoadedModel, prompt: GenerationRequest, ids: Sequence[int]
) -> tuple[list[float], int]:
    """And how much of the prompt was in the cache."""
    [delta] = [d async for d in request.submit(partial(model.engine.score_labels, ids), prompt)]
    assert delta.finish
    return [token.logprob or 0 for token in delta.sampled], delta.finish.cached_tokens


async def a_few_at_a_time(
    work: Callable[[T], Awaitable[None]], items: Iterable[T], model: LoadedModel
) -> None:
    """So that other requests get slots too."""
    waiting = iter(items)

    async def take_turns() -> None:
        for item in waiting:
            await work(item)

    count = -(-model.text.spec.max_sequences // 2)
    workers = [asyncio.create_task(take_turns()) for _ in range(count)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
