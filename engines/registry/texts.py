"""The tokenizers of models that are not loaded."""

import asyncio

from engines.files.sources import locate
from engines.loading.choice import Choice
from engines.loading.failures import explained
from engines.loading.sizing import wanted_context
from engines.loading.text import ModelText, load_text
from engines.options import ModelSpec
from engines.registry.background import in_background
from engines.registry.entry import Entry

# A large vocabulary takes hundreds of megabytes.
_KEPT = 3


class Texts:
    def __init__(self) -> None:
        self._recent: dict[Entry, tuple[object, asyncio.Task[ModelText]]] = {}

    async def get(self, entry: Entry) -> ModelText:
        read_for, reading = self._recent.pop(entry, (None, None))
        wanted = entry.spec, entry.sees
        if not reading or read_for != wanted or (reading.done() and reading.exception()):
            reading = asyncio.create_task(in_background(_read, entry.spec, entry.choice))
        self._recent[entry] = wanted, reading
        if len(self._recent) > _KEPT:
            self.forget(next(iter(self._recent)))
        return await asyncio.shield(reading)

    def forget(self, entry: Entry) -> None:
        self._recent.pop(entry, None)


def _read(spec: ModelSpec, choice: Choice | None) -> ModelText:
    with explained(spec.name):
        if choice:
            return load_text(choice.files, spec, choice.sizing.context, choice.sizing.plan.sees)
        files = locate(spec.source, spec.revision, spec.adapter)
        return load_text(files, spec, wanted_context(spec, files.config.context))
