"""Unloads models from a running server. No reply is cut off."""

from engines.errors import RequestError
from server.client.remote import connected
from server.config.specs import Config
from server.terminal.output import harmless


def run(config: Config, names: list[str], url: str | None) -> None:
    with connected(config, url) as server:
        for name in names:
            resident = [model["id"] for model in server.resident()]
            try:
                row = server.post("/v1/models/unload", {"model": name})
            except RequestError as error:
                if error.code != "model_busy":
                    raise
                server.post("/api/generate", {"model": name, "keep_alive": 0})
                print(f"{name} is busy, and is unloaded when its requests have ended.")
                continue
            own = harmless(row["alias_of"] or name)
            print(f"Unloaded {own}." if own in resident else f"{own} was not loaded.")
