"""/v1/embeddings."""

import base64
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field, field_validator
from pydantic_core import to_json

from engines.embedding.embedder import Embedder, Vectors
from server.apis.openai.chat import unbuilt
from server.http.errors import ApiError, invalid_value
from server.http.exchange import Current, Exchange
from server.http.wire import Count, WireModel, unsupported

router = APIRouter()


class EmbeddingRequest(WireModel):
    harmless = frozenset({"user"})
    unbuilt = unbuilt.EMBEDDING_FIELDS

    model: str | None = None
    input: Annotated[list[str], Field(min_length=1, fail_fast=True)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
    truncation: Literal["auto", "disabled"] = "disabled"

    @field_validator(
        "input",
        mode="before",
        json_schema_input_type=str | Annotated[list[str], Field(min_length=1)],
    )
    @classmethod
    def _only_texts(cls, given: Any) -> Any:
        if isinstance(given, list) and given and isinstance(given[0], int | list):
            raise unsupported(
                "Input as token ids",
                "They would be another tokenizer's, so send text. "
                "In LangChain, set check_embedding_ctx_length=False.",
            )
        return [given] if isinstance(given, str) else given


@router.post("/v1/embeddings")
async def create_embeddings(exchange: Current) -> Response:
    return await exchange.answer(_answer)


async def _answer(exchange: Exchange) -> Response:
    asked = await exchange.parse(EmbeddingRequest.checked)
    asked.model = await exchange.model_name(asked.model, embeds=True)
    model = await exchange.embedder(asked.model)
    sizes = sorted({model.size, *(size for size in model.recipe.dimensions if size < model.size)})
    if asked.dimensions not in (None, *sizes):
        remedy = "If it was trained for others, list them under embedding.dimensions in its entry"
        raise invalid_value("dimensions", f"this model has {', '.join(map(str, sizes))}. {remedy}.")
    texts, truncated = await exchange.off_loop(_tokens, asked, model)
    exchange.record.read(sum(map(len, texts)))
    vectors = await model.embed(texts, asked.dimensions)
    body = await exchange.off_loop(_body, asked, vectors, sum(map(len, texts)), truncated)
    headers = exchange.ignoring(asked.unknown_fields())
    return Response(body, headers=headers, media_type="application/json")


def _tokens(asked: EmbeddingRequest, model: Embedder) -> tuple[list[list[int]], list[int]]:
    """Each text's, and the indices of the texts that were cut."""
    texts, truncated, context = [], [], model.text.context
    for index, text in enumerate(asked.input):
        if not (tokens := model.tokens_of(text)):
            raise invalid_value(f"input[{index}]", "it has no tokens. Leave it out.")
        if len(tokens) > context:
            if asked.truncation != "auto":
                message = (
                    f"This model's maximum context length is {context} tokens. However, the text "
                    f"has {len(tokens)}. Split it, or set 'truncation' to 'auto' to cut it."
                )
                raise ApiError(400, "context_length_exceeded", message, f"input[{index}]")
            tokens = model.truncated(tokens)
            truncated.append(index)
        texts.append(tokens)
    return texts, truncated


def _body(asked: EmbeddingRequest, vectors: Vectors, tokens: int, truncated: list[int]) -> bytes:
    written = (
        base64.b64encode(vector.astype("<f4").tobytes()).decode()
        if asked.encoding_format == "base64"
        else vector.tolist()
        for vector in vectors
    )
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(written)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    body = {"object": "list", "model": asked.model, "data": data, "usage": usage}
    return to_json(body | ({"truncated_inputs": truncated} if asked.truncation == "auto" else {}))
