"""/api/tags, /api/ps and /api/show."""

import asyncio
import hashlib
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Self

from pydantic import Field

from engines.gguf.files import GgufFiles
from engines.loading.choice import Choice
from engines.registry.catalog import LATEST
from engines.registry.entry import Entry, Instance
from server.apis.ollama.modelfile import modelfile, parameter_lines
from server.core.abilities import Abilities, abilities_of, modified_at, plan_all, planned
from server.core.context import RequestContext
from server.core.validation import Alias, Json, Spellings, WireModel

_NEVER = "2999-01-01T00:00:00+00:00"


class OneModel(WireModel):
    harmless = frozenset({"verbose", "insecure"})
    aliases = {"name": Alias("model")}

    model: str = Field(min_length=1)

    @classmethod
    def checked(cls, data: Json, spellings: Spellings | None = None) -> Self:
        """Clients in Go send both spellings, and the other fields too, empty."""
        stated = {key: value for key, value in data.items() if value != ""}
        return super().checked(stated | {"name": None} if "model" in stated else stated, spellings)


async def list_served(request: RequestContext) -> Json:
    await plan_all(request.registry, request.registry.entries())
    rows = [
        _row(name, entry) | {"modified_at": modified_at(entry), "size": _file_bytes(entry.choice)}
        for name, entry in request.registry.entries().items()
    ]
    return {"models": rows}


async def list_loaded(request: RequestContext) -> Json:
    rows = []
    for instance in request.registry.residents.active:  # Under the name that used it last.
        if instance.model and instance.choice and not instance.is_retired:
            entry, sizing = Entry(instance.spec, instance), instance.choice.sizing
            size = sizing.footprint.weights + instance.model.cache_bytes
            state = {"size": size, "size_vram": size * (sizing.plan.device_name != "cpu")}
            state |= {"context_length": entry.context or sizing.context}
            rows.append(_row(entry.spec.name, entry) | state | {"expires_at": _expiry(instance)})
    return {"models": rows}


async def show(request: RequestContext, asked: OneModel) -> Json:
    name = asked.model
    entry = await planned(request.registry, name)
    choice = entry.choice
    assert choice
    text = await request.registry.text(name) if choice.writes else None
    abilities = abilities_of(text) if text else None
    family, context = _family(choice), entry.context
    facts = {
        "general.architecture": family,
        "general.basename": entry.spec.name,
        "general.parameter_count": _parameters(choice),
        f"{family}.context_length": context,
        f"{family}.embedding_length": choice.files.config.width,
    }
    return {
        "modelfile": modelfile(entry.spec),
        "parameters": parameter_lines(entry.spec, context),
        "template": shown_template(abilities) if abilities else "",
        **({"system": text.system} if text and text.system else {}),
        "details": _details(choice) | {"parent_model": entry.spec.base_name or ""},
        "model_info": {key: value for key, value in facts.items() if value},
        "capabilities": list(_capabilities(abilities)) if abilities else [choice.tasks[0]],
        "modified_at": modified_at(entry),
    }


def _capabilities(abilities: Abilities) -> Iterator[str]:
    has = {
        "completion": True,
        "tools": abilities.template,
        "insert": abilities.fills_gaps,
        "thinking": abilities.thinks,
        "vision": abilities.sees,
    }
    return filter(has.get, has)


def shown_template(abilities: Abilities) -> str:
    """Some clients look here for Go's variables, and not at the capabilities."""
    variables = [".Tools"] * bool(abilities.template) + [".Suffix"] * abilities.fills_gaps
    return abilities.template + (f"{{# {' '.join(variables)} #}}" if variables else "")


def _row(name: str, entry: Entry) -> Json:
    tagged = name if ":" in name else name + LATEST
    dtype = entry.choice.sizing.plan.dtype if entry.choice else entry.spec.dtype
    spec = entry.spec
    replies = spec.system, sorted(spec.sampling.items()), spec.stops, spec.max_tokens
    own = spec.name, spec.source, spec.adapter, spec.chat_template, spec.context_cap
    identity = repr((own, replies, dtype, modified_at(entry)))
    digest = hashlib.sha256(identity.encode()).hexdigest()
    return {"name": tagged, "model": tagged, "digest": digest, "details": _details(entry.choice)}


def _details(choice: Choice | None) -> Json:
    family, count = (_family(choice), _parameters(choice)) if choice else ("", 0)
    size = f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.2f}M"
    return {
        "parent_model": "",
        "format": _format(choice) if choice else "",
        "family": family,
        "families": [family] if family else [],
        "parameter_size": size if count else "",
        "quantization_level": choice.sizing.plan.dtype if choice else "",
    }


def _format(choice: Choice) -> str:
    if isinstance(choice.files, GgufFiles):
        return "gguf"
    return next((name.rpartition(".")[2] for name in choice.sizing.plan.files), "")


def _family(choice: Choice) -> str:
    return choice.files.config.model_type


def _file_bytes(choice: Choice | None) -> int:
    return sum(choice.files.sizes[name] for name in choice.sizing.plan.files) if choice else 0


def _parameters(choice: Choice) -> int:
    """0 where the files' sizes do not tell."""
    files = choice.files
    if isinstance(files, GgufFiles):
        return sum(math.prod(tensor.shape) for tensor in files.tensors.values())
    is_plain = _format(choice) == "safetensors" and not files.config.quantization
    return _file_bytes(choice) // files.config.stored_bytes if is_plain else 0


def _expiry(instance: Instance) -> str:
    if (seconds := instance.idle_time) == math.inf:
        return _NEVER
    idle = 0 if instance.busy else asyncio.get_running_loop().time() - instance.last_used
    return (datetime.now(UTC) + timedelta(seconds=min(seconds, 1e9) - idle)).isoformat()
