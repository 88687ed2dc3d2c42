"""/v1/responses: a reply's events, as typed ones of which the last has the whole response."""

import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from engines.errors import RequestError, as_request_error
from engines.prompts.conversation import Message
from server.apis.openai.responses.items import REFERENCE, Item, as_messages
from server.apis.openai.responses.request import ResponseRequest
from server.apis.openai.responses.store import ResponseStore, item_id
from server.apis.openai.responses.tools import Offered
from server.apis.openai.shapes import error_body, response_usage
from server.core.context import Answer, RequestContext
from server.core.limits import check_limit
from server.core.reply import Call, CallText, End, Event, Reply, Text, Thought, logprob_entry
from server.core.start import count, dropped, start
from server.core.validation import Json
from server.core.values import read_arguments
from server.data.database import new_id

_SEARCH = "tool_search_call"
_PREFIXES = {
    _SEARCH: "tsc",
    "reasoning": "rs",
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
}
# The field that holds a call's text, and the name of its events.
_CALL_TEXTS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


async def retrieve(request: RequestContext, id_: str, query: Mapping[str, str]) -> Json:
    for name, value in query.items():
        if (name, value.lower()) != ("stream", "false"):
            message = f"A response comes back as it was stored. Remove {name[:100]!r}."
            raise RequestError("unsupported_parameter", message, name[:100])
    return await _store(request).response(id_)


async def delete(request: RequestContext, id_: str) -> Json:
    await _store(request).delete(id_)
    return {"id": id_, "object": "response", "deleted": True}


async def count_tokens(request: RequestContext, asked: ResponseRequest) -> Json:
    name = await asked.served(request)
    conversation = await request.off_loop(asked.conversation, *await _history(request, asked))
    prompt = await count(request, name, conversation)
    return {"object": "response.input_tokens", "input_tokens": len(prompt.ids)}


async def _history(
    request: RequestContext, asked: ResponseRequest
) -> tuple[list[Message], list[Offered]]:
    """The whole conversation but for its instructions, and all its tools."""
    earlier: list[Message] = []
    if previous := asked.previous_response_id:
        earlier, size = await _store(request).messages(previous)
        request.size += size
    references = {n: item.id or "" for n, item in enumerate(asked.input) if item.type == REFERENCE}
    can_look = references and request.service.has_data
    stored = await _store(request).items(references.values()) if can_look else {}
    found = {n: stored[id_] for n, id_ in references.items() if id_ in stored}
    request.ignore(f"input[{n}]" for n in references if n not in found)
    items = (Item.model_validate(found[n]) if n in found else i for n, i in enumerate(asked.input))
    messages = await request.off_loop(lambda: earlier + as_messages(items))
    check_limit("input", len(messages), "max_messages", request.settings)
    offered = await request.off_loop(asked.offered, messages)
    check_limit("tools", len(offered), "max_tools", request.settings)
    return messages, offered


async def create(request: RequestContext, asked: ResponseRequest) -> Answer:
    keeps = request.stores_by_default if asked.store is None else asked.store
    keeps = keeps and await _succeeds(_check_store(request), request, asked)
    history, offered = await _history(request, asked)
    name = await asked.served(request)
    conversation = await request.off_loop(asked.conversation, history, offered)
    reply = await start(request, name, conversation, asked.reply_decoding())
    request.ignore(["text.verbosity"] * (asked.text.verbosity != "medium"))
    head = {"model": name, "store": keeps, **dropped(request)}
    writer = _Writer(asked, offered, reply, head)

    async def events() -> AsyncIterator[Json]:
        try:
            async for event in writer.events():
                if keeps and event["type"] in ("response.completed", "response.incomplete"):
                    said = as_messages(map(Item.model_validate, writer.response["output"]))
                    storing = _store(request).put(writer.response, history + said)
                    writer.response["store"] = await _succeeds(storing, request, asked)
                yield event
        except Exception as error:
            yield writer.failed(as_request_error(error))
            raise

    if asked.stream:
        return events()
    async for _ in events():
        pass
    return writer.response


def _store(request: RequestContext) -> ResponseStore:
    return ResponseStore(request.data(), request.owner)


async def _check_store(request: RequestContext) -> None:
    await request.data().check()


async def _succeeds(
    storing: Awaitable[None], request: RequestContext, asked: ResponseRequest
) -> bool:
    """A caller that has not asked for it gets its reply all the same, with `store` as false."""
    try:
        await storing
    except RequestError:
        if asked.store:
            raise
        request.ignore(["store"])
        return False
    return True


class _Writer:
    def __init__(
        self, asked: ResponseRequest, offered: Sequence[Offered], reply: Reply, head: Json
    ) -> None:
        sampling = reply.generation.sampling
        self.response: Json = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            **asked.as_echoed(),
            **head,
        }
        self._reply = reply
        self._tools = {tool.name: tool for tool in reversed(offered)}
        self._numbers = itertools.count()
        self._open: Json | None = None
        self._pieces: list[str] = []
        self._logprobs: list[Json] = []

    async def events(self) -> AsyncIterator[Json]:
        for kind in ("created", "in_progress"):
            yield self._event(kind, response=deepcopy(self.response))
        async for event in self._reply.events():
            for typed in self._add(event):
                yield typed

    def failed(self, error: RequestError) -> Json:
        cause = {"code": "server_error", "message": str(error)}
        return self._event("failed", response=self.response | {"status": "failed", "error": cause})

    def _add(self, event: Event) -> Iterator[Json]:
        match event:
            case Thought(_, text):
                yield from self._turn_to("reasoning", summary=[], content=[])
                yield self._more("reasoning_text", text, content_index=0)
            case Text(_, text, tokens):
                yield from self._turn_to("message", role="assistant", content=[])
                self._logprobs += (logprobs := list(map(logprob_entry, tokens)))
                yield self._more("output_text", text, content_index=0, logprobs=logprobs)
            case CallText(_, call, text, is_first):
                if is_first:
                    yield from self._close("completed")
                yield from self._add_to_call(call, text)
            case End():
                yield from self._end(event)

    def _add_to_call(self, call: Call, text: str) -> Iterator[Json]:
        if (offered := self._tools[call.name]).tool.is_search:
            yield from self._turn_to(_SEARCH, call_id=call.id, execution="client", arguments={})
            self._pieces.append(text)  # Its arguments are an object, so they have no events.
            return
        kind = "custom_tool_call" if call.takes_text else "function_call"
        key, events = _CALL_TEXTS[kind]
        yield from self._turn_to(kind, call_id=call.id, **offered.names, **{key: ""})
        if text:
            yield self._more(events, text)

    def _end(self, end: End) -> Iterator[Json]:
        if not self.response["output"]:
            yield from self._turn_to("message", role="assistant", content=[])
        status = "incomplete" if end.is_cut else "completed"
        yield from self._close(status)
        self.response |= {"status": status, "usage": _usage(self._reply.prompt_tokens, end)}
        if end.is_cut:
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield self._event(status, response=self.response)

    def _turn_to(self, kind: str, **fields: Any) -> Iterator[Json]:
        if self._open and self._open["type"] == kind:
            return
        yield from self._close("completed")
        id_ = item_id(_PREFIXES[kind], self.response["id"], self._index + 1)
        self._open = item = {"id": id_, "type": kind, "status": "in_progress", **fields}
        self.response["output"].append(item)
        yield self._event("output_item.added", output_index=self._index, item=dict(item))
        if "content" in item:
            yield self._item_event("content_part.added", content_index=0, part=self._part(""))

    def _more(self, kind: str, text: str, **fields: Any) -> Json:
        self._pieces.append(text)
        return self._item_event(f"{kind}.delta", delta=text, **fields)

    def _close(self, status: str) -> Iterator[Json]:
        if not (item := self._open):
            return
        text = "".join(self._pieces)
        if item["type"] == _SEARCH:
            item["arguments"] = read_arguments(text)[0]
        elif item["type"] in _CALL_TEXTS:
            key, events = _CALL_TEXTS[item["type"]]
            item[key] = text
            named = {"name": item["name"]} if key == "arguments" else {}
            yield self._item_event(f"{events}.done", **named, **{key: text})
        else:
            item["content"] = [part := self._part(text)]
            fields = {key: part[key] for key in ("text", "logprobs") if key in part}
            yield self._item_event(f"{part['type']}.done", content_index=0, **fields)
            yield self._item_event("content_part.done", content_index=0, part=part)
        item["status"] = status
        yield self._event("output_item.done", output_index=self._index, item=item)
        self._open, self._pieces, self._logprobs = None, [], []

    def _part(self, text: str) -> Json:
        if self.response["output"][-1]["type"] == "reasoning":
            return {"type": "reasoning_text", "text": text}
        return {
            "type": "output_text",
            "text": text,
            "annotations": [],
            "logprobs": [*self._logprobs],
        }

    @property
    def _index(self) -> int:
        return len(self.response["output"]) - 1

    def _item_event(self, kind: str, **fields: Any) -> Json:
        id_ = self.response["output"][-1]["id"]
        return self._event(kind, item_id=id_, output_index=self._index, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}


def _usage(prompt_tokens: int, end: End) -> Json:
    finish = end.finish
    counts = finish.cached_tokens, finish.completion_tokens, finish.reasoning_tokens
    return response_usage(prompt_tokens, *counts)


def error_event(error: RequestError, number: int) -> Json:
    """Flat as documented, and nested as the SDKs need in order to raise."""
    body = error_body(error)
    return {**body["error"], "type": "error", "sequence_number": number, **body}
