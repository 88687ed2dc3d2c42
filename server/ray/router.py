"""`Placement` as a request router of Ray Serve's. It runs in the gateway's process."""

from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from server.ray.placement import Placement, Wishes

# Ray passes over a replica that is slow to answer its probe. It waits twice as long each time.
_PROBES = 4


class PrefixRouter(RequestRouter):  # type: ignore[misc]
    def initialize_state(self) -> None:
        self._placement = Placement()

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

    def on_request_completed(self, replica_id: ReplicaID, internal_request_id: str) -> None:
        self._placement.release(internal_request_id, only_from=replica_id.unique_id)

    def _note_choice(self, request: str, wishes: Wishes, chosen: Any) -> None:
        if chosen.cancelled():
            self._placement.release(request)
        else:
            self._placement.place(request, chosen.result().replica_id.unique_id, wishes)


def _described(pending: PendingRequest) -> tuple[str, Wishes]:
    return pending.metadata.internal_request_id, pending.kwargs.get("wishes") or Wishes()
