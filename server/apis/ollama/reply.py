"""Events, as Ollama's lines or folded into one."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from fastapi import Response
from pydantic_core import from_json

from server.core.events import Call, End, Said, Text, Thought, logprob_entry
from server.core.reply import Reply
from server.http.exchange import Exchange
from server.http.wire import Json

Spelling = Callable[[Said], Json]
"""Where a route has what was said."""
Closing = Callable[[Said], Awaitable[Json]]
"""What a route adds to its last line."""


def as_message(said: Said) -> Json:
    others = {"thinking": said.thoughts, "tool_calls": list(_whole_calls(said.calls))}
    message = {"role": "assistant", "content": said.text}
    return {"message": message | {key: value for key, value in others.items() if value}}


def as_response(said: Said) -> Json:
    return {"response": said.text} | ({"thinking": said.thoughts} if said.thoughts else {})


def line(model: str, spelling: Spelling, said: Said, done_reason: str | None = None) -> Json:
    fields = {"model": model, "created_at": datetime.now(UTC).isoformat(), **spelling(said)}
    fields |= {"logprobs": list(map(logprob_entry, said.tokens))} if said.tokens else {}
    return fields | ({"done": True, "done_reason": done_reason} if done_reason else {"done": False})


def durations(exchange: Exchange) -> Json:
    return {
        "total_duration": _nanoseconds(time.monotonic() - exchange.record.started),
        "load_duration": _nanoseconds(exchange.load_seconds),
    }


class OllamaReply:
    def __init__(
        self,
        exchange: Exchange,
        reply: Reply,
        model: str,
        spelling: Spelling,
        notes: Json,
        closing: Closing | None = None,
    ) -> None:
        """`notes` go in the last line."""
        self._exchange, self._reply, self._closing = exchange, reply, closing
        self._model, self._spelling, self._notes = model, spelling, notes

    async def response(self, *, streams: bool) -> Response:
        if streams:
            return self._exchange.stream(self._lines())
        [said] = await self._reply.whole()
        return await self._exchange.json(await self._last(said, said))

    async def _lines(self) -> AsyncIterator[Json]:
        whole = Said()
        async for event in self._reply.events():
            whole.add(event)
            match event:
                case Thought() | Text():
                    (part := Said()).add(event)
                    yield line(self._model, self._spelling, part)
                case End():
                    if any(_whole_calls(whole.calls)):  # Its clients take a call in one piece.
                        yield line(self._model, self._spelling, Said(calls=whole.calls))
                    yield await self._last(Said(), whole)

    async def _last(self, shown: Said, whole: Said) -> Json:
        reply, end = self._reply, self._reply.ends[0]
        return {
            **line(self._model, self._spelling, shown, "length" if end.is_cut else "stop"),
            **(await self._closing(whole) if self._closing else {}),
            **self._notes,
            **durations(self._exchange),
            "prompt_eval_count": reply.prompt_tokens,
            "prompt_eval_duration": _nanoseconds(reply.reading_seconds),
            "eval_count": end.finish.completion_tokens,
            "eval_duration": _nanoseconds(reply.writing_seconds),
        }


def _whole_calls(calls: Sequence[Call]) -> Iterator[Json]:
    """Arguments are an object here, so a call that was cut would pass for a whole one."""
    for call in calls:
        with suppress(ValueError):
            function = {"index": call.number, "name": call.name, "arguments": from_json(call.text)}
            yield {"id": call.id, "function": function}


def _nanoseconds(seconds: float) -> int:
    return max(1, round(seconds * 1e9))  # Clients divide by it.
