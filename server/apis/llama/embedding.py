"""llama-server's /embedding and /embeddings, which are not OpenAI's."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from server.core.context import RequestContext
from server.core.limits import check_limit
from server.core.search import Embedded, Inputs, embed, if_long
from server.core.validation import (
    Alias,
    Integer,
    Json,
    Many,
    Shape,
    WireModel,
    unbuilt_fields,
    unsupported,
)

_UNSCALED, _AS_INT16 = -1, 0
_INT16_PEAK = 32760


def _as_texts(given: Any) -> Any:
    texts = given if isinstance(given, list) else [given]
    if any(isinstance(text, int | list | dict) for text in texts):
        raise unsupported("Content other than text", "Send a string, or a list of strings.")
    return texts


class EmbeddingRequest(WireModel):
    unbuilt = unbuilt_fields("image_data", [], remedy="Send text.")
    aliases = {"input": Alias("content")}

    model: str | None = None
    content: Annotated[Many[str], Field(min_length=1), BeforeValidator(_as_texts, str | list[str])]
    embd_normalize: Annotated[Integer, Field(ge=_UNSCALED, le=1000)] = 2


class Vector(Shape):
    index: int
    embedding: list[list[float]]
    """One row: that of the whole text."""
    truncated: bool = False
    windowed: bool = False


async def embed_content(request: RequestContext, asked: EmbeddingRequest) -> list[Json]:
    check_limit("content", len(asked.content), "max_inputs", request.settings)
    name = await request.model_name(asked.model, "embedding")
    inputs = Inputs(asked.content, "content[{}]".format, if_long(request, name, None), "truncation")
    embedded = await embed(request, name, inputs)
    recipe = request.choice and request.choice.recipe
    if asked.embd_normalize == _UNSCALED and recipe and recipe.normalize:
        request.ignore(["embd_normalize"])  # That is a layer of the model's own.
    return await request.off_loop(_listed, embedded, asked.embd_normalize)


def _listed(embedded: Embedded, norm: int) -> list[Json]:
    vectors, read = embedded.vectors.astype(np.float64), embedded.read
    if norm != _UNSCALED:
        vectors /= np.abs(vectors).max(1, keepdims=True).clip(1e-12)  # No power then overflows.
    if norm == _AS_INT16:
        vectors *= _INT16_PEAK
    elif norm != _UNSCALED:
        vectors /= np.linalg.norm(vectors, norm, 1, keepdims=True).clip(1e-12)
    return [
        {"index": index, "embedding": [vector]}
        | ({"truncated": True} if index in read.cut else {})
        | ({"windowed": True} if read.of_texts[index][1:] else {})
        for index, vector in enumerate(vectors.tolist())
    ]
