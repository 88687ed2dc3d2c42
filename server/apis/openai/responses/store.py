"""Recent responses, in memory. The key that holds the most gives up its least recently used."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pydantic_core import from_json, to_json

from server.conversation.types import Message, PastCall
from server.http.errors import ApiError
from server.http.wire import Json

_MOST_BYTES = 64 * 2**20
_LEAST_COST = _MOST_BYTES // 1000  # Bounds their number too.


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It holds its response's, so that the store needs no index of items."""
    return f"{prefix}_{response_id.removeprefix('resp_')}{index:04x}"


class ResponseStore:
    def __init__(self) -> None:
        self._records = defaultdict[str, OrderedDict[str, bytes]](OrderedDict)
        self._sizes = Counter[str]()

    def put(self, owner: str, response: Json, messages: Sequence[Message]) -> None:
        """`messages` are the whole conversation, so that it outlives the responses before it."""
        record = to_json([response, messages])
        while (total := self._sizes.total()) and total + _cost(record) > _MOST_BYTES:
            [(largest, _)] = self._sizes.most_common(1)
            self.delete(largest, next(iter(self._records[largest])))
        self._records[owner][response["id"]] = record
        self._sizes[owner] += _cost(record)

    def get(self, owner: str, id_: str, field: str = "response_id") -> tuple[Json, list[Json]]:
        response, messages = from_json(self._record(owner, id_, field))
        self._records[owner].move_to_end(id_)
        return response, messages

    def items(self, owner: str, ids: Iterable[str]) -> dict[str, Json]:
        """Those of the output items that are still here."""
        responses = {f"resp_{id_.partition('_')[2][:-4]}" for id_ in ids}
        kept = responses.intersection(self._records[owner])
        return {item["id"]: item for id_ in kept for item in self.get(owner, id_)[0]["output"]}

    def delete(self, owner: str, id_: str) -> None:
        self._sizes[owner] -= _cost(self._record(owner, id_, "response_id"))
        del self._records[owner][id_]

    def _record(self, owner: str, id_: str, field: str) -> bytes:
        if id_ not in self._records[owner]:
            message = (
                f"There is no response {id_[:100]!r}. Only recent ones are kept, until the server "
                "restarts. Send the whole conversation as 'input'."
            )
            raise ApiError(404, "response_not_found", message, field)
        return self._records[owner][id_]


def _cost(record: bytes) -> int:
    return max(len(record), _LEAST_COST)


def restored(messages: list[Json]) -> list[Message]:
    """Slow for a long conversation, so run it off the event loop."""
    return [replace(Message(**m), calls=[PastCall(**c) for c in m["calls"]]) for m in messages]
