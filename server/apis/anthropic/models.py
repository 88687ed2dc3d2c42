"""/v1/models, in pages."""

from collections.abc import Mapping

from engines.errors import invalid_value
from engines.registry.entry import Entry
from server.core.abilities import modified_at, plan_all
from server.core.context import RequestContext
from server.core.validation import Json

_PAGE, _LARGEST_PAGE = "20", 1000


async def list_models(request: RequestContext, query: Mapping[str, str]) -> Json:
    await plan_all(request.registry, request.registry.entries())
    entries = request.registry.entries()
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
    return {
        "data": [_describe(name, entries[name]) for name in page],
        "has_more": len(page) < len(names),
        "first_id": page[0] if page else None,
        "last_id": page[-1] if page else None,
    }


async def retrieve_model(request: RequestContext, name: str, query: Mapping[str, str]) -> Json:
    if not name:
        return await list_models(request, query)
    await plan_all(request.registry, [name])
    return _describe(name, request.registry.entry(name))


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
