"""Texts to vectors, and how well each document answers a query, for every dialect."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from engines.embedding.embedder import Embedder, Vectors
from engines.embedding.pairs import Pairs, YesNoPairs
from engines.errors import RequestError, invalid_value
from engines.loading.model import LoadedModel
from engines.types import EncoderText, GenerationRequest
from server.core.context import RequestContext
from server.core.limits import check_limit


@dataclass(frozen=True)
class Inputs:
    texts: Sequence[str]
    field_of: Callable[[int], str]
    may_cut: bool
    how_to_cut: str
    """What a caller would do to allow that."""
    dimensions: int | None = None
    most_tokens: int | None = None


@dataclass(frozen=True)
class Embedded:
    vectors: Vectors
    tokens: int
    cut: list[int]
    """The indices of the texts that were too long."""


async def embed(request: RequestContext, name: str, inputs: Inputs) -> Embedded:
    check_limit("input", len(inputs.texts), "max_inputs", request.settings)
    model = await request.model_for("embedding", name)
    assert isinstance(model, Embedder)
    sizes = sorted({model.size, *(size for size in model.recipe.dimensions if size < model.size)})
    if inputs.dimensions not in (None, *sizes):
        remedy = "If it was trained for others, list them under embedding.dimensions in its entry"
        raise invalid_value("dimensions", f"this model has {', '.join(map(str, sizes))}. {remedy}.")
    texts, cut = await request.off_loop(_tokens, inputs, model)
    request.record.read(tokens := sum(len(text.ids) for text in texts))
    return Embedded(await model.embed(texts, inputs.dimensions), tokens, cut)


def _tokens(inputs: Inputs, model: Embedder) -> tuple[list[EncoderText], list[int]]:
    texts, cut, context = [], [], min(model.text.context, inputs.most_tokens or model.text.context)
    if context <= len(model.text.tokenizer.opening) + len(model.text.tokenizer.closing):
        raise invalid_value("truncate_prompt_tokens", "it leaves no room for a text. Raise it.")
    for index, whole in enumerate(model.tokens_of(inputs.texts)):
        if not (tokens := whole):
            raise invalid_value(inputs.field_of(index), "it has no tokens. Leave it out.")
        if len(tokens) > context:
            if not inputs.may_cut:
                message = (
                    f"This model's maximum context length is {context} tokens. However, "
                    f"{inputs.field_of(index)} has at least {len(tokens)}. "
                    f"Split it, or {inputs.how_to_cut} to cut it."
                )
                raise RequestError("context_length_exceeded", message, inputs.field_of(index))
            tokens = model.truncated(tokens, context)
            cut.append(index)
        texts.append(EncoderText(tokens))
    return texts, cut


@dataclass(frozen=True)
class Search:
    query: str
    documents: Sequence[str]
    may_cut: bool
    document_tokens: int | None = None
    """The most that are read of each."""
    instruction: str | None = None
    pair_tokens: int | None = None


@dataclass(frozen=True)
class Ranked:
    scores: list[float]
    """From 0 to 1, in the documents' order."""
    tokens: int
    cut: list[int]
    """The indices of the documents whose pairs lost tokens."""


async def rerank(request: RequestContext, name: str, search: Search) -> Ranked:
    model = await request.model_for("rerank", name)
    assert isinstance(model, Embedder | LoadedModel)
    text = model.text
    text = replace(text, context=min(text.context, search.pair_tokens or text.context))
    if isinstance(model, Embedder):
        if search.instruction:
            raise invalid_value("instruction", "this model takes none. Remove it.")
        pairs = await request.off_loop(Pairs, text, search.query)
        texts, cut = await request.off_loop(_joined, search, pairs, text.context)
        logits = (await model.embed(texts)).ravel().tolist()
    else:
        pairs = await request.off_loop(YesNoPairs, text, search.query, search.instruction)
        texts, cut = await request.off_loop(_joined, search, pairs, text.context)
        logits = await _label_logits(request, model, texts, pairs.answers)
    request.record.read(tokens := sum(len(text.ids) for text in texts))
    return Ranked(np.exp(-np.logaddexp(0, np.negative(logits))).tolist(), tokens, cut)


def _joined(search: Search, pairs: Pairs, context: int) -> tuple[list[EncoderText], list[int]]:
    if context == search.pair_tokens and pairs.room <= 1:
        raise invalid_value("truncate_prompt_tokens", "it leaves no room for a text. Raise it.")
    texts, cut = [], []
    for index, document in enumerate(search.documents):
        whole = pairs.document(document)
        read = whole[: search.document_tokens]
        excess = len(pairs.query) + len(read) - pairs.room
        if excess > 0 and not (search.may_cut and pairs.room > 1):
            field = "query" if len(pairs.query) >= pairs.room else f"documents[{index}]"
            message = (
                f"This model's maximum context length is {context} tokens. However, the query and "
                f"documents[{index}] have at least {context + excess}. Shorten {field}. To have it "
                "cut, set 'truncation' to 'auto' in the request or in the model's entry in the "
                "server's config."
            )
            raise RequestError("context_length_exceeded", message, field)
        texts.append(pairs.joined(read))
        cut += [index] * (excess > 0 or len(read) < len(whole))
    return texts, cut


async def _label_logits(
    request: RequestContext, model: LoadedModel, texts: list[EncoderText], answers: tuple[int, int]
) -> list[float]:
    """The odds of yes against no. A few at a time, so that other requests get slots too."""
    logits, waiting = [0.0] * len(texts), enumerate(texts)
    score = partial(model.engine.score_labels, answers)

    async def work() -> None:
        for index, text in waiting:
            generation = GenerationRequest(tuple(text.ids))
            async for delta in request.submit(score, generation):
                yes, no = (token.logprob or 0 for token in delta.sampled)
                logits[index] = yes - no

    workers = [asyncio.create_task(work()) for _ in range(-(-model.text.spec.max_sequences // 2))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return logits
