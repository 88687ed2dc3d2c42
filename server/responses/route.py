from collections.abc import AsyncIterator

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from server.chat.request import ChatRequest
from server.chat.translate import start_chat
from server.errors import ApiError
from server.exchange import Current, Exchange
from server.responses.items import Item, as_messages
from server.responses.reply import ResponseReply
from server.responses.request import ResponseRequest, own_name, with_own_names
from server.responses.store import ResponseStore
from server.transport import typed_event_stream
from server.wire import Json, ignored_fields_header

router = APIRouter()


@router.post("/v1/responses")
async def create_response(exchange: Current) -> Response:
    return await exchange.answer(_answer)


@router.get("/v1/responses/{response_id}")
async def retrieve_response(response_id: str, exchange: Current) -> Response:
    if exchange.request.query_params.get("stream", "false").lower() != "false":
        message = "Streaming a stored response is not supported. Remove 'stream'."
        raise ApiError(400, "unsupported_parameter", message, "stream")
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
    messages += await exchange.off_loop(as_messages, asked.input)
    with with_own_names():
        chat = await exchange.off_loop(lambda: ChatRequest.checked(asked.as_chat(messages)))
        started = await start_chat(exchange, chat)
    reply = ResponseReply(asked.as_echoed() | {"store": keeps}, started)

    async def events() -> AsyncIterator[Json]:
        async for event in reply.events():
            if store and event["type"] in ("response.completed", "response.incomplete"):
                said = as_messages(
                    map(Item.model_validate, filter(_is_whole, reply.response["output"]))
                )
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


def _is_whole(item: Json) -> bool:
    """A call that was cut short cannot be shown to a model again."""
    return bool(item["type"] != "function_call" or item["status"] == "completed")


def _store(exchange: Exchange, field: str) -> ResponseStore:
    store: ResponseStore | None = exchange.request.app.state.responses
    if not store:
        message = (
            "This server is one of several replicas that share nothing, so it stores no responses. "
            "Send the whole conversation as 'input'."
        )
        raise ApiError(400, "unsupported_parameter", message, field)
    return store
