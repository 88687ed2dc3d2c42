"""An embedding model's or a reranker's results, and whether they find what is plainly relevant."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from engines.embedding.embedder import Embedder
from engines.embedding.pairs import Pairs
from engines.types import Encoder, EncoderText
from server.apis.openai.search import create_embeddings, rank_documents
from server.check.measures import Bounds, Floats, bounds_of, cosine_summary, cosines, logit_summary
from server.check.subject import Subject
from server.report import FaultError, Row, checked

QUERY = "What does a river carry?"
_ANSWERS = {
    "What does a mill do?": "A mill grinds grain into flour.",
    "Why do cats purr?": "Cats purr when they are content.",
    "How far away is the moon?": "The moon is 384,000 km from the earth.",
    "Who wrote Hamlet?": "Shakespeare wrote Hamlet around 1600.",
}


def search_rows(subject: Subject) -> Iterator[Row]:
    if subject.choice.tasks[0] == "rerank":
        yield checked("Search", _reranking, subject)
    else:
        yield checked("Search", _retrieval, subject)
        yield checked("Batch against alone", _batching, subject)


def vectors_of(subject: Subject, texts: Sequence[str]) -> Floats:
    rows = subject.ask(create_embeddings, input=texts, truncation="auto")["data"]
    return np.array([row["embedding"] for row in rows], np.float32)


def scores_of(subject: Subject, query: str, documents: Sequence[str]) -> list[float]:
    """In the documents' order."""
    results = subject.ask(rank_documents, query=query, documents=documents, truncation="auto")
    return [r["relevance_score"] for r in sorted(results["results"], key=lambda r: r["index"])]


def _retrieval(subject: Subject) -> str:
    queries, answers = np.split(vectors_of(subject, [*_ANSWERS, *_ANSWERS.values()]), 2)
    return f"{_found(cosines(queries[:, None], answers))}, in {queries.shape[1]} dimensions"


def _reranking(subject: Subject) -> str:
    return _found(np.array([scores_of(subject, own, [*_ANSWERS.values()]) for own in _ANSWERS]))


def _found(scores: Floats) -> str:
    right = (scores.argmax(axis=1) == np.arange(len(scores))).sum()
    summary = f"{right} of {len(scores)} easy questions find their answer"
    if right < 2:  # One is chance.
        raise FaultError(f"only {summary}")
    return summary


def _batching(subject: Subject) -> str:
    texts = ["mill", *_ANSWERS, " ".join(_ANSWERS.values())]
    alone = np.concatenate([vectors_of(subject, [text]) for text in texts])
    bounds = bounds_of(*subject.choice.outcome[:2])
    return cosine_summary(alone, vectors_of(subject, texts), bounds.cosine)


def served_results(subject: Subject, passages: Sequence[str]) -> Floats:
    """Vectors, or a reranker's logits."""
    if subject.choice.tasks[0] != "rerank":
        return vectors_of(subject, passages)
    scores = np.array(scores_of(subject, QUERY, passages))
    with np.errstate(divide="ignore"):
        logits: Floats = (np.log(scores) - np.log1p(-scores)).astype(np.float32)
    return logits


def encoder_summary(subject: Subject, exact: Floats, own: Floats, bounds: Bounds) -> str:
    if subject.choice.tasks[0] != "rerank":
        return cosine_summary(exact, own, bounds.cosine)
    exact, own = (logits.ravel().clip(-30, 30) for logits in (exact, own))  # As far as scores tell.
    return logit_summary(exact, own, bounds.logit)


def pooled(subject: Subject, encoder: Encoder, passages: Sequence[str]) -> Floats:
    """Another encoder's vectors or logits, by this model's tokenizer, pooling and dense layers."""
    choice = subject.choice
    assert choice.recipe
    with closing(Embedder(subject.text, choice.recipe, encoder, choice.files)) as embedder:
        if choice.recipe.scores:
            pairs = Pairs(subject.text, QUERY)
            texts = [pairs.joined(pairs.document(passage)) for passage in passages]
        else:
            texts = [
                EncoderText(embedder.truncated(ids, embedder.text.context))
                for ids in embedder.tokens_of(passages)
            ]
        return embedder.run_now(texts)
