"""/v1/embeddings; and /v1/rerank as Cohere, Jina and llama-server have it, which OpenAI lacks."""

import base64
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field, field_validator

from server.apis.openai import unbuilt
from server.apis.openai.fields import TruncationFields
from server.apis.openai.shapes import Usage
from server.core.context import RequestContext
from server.core.search import Embedded, Inputs, Search, embed, if_long, rerank
from server.core.validation import (
    Alias,
    Count,
    Integer,
    Json,
    Many,
    Shape,
    WireModel,
    unbuilt_fields,
    unsupported,
)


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


async def create_embeddings(request: RequestContext, asked: EmbeddingRequest) -> Json:
    return await request.off_loop(_embeddings, asked, await embed_input(request, asked))


async def embed_input(request: RequestContext, asked: EmbeddingRequest) -> Embedded:
    asked.model = await request.model_name(asked.model, "embedding")
    mode = if_long(request, asked.model, asked.truncation)
    asked.truncation = "auto" if mode == "cut" else asked.truncation
    inputs = Inputs(
        asked.input, "input[{}]".format, mode, "truncation", asked.dimensions, asked.most_tokens
    )
    return await embed(request, asked.model, inputs)


def _embeddings(asked: EmbeddingRequest, embedded: Embedded) -> Json:
    written = (
        base64.b64encode(vector.astype("<f4").tobytes()).decode()
        if asked.encoding_format == "base64"
        else vector.tolist()
        for vector in embedded.vectors
    )
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(written)]
    body = _listing(asked.model, embedded.read.tokens, data=data)
    body |= {"truncated_inputs": []} if asked.truncation == "auto" else {}
    return body | embedded.read.notes()


class Document(WireModel):
    unbuilt = unbuilt_fields("image", remedy="Send text.")

    text: str


def _as_document(given: Any) -> Any:
    return {"text": given} if isinstance(given, str) else given


TextOrDocument = Annotated[Document, BeforeValidator(_as_document, str | Document)]


class RerankRequest(TruncationFields):
    harmless = frozenset({"user", "priority"})
    unbuilt = {
        **unbuilt_fields("rank_fields", [], ["text"], remedy="Put what is to be read in 'text'."),
        **unbuilt_fields("truncation_side truncation_direction", "right", "Right"),
        **unbuilt_fields("raw_scores return_embeddings", False),
    }
    aliases = TruncationFields.aliases | {
        "texts": Alias("documents"),  # As Text Embeddings Inference has these two.
        "return_text": Alias("return_documents"),
    }

    model: str | None = None
    query: TextOrDocument
    documents: Many[TextOrDocument]
    top_n: Annotated[Integer, Field(ge=0)] = Field(
        0, validation_alias=AliasChoices("top_n", "top_k")
    )
    return_documents: bool = False
    max_chunks_per_doc: Count | None = None
    max_tokens_per_doc: Count | None = None
    instruction: str | None = None


class _Text(Shape):
    text: str


class _Result(Shape):
    index: int
    relevance_score: float
    document: _Text | None = None


class Reranking(Shape):
    id: str
    object: Literal["list"]
    model: str
    results: list[_Result]
    usage: Usage
    truncated_inputs: list[int] = []
    windowed_inputs: list[int] = []


class Rank(Shape):
    index: int
    score: float
    text: str | None = None
    windowed: bool = False


async def rank_texts(request: RequestContext, asked: RerankRequest) -> Json | list[Json]:
    """At its own path, Text Embeddings Inference's clients get its own reply."""
    body = await rank_documents(request, asked)
    if "documents" not in request.spellings:
        return body
    request.ignore(f"texts[{n}]" for n in body.get("truncated_inputs", ()))
    windowed = set(body.get("windowed_inputs", ()))
    return [
        {"index": result["index"], "score": result["relevance_score"], **result.get("document", {})}
        | ({"windowed": True} if result["index"] in windowed else {})
        for result in body["results"]
    ]


async def rank_documents(request: RequestContext, asked: RerankRequest) -> Json:
    name = await request.model_name(asked.model, "rerank")
    texts = [document.text for document in asked.documents]
    search = Search(
        asked.query.text,
        texts,
        if_long(request, name, asked.truncation),
        asked.max_tokens_per_doc,
        asked.max_chunks_per_doc,
        asked.instruction,
        asked.most_tokens,
    )
    ranked = await rerank(request, name, search)
    best = sorted(range(len(texts)), key=lambda n: -ranked.scores[n])[: asked.top_n or None]
    results: list[Json] = [{"index": n, "relevance_score": ranked.scores[n]} for n in best]
    if asked.return_documents:
        results = [result | {"document": {"text": texts[result["index"]]}} for result in results]
    body = {"id": request.record.id, **_listing(name, ranked.read.tokens, results=results)}
    return body | ranked.read.notes()


def _listing(model: str | None, tokens: int, **items: list[Json]) -> Json:
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": model, **items, "usage": usage}
