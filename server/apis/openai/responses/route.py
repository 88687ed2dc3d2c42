from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.chat.translate import start_chat
from server.apis.openai.responses.items import Item, as_messages, check_calls_match
from server.apis.openai.responses.reply import ResponseReply, error_event
from server.apis.openai.responses.request import ResponseRequest, own_name, with_own_names
from server.apis.openai.responses.store import ResponseStore
from server.http.errors import ApiError
from server.http.exchange import Current, Exchange
from server.http.limits import check_limit
from server.http.transport import named, typed_event_stream
from server.http.wire import Json, ignored_fields_header

router = APIRouter()


@router.post("/v1/responses")
async def create_response(exchange: Current) -> Response:
    return await exchange.answer(_answer, lambda error: named(error_event(error, 0)))


@router.get("/v1/responses/{response_id}")
async def retrieve_response(response_id: str, exchange: Current) -> Response:
    for name, value in exchange.request.query_params.multi_items():
        if (name, value.lower()) != ("stream", "false"):
            message = f"A response comes back as it was stored. Remove {name[:100]!r}."
            raise ApiError(400, "unsupported_parameter", message, name[:100])
    return JSONResponse(_store(exchange, "response_id").get(exchange.owner, response_id)[0])


@router.delete("/v1/responses/{response_id}")
async def delete_response(response_id: str, exchange: Current) -> Json:
    _store(exchange, "response_id").delete(exchange.owner, response_id)
    return {"id": response_id, "object": "response", "deleted": True}


async def _answer(exchange: Exchange) -> Response:
    asked, messages = await exchange.parse(ResponseRequest.checked), list[Json]()
    can_store = exchange.request.app.state.responses is not None
    keeps = can_store if asked.store is None else asked.store
    store = _store(exchange, "store") if keeps else None
    if previous := asked.previous_response_id:
        field = "previous_response_id"
        _, messages = _store(exchange, field).get(exchange.owner, previous, field)
        exchange.size += sum(len(message.get("content", "")) for message in messages)
    messages += await exchange.off_loop(as_messages, asked.input)
    check_limit("input", len(messages), "max_messages", exchange.settings)
    check_calls_match(messages)
    with with_own_names():
        chat = await exchange.off_loop(lambda: ChatRequest.checked(asked.as_chat(messages)))
        started = await start_chat(exchange, chat)
    reply = ResponseReply(asked.as_echoed() | {"store": keeps}, started)

    async def events() -> AsyncIterator[Json]:
        async for event in reply.events():
            if store and event["type"] in ("response.completed", "response.incomplete"):
                said = as_messages(map(Item.model_validate, reply.response["output"]))
                store.put(exchange.owner, reply.response, messages + said)
            yield event

    if asked.stream:
        response = typed_event_stream(events(), reply.failure, exchange.settings)
    else:
        async for _ in events():
            pass
        response = JSONResponse(reply.response)
    unused = [*asked.unknown_fields(), *map(own_name, started.unused)]
    response.headers.update(ignored_fields_header(unused) | started.prompt.headers())
    return response


def _store(exchange: Exchange, field: str) -> ResponseStore:
    store: ResponseStore | None = exchange.request.app.state.responses
    if not store:
        message = (
            "This server is one of several replicas that share nothing, so it stores no responses. "
            "Send the whole conversation as 'input'."
        )
        raise ApiError(400, "unsupported_parameter", message, field)
    return store
