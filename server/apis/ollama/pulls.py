"""/api/pull. Like all routes that change the machine, it is off until the config says."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from engines.errors import (
    NoSuchSourceError,
    RequestError,
    UnknownModelError,
    as_request_error,
    invalid_value,
)
from engines.files.progress import Progress
from engines.loading.failures import explained
from engines.loading.sources import is_hub_name, locate
from engines.memory import Memory
from engines.options import ModelSpec
from engines.registry.background import in_background
from engines.registry.catalog import LATEST
from engines.registry.updating import Update
from server import storage
from server.apis.ollama.models import OneModel
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.context import Answer, RequestContext
from server.core.validation import Json

logger = logging.getLogger("tokenmill")

_LONGEST_NAME = 256
_BEGUN: Json = {"status": "pulling manifest"}
_UNCHECKED: Json = {"status": "served already; not checked for a newer revision"}
SUCCESS: Json = {"status": "success"}
# A pull can take hours, so it holds none of the threads that load models.
_THREADS = ThreadPoolExecutor(2, "pull")


class PullRequest(OneModel):
    stream: bool = True


async def pull_model(request: RequestContext, asked: PullRequest) -> Answer:
    served = request.registry.catalog.find(asked.model)
    if not served and not _is_only_a_stand_in(request, asked.model):
        check_allowed(request)
        spec = on_the_hub(request, asked.model)
    elif served and is_hub_name(served.source) and not _refusal(request):
        spec = served  # It keeps its revision and its dtype.
    else:  # Apps pull before they chat.
        return listed(_UNCHECKED, SUCCESS) if asked.stream else SUCCESS
    try:
        with explained(spec.name, "pull"):
            await in_background(locate, spec.source, spec.revision)
    except NoSuchSourceError as error:
        raise RequestError("model_not_found", str(as_request_error(error)), "model") from error
    if asked.stream:
        return _pulling(request, spec)
    return [status async for status in _pulling(request, spec)][-1]


def _is_only_a_stand_in(request: RequestContext, name: str) -> bool:
    """Whether the alias for any name answers to it, and Hugging Face could not."""
    with suppress(UnknownModelError):
        return request.registry.is_stand_in(name) and not is_hub_name(name.removesuffix(LATEST))
    return False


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
    if request.service.is_on_ray:
        return "This server has replicas on Ray. Pull or remove models on each machine."
    return None


def on_the_hub(request: RequestContext, given: str) -> ModelSpec:
    """A caller's name never leads to a file on this machine."""
    name = given.removesuffix(LATEST)
    if len(name) <= _LONGEST_NAME and is_hub_name(name):
        try:
            spec = request.config.spec(name)
        except ConfigError as error:  # As for a variant whose entry has gone.
            raise invalid_value("model", str(error)) from error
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
            yield _UNCHECKED
    await request.registry.find_outdated()  # So that the caller's next request has the new one.
    yield SUCCESS


def status_again(_model: str, last: Json | None) -> Json:
    return last or _BEGUN


async def listed(*lines: Json) -> AsyncIterator[Json]:
    for line in lines:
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
