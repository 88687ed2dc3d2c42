"""`Placement` as a request router of Ray Serve's. It runs in the gateway's process."""

import asyncio
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from server.ray.placement import Placement, Wishes

# Ray passes over a replica that is slow to answer its probe. It waits twice as long each time.
_PROBES = 4
# Ray reports no end of a request that is cancelled between the choice and the sending.
_SENDING_SECONDS = 10


class PrefixRouter(RequestRouter):  # type: ignore[misc]
    def initialize_state(self) -> None:
        self._placement = Placement()
        self._unsent: dict[str, asyncio.TimerHandle] = {}

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest
    ) -> list[list[RunningReplica]]:
        replicas = {own.replica_id.unique_id: own for own in candidate_replicas}
        has_data = {name: own.replica_metadata["has_data"] for name, own in replicas.items()}
        request, wishes = _described(pending_request)
        self._placement.release(request)
        best, *others = self._placement.ranked(has_data, wishes)
        # Counted now: a burst is chosen for before any of it is sent.
        self._placement.place(request, best, wishes)
        pending_request.future.add_done_callback(
            lambda chosen: self._note_choice(request, wishes, chosen)
        )
        pending_request.routing_context.should_backoff = True
        return [[replicas[name]] for name in (*[best] * _PROBES, *others)]

    def on_request_routed(self, pending_request: PendingRequest, *_: object) -> None:
        self._stop_timer(_described(pending_request)[0])

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        self._placement.release(internal_request_id, only_from=replica_id.unique_id)

    def _note_choice(self, request: str, wishes: Wishes, chosen: Any) -> None:
        self._stop_timer(request)
        if chosen.cancelled():
            self._placement.release(request)
        else:
            self._placement.place(request, chosen.result().replica_id.unique_id, wishes)
            loop = asyncio.get_running_loop()
            self._unsent[request] = loop.call_later(_SENDING_SECONDS, self._give_up, request)

    def _give_up(self, request: str) -> None:
        del self._unsent[request]
        self._placement.release(request)

    def _stop_timer(self, request: str) -> None:
        if timer := self._unsent.pop(request, None):
            timer.cancel()


def _described(pending: PendingRequest) -> tuple[str, Wishes]:
    return pending.metadata.internal_request_id, pending.kwargs.get("wishes") or Wishes()
