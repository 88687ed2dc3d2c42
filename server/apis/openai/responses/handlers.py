"""Creates, counts, retrieves and deletes responses."""

from collections.abc import AsyncIterator, Mapping

from engines.errors import RequestError, as_request_error
from engines.prompts.conversation import Message
from server.apis.openai.responses.events import ResponseWriter
from server.apis.openai.responses.items import REFERENCE, Item, as_messages
from server.apis.openai.responses.request import ResponseRequest
from server.apis.openai.responses.store import ResponseStore, StoredResponse
from server.apis.openai.responses.tools import Offered
from server.core.context import Answer, RequestContext
from server.core.limits import check_limit
from server.core.start import count, dropped, start
from server.core.validation import Json


async def retrieve(request: RequestContext, id_: str, query: Mapping[str, str]) -> Json:
    for name, value in query.items():
        if (name, value.lower()) != ("stream", "false"):
            message = f"A response comes back as it was stored. Remove {name[:100]!r}."
            raise RequestError("unsupported_parameter", message, name[:100])
    return _store(request, "response_id").get(request.owner, id_).response()


async def delete(request: RequestContext, id_: str) -> Json:
    _store(request, "response_id").delete(request.owner, id_)
    return {"id": id_, "object": "response", "deleted": True}


async def count_tokens(request: RequestContext) -> Json:
    asked = await request.parse(ResponseRequest.checked)
    name = await asked.served(request)
    conversation = await request.off_loop(asked.conversation, *await _history(request, asked))
    prompt = await count(request, name, conversation)
    return {"object": "response.input_tokens", "input_tokens": len(prompt.ids)}


async def _history(
    request: RequestContext, asked: ResponseRequest
) -> tuple[list[Message], list[Offered]]:
    """The whole conversation but for its instructions, and all its tools."""
    earlier: StoredResponse | None = None
    if previous := asked.previous_response_id:
        field = "previous_response_id"
        earlier = _store(request, field).get(request.owner, previous, field)
        request.size += len(earlier.turns)
    references = {n: item.id or "" for n, item in enumerate(asked.input) if item.type == REFERENCE}
    stored = request.service.kept(ResponseStore).items(request.owner, references.values())
    found = {n: stored[id_] for n, id_ in references.items() if id_ in stored}
    request.ignore(f"input[{n}]" for n in references if n not in found)
    items = (Item.model_validate(found[n]) if n in found else i for n, i in enumerate(asked.input))
    messages = await request.off_loop(
        lambda: (earlier.messages() if earlier else []) + as_messages(items)
    )
    check_limit("input", len(messages), "max_messages", request.settings)
    offered = await request.off_loop(asked.offered, messages)
    check_limit("tools", len(offered), "max_tools", request.settings)
    return messages, offered


async def create(request: RequestContext) -> Answer:
    asked = await request.parse(ResponseRequest.checked)
    keeps = not request.service.is_replica if asked.store is None else asked.store
    store = _store(request, "store") if keeps else None
    history, offered = await _history(request, asked)
    name = await asked.served(request)
    conversation = await request.off_loop(asked.conversation, history, offered)
    reply = await start(request, name, conversation, asked.reply_decoding())
    request.ignore(["text.verbosity"] * (asked.text.verbosity != "medium"))
    writer = ResponseWriter(
        asked, offered, reply, {"model": name, "store": keeps, **dropped(request)}
    )

    async def events() -> AsyncIterator[Json]:
        try:
            async for event in writer.events():
                if store and event["type"] in ("response.completed", "response.incomplete"):
                    said = as_messages(map(Item.model_validate, writer.response["output"]))
                    store.put(request.owner, writer.response, history + said)
                yield event
        except Exception as error:
            yield writer.failed(as_request_error(error))
            raise

    if asked.stream:
        return events()
    async for _ in events():
        pass
    return writer.response


def _store(request: RequestContext, field: str) -> ResponseStore:
    if request.service.is_replica:
        message = (
            "This server is one of several replicas that share nothing, so it stores no responses. "
            "Send the whole conversation as 'input'."
        )
        raise RequestError("unsupported_parameter", message, field)
    return request.service.kept(ResponseStore)
