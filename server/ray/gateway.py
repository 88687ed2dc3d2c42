"""The cluster's one HTTP app. It keeps the guards, limits, keep-alives and log of requests."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from prometheus_client import generate_latest
from ray.exceptions import ObjectLostError, RayActorError, TaskCancelledError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from engines.errors import RequestError
from server import admin
from server.apis.llama import dialect as llama
from server.apis.llama.slots import numbered
from server.app import create_app, open_service
from server.config.specs import Config
from server.core.context import RequestContext
from server.core.validation import Json
from server.http.dialect import Dialect, Operation, answer_here
from server.http.guards import is_loopback
from server.monitoring import logs
from server.monitoring.metrics import Joined
from server.ray.calls import Call, follow
from server.ray.cores import cores_of_replica, warn_if_crowded
from server.ray.needs import needs_of
from server.ray.placement import Wishes
from server.ray.prefixes import Holders, Prefixes

logger = logging.getLogger("tokenmill")

_LOST = RayActorError, ObjectLostError
_ASKING_SECONDS = 5


class _ReplicaLostError(RequestError):
    def __init__(self) -> None:
        super().__init__("replica_failed", "The replica that answered has died. Ask again.")


def _none_ready() -> RequestError:
    return RequestError("not_ready", "No replica is ready. Ask again soon.")


async def _received(receive: Receive) -> Message:
    try:
        return await receive()
    except TaskCancelledError:  # One of the ways in which Ray says that the client has gone.
        return {"type": "http.disconnect"}


class Gateway:
    def __init__(self, config: Config, replicas: DeploymentHandle, count: int) -> None:
        logs.set_up()
        logs.use_format(config.settings.log_format)
        warn_if_crowded(count, cores_of_replica(config))
        self._service = replace(open_service(config), is_on_ray=True)
        self._replicas, self._holders = replicas, Holders()
        self._streaming = replicas.options(method_name="answer", stream=True)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        loopback = is_loopback(self._service.config.settings.host)
        app = create_app(lambda: self._service, self._answer, loopback=loopback)

        async def served(scope: Scope, receive: Receive, send: Send) -> None:
            await app(scope, partial(_received, receive), send)

        return served

    async def _answer(
        self,
        request: RequestContext,
        dialect: Dialect,
        operation: Operation,
        arguments: Sequence[Any],
    ) -> Any:
        if not operation.uses_models:
            return await answer_here(request, dialect, operation, arguments)
        call = await Call.of(request, dialect, operation, arguments)
        match operation:
            case admin.METRICS:
                assert self._service.metrics
                replicas = dict(await self._from_all("metrics", seconds=_ASKING_SECONDS))
                return generate_latest(Joined(self._service.metrics, replicas))
            case llama.SLOTS:
                [query] = arguments
                unfailing = replace(call, arguments=[{**query, "fail_on_no_slot": "0"}])
                answers = await self._ask_all(request, unfailing, _ASKING_SECONDS)
                return numbered([slot for slots in answers for slot in slots], query)
            case admin.READY:  # Any one will do.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ASKING_SECONDS):
                        return await self._ask_any(request, call, operation)
                raise _none_ready()
            case admin.UNLOAD:
                return await self._unload(request, call)
            case admin.LOAD:
                return self._loading(request, call, await self._ask_any(request, call, operation))
        return await self._ask_any(request, call, operation)

    async def _unload(self, request: RequestContext, call: Call) -> Any:
        try:
            return (await self._ask_all(request, call, None))[0]
        except RequestError as error:
            if error.code != "model_busy":
                raise
            message = f"{error} Any replica where it was idle has unloaded it."
            raise RequestError(error.code, message, error.field) from None

    async def _loading(
        self, request: RequestContext, call: Call, events: AsyncIterator[Json]
    ) -> AsyncIterator[Json]:
        """One replica's progress, and its end once all have loaded."""
        everywhere = asyncio.create_task(self._ask_all(request, call, None))
        request.cleanup.callback(everywhere.cancel)
        async for event in events:
            if event["object"] == "model":
                for others in await everywhere:
                    async for _ in others:  # Any failure is among them.
                        pass
            yield event

    async def _ask_any(self, request: RequestContext, call: Call, operation: Operation) -> Any:
        needs = await request.off_loop(needs_of, request, operation)
        prefixes, holders = needs.prefixes, self._holders
        continued, shared = holders.continued(prefixes), holders.shared(prefixes)
        wishes = Wishes(needs.slots, needs.data, continued, shared, bool(prefixes.digests))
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
            except TaskCancelledError:  # By Ray, as the client has gone.
                raise asyncio.CancelledError from None

        return await follow(updates(), request, note)

    async def _ask_all(
        self, request: RequestContext, call: Call, seconds: float | None
    ) -> list[Any]:
        """Raises what any of them has raised."""

        async def replayed(updates: list[bytes]) -> AsyncIterator[bytes]:
            for update in updates:
                yield update

        if not (each := await self._from_all("answer_whole", call, seconds=seconds)):
            raise _none_ready()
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
