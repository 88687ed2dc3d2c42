"""/api/embed, and the older /api/embeddings."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from server.apis.ollama.fields import ModelFields
from server.apis.ollama.replies import durations
from server.core.context import RequestContext
from server.core.search import IfLong, Inputs, embed, if_long
from server.core.validation import Alias, Json, Many, unbuilt_fields
from server.core.values import Amount


def _as_list(given: Any) -> Any:
    return [given] * bool(given) if isinstance(given, str) else given


class _Embedding(ModelFields):
    truncate: bool | None = None
    options: dict[str, Any] = {}

    def if_long(self, request: RequestContext, name: str) -> IfLong:
        if self.truncate is None:
            return if_long(request, name, None)
        return "cut" if self.truncate else "refuse"

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        yield from (f"options.{key}" for key, value in self.options.items() if value is not None)


class EmbedRequest(_Embedding):
    aliases = {"prompt": Alias("input")}

    input: Annotated[Many[str], BeforeValidator(_as_list, str | list[str])] = []
    dimensions: Amount = 0


class OlderEmbedRequest(_Embedding):
    unbuilt = unbuilt_fields("input", "", [], remedy="Use 'prompt', or /api/embed.")

    prompt: str = ""


async def embed_many(request: RequestContext, asked: EmbedRequest) -> Json:
    name = await asked.served(request, "embedding")
    mode = asked.if_long(request, name)
    inputs = Inputs(asked.input, "input[{}]".format, mode, "truncate", asked.dimensions or None)
    embedded = await embed(request, name, inputs)
    # This route promises unit vectors, whatever the model's own recipe.
    lengths = np.linalg.norm(embedded.vectors, axis=1, keepdims=True).clip(1e-12)
    vectors = await request.off_loop((embedded.vectors / lengths).tolist)
    body = {"model": name, "embeddings": vectors, "prompt_eval_count": embedded.read.tokens}
    return body | durations(request) | embedded.read.notes()


async def embed_one(request: RequestContext, asked: OlderEmbedRequest) -> Json:
    name = await asked.served(request, "embedding")
    inputs = Inputs(
        _as_list(asked.prompt), lambda _: "prompt", asked.if_long(request, name), "truncate"
    )
    embedded = await embed(request, name, inputs)
    return {"embedding": embedded.vectors.ravel().tolist()} | embedded.read.notes()
