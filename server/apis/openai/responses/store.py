"""Recent responses, in memory. The key that holds the most gives up its least recently used."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic_core import from_json, to_json

from engines.errors import RequestError
from engines.prompts.conversation import FoundTool, Image, Message, Part, ToolCall
from server.core.validation import Json

_MOST_BYTES = 64 * 2**20
_LEAST_COST = _MOST_BYTES // 1000  # Bounds their number too.


@dataclass(frozen=True)
class StoredResponse:
    """With its conversation, as JSON, whose size is known."""

    reply: bytes
    turns: bytes
    sources: Sequence[str]
    """Of its images. They stay out of the JSON, so that later responses can share them."""

    @classmethod
    def of(cls, response: Json, messages: Sequence[Message], image_bytes: int) -> Self:
        """The newest images keep their data, up to `image_bytes`."""
        sources, numbers = list[str](), dict[int, int]()
        for image in reversed([image for message in messages for image in message.images]):
            if image.source and len(image.source) <= image_bytes:
                image_bytes -= len(image.source)
                numbers[id(image)] = len(sources)
                sources.append(image.source)

        def stored(part: Part) -> str | Json:
            if isinstance(part, Image):
                return vars(part) | {"source": numbers.get(id(part))}
            return part if isinstance(part, str) else vars(part)

        turns = [vars(m) | {"content": list(map(stored, m.parts))} for m in messages]
        return cls(to_json(response), to_json(turns), sources)

    def response(self) -> Json:
        return dict(from_json(self.reply))

    def messages(self) -> list[Message]:
        """Slow for a long conversation, so run it off the event loop."""
        return [
            replace(
                Message(**turn),
                content=list(map(self._restored, turn["content"])),
                calls=[ToolCall(**call) for call in turn["calls"]],
            )
            for turn in from_json(self.turns)
        ]

    def _restored(self, part: str | Json) -> Part:
        if isinstance(part, str):
            return part
        if "field" not in part:
            return FoundTool(**part)
        source = None if part["source"] is None else self.sources[part["source"]]
        return replace(Image(**part), field="previous_response_id", source=source)


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It holds its response's, so that the store needs no index of items."""
    return f"{prefix}_{response_id.removeprefix('resp_')}{index:04x}"


class ResponseStore:
    def __init__(self) -> None:
        self._stored = defaultdict[str, OrderedDict[str, StoredResponse]](OrderedDict)
        self._holders = defaultdict[str, Counter[int]](Counter)
        """Of each image, by its identity: the responses of one conversation share them."""
        self._sizes = Counter[str]()

    def put(self, owner: str, response: Json, messages: Sequence[Message]) -> None:
        """`messages` are the whole conversation, so that it outlives the responses before it."""
        stored = StoredResponse.of(response, messages, _MOST_BYTES // 2)
        while (total := self._sizes.total()) and total + self._cost(owner, stored) > _MOST_BYTES:
            [(largest, _)] = self._sizes.most_common(1)
            self.delete(largest, next(iter(self._stored[largest])))
        self._stored[owner][response["id"]] = stored
        self._sizes[owner] += self._cost(owner, stored)
        self._holders[owner].update(map(id, stored.sources))

    def get(self, owner: str, id_: str, field: str = "response_id") -> StoredResponse:
        stored = self._find(owner, id_, field)
        self._stored[owner].move_to_end(id_)
        return stored

    def items(self, owner: str, ids: Iterable[str]) -> dict[str, Json]:
        """Those of the output items that are still here."""
        responses = {f"resp_{id_.partition('_')[2][:-4]}" for id_ in ids}
        kept = responses.intersection(self._stored[owner])
        outputs = (self.get(owner, id_).response()["output"] for id_ in kept)
        return {item["id"]: item for output in outputs for item in output}

    def delete(self, owner: str, id_: str) -> None:
        stored = self._find(owner, id_, "response_id")
        self._holders[owner] -= Counter(map(id, stored.sources))
        self._sizes[owner] -= self._cost(owner, stored)
        del self._stored[owner][id_]

    def _cost(self, owner: str, stored: StoredResponse) -> int:
        """With the images that no other response holds."""
        own = {id(s): len(s) for s in stored.sources if id(s) not in self._holders[owner]}
        return max(len(stored.reply) + len(stored.turns), _LEAST_COST) + sum(own.values())

    def _find(self, owner: str, id_: str, field: str) -> StoredResponse:
        if id_ not in self._stored[owner]:
            message = (
                f"There is no response {id_[:100]!r}. Only recent ones are kept, until the server "
                "restarts. Send the whole conversation as 'input'."
            )
            raise RequestError("response_not_found", message, field)
        return self._stored[owner][id_]
