"""What a model is for."""

from typing import Literal

from engines.embedding.recipe import is_cross_encoder, is_embedding_model
from engines.files.model_files import ModelFiles
from engines.options import ModelSpec

Task = Literal["generation", "embedding", "rerank"]


def tasks_of(files: ModelFiles, spec: ModelSpec) -> tuple[Task, ...]:
    """Its main one comes first. Fetches no weights."""
    if is_cross_encoder(files, spec):
        return ("rerank",)
    if is_embedding_model(files, spec):
        return ("embedding",)
    # Nothing but its name tells Qwen3-Reranker from a Qwen3 that chats.
    is_named = "reranker" in f"{spec.name} {spec.source}".lower()
    judges = is_named and files.config.model_type == "qwen3"
    return ("rerank", "generation") if judges else ("generation",)
