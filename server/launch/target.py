"""Asks a running server which model an agent is to use, and how long its context is."""

from urllib.parse import quote

from server.client.remote import Server
from server.config.problems import ConfigError
from server.core.validation import Json
from server.launch.agent import Target

_NO_KEY = "none"  # Without one, agents ask their users to sign in.


def find_target(server: Server, name: str | None) -> Target:
    """By default, the first model that can chat."""
    served = [row["id"] for row in server.models() if not row["alias_of"]]
    if name:
        row = _row(server, name)  # For its error, which has the nearest names.
        name = row["alias_of"] or row["id"]
    for model in [name] if name else served:
        # Any model with a chat template has tools.
        if "tools" in (abilities := _abilities(server, model)):
            key = server.http.headers.get("authorization", _NO_KEY).removeprefix("Bearer ")
            context = _row(server, model)["context_length"]
            return Target(server.url, key, model, context, "vision" in abilities)
    problem = f"{name} cannot chat" if name else f"No model at {server.url} can chat"
    raise ConfigError(f"{problem}. Give --model one that writes, and has a chat template.")


def _row(server: Server, name: str) -> Json:
    return server.get(f"/v1/models/{quote(name, safe='')}")


def _abilities(server: Server, name: str) -> list[str]:
    """Only Ollama's route tells them, and its errors have a shape of their own."""
    response = server.http.post(f"{server.url}/api/show", json={"model": name}, timeout=None)
    is_json = "json" in response.headers.get("content-type", "")
    match response.json() if is_json else None:
        case {"capabilities": [*abilities]}:
            return abilities
        case {"error": str(problem)}:
            raise ConfigError(problem)
    raise ConfigError(f"{server.url}/api/show gave status {response.status_code}. Check any proxy.")
