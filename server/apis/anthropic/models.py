"""/v1/models, in pages."""

from fastapi import Response
from fastapi.responses import JSONResponse

from engines.errors import invalid_value
from engines.registry.entry import Entry
from server.core.abilities import modified_at, plan_all
from server.http.exchange import Exchange
from server.http.wire import Json

_PAGE, _LARGEST_PAGE = "20", 1000


async def list_models(exchange: Exchange) -> Response:
    query = exchange.request.query_params
    await plan_all(exchange.registry, exchange.registry.entries())
    entries = exchange.registry.entries()
    names = [name for name, e in entries.items() if not (e.choice and e.choice.recipe)]
    limit = query.get("limit", _PAGE)
    if not (limit.isdecimal() and len(limit) < 5 and 1 <= int(limit) <= _LARGEST_PAGE):
        raise invalid_value("limit", f"it must be a number from 1 to {_LARGEST_PAGE}.")
    for cursor in ("after_id", "before_id"):
        if cursor in query:
            if query[cursor] not in names:
                raise invalid_value(cursor, "it must be the id of a listed model.")
            at = names.index(query[cursor])
            names = names[at + 1 :] if cursor == "after_id" else names[:at]
    page = names[-int(limit) :] if "before_id" in query else names[: int(limit)]
    return JSONResponse(
        {
            "data": [_describe(name, entries[name]) for name in page],
            "has_more": len(page) < len(names),
            "first_id": page[0] if page else None,
            "last_id": page[-1] if page else None,
        }
    )


async def retrieve_model(exchange: Exchange) -> Response:
    if not (name := exchange.request.path_params["name"]):
        return await list_models(exchange)
    await plan_all(exchange.registry, [name])
    return JSONResponse(_describe(name, exchange.registry.entry(name)))


def _describe(name: str, entry: Entry) -> Json:
    context = entry.choice.sizing.context if entry.choice else None
    return {
        "type": "model",
        "id": name,
        "display_name": name,
        "created_at": modified_at(entry),
        "lifecycle": "active",
        "max_input_tokens": context and context - 1,
        "max_tokens": context and context - 1,
        "vision": entry.sees,
    }
