"""The tokenizers of models that are not loaded."""

import asyncio

from engines.entry import Entry
from engines.loading.choice import choose
from engines.loading.failures import explained
from engines.loading.text import ModelText, load_text
from engines.memory import Memory
from engines.options import ModelSpec
from engines.residents import in_background

# A large vocabulary takes hundreds of megabytes.
_KEPT = 3


class Texts:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._recent: dict[Entry, tuple[ModelSpec, asyncio.Task[ModelText]]] = {}

    async def get(self, entry: Entry) -> ModelText:
        spec, reading = self._recent.pop(entry, (None, None))
        if not reading or spec != entry.spec or (reading.done() and reading.exception()):
            reading = asyncio.create_task(in_background(self._read, entry.spec))
        self._recent[entry] = entry.spec, reading
        if len(self._recent) > _KEPT:
            self.forget(next(iter(self._recent)))
        return await asyncio.shield(reading)

    def forget(self, entry: Entry) -> None:
        self._recent.pop(entry, None)

    def _read(self, spec: ModelSpec) -> ModelText:
        with explained(spec.name):
            choice = choose(spec, self._memory)
            return load_text(choice.files, spec, choice.sizing.context)
