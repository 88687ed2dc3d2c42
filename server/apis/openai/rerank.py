"""/v1/rerank, as Cohere, Jina and llama-server have it. OpenAI has no such route."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from engines.options import TruncationMode
from server.core.context import RequestContext
from server.core.reranking import Search, rerank
from server.core.validation import Count, Integer, Json, Many, Shape, WireModel, unbuilt_fields


class Document(WireModel):
    unbuilt = unbuilt_fields("image", remedy="Send text.")

    text: str


def _as_document(given: Any) -> Any:
    return {"text": given} if isinstance(given, str) else given


TextOrDocument = Annotated[Document, BeforeValidator(_as_document, str | Document)]


def _as_word(given: Any) -> Any:
    return ("auto" if given else "disabled") if isinstance(given, bool) else given


class RerankRequest(WireModel):
    harmless = frozenset({"user", "priority"})
    unbuilt = {
        **unbuilt_fields("rank_fields", [], ["text"], remedy="Put what is to be read in 'text'."),
        **unbuilt_fields("texts", remedy="Use 'documents'."),
        **unbuilt_fields("raw_scores return_embeddings", False),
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
    truncation: Annotated[
        TruncationMode | None, BeforeValidator(_as_word, TruncationMode | bool)
    ] = None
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


async def rank_documents(request: RequestContext) -> Json:
    asked = await request.parse(RerankRequest.checked)
    name = await request.model_name(asked.model, "rerank")
    is_bounded = asked.max_tokens_per_doc or asked.max_chunks_per_doc
    own = "auto" if is_bounded else request.registry.entry(name).spec.truncation
    may_cut, texts = (asked.truncation or own) == "auto", [d.text for d in asked.documents]
    search = Search(asked.query.text, texts, may_cut, asked.max_tokens_per_doc, asked.instruction)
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
