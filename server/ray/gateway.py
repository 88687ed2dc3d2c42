"""The cluster's one HTTP app. It keeps the guards, limits, keep-alives and log of requests."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from prometheus_client import generate_latest
from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import DeploymentUnavailableError, RequestCancelledError
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp

from engines.errors import RequestError
from server.apis.llama.slots import numbered
from server.app import create_app, open_service
from server.config.specs import Config
from server.core.context import RequestContext
from server.core.limits import check_limits, check_size
from server.core.validation import Json, read_object, whole_characters
from server.http.dialect import Dialect, Operation, answer_here
from server.http.guards import is_loopback
from server.monitoring import logs
from server.monitoring.metrics import Joined
from server.ray.calls import Call, follow, has_failed
from server.ray.placement import Wishes
from server.ray.prefixes import Holders, Prefixes

logger = logging.getLogger("tokenmill")

_LOST = RayActorError, ObjectLostError
_ASKING_SECONDS = 5
_STORED = "/v1/files", "/v1/batches"


class _ReplicaLostError(RequestError):
    def __init__(self) -> None:
        super().__init__("replica_failed", "The replica that answered has died. Ask again.")


def _none_ready() -> RequestError:
    return RequestError("not_ready", "No replica is ready. Ask again soon.")


class Gateway:
    def __init__(self, config: Config, replicas: DeploymentHandle) -> None:
        logs.set_up()
        logs.use_format(config.settings.log_format)
        self._service = replace(open_service(config), is_on_ray=True)
        self._replicas, self._holders = replicas, Holders()
        self._streaming = replicas.options(method_name="answer", stream=True)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        loopback = is_loopback(self._service.config.settings.host)
        return create_app(lambda: self._service, self._answer, loopback=loopback)

    async def _answer(
        self,
        request: RequestContext,
        dialect: Dialect,
        operation: Operation,
        arguments: Sequence[Any],
    ) -> Any:
        call = await Call.of(request, dialect, operation, arguments)
        match operation.path:
            case "/health":
                return await answer_here(request, dialect, operation, arguments)
            case "/metrics":
                assert self._service.metrics
                replicas = dict(await self._from_all("metrics", seconds=_ASKING_SECONDS))
                return generate_latest(Joined(self._service.metrics, replicas))
            case "/slots":
                [query] = arguments
                unfailing = replace(call, arguments=[{**query, "fail_on_no_slot": "0"}])
                answers = await self._ask_all(request, unfailing, _ASKING_SECONDS)
                return numbered([slot for slots in answers for slot in slots], query)
            case "/ready":  # Any one will do.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ASKING_SECONDS):
                        return await self._ask_any(request, call, {}, needs_data=False)
                raise _none_ready()
            case "/v1/models/load" | "/v1/models/unload":
                request.wants_stream = bool(operation.framing)
                return (await self._ask_all(request, call, None))[0]
        body = await request.off_loop(_read, request)
        writes = operation.framing or "questions" in body  # Nothing is cached of the others.
        needs_data = _needs_data(operation.path, body, call.body)
        return await self._ask_any(request, call, body if writes else {}, needs_data=needs_data)

    async def _ask_any(
        self, request: RequestContext, call: Call, body: Json, *, needs_data: bool
    ) -> Any:
        prefixes = await request.off_loop(Prefixes.of, body, request.owner)
        wishes = Wishes(
            _slots(request, body.get("model")),
            needs_data,
            self._holders.continued(prefixes),
            self._holders.shared(prefixes),
            bool(prefixes.digests),
        )
        # Only once more: a request that kills its replica must not kill them all.
        with suppress(_ReplicaLostError):
            return await self._ask_one(request, call, prefixes, wishes)
        logger.warning("Request %s: its replica has died, so it goes to another", call.id)
        return await self._ask_one(request, call, prefixes, wishes)

    async def _ask_one(
        self, request: RequestContext, call: Call, prefixes: Prefixes, wishes: Wishes
    ) -> Any:
        is_noted = False

        def note(replica: str, opening: Any) -> None:
            nonlocal is_noted
            if not is_noted:
                self._holders.note(prefixes, replica)
                is_noted = True
            match opening:
                case {"object": "response", "id": str(id_)} | {"response": {"id": str(id_)}}:
                    self._holders.note_response(request.owner, id_, replica)

        async def updates() -> AsyncIterator[bytes]:
            response = self._streaming.remote(call, wishes=wishes)
            request.cleanup.callback(response.cancel)
            try:
                async for update in response:
                    yield update
            except _LOST as error:
                raise _ReplicaLostError from error
            except DeploymentUnavailableError as error:
                raise _none_ready() from error
            except RequestCancelledError:  # By Ray, as the client has gone.
                raise asyncio.CancelledError from None

        return await follow(updates(), request, note)

    async def _ask_all(
        self, request: RequestContext, call: Call, seconds: float | None
    ) -> list[Any]:
        """The first answer has any failure: a stream's comes only among its events."""

        async def replayed(updates: list[bytes]) -> AsyncIterator[bytes]:
            for update in updates:
                yield update

        if not (each := await self._from_all("answer_whole", call, seconds=seconds)):
            raise _none_ready()
        each.sort(key=has_failed, reverse=True)
        return [await follow(replayed(updates), request) for updates in each]

    async def _from_all(self, method: str, *arguments: Any, seconds: float | None) -> list[Any]:
        """Of those that live."""
        try:
            results = await self._replicas.broadcast(method, *arguments).results_async(
                timeout_s=seconds, return_exceptions=True
            )
        except DeploymentUnavailableError:
            return []
        except TimeoutError:
            message = f"A replica has not answered in {seconds} s. Ask again soon."
            raise RequestError("replica_failed", message) from None
        for result in results:
            if isinstance(result, BaseException) and not isinstance(result, _LOST):
                raise result
        return [result for result in results if not isinstance(result, _LOST)]


def _read(request: RequestContext) -> Json:
    """What is wrong with it is for its handler to say, in its dialect's words."""
    with suppress(RequestError):
        check_size(request.body, request.settings)
        check_limits(body := read_object(whole_characters(request.body)), request.settings)
        return body
    return {}


def _slots(request: RequestContext, model: object) -> int:
    spec = request.registry.catalog.find(model) if isinstance(model, str) else None
    return (spec or request.config.models[0]).max_sequences


def _needs_data(path: str, body: Json, raw: bytes) -> bool:
    """It may err towards yes, which only leaves fewer replicas to choose from."""
    if path.startswith("/v1/responses"):
        refers = body.get("previous_response_id") or b'"id"' in raw
        return body.get("store") is not False or bool(refers) or b'"file_id"' in raw
    return path.startswith(_STORED) or b'"file_id"' in raw
