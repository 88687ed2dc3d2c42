"""/v1/embeddings."""

import base64
from typing import Annotated, Any, Literal

from fastapi import Response
from pydantic import Field, field_validator
from pydantic_core import to_json

from engines.options import Truncation
from server.apis.openai import shapes, unbuilt
from server.core.embedding import Embedded, Inputs, embed
from server.http.dialect import Operation
from server.http.exchange import Exchange
from server.http.wire import Count, WireModel, unsupported


class EmbeddingRequest(WireModel):
    harmless = frozenset({"user"})
    unbuilt = unbuilt.EMBEDDING_FIELDS

    model: str | None = None
    input: Annotated[list[str], Field(min_length=1, fail_fast=True)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
    truncation: Truncation | None = None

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


async def _answer(exchange: Exchange) -> Response:
    asked = await exchange.parse(EmbeddingRequest.checked)
    asked.model = await exchange.model_name(asked.model, "embedding")
    asked.truncation = asked.truncation or exchange.registry.entry(asked.model).spec.truncation
    may_cut, how_to_cut = asked.truncation == "auto", "set 'truncation' to 'auto'"
    inputs = Inputs(asked.input, "input[{}]".format, may_cut, how_to_cut, asked.dimensions)
    body = await exchange.off_loop(_body, asked, await embed(exchange, asked.model, inputs))
    return Response(body, media_type="application/json")


def _body(asked: EmbeddingRequest, embedded: Embedded) -> bytes:
    written = (
        base64.b64encode(vector.astype("<f4").tobytes()).decode()
        if asked.encoding_format == "base64"
        else vector.tolist()
        for vector in embedded.vectors
    )
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(written)]
    usage = {"prompt_tokens": embedded.tokens, "total_tokens": embedded.tokens}
    body = {"object": "list", "model": asked.model, "data": data, "usage": usage}
    return to_json(
        body | ({"truncated_inputs": embedded.cut} if asked.truncation == "auto" else {})
    )


OPERATIONS = (
    Operation(
        "POST", "/v1/embeddings", "Embed texts", _answer, EmbeddingRequest, shapes.Embeddings
    ),
)
