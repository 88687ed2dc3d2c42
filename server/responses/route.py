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
    return JSONResponse(_store(exchange).get(response_id)[0])


@router.delete("/v1/responses/{response_id}")
async def delete_response(response_id: str, exchange: Current) -> Json:
    _store(exchange).delete(response_id)
    return {"id": response_id, "object": "response", "deleted": True}


async def _answer(exchange: Exchange) -> Response:
    asked, store = await exchange.parse(ResponseRequest.checked), _store(exchange)
    previous = asked.previous_response_id
    messages = store.get(previous, "previous_response_id")[1] if previous else []
    messages += await exchange.off_loop(as_messages, asked.input)
    with with_own_names():
        chat = await exchange.off_loop(lambda: ChatRequest.checked(asked.as_chat(messages)))
        started = await start_chat(exchange, chat)
    keeps = asked.store is not False
    reply = ResponseReply(asked.as_echoed() | {"store": keeps}, started)

    async def events() -> AsyncIterator[Json]:
        async for event in reply.events():
            if keeps and event["type"] in ("response.completed", "response.incomplete"):
                said = as_messages(
                    map(Item.model_validate, filter(_is_whole, reply.response["output"]))
                )
                store.put(reply.response, messages + said)
            yield event

    if asked.stream:
        response = typed_event_stream(events(), reply.failure)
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


def _store(exchange: Exchange) -> ResponseStore:
    store: ResponseStore = exchange.request.app.state.responses
    return store
