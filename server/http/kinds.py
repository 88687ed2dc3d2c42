"""The refusal of a model that is for another task."""

from engines.errors import RequestError
from engines.loading.task import Task
from engines.registry.registry import Registry

_IS = {"generation": "writes text", "embedding": "is an embedding model", "rerank": "is a reranker"}
_IS_NOT = {
    "generation": "writes no text",
    "embedding": "is no embedding model",
    "rerank": "is no reranker",
}
_KINDS = {"generation": "models that write", "embedding": "embedding models", "rerank": "rerankers"}
_EXAMPLES = {
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "rerank": "cross-encoder/ms-marco-MiniLM-L6-v2",
}


async def wrong_kind(
    registry: Registry, name: str, own: Task, wanted: Task, embeds_at: str
) -> RequestError:
    if registry.is_stand_in(name):
        served = registry.entry(name).spec.name
        name = f'{name!r} is not served, so it fell to {served} through the alias "*". {served}'
    sentences = [f"{name} {_IS[own]}, and {_IS_NOT[wanted]}."]
    if route := {"embedding": embeds_at, "rerank": "/v1/rerank"}.get(own):
        sentences.append(f"Use it at {route}.")
    if fitting := ", ".join([each async for each in registry.names_for(wanted)]):
        sentences.append(f"Served {_KINDS[wanted]}: {fitting}.")
    elif wanted in _EXAMPLES:
        sentences.append(f"Serve and name one, such as {_EXAMPLES[wanted]}.")
    return RequestError("wrong_kind_of_model", " ".join(sentences), "model")
