"""/v1/embeddings."""

import base64
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from server.apis.openai import unbuilt
from server.apis.openai.fields import TruncationFields
from server.core.context import RequestContext
from server.core.embedding import Embedded, Inputs, embed
from server.core.validation import Count, Json, unsupported


class EmbeddingRequest(TruncationFields):
    harmless = frozenset({"user"})
    unbuilt = unbuilt.EMBEDDING_FIELDS

    model: str | None = None
    input: Annotated[list[str], Field(min_length=1, fail_fast=True)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None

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


async def create_embeddings(request: RequestContext) -> Json:
    return await request.off_loop(_body, *await read_and_embed(request))


async def read_and_embed(request: RequestContext) -> tuple[EmbeddingRequest, Embedded]:
    asked = await request.parse(EmbeddingRequest.checked)
    asked.model = await request.model_name(asked.model, "embedding")
    asked.truncation = asked.truncation or request.registry.entry(asked.model).spec.truncation
    may_cut, how_to_cut = asked.truncation == "auto", "set 'truncation' to 'auto'"
    inputs = Inputs(
        asked.input, "input[{}]".format, may_cut, how_to_cut, asked.dimensions, asked.most_tokens
    )
    return asked, await embed(request, asked.model, inputs)


def _body(asked: EmbeddingRequest, embedded: Embedded) -> Json:
    written = (
        base64.b64encode(vector.astype("<f4").tobytes()).decode()
        if asked.encoding_format == "base64"
        else vector.tolist()
        for vector in embedded.vectors
    )
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(written)]
    usage = {"prompt_tokens": embedded.tokens, "total_tokens": embedded.tokens}
    body = {"object": "list", "model": asked.model, "data": data, "usage": usage}
    return body | ({"truncated_inputs": embedded.cut} if asked.truncation == "auto" else {})
