"""Texts to vectors, and how well each document answers a query, for every dialect."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from engines.embedding.embedder import Embedder, Vectors
from engines.embedding.pairs import Pairs, YesNoPairs
from engines.errors import RequestError, invalid_value
from engines.loading.model import LoadedModel
from engines.options import TruncationMode
from engines.types import EncoderText, GenerationRequest
from server.core.context import RequestContext
from server.core.limits import check_limit
from server.core.scoring import a_few_at_a_time, label_logprobs
from server.core.validation import Json

IfLong = Literal["windows", "cut", "refuse"]


def if_long(request: RequestContext, name: str, stated: TruncationMode | None) -> IfLong:
    """Only a request can ask for a refusal: in the config, `disabled` is the default."""
    if stated == "disabled":
        return "refuse"
    return "cut" if "auto" in (stated, request.registry.entry(name).spec.truncation) else "windows"


@dataclass
class Windows:
    """What the model reads of each of a request's texts."""

    of_texts: list[list[EncoderText]] = field(default_factory=list)
    cut: list[int] = field(default_factory=list)
    """The indices of the texts that lost tokens."""

    @property
    def flat(self) -> list[EncoderText]:
        return [window for windows in self.of_texts for window in windows]

    @property
    def places(self) -> Iterator[slice]:
        """Of each text's, in `flat`."""
        return (slice(*ends) for ends in pairwise(accumulate(map(len, self.of_texts), initial=0)))

    @property
    def tokens(self) -> int:
        return sum(len(window.ids) for window in self.flat)

    def notes(self) -> Json:
        """What a reply says of long texts."""
        windowed = [index for index, windows in enumerate(self.of_texts) if len(windows) > 1]
        lists = {"truncated_inputs": self.cut, "windowed_inputs": windowed}
        return {key: indices for key, indices in lists.items() if indices}


@dataclass(frozen=True)
class Inputs:
    texts: Sequence[str]
    field_of: Callable[[int], str]
    if_long: IfLong
    truncation_field: str
    dimensions: int | None = None
    most_tokens: int | None = None


@dataclass(frozen=True)
class Embedded:
    vectors: Vectors
    read: Windows


async def embed(request: RequestContext, name: str, inputs: Inputs) -> Embedded:
    check_limit("input", len(inputs.texts), "max_inputs", request.settings)
    model = await request.model_for("embedding", name)
    assert isinstance(model, Embedder)
    sizes = sorted({model.size, *(size for size in model.recipe.dimensions if size < model.size)})
    if inputs.dimensions not in (None, *sizes):
        remedy = "If it was trained for others, list them under embedding.dimensions in its entry"
        raise invalid_value("dimensions", f"this model has {', '.join(map(str, sizes))}. {remedy}.")
    read = await request.off_loop(_tokens, inputs, model)
    request.record.read(read.tokens)
    vectors = await model.embed(read.flat, inputs.dimensions)
    if len(vectors) > len(inputs.texts):
        vectors = await request.off_loop(_one_for_each_text, vectors, read, model)
    return Embedded(vectors, read)


def _tokens(inputs: Inputs, model: Embedder) -> Windows:
    read, context = Windows(), min(model.text.context, inputs.most_tokens or model.text.context)
    if context <= len(model.text.tokenizer.opening) + len(model.text.tokenizer.closing):
        raise invalid_value("truncate_prompt_tokens", "it leaves no room for a text. Raise it.")
    for index, tokens in enumerate(
        model.tokens_of(inputs.texts, whole=inputs.if_long == "windows")
    ):
        if not tokens:
            raise invalid_value(inputs.field_of(index), "it has no tokens. Leave it out.")
        if len(tokens) <= context:
            windows = [tokens]
        elif inputs.if_long == "windows":
            windows = model.windows(tokens)
        elif inputs.if_long == "cut":
            windows = [model.truncated(tokens, context)]
            read.cut.append(index)
        else:
            message = (
                f"This model's maximum context length is {context} tokens. However, "
                f"{inputs.field_of(index)} has at least {len(tokens)}. Split it, or remove "
                f"'{inputs.truncation_field}' to have it read in windows."
            )
            raise RequestError("context_length_exceeded", message, inputs.field_of(index))
        read.of_texts.append(list(map(EncoderText, windows)))
    return read


def _one_for_each_text(vectors: Vectors, read: Windows, model: Embedder) -> Vectors:
    each = zip(read.places, read.of_texts, strict=True)
    return np.concatenate(
        [model.joined(vectors[at], own) if own[1:] else vectors[at] for at, own in each]
    )


@dataclass(frozen=True)
class Search:
    query: str
    documents: Sequence[str]
    if_long: IfLong
    document_tokens: int | None = None
    document_windows: int | None = None
    """These two are the most that are read of each."""
    instruction: str | None = None
    pair_tokens: int | None = None


@dataclass(frozen=True)
class Ranked:
    scores: list[float]
    """From 0 to 1, in the documents' order. Each is that of its best window."""
    read: Windows


async def rerank(request: RequestContext, name: str, search: Search) -> Ranked:
    model = await request.model_for("rerank", name)
    assert isinstance(model, Embedder | LoadedModel)
    text = model.text
    text = replace(text, context=min(text.context, search.pair_tokens or text.context))
    if isinstance(model, Embedder):
        if search.instruction:
            raise invalid_value("instruction", "this model takes none. Remove it.")
        pairs = await request.off_loop(Pairs, text, search.query)
        read = await request.off_loop(_joined, search, pairs, text.context)
        logits = (await model.embed(read.flat)).ravel().tolist()
    else:
        pairs = await request.off_loop(YesNoPairs, text, search.query, search.instruction)
        read = await request.off_loop(_joined, search, pairs, text.context)
        logits = await _label_logits(request, model, read.flat, pairs.answers)
    request.record.read(read.tokens)
    best = [max(logits[place]) for place in read.places]
    return Ranked(np.exp(-np.logaddexp(0, np.negative(best))).tolist(), read)


def _joined(search: Search, pairs: Pairs, context: int) -> Windows:
    if context == search.pair_tokens and pairs.room <= 1:
        raise invalid_value("truncate_prompt_tokens", "it leaves no room for a text. Raise it.")
    has_windows = search.if_long == "windows" and pairs.has_room_for_windows
    is_bounded = search.if_long == "windows" and (search.document_tokens or search.document_windows)
    may_cut = pairs.room > 1 and (search.if_long == "cut" or is_bounded)
    read = Windows()
    for index, document in enumerate(search.documents):
        whole = pairs.document(document, whole=has_windows)
        kept = whole[: search.document_tokens]
        excess = len(pairs.query) + len(kept) - pairs.room
        if excess > 0 and not (has_windows or may_cut):
            raise _too_long(index, excess, pairs, context)
        windows = pairs.windows(kept) if excess > 0 and has_windows else [kept]
        read.of_texts.append(own := list(map(pairs.joined, windows[: search.document_windows])))
        is_cut = (
            len(kept) < len(whole) or len(own) < len(windows) or (excess > 0 and not has_windows)
        )
        read.cut += [index] * is_cut
    return read


def _too_long(index: int, excess: int, pairs: Pairs, context: int) -> RequestError:
    field, remedy = f"documents[{index}]", "remove 'truncation' to have it read in windows"
    if not pairs.has_room_for_windows:
        field, remedy = "query", "set 'truncation' to 'auto' to have it cut"
    message = (
        f"This model's maximum context length is {context} tokens. However, the query and "
        f"documents[{index}] have at least {context + excess}. Shorten {field}, or {remedy}."
    )
    return RequestError("context_length_exceeded", message, field)


async def _label_logits(
    request: RequestContext, model: LoadedModel, texts: list[EncoderText], answers: tuple[int, int]
) -> list[float]:
    """The odds of yes against no."""
    logits = [0.0] * len(texts)

    async def score(index: int) -> None:
        prompt = GenerationRequest(tuple(texts[index].ids))
        (yes, no), _ = await label_logprobs(request, model, prompt, answers)
        logits[index] = yes - no

    await a_few_at_a_time(score, range(len(texts)), model)
    return logits
