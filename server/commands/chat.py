"""A chat in the terminal, with a server that is already running."""

from server.client.remote import connected
from server.config.specs import Config
from server.terminal.chat import Chat
from server.terminal.display import show_load


def run(
    config: Config, model: str | None, url: str | None, system: str | None, no_history: bool
) -> None:
    with connected(config, url) as server:
        name = model or server.models()[0]["id"]
        show_load(server, name)
        Chat(server.stream_chat, {"model": name}, system).hold(keeps_history=not no_history)
