from collections.abc import AsyncIterator

from fastapi import Response
from fastapi.responses import JSONResponse

from engines.errors import RequestError
from engines.prompts.conversation import Message
from server.apis.openai import shapes
from server.apis.openai.responses.items import REFERENCE, Item, as_messages
from server.apis.openai.responses.record import Record
from server.apis.openai.responses.reply import ResponseReply, error_event
from server.apis.openai.responses.request import ResponseRequest
from server.apis.openai.responses.store import ResponseStore
from server.core.start import count, dropped, start
from server.http.dialect import Operation
from server.http.exchange import Exchange
from server.http.limits import check_limit
from server.http.transport import Framing, as_named
from server.http.wire import Json


async def _retrieve(exchange: Exchange) -> Response:
    for name, value in exchange.request.query_params.multi_items():
        if (name, value.lower()) != ("stream", "false"):
            message = f"A response comes back as it was stored. Remove {name[:100]!r}."
            raise RequestError("unsupported_parameter", message, name[:100])
    id_ = exchange.request.path_params["response_id"]
    return JSONResponse(_store(exchange, "response_id").get(exchange.owner, id_).response())


async def _delete(exchange: Exchange) -> Response:
    id_ = exchange.request.path_params["response_id"]
    _store(exchange, "response_id").delete(exchange.owner, id_)
    return JSONResponse({"id": id_, "object": "response", "deleted": True})


async def _count(exchange: Exchange) -> Response:
    asked = await exchange.parse(ResponseRequest.checked)
    name = await asked.served(exchange)
    conversation = await exchange.off_loop(asked.conversation, await _history(exchange, asked))
    prompt = await count(exchange, name, conversation)
    return JSONResponse({"object": "response.input_tokens", "input_tokens": len(prompt.ids)})


async def _history(exchange: Exchange, asked: ResponseRequest) -> list[Message]:
    """The whole conversation, but for its instructions."""
    earlier: Record | None = None
    if previous := asked.previous_response_id:
        field = "previous_response_id"
        earlier = _store(exchange, field).get(exchange.owner, previous, field)
        exchange.size += len(earlier.turns)
    references = {n: item.id or "" for n, item in enumerate(asked.input) if item.type == REFERENCE}
    store: ResponseStore | None = exchange.request.app.state.responses
    stored = store.items(exchange.owner, references.values()) if store else {}
    found = {n: stored[id_] for n, id_ in references.items() if id_ in stored}
    exchange.ignore(f"input[{n}]" for n in references if n not in found)
    items = (Item.model_validate(found[n]) if n in found else i for n, i in enumerate(asked.input))
    messages = await exchange.off_loop(
        lambda: (earlier.messages() if earlier else []) + as_messages(items)
    )
    check_limit("input", len(messages), "max_messages", exchange.settings)
    check_limit("tools", len(asked.offered), "max_tools", exchange.settings)
    return messages


async def _answer(exchange: Exchange) -> Response:
    asked = await exchange.parse(ResponseRequest.checked)
    can_store = exchange.request.app.state.responses is not None
    keeps = can_store if asked.store is None else asked.store
    store = _store(exchange, "store") if keeps else None
    history = await _history(exchange, asked)
    name = await asked.served(exchange)
    conversation = await exchange.off_loop(asked.conversation, history)
    reply, prompt = await start(exchange, name, conversation, asked.reply_decoding())
    exchange.ignore(["text.verbosity"] * (asked.text.verbosity != "medium"))
    writer = ResponseReply(asked, reply, {"model": name, "store": keeps, **dropped(prompt)})

    async def events() -> AsyncIterator[Json]:
        async for event in writer.events():
            if store and event["type"] in ("response.completed", "response.incomplete"):
                said = as_messages(map(Item.model_validate, writer.response["output"]))
                store.put(exchange.owner, writer.response, history + said)
            yield event

    if asked.stream:
        return exchange.stream(events(), writer.failure)
    async for _ in events():
        pass
    return await exchange.json(writer.response)


def _store(exchange: Exchange, field: str) -> ResponseStore:
    store: ResponseStore | None = exchange.request.app.state.responses
    if not store:
        message = (
            "This server is one of several replicas that share nothing, so it stores no responses. "
            "Send the whole conversation as 'input'."
        )
        raise RequestError("unsupported_parameter", message, field)
    return store


_ONE = "/v1/responses/{response_id}"
OPERATIONS = (
    Operation(
        "POST",
        "/v1/responses",
        "Create a response",
        _answer,
        ResponseRequest,
        shapes.Response,
        shapes.ResponseEvent,
        Framing(as_named, failure=error_event),
    ),
    Operation(
        "POST",
        "/v1/responses/input_tokens",
        "Count a request's tokens",
        _count,
        ResponseRequest,
        shapes.InputTokens,
    ),
    Operation("GET", _ONE, "A stored response", _retrieve, reply=shapes.Response),
    Operation("DELETE", _ONE, "Forget one", _delete, reply=shapes.Deleted),
)
