"""The models that a running server has in memory."""

import math
from datetime import UTC, datetime

from engines.loading.sizing import megabytes
from engines.registry.catalog import LATEST
from server.client.remote import connected
from server.config.specs import Config
from server.core.validation import Json
from server.terminal.output import print_table

_HEADINGS = ["NAME", "STATE", "ENGINE", "DTYPE", "DEVICE", "CONTEXT", "MEMORY", "UNLOADS"]
_NEVER_MINUTES = 60 * 24 * 365


def run(config: Config, url: str | None) -> None:
    with connected(config, url) as server:
        models, timed = server.resident(), server.get("/api/ps")["models"]
    expiries = {row["name"].removesuffix(LATEST): row["expires_at"] for row in timed}
    rows = (_cells(model, expiries.get(model["id"].removesuffix(LATEST))) for model in models)
    print_table([_HEADINGS, *rows])


def _cells(model: Json, expiry: str | None) -> list[str]:
    facts = (model[key] for key in ("id", "state", "engine", "dtype", "device", "context_length"))
    memory = model["memory"]
    held = memory and f"{megabytes(memory['weights_bytes'] + memory['cache_bytes'])} MB"
    return [str(cell or "-") for cell in (*facts, held, expiry and _when(expiry))]


def _when(expiry: str) -> str:
    minutes = (datetime.fromisoformat(expiry) - datetime.now(UTC)).total_seconds() / 60
    return "never" if minutes > _NEVER_MINUTES else f"in {max(0, math.ceil(minutes))} min"
