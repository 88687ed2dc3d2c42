"""The models that a running server has in memory, and what they are busy with."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

from engines.loading.sizing import megabytes
from engines.registry.catalog import LATEST
from server.client.remote import connected
from server.config.specs import Config
from server.core.validation import Json
from server.terminal.display import how_far, show_notices
from server.terminal.output import print_table

_HEADINGS = ["NAME", "STATE", "ENGINE", "DTYPE", "DEVICE", "CONTEXT", "MEMORY", "UNLOADS"]
_NEVER_MINUTES = 60 * 24 * 365


def run(config: Config, url: str | None) -> None:
    with connected(config, url) as server:
        models, timed = server.resident(), server.get("/api/ps")["models"]
        busy = [slot for slot in server.get_list("/slots") if slot["is_processing"]]
        show_notices(server)
    expiries = {row["name"].removesuffix(LATEST): row["expires_at"] for row in timed}
    print_table([_HEADINGS, *(_cells(model, expiries) for model in models)])
    work = [[slot["model"], *_doing(slot)] for slot in busy]
    for model in (model for model in models if not model["weights_of"]):
        running = sum(slot["model"] == model["id"] for slot in busy)
        if (others := model["open_requests"] - running) > 0:
            has_slots = model["task"] in (None, "generation") or model["state"] == "loading"
            doing = "waiting" if has_slots else "answering"
            work.append([model["id"], doing, f"{others} request{'s' * (others > 1)}", "-"])
    if work:
        print()
        print_table([["NAME", "DOING", "PROGRESS", "SPEED"], *work])


def _doing(slot: Json) -> list[str]:
    if slot["state"] == "reading":
        done, speed = how_far(slot["prompt_progress"]), slot["prompt_per_second"]
    else:
        done, speed = f"{slot['next_token'][0]['n_decoded']:,} tokens", slot["predicted_per_second"]
    return [slot["state"], done, f"{speed:,.1f} tokens/s" if speed else "-"]


def _cells(model: Json, expiries: Mapping[str, str]) -> list[str]:
    facts = (model[key] for key in ("id", "state", "engine", "dtype", "device", "context_length"))
    memory, holder = model["memory"], model["weights_of"]
    held = memory and f"{megabytes(memory['weights_bytes'] + memory['cache_bytes'])} MB"
    expiry = expiries.get((holder or model["id"]).removesuffix(LATEST))
    cells = (*facts, f"shared with {holder}" if holder else held, expiry and _when(expiry))
    return [str(cell or "-") for cell in cells]


def _when(expiry: str) -> str:
    minutes = (datetime.fromisoformat(expiry) - datetime.now(UTC)).total_seconds() / 60
    return "never" if minutes > _NEVER_MINUTES else f"in {max(0, math.ceil(minutes))} min"
