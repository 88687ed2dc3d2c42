"""/api/pull and /api/delete. They change the machine, so they are off until the config says."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from engines.errors import (
    NoSuchSourceError,
    RequestError,
    UnknownModelError,
    as_request_error,
    invalid_value,
)
from engines.files import pulled
from engines.files.progress import Progress
from engines.loading.failures import explained
from engines.loading.sources import is_hub_name, locate, plain_name
from engines.memory import Memory
from engines.options import ModelSpec, split_variant
from engines.registry.background import in_background
from engines.registry.catalog import LATEST
from engines.registry.registry import Registry
from engines.registry.updating import Update
from server import storage
from server.apis.ollama.models import OneModel
from server.config.specs import Config
from server.config.variants import Variant, variants_in
from server.core.context import Answer, RequestContext
from server.core.validation import Json

logger = logging.getLogger("tokenmill")

_LONGEST_NAME = 256
_BEGUN: Json = {"status": "pulling manifest"}
SUCCESS: Json = {"status": "success"}
# A pull can take hours, so it holds none of the threads that load models.
_THREADS = ThreadPoolExecutor(2, "pull")


class PullRequest(OneModel):
    stream: bool = True


async def pull_model(request: RequestContext, asked: PullRequest) -> Answer:
    if (name := _to_fetch(request, asked.model)) is None:
        return only(SUCCESS) if asked.stream else SUCCESS
    check_allowed(request)
    spec = _on_the_hub(request, name)
    # Pulled again, it keeps its revision and its dtype.
    spec = next((m for m in request.config.pulled_models() if m.name == spec.name), spec)
    try:
        with explained(spec.name, "pull"):
            await in_background(locate, spec.source, spec.revision)
    except NoSuchSourceError as error:
        raise RequestError("model_not_found", str(as_request_error(error)), "model") from error
    if asked.stream:
        return _pulling(request, spec)
    return [status async for status in _pulling(request, spec)][-1]


async def delete_model(request: RequestContext, asked: OneModel) -> Json:
    config, served = request.config, request.registry.catalog.find(asked.model)
    name = served.name if served else asked.model.removesuffix(LATEST)
    if variant := config.variants().get(name):
        await _remove_variant(request, variant, served)
        return SUCCESS
    spec = _on_the_hub(request, asked.model)
    listed = [*config.settings.models, *(model.name for model in config.models)]
    if config.has_entry(spec.name) or any(storage.covers(spec, name) for name in listed):
        raise _listed(spec)
    with held_off(spec):
        await _remove(spec, config, request.registry)
    return SUCCESS


async def _remove_variant(
    request: RequestContext, variant: Variant, served: ModelSpec | None
) -> None:
    """Copying and then deleting is how Ollama renames, so it may be the last to need its files."""
    config, registry = request.config, request.registry
    if served and served.name in (own.name for own in config.models):
        raise _listed(served)
    others = [own for own in registry.catalog.all().values() if own.name != variant.name]
    is_last = served and all(own.source != served.source for own in others)
    if not (served and is_last and is_hub_name(served.source)):
        return variants_in(config.data_dir).forget(variant.name)
    with held_off(base := replace(served, name=variant.base.name)):
        await registry.unload(variant.name)
        variants_in(config.data_dir).forget(variant.name)
        return await _delete_files(config, [base], others)


def _listed(spec: ModelSpec) -> RequestError:
    message = f"{spec.name} is in the server's config or on its command line. Remove it there."
    return RequestError("model_listed", message, "model")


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
        pulled.pulled_in(config.cache_dir).forget(model.name)
    spec = next((m for m in doomed if plain_name(m.name) == plain_name(spec.name)), spec)
    in_use = [entry.spec for entry in registry.entries().values()]
    revisions = dict.fromkeys(model.revision for model in doomed)  # A variant may have its own.
    await _delete_files(config, [replace(spec, revision=own) for own in revisions], in_use)


async def _delete_files(config: Config, specs: list[ModelSpec], in_use: list[ModelSpec]) -> None:
    removals = await in_background(lambda: list(storage.remove(config, specs, in_use)))
    if any(removal.spared_bytes for removal in removals):
        logger.info(
            "Kept the download of %s, since another program may use it. "
            "`tokenmill rm --yes` deletes it.",
            specs[0].name,
        )


def _to_fetch(request: RequestContext, given: str) -> str | None:
    """None where it is served, and there is nothing to fetch. Apps pull before they chat."""
    try:
        spec = request.registry.entry(given).spec
    except UnknownModelError:
        return given
    if request.registry.is_stand_in(given):
        return given if is_hub_name(given.removesuffix(LATEST)) else None
    is_on_the_hub = is_hub_name(spec.name) and is_hub_name(spec.source)
    is_variant = split_variant(spec.name)[0] in request.config.variants()
    return spec.name if is_on_the_hub and not is_variant and not _refusal(request) else None


def check_allowed(request: RequestContext) -> None:
    request.require_admin()
    if message := _refusal(request):
        raise RequestError("changes_not_allowed", message)


def _refusal(request: RequestContext) -> str | None:
    if not request.settings.allow_pull_and_delete:
        return (
            "This server does not let callers pull, create or delete models. Run `tokenmill pull` "
            "or `tokenmill rm` on its machine, or set allow_pull_and_delete: true in its config."
        )
    if request.service.is_replica:
        return "This server is one of several replicas. Pull or remove models on each machine."
    return None


def _on_the_hub(request: RequestContext, given: str) -> ModelSpec:
    """A caller's name never leads to a file on this machine."""
    name = given.removesuffix(LATEST)
    if len(name) <= _LONGEST_NAME and is_hub_name(name):
        spec = request.config.spec(name)
        if is_hub_name(spec.source):
            return spec
    problem = "it must name a model on Hugging Face, as owner/name or hf.co/owner/name-GGUF:Q4_K_M."
    raise invalid_value("model", problem)


async def _pulling(request: RequestContext, spec: ModelSpec) -> AsyncIterator[Json]:
    yield _BEGUN
    async for news in follow(request.config, spec, request.registry.memory):
        if isinstance(news, Progress):
            yield _status(news)
        elif news.failure:  # Apps pull before they chat, also with no network.
            yield {"status": "could not look for a newer revision"}
    await request.registry.find_outdated()  # So that the caller's next request has the new one.
    yield SUCCESS


def status_again(_model: str, last: Json | None) -> Json:
    return last or _BEGUN


async def only(line: Json) -> AsyncIterator[Json]:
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


@dataclass
class _Pull:
    """One for each model, however many ask."""

    work: asyncio.Future[list[Update]]
    followers: set[asyncio.Queue[Progress | None]] = field(default_factory=set)


_running: dict[str, _Pull] = {}
_deleting: list[ModelSpec] = []


@contextmanager
def held_off(spec: ModelSpec) -> Iterator[None]:
    """While a model is deleted, no pull may write its files."""
    if any(storage.covers(spec, name) for name in _running):
        raise _busy(spec, "pulled")
    _deleting.append(spec)
    try:
        yield
    finally:
        _deleting.remove(spec)


def _busy(spec: ModelSpec, doing: str) -> RequestError:
    message = f"{spec.name} is being {doing}. Try again when that has ended."
    return RequestError("model_busy", message, "model")


async def follow(
    config: Config, spec: ModelSpec, memory: Memory
) -> AsyncIterator[Progress | Update]:
    """The pull goes on if its followers leave."""
    if any(storage.covers(doomed, spec.name) for doomed in _deleting):
        raise _busy(spec, "deleted")
    pull = _running.get(spec.name) or _start(config, spec, memory)
    updates = asyncio.Queue[Progress | None]()
    pull.followers.add(updates)
    try:
        while progress := await updates.get():
            yield progress
        for update in pull.work.result():
            yield update
    finally:
        pull.followers.discard(updates)


def _start(config: Config, spec: ModelSpec, memory: Memory) -> _Pull:
    loop = asyncio.get_running_loop()

    def publish(progress: Progress | None) -> None:
        for follower in pull.followers:
            follower.put_nowait(progress)

    def report(progress: Progress) -> None:
        loop.call_soon_threadsafe(publish, progress)

    def end(work: asyncio.Future[list[Update]]) -> None:
        del _running[spec.name]
        if not work.cancelled() and (error := work.exception()):
            logger.warning("%s", error)
        publish(None)

    def work() -> list[Update]:
        for update in (updates := storage.pull_latest(config, spec, memory, report)[1]):
            logger.log(logging.WARNING if update.failure else logging.INFO, "%s", update)
        return updates

    pull = _Pull(loop.run_in_executor(_THREADS, work))
    pull.work.add_done_callback(end)
    _running[spec.name] = pull
    return pull
