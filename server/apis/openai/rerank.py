"""/v1/rerank, as Cohere, Jina and llama-server have it. OpenAI has no such route."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from server.apis.openai.fields import TruncationFields
from server.core.context import RequestContext
from server.core.reranking import Search, rerank
from server.core.validation import (
    Alias,
    Count,
    Integer,
    Json,
    Many,
    Shape,
    WireModel,
    unbuilt_fields,
)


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
    """A bound, which reading one chunk keeps."""
    max_tokens_per_doc: Count | None = None
    instruction: str | None = None


class _Text(Shape):
    text: str


class _Result(Shape):
    index: int
    relevance_score: float
    document: _Text | None = None


class _Usage(Shape):
    prompt_tokens: int
    total_tokens: int


class Reranking(Shape):
    id: str
    object: Literal["list"]
    model: str
    results: list[_Result]
    usage: _Usage
    truncated_inputs: list[int] = []


class Rank(Shape):
    index: int
    score: float
    text: str | None = None


async def rank_documents(request: RequestContext) -> Json:
    return await _ranked(request, await request.parse(RerankRequest.checked))


async def rank_texts(request: RequestContext) -> Json | list[Json]:
    """At its own path, Text Embeddings Inference's clients get its own reply."""
    body = await _ranked(request, await request.parse(RerankRequest.checked))
    if "documents" not in request.spellings:
        return body
    request.ignore(f"texts[{n}]" for n in body.get("truncated_inputs", ()))
    return [
        {"index": result["index"], "score": result["relevance_score"], **result.get("document", {})}
        for result in body["results"]
    ]


async def _ranked(request: RequestContext, asked: RerankRequest) -> Json:
    name = await request.model_name(asked.model, "rerank")
    is_bounded = asked.max_tokens_per_doc or asked.max_chunks_per_doc
    own = "auto" if is_bounded else request.registry.entry(name).spec.truncation
    may_cut = (asked.truncation or own) == "auto"
    texts = [document.text for document in asked.documents]
    search = Search(
        asked.query.text,
        texts,
        may_cut,
        asked.max_tokens_per_doc,
        asked.instruction,
        asked.most_tokens,
    )
    ranked = await rerank(request, name, search)
    best = sorted(range(len(texts)), key=lambda n: -ranked.scores[n])[: asked.top_n or None]
    results: list[Json] = [{"index": n, "relevance_score": ranked.scores[n]} for n in best]
    if asked.return_documents:
        results = [result | {"document": {"text": texts[result["index"]]}} for result in results]
    usage = {"prompt_tokens": ranked.tokens, "total_tokens": ranked.tokens}
    body = {
        "id": request.record.id,
        "object": "list",
        "model": name,
        "results": results,
        "usage": usage,
    }
    return body | ({"truncated_inputs": ranked.cut} if ranked.cut else {})
