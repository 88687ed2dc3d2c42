from collections.abc import AsyncIterator, Iterable
from itertools import chain

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from server.apis.openai.chat.prompt import make_prompt
from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.chat.translate import start_chat
from server.apis.openai.responses.items import REFERENCE, Item, as_messages
from server.apis.openai.responses.reply import ResponseReply, error_event
from server.apis.openai.responses.request import ResponseRequest
from server.apis.openai.responses.store import ResponseStore
from server.http.errors import ApiError
from server.http.exchange import Current, Exchange
from server.http.limits import check_limit
from server.http.transport import named, typed_event_stream
from server.http.wire import Json

router = APIRouter()


@router.post("/v1/responses")
async def create_response(exchange: Current) -> Response:
    return await exchange.answer(_answer, lambda error: named(error_event(error, 0)))


@router.post("/v1/responses/input_tokens")
async def count_input_tokens(exchange: Current) -> Response:
    return await exchange.answer(_count)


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


async def _count(exchange: Exchange) -> Response:
    asked = await exchange.parse(ResponseRequest.checked)
    chat, _, missing = await _as_chat(exchange, asked)
    text = await exchange.registry.text(await exchange.model_name(asked.model))
    with asked.with_own_names():
        prompt = await exchange.off_loop(lambda: make_prompt(chat, text, must_fit=False))
    response = JSONResponse({"object": "response.input_tokens", "input_tokens": len(prompt.ids)})
    ignored = await _ignoring(exchange, asked, chain(missing, chat.unknown_fields(), prompt.unused))
    response.headers.update(ignored | prompt.headers())
    return response


async def _as_chat(
    exchange: Exchange, asked: ResponseRequest
) -> tuple[ChatRequest, list[Json], list[str]]:
    """With the whole conversation, and the references that led nowhere."""
    messages: list[Json] = []
    if previous := asked.previous_response_id:
        field = "previous_response_id"
        _, messages = _store(exchange, field).get(exchange.owner, previous, field)
    references = {n: item.id or "" for n, item in enumerate(asked.input) if item.type == REFERENCE}
    store: ResponseStore | None = exchange.request.app.state.responses
    stored = store.items(exchange.owner, references.values()) if store else {}
    found = {n: stored[id_] for n, id_ in references.items() if id_ in stored}
    exchange.size += sum(len(message.get("content", "")) for message in messages)
    items = (Item.model_validate(found[n]) if n in found else i for n, i in enumerate(asked.input))
    messages += await exchange.off_loop(as_messages, items)
    check_limit("input", len(messages), "max_messages", exchange.settings)
    check_limit("tools", len(asked.offered), "max_tools", exchange.settings)
    with asked.with_own_names():
        chat = await exchange.off_loop(lambda: ChatRequest.checked(asked.as_chat(messages)))
    return chat, messages, [f"input[{n}]" for n in references if n not in found]


async def _ignoring(
    exchange: Exchange, asked: ResponseRequest, chat_fields: Iterable[str]
) -> dict[str, str]:
    names = chain(asked.unknown_fields(), map(asked.own_name, chat_fields))
    return await exchange.off_loop(exchange.ignoring, names)


async def _answer(exchange: Exchange) -> Response:
    asked = await exchange.parse(ResponseRequest.checked)
    can_store = exchange.request.app.state.responses is not None
    keeps = can_store if asked.store is None else asked.store
    store = _store(exchange, "store") if keeps else None
    chat, messages, missing = await _as_chat(exchange, asked)
    with asked.with_own_names():
        started = await start_chat(exchange, chat)
    ignored = await _ignoring(exchange, asked, [*missing, *started.unused])
    reply = ResponseReply(asked, started)
    reply.response["store"] = keeps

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
        response = await exchange.json(reply.response)
    response.headers.update(ignored | started.prompt.headers())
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
