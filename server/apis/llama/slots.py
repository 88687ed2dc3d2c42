"""/slots: what each loaded model is busy with, and how fast. It shows no text."""

from collections.abc import Iterator, Mapping
from typing import Literal

from engines.errors import RequestError
from engines.generation.activity import Activity
from engines.generation.engine import Engine
from engines.loading.model import LoadedModel
from engines.registry.entry import Entry
from server.core.context import RequestContext
from server.core.timings import ReadSoFar, prompt_progress
from server.core.validation import Json, Shape


class NextToken(Shape):
    has_next_token: bool
    n_decoded: int


class Slot(Shape):
    id: int
    model: str
    n_ctx: int
    speculative: bool
    is_processing: bool
    state: Literal["idle", "reading", "writing"]
    n_prompt_tokens: int = 0
    n_prompt_tokens_processed: int = 0
    n_prompt_tokens_cache: int = 0
    next_token: list[NextToken] = []
    prompt_progress: ReadSoFar | None = None
    prompt_per_second: float = 0
    predicted_per_second: float = 0


async def list_slots(request: RequestContext, query: Mapping[str, str]) -> list[Json]:
    registry, name = request.registry, query.get("model")
    entries = [Entry(instance.spec, instance) for instance in registry.residents.active]
    slots = [
        slot
        for entry in ([registry.entry(name)] if name else entries)
        if isinstance(entry.instance.model, LoadedModel)
        for slot in _slots_of(entry, entry.instance.model.engine)
    ]
    return numbered(slots, query)


def numbered(slots: list[Json], query: Mapping[str, str]) -> list[Json]:
    is_full = slots and all(slot["is_processing"] for slot in slots)
    if is_full and query.get("fail_on_no_slot", "0") not in ("0", "false"):
        raise RequestError("not_ready", "No slot is free. Ask again soon.")
    return [slot | {"id": number} for number, slot in enumerate(slots)]


def _slots_of(entry: Entry, engine: Engine) -> Iterator[Json]:
    head = {"model": entry.spec.name, "n_ctx": entry.context, "speculative": bool(engine.drafts)}
    for activity in engine.activities:
        yield head | (_busy(activity) if activity else {"is_processing": False, "state": "idle"})


def _busy(activity: Activity) -> Json:
    reading = activity.reading
    return {
        "is_processing": True,
        "state": "reading" if activity.is_reading else "writing",
        "n_prompt_tokens": reading.total,
        "n_prompt_tokens_processed": max(0, reading.processed - reading.cached),
        "n_prompt_tokens_cache": reading.cached,
        "next_token": [{"has_next_token": True, "n_decoded": activity.written}],
        "prompt_progress": prompt_progress(reading),
        "prompt_per_second": reading.tokens_a_second,
        "predicted_per_second": activity.written_a_second,
    }
