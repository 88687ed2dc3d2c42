"""Embeddings and reranking. On the native engine, no batch changes a bit of them."""

from tests.soak.case import kind
from tests.soak.client import expect

# For each route: the field of its texts, and its reply's vectors.
_EMBEDDING = {
    "/v1/embeddings": ("input", lambda body: [row["embedding"] for row in body["data"]]),
    "/api/embed": ("input", lambda body: body["embeddings"]),
    "/embedding": ("content", lambda body: [row["embedding"] for row in body]),
    "/embeddings": ("content", lambda body: [row["embedding"] for row in body]),
}


@kind(5, _EMBEDDING)
def embed(path, case):
    field, vectors_in = _EMBEDDING[path]
    body = {"model": "embed", field: [str(case.number), case.topic]}
    _, known = vectors_in(case.post(path, body))
    case.expect_as_alone(known)


@kind(1)
def embed_one(case):
    case.expect_as_alone(case.post("/api/embeddings", {"model": "embed", "prompt": case.topic}))


@kind(3, ["/v1/rerank", "/v2/rerank", "/v1/reranking", "/reranking", "/rerank"])
def rerank(path, case):
    body = {"model": "rerank", "query": "Which?", "documents": [str(case.number), case.topic]}
    results = case.post(path, body | {"return_documents": True})["results"]
    own, known = sorted(results, key=lambda result: result["index"])
    expect(own["document"]["text"], str(case.number))
    case.expect_as_alone(known)
