"""/api/pull and /api/delete. They change the machine, so they are off until the config says."""

import hashlib
import logging
from collections.abc import AsyncIterator
from dataclasses import replace

from fastapi import Response
from fastapi.responses import JSONResponse

from engines.errors import NoSuchSourceError, RequestError, UnknownModelError, invalid_value
from engines.files import pulled
from engines.files.progress import Progress
from engines.files.sources import is_hub_name, locate, plain_name
from engines.loading.failures import explained
from engines.options import ModelSpec
from engines.registry.background import in_background
from engines.registry.catalog import LATEST
from engines.registry.registry import Registry
from server import storage
from server.apis.ollama import pulls
from server.apis.ollama.models import OneModel
from server.config.specs import Config
from server.http.errors import as_request_error
from server.http.exchange import Exchange
from server.http.wire import Json

logger = logging.getLogger("tokenmill")

_LONGEST_NAME = 256
_SUCCESS: Json = {"status": "success"}


class PullRequest(OneModel):
    stream: bool = True


async def pull(exchange: Exchange) -> Response:
    asked = await exchange.parse(PullRequest.checked)
    if (name := _to_fetch(exchange, asked.model)) is None:
        return exchange.stream(_only(_SUCCESS)) if asked.stream else JSONResponse(_SUCCESS)
    _check_allowed(exchange)
    spec = _on_the_hub(exchange, name)
    # Pulled again, it keeps its revision and its dtype.
    spec = next((m for m in exchange.config.pulled_models() if m.name == spec.name), spec)
    try:
        with explained(spec.name, "pull"):
            await in_background(locate, spec.source, spec.revision)
    except NoSuchSourceError as error:
        raise RequestError("model_not_found", str(as_request_error(error)), "model") from error
    if asked.stream:
        return exchange.stream(_pulling(exchange, spec))
    return JSONResponse([status async for status in _pulling(exchange, spec)][-1])


async def delete(exchange: Exchange) -> Response:
    _check_allowed(exchange)
    config = exchange.config
    spec = _on_the_hub(exchange, (await exchange.parse(OneModel.checked)).model)
    listed = [*config.settings.models, *(model.name for model in config.models)]
    if config.has_entry(spec.name) or any(storage.covers(spec, name) for name in listed):
        message = f"{spec.name} is in the server's config or on its command line. Remove it there."
        raise RequestError("model_listed", message, "model")
    with pulls.held_off(spec):
        await _remove(spec, config, exchange.registry)
    return JSONResponse(_SUCCESS)


async def _remove(spec: ModelSpec, config: Config, registry: Registry) -> None:
    doomed = [m for m in config.pulled_models() if storage.covers(spec, m.name)]
    if not any(is_hub_name(m.source) for m in doomed):
        raise RequestError("model_not_found", f"{spec.name} has not been pulled.", "model")
    # Until none is loaded: a request may load one again while another is being unloaded.
    while loaded := [
        name
        for name, entry in registry.entries().items()
        if storage.covers(spec, name) and entry.state != "unloaded"
    ]:
        await registry.unload(loaded[0])
    for model in doomed:  # No request can name it from here on.
        pulled.forget(config.cache_dir, model.name)
    spec = next((m for m in doomed if plain_name(m.name) == plain_name(spec.name)), spec)
    in_use = [entry.spec for entry in registry.entries().values()]
    revisions = dict.fromkeys(model.revision for model in doomed)  # A variant may have its own.
    specs = [replace(spec, revision=revision) for revision in revisions]
    removals = await in_background(lambda: list(storage.remove(config, specs, in_use)))
    if any(removal.spared_bytes for removal in removals):
        logger.info(
            "Kept the download of %s, since another program may use it. "
            "`tokenmill rm --yes` deletes it.",
            spec.name,
        )


def _to_fetch(exchange: Exchange, given: str) -> str | None:
    """None where it is served, and there is nothing to fetch. Apps pull before they chat."""
    try:
        spec = exchange.registry.entry(given).spec
    except UnknownModelError:
        return given
    if exchange.registry.is_stand_in(given):
        return given if is_hub_name(given.removesuffix(LATEST)) else None
    is_on_the_hub = is_hub_name(spec.name) and is_hub_name(spec.source)
    return spec.name if is_on_the_hub and not _refusal(exchange) else None


def _check_allowed(exchange: Exchange) -> None:
    if message := _refusal(exchange):
        raise RequestError("changes_not_allowed", message)


def _refusal(exchange: Exchange) -> str | None:
    if not exchange.settings.allow_pull_and_delete:
        return (
            "This server does not let callers pull or delete models. Run `tokenmill pull` or "
            "`tokenmill rm` on its machine, or set allow_pull_and_delete: true in its config."
        )
    if exchange.request.app.state.is_replica:
        return "This server is one of several replicas. Pull or remove models on each machine."
    return None


def _on_the_hub(exchange: Exchange, given: str) -> ModelSpec:
    """A caller's name never leads to a file on this machine."""
    name = given.removesuffix(LATEST)
    if len(name) <= _LONGEST_NAME and is_hub_name(name):
        spec = exchange.config.spec(name)
        if is_hub_name(spec.source):
            return spec
    problem = "it must name a model on Hugging Face, as owner/name or hf.co/owner/name-GGUF:Q4_K_M."
    raise invalid_value("model", problem)


async def _pulling(exchange: Exchange, spec: ModelSpec) -> AsyncIterator[Json]:
    yield {"status": "pulling manifest"}
    async for progress in pulls.follow(spec, exchange.registry.memory):
        yield _status(progress)
    yield _SUCCESS


async def _only(line: Json) -> AsyncIterator[Json]:
    yield line


def _status(progress: Progress) -> Json:
    """Clients keep a bar for each digest."""
    status = f"pulling {progress.file}" if progress.stage == "downloading" else progress.stage
    digest = f"sha256:{hashlib.sha256(status.encode()).hexdigest()}"
    return {
        "status": status,
        "digest": digest,
        "total": progress.total,
        "completed": progress.loaded,
    }
