"""/api/embed, and the older /api/embeddings."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from fastapi import Response
from pydantic import BeforeValidator

from server.apis.ollama.fields import Named
from server.apis.ollama.reply import durations
from server.core.embedding import Embedded, Inputs, embed
from server.core.values import Amount
from server.http.exchange import Exchange
from server.http.wire import Json, Many, unbuilt_fields

_HOW_TO_CUT = "set 'truncate' to true"


def _as_list(given: Any) -> Any:
    return [given] * bool(given) if isinstance(given, str) else given


class _Embedding(Named):
    truncate: bool = True
    options: dict[str, Any] = {}

    def unknown_fields(self, prefix: str = "") -> Iterator[str]:
        yield from super().unknown_fields(prefix)
        yield from (f"options.{key}" for key, value in self.options.items() if value is not None)


class EmbedRequest(_Embedding):
    unbuilt = unbuilt_fields("prompt", "", remedy="Use 'input'.")

    input: Annotated[Many[str], BeforeValidator(_as_list, str | list[str])] = []
    dimensions: Amount = 0


class OlderEmbedRequest(_Embedding):
    unbuilt = unbuilt_fields("input", "", [], remedy="Use 'prompt', or /api/embed.")

    prompt: str = ""


async def embed_many(exchange: Exchange) -> Response:
    asked = await exchange.parse(EmbedRequest.checked)
    name = await asked.served(exchange, "embedding")
    inputs = Inputs(
        asked.input, "input[{}]".format, asked.truncate, _HOW_TO_CUT, asked.dimensions or None
    )
    embedded = await embed(exchange, name, inputs)
    # This route promises unit vectors, whatever the model's own recipe.
    lengths = np.linalg.norm(embedded.vectors, axis=1, keepdims=True).clip(1e-12)
    vectors = await exchange.off_loop((embedded.vectors / lengths).tolist)
    body = {"model": name, "embeddings": vectors, "prompt_eval_count": embedded.tokens}
    return await exchange.json(body | durations(exchange) | _cuts(embedded))


async def embed_one(exchange: Exchange) -> Response:
    asked = await exchange.parse(OlderEmbedRequest.checked)
    name = await asked.served(exchange, "embedding")
    inputs = Inputs(_as_list(asked.prompt), lambda _: "prompt", asked.truncate, _HOW_TO_CUT)
    embedded = await embed(exchange, name, inputs)
    return await exchange.json({"embedding": embedded.vectors.ravel().tolist()} | _cuts(embedded))


def _cuts(embedded: Embedded) -> Json:
    return {"truncated_inputs": embedded.cut} if embedded.cut else {}
