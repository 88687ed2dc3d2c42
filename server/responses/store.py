"""Recent responses, in memory. The least recently used give way."""

import json
from collections import OrderedDict
from collections.abc import Sequence

from server.errors import ApiError
from server.wire import Json

_MOST_RESPONSES = 1000
_MOST_BYTES = 64 * 2**20


class ResponseStore:
    def __init__(self) -> None:
        self._records = OrderedDict[tuple[str, str], str]()
        self._size = 0

    def put(self, owner: str, response: Json, messages: Sequence[Json]) -> None:
        """`messages` are the whole conversation, so that it outlives the responses before it."""
        self._records[owner, response["id"]] = record = json.dumps([response, messages])
        self._size += len(record)
        while len(self._records) > _MOST_RESPONSES or self._size > _MOST_BYTES:
            self._size -= len(self._records.popitem(last=False)[1])

    def get(self, owner: str, id_: str, field: str = "response_id") -> tuple[Json, list[Json]]:
        if (owner, id_) not in self._records:
            message = (
                f"There is no response {id_[:100]!r}. Only recent ones are kept, until the server "
                "restarts. Send the whole conversation as 'input'."
            )
            raise ApiError(404, "response_not_found", message, field)
        self._records.move_to_end((owner, id_))
        response, messages = json.loads(self._records[owner, id_])
        return response, messages

    def delete(self, owner: str, id_: str) -> None:
        self.get(owner, id_)
        self._size -= len(self._records.pop((owner, id_)))
