"""Stored responses. Short of room, the key that holds the most gives up its oldest.

Each turn is an item that holds the turn before it, and is named by the hash of both. So responses
share the beginning of their conversation, whether a client sends it again or names it.
"""

import hashlib
import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pydantic_core import to_json

from engines.errors import RequestError
from engines.prompts.conversation import (
    Attachment,
    Document,
    FoundTool,
    Image,
    Message,
    Part,
    ToolCall,
)
from server.core.validation import Json
from server.data.database import HIDDEN, ITEM_BYTES, Database, Item, Items, Kind, storage_error

_ATTACHED_BYTES = 2**26
_KINDS: tuple[Kind, Kind] = "response", "turn"
_PREVIOUS = "previous_response_id"


def item_id(prefix: str, response_id: str, index: int) -> str:
    """It holds its response's, so that the store needs no index of items."""
    return f"{prefix}_{response_id.removeprefix('resp_')}{index:04x}"


class ResponseStore:
    """One key's."""

    def __init__(self, database: Database, owner: str) -> None:
        self._database, self._owner = database, owner

    async def put(self, response: Json, messages: Sequence[Message]) -> None:
        """`messages` are the whole conversation, so that it outlives the responses before it."""
        await self._database.write(lambda items: self._put(items, response, messages))

    async def response(self, id_: str) -> Json:
        return await self._database.read(lambda items: dict(self._find(items, id_)["response"]))

    async def messages(self, id_: str) -> tuple[list[Message], int]:
        """And their size."""

        def read(items: Items) -> tuple[list[Message], int]:
            turns, size, key = [], 0, self._find(items, id_, _PREVIOUS)["last_turn"]
            while key and (item := items.get("turn", self._owner, key, even_hidden=True)):
                turns.append(_restored(turn := json.loads(item.body)))
                key, size = turn["follows"], size + item.size
            return turns[::-1], size

        return await self._database.read(read)

    async def items(self, ids: Iterable[str]) -> dict[str, Json]:
        """Those of the output items that are still here."""
        responses = {f"resp_{id_.partition('_')[2][:-4]}" for id_ in ids}

        def read(items: Items) -> dict[str, Json]:
            kept = filter(None, (items.get("response", self._owner, id_) for id_ in responses))
            return {o["id"]: o for own in kept for o in json.loads(own.body)["response"]["output"]}

        return await self._database.read(read)

    async def delete(self, id_: str) -> None:
        await self.response(id_)
        await self._database.write(lambda items: items.expire(id_))

    def _put(self, items: Items, response: Json, messages: Sequence[Message]) -> None:
        id_, owner, database = response["id"], self._owner, self._database
        last, turns = None, list[Item]()
        for turn in _stored(messages):
            body = to_json(turn | {"follows": last})
            last = hashlib.sha256(owner.encode() + body).hexdigest()
            turns.append(Item(last, owner, "turn", HIDDEN, len(body), body))
        body = to_json({"response": response, "last_turn": last})
        own = Item(id_, owner, "response", time.time() + database.seconds, len(body), body)
        if sum(item.size + ITEM_BYTES for item in (own, *turns)) > database.room_for_responses:
            problem = "The conversation is larger than the room for stored responses."
            raise storage_error(f"{problem} Raise max_data_size in the server's config.")
        items.put(holder := own)
        for item in reversed(turns):
            items.hold(holder.id, item.id)
            if items.has(item.id):
                break
            items.put(holder := item)
        while sum((sizes := items.sizes(_KINDS)).values()) > database.room_for_responses:
            others = {o: old for o in sizes if (old := items.oldest("response", o, id_))}
            items.expire(others[max(others, key=sizes.__getitem__)])

    def _find(self, items: Items, id_: str, field: str = "response_id") -> Json:
        if not (item := items.get("response", self._owner, id_)):
            message = (
                f"There is no response {id_[:100]!r}. It may have expired, or made room for newer "
                "ones. Send the whole conversation as 'input'."
            )
            raise RequestError("response_not_found", message, field)
        return dict(json.loads(item.body))


def _stored(messages: Sequence[Message]) -> list[Json]:
    """These keys are part of the data's format. Changing one takes a new version."""
    attached = (p for m in messages for p in m.parts if isinstance(p, Attachment))
    # Past the limit, the oldest half loses its data at once, so that the rest stays shared.
    total = sum(len(part.source or "") for part in attached)
    surplus = total - _ATTACHED_BYTES // 2 if total > _ATTACHED_BYTES else 0

    def stored(part: Part) -> str | Json:
        nonlocal surplus
        if isinstance(part, str):
            return part
        if isinstance(part, FoundTool):
            return {"tool": part.name, "definition": part.source}
        data, surplus = part.source if surplus <= 0 else None, surplus - len(part.source or "")
        own = {"type": part.type, "file_id": part.file_id, "quoted": part.is_quoted}
        kind = {"low_detail": part.is_low} if isinstance(part, Image) else {"name": part.filename}
        return own | kind | {"data": data}

    return [
        {
            "role": message.role,
            "parts": list(map(stored, message.parts)),
            "thoughts": message.thoughts,
            "calls": [
                {"name": c.name, "arguments": c.arguments, "id": c.id} for c in message.calls
            ],
            "call_id": message.call_id,
        }
        for message in messages
    ]


def _restored(turn: Json) -> Message:
    def restored(part: str | Json) -> Part:
        if isinstance(part, str):
            return part
        if "tool" in part:
            return FoundTool(part["tool"], part["definition"])
        given = _PREVIOUS, part["data"], part["type"]
        own = (
            Document(*given, part["name"]) if "name" in part else Image(*given, part["low_detail"])
        )
        return replace(own, file_id=part["file_id"], is_quoted=part["quoted"])

    parts = list(map(restored, turn["parts"]))
    calls = [ToolCall(call["name"], call["arguments"], call["id"]) for call in turn["calls"]]
    return Message("input", turn["role"], parts, turn["thoughts"], calls, turn["call_id"])
