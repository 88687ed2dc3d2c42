"""A replica: it has the models, runs handlers for the gateway, and works on stored batches."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import replace

from prometheus_client import Metric
from ray import serve

from engines.registry.startup import prepare_models
from server.app import open_service
from server.batch.worker import Worker
from server.config.specs import Config
from server.monitoring import logs
from server.ray.calls import Call, perform
from server.ray.head import shares_with_head
from server.ray.placement import Wishes

logger = logging.getLogger("tokenmill")


class Replica:
    async def __init__(self, config: Config) -> None:  # type: ignore[misc]
        """Ray sends no request until this returns, and so none before the models are ready."""
        logs.set_up()
        logs.use_format(config.settings.log_format)
        self._name = serve.get_replica_context().replica_id.unique_id
        self._batches: asyncio.Task[None] | None = None
        has_data = await shares_with_head(config.data_dir)
        self._service = replace(open_service(config), is_on_ray=True, has_data=has_data)
        await prepare_models(self._service.registry, config.models)
        if has_data:
            self._batches = asyncio.create_task(Worker(lambda: self._service).run())
        else:
            logger.warning(
                "This node does not share %s with Ray's head node, so its replica gets no request "
                "that stores or reads responses, files or batches.",
                config.data_dir,
            )

    async def record_replica_metadata(self) -> dict[str, bool]:
        return {"has_data": self._service.has_data}

    async def answer(self, call: Call, wishes: Wishes | None = None) -> AsyncIterator[bytes]:
        """`wishes` are for the router, which sees a call's arguments."""
        async for update in perform(call, self._service, self._name):
            yield update

    async def answer_whole(self, call: Call) -> list[bytes]:
        """Ray's broadcasts do not stream."""
        return [update async for update in self.answer(call)]

    async def metrics(self) -> tuple[str, list[Metric]]:
        assert self._service.metrics
        return self._name, self._service.metrics.families()

    async def __del__(self) -> None:
        if self._batches:  # They go on elsewhere.
            self._batches.cancel()
            await asyncio.wait([self._batches])
        await self._service.registry.close()
