"""Recent responses, in memory. The key that holds the most gives up its least recently used."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence

from engines.errors import RequestError
from engines.prompts.conversation import Message
from server.apis.openai.responses.record import Record
from server.http.wire import Json

_MOST_BYTES = 64 * 2**20
_LEAST_COST = _MOST_BYTES // 1000  # Bounds their number too.


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It holds its response's, so that the store needs no index of items."""
    return f"{prefix}_{response_id.removeprefix('resp_')}{index:04x}"


class ResponseStore:
    def __init__(self) -> None:
        self._records = defaultdict[str, OrderedDict[str, Record]](OrderedDict)
        self._holders = defaultdict[str, Counter[int]](Counter)
        """Of each image, by its identity: the responses of one conversation share them."""
        self._sizes = Counter[str]()

    def put(self, owner: str, response: Json, messages: Sequence[Message]) -> None:
        """`messages` are the whole conversation, so that it outlives the responses before it."""
        record = Record.of(response, messages, _MOST_BYTES // 2)
        while (total := self._sizes.total()) and total + self._cost(owner, record) > _MOST_BYTES:
            [(largest, _)] = self._sizes.most_common(1)
            self.delete(largest, next(iter(self._records[largest])))
        self._records[owner][response["id"]] = record
        self._sizes[owner] += self._cost(owner, record)
        self._holders[owner].update(map(id, record.sources))

    def get(self, owner: str, id_: str, field: str = "response_id") -> Record:
        record = self._record(owner, id_, field)
        self._records[owner].move_to_end(id_)
        return record

    def items(self, owner: str, ids: Iterable[str]) -> dict[str, Json]:
        """Those of the output items that are still here."""
        responses = {f"resp_{id_.partition('_')[2][:-4]}" for id_ in ids}
        kept = responses.intersection(self._records[owner])
        outputs = (self.get(owner, id_).response()["output"] for id_ in kept)
        return {item["id"]: item for output in outputs for item in output}

    def delete(self, owner: str, id_: str) -> None:
        record = self._record(owner, id_, "response_id")
        self._holders[owner] -= Counter(map(id, record.sources))
        self._sizes[owner] -= self._cost(owner, record)
        del self._records[owner][id_]

    def _cost(self, owner: str, record: Record) -> int:
        """With the images that no other record holds."""
        own = {id(s): len(s) for s in record.sources if id(s) not in self._holders[owner]}
        return max(len(record.reply) + len(record.turns), _LEAST_COST) + sum(own.values())

    def _record(self, owner: str, id_: str, field: str) -> Record:
        if id_ not in self._records[owner]:
            message = (
                f"There is no response {id_[:100]!r}. Only recent ones are kept, until the server "
                "restarts. Send the whole conversation as 'input'."
            )
            raise RequestError("response_not_found", message, field)
        return self._records[owner][id_]
