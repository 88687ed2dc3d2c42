"""/v1/messages: a reply's events, as the stream of a message."""

import uuid
from collections.abc import AsyncIterator, Iterator

from pydantic_core import from_json

from server.apis.anthropic.blocks import signature
from server.apis.anthropic.request import MessagesRequest
from server.core.context import Answer, RequestContext
from server.core.reply import CallText, End, Event, Reason, Reply, Text, Thought, once_begun
from server.core.start import count, start
from server.core.validation import Json

_STOP_REASONS: dict[Reason, str] = {
    "end": "end_turn",
    "stop": "stop_sequence",
    "calls": "tool_use",
    "limit": "max_tokens",
    "context": "model_context_window_exceeded",
}


async def create_message(request: RequestContext, asked: MessagesRequest) -> Answer:
    conversation = await request.off_loop(asked.conversation)
    name = await request.model_name(asked.model)
    reply = await start(request, name, conversation, asked.decoding())
    writer = _Writer(reply, name, hides_thoughts=asked.hides_thoughts)
    if asked.stream:
        return writer.events()
    async for _event in writer.events():
        pass
    return writer.message


async def count_tokens(request: RequestContext, asked: MessagesRequest) -> Json:
    conversation = await request.off_loop(asked.conversation)
    prompt = await count(request, await request.model_name(asked.model), conversation)
    return {"input_tokens": len(prompt.ids)}


class _Writer:
    """Once its events have ended, `message` is the plain reply."""

    def __init__(self, reply: Reply, model: str, *, hides_thoughts: bool) -> None:
        self._blocks: list[Json] = []
        self.message: Json = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
        }
        self._reply, self._hides_thoughts = reply, hides_thoughts
        self._pieces: list[str] = []

    async def events(self) -> AsyncIterator[Json]:
        events = await once_begun(self._reply.events())  # Only then is the cache's share known.
        yield {
            "type": "message_start",
            "message": self.message | {"content": [], "usage": self._usage(0)},
        }
        async for event in events:
            for typed in self._add(event):
                yield typed

    def _add(self, event: Event) -> Iterator[Json]:
        kind = self._blocks[-1]["type"] if self._blocks else None
        match event:
            case Thought(_, text):
                if kind != "thinking":
                    yield from self._open("thinking", thinking="", signature="")
                self._pieces.append(text)
                if not self._hides_thoughts:
                    yield self._delta("thinking_delta", thinking=text)
            case Text(_, text):
                if kind != "text":
                    yield from self._open("text", text="")
                self._pieces.append(text)
                yield self._delta("text_delta", text=text)
            case CallText(_, call, text, is_first):
                if is_first:
                    yield from self._open("tool_use", id=call.id, name=call.name, input={})
                self._pieces.append(text)
                yield self._delta("input_json_delta", partial_json=text)
            case End():
                yield from self._end(event)

    def _end(self, end: End) -> Iterator[Json]:
        if not self._blocks and end.finish.completion_tokens:
            yield from self._open("text", text="")
        yield from self._close()
        delta = {"stop_reason": _STOP_REASONS[end.reason], "stop_sequence": end.stop}
        usage = self._usage(end.finish.completion_tokens)
        usage["output_tokens_details"] = {"thinking_tokens": end.finish.reasoning_tokens}
        self.message |= delta | {"usage": usage}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}

    def _open(self, kind: str, **fields: object) -> Iterator[Json]:
        yield from self._close()
        self._blocks.append(block := {"type": kind, **fields})
        yield self._of_block("start", content_block=dict(block))

    def _close(self) -> Iterator[Json]:
        if not self._blocks:
            return
        block, text, self._pieces = self._blocks[-1], "".join(self._pieces), []
        if block["type"] == "thinking":
            hidden, block["thinking"] = (text, "") if self._hides_thoughts else ("", text)
            block["signature"] = signature(hidden)
            yield self._delta("signature_delta", signature=block["signature"])
        elif block["type"] == "text":
            block["text"] = text
        else:  # Of a call that was cut, what the SDKs make of its stream.
            block["input"] = from_json(text.strip() or "{}", allow_partial=True)
        yield self._of_block("stop")

    def _delta(self, kind: str, **fields: str) -> Json:
        return self._of_block("delta", delta={"type": kind, **fields})

    def _of_block(self, kind: str, **fields: Json) -> Json:
        return {"type": f"content_block_{kind}", "index": len(self._blocks) - 1, **fields}

    def _usage(self, written: int) -> Json:
        """The three counts of input add up to the prompt."""
        cached = self._reply.cached_tokens
        return {
            "input_tokens": self._reply.prompt_tokens - cached,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": written,
        }
