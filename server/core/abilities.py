"""What a served model can do, for the dialects that tell their clients. Loads no weights."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from constraints.channels import Channels
from constraints.thinking import Markers
from engines.errors import EngineError, InsufficientMemoryError
from engines.prompts.text import ModelText
from engines.registry.entry import Entry
from engines.registry.registry import Registry
from tokenizers_ext.infill import Infill

_PLANNING_SECONDS = 3


@dataclass(frozen=True)
class Abilities:
    template: str
    """Empty for a model that cannot chat. Any that can may also call tools."""
    thinks: bool
    fills_gaps: bool
    sees: bool


def abilities_of(text: ModelText) -> Abilities:
    source = text.templates.default_source
    thinks = bool(Markers.of(text.tokenizer, source)) or Channels.are_in(source)
    fills_gaps = bool(Infill.of(text.tokenizer, text.encode_text))
    return Abilities(source, thinks, fills_gaps, bool(text.image_input))


async def needs_download(registry: Registry, name: str) -> bool:
    """Of a model that writes."""
    if (entry := registry.entry(name)).state == "loaded" or isinstance(entry.spec.source, Path):
        return False
    if not (choice := (await planned(registry, name)).choice) or not choice.writes:
        return False
    return not all(map(choice.files.has_outline, choice.sizing.plan.files))


async def planned(registry: Registry, name: str) -> Entry:
    while not (entry := registry.entry(name)).choice:
        with suppress(InsufficientMemoryError):  # It has a plan all the same.
            await registry.plan(entry)
    return entry


async def plan_all(registry: Registry, names: Iterable[str]) -> None:
    """So that their entries say how they would run. One that is out of reach holds up no list."""

    async def plan(name: str) -> None:
        with suppress(EngineError, TimeoutError):
            await asyncio.wait_for(planned(registry, name), _PLANNING_SECONDS)

    await asyncio.gather(*map(plan, names))


def modified_at(entry: Entry) -> str:
    """When its files last changed, or 1970 where that is not known."""
    seconds = 0.0
    with suppress(OSError):
        seconds = entry.choice.files.folder.stat().st_mtime if entry.choice else 0
    return datetime.fromtimestamp(seconds, UTC).isoformat()
