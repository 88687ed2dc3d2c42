"""One reply, or a chat: from the server if it runs and has the model, else from this process."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from engines.errors import RequestError
from engines.files import pulled
from engines.loading.sources import is_hub_name
from engines.options import ModelSpec
from engines.registry.catalog import ANY_NAME, Catalog
from engines.system.memory import use_one_heap
from server.client.bodies import (
    ChatStream,
    file_part,
    held_to,
    image_part,
    read_schema,
    system_messages,
    user_message,
)
from server.client.remote import Server, connected, if_running
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.validation import Json
from server.terminal.display import show_load, show_reply

logger = logging.getLogger("tokenmill")


def run(
    config: Config,
    model: str,
    prompt: list[str],
    url: str | None,
    local: bool,
    system: str | None,
    schema: str | None,
    images: list[str],
    files: list[str],
    no_history: bool,
    **sampling: float | None,
) -> None:
    logger.setLevel(logging.WARNING)
    if url and local:
        raise ConfigError(
            "A server decides how its models run. Drop --url, or drop --local, --engine, --dtype, "
            "--device, --threads and --context."
        )
    fields: Json = {name: value for name, value in sampling.items() if value is not None}
    fields |= held_to(read_schema(schema)) if schema is not None else {}
    parts, question = [*map(file_part, files), *map(image_part, images)], _question(prompt)
    with _model(config, model, url, local=local) as (stream, fields["model"]):
        if question is None:
            from server.terminal.chat import Chat  # Its editor takes a while to import.

            Chat(stream, fields, system, parts).hold(keeps_history=not no_history)
            return
        signal.signal(signal.SIGINT, signal.default_int_handler)
        messages = [*system_messages(system), user_message(question, parts)]
        shown = show_reply(stream, fields | {"messages": messages}, is_exact=True)
    if shown.is_stopped:
        raise KeyboardInterrupt
    if shown.is_cut and schema is not None:
        raise ConfigError("The JSON is incomplete. Raise the limit, or bound the schema.")


def _question(words: list[str]) -> str | None:
    """None asks for a chat."""
    is_typed = sys.stdin is not None and sys.stdin.isatty()
    if is_typed and not words:
        return None
    try:
        piped = "" if is_typed or not sys.stdin else sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError as error:
        raise ConfigError(
            "The piped input is not text in UTF-8. Convert it, or give it with --file or --image."
        ) from error
    if texts := [text for text in (" ".join(words), piped.rstrip("\r\n")) if text.strip()]:
        return "\n\n".join(texts)
    raise ConfigError("There is nothing to ask. Give a prompt after the model, or pipe one in.")


@contextmanager
def _model(
    config: Config, name: str, url: str | None, *, local: bool
) -> Iterator[tuple[ChatStream, str]]:
    """How to ask whoever has it loaded, and under what name."""
    if url:
        with connected(config, url) as named:
            show_load(named, name)
            yield named.stream_chat, name
        return
    if not local:
        with if_running(config) as server:
            if server and (served := _on_server(server, config, name)):
                show_load(server, served)
                yield server.stream_chat, served
                return
    from server.client.local import LocalClient  # With a server, none of this is needed.

    use_one_heap()
    with LocalClient(config, name) as client:
        client.load()
        if _is_new(config, spec := config.spec(name)):
            # Without this run's flags, which a server would go on using.
            pulled.record(ModelSpec(spec.name, spec.source, spec.cache_dir))
        yield client.stream_chat, client.model


def _on_server(server: Server, config: Config, name: str) -> str | None:
    spec = config.spec(name)
    is_own = config.defines(spec.name) or Path(spec.name).is_absolute()
    if isinstance(spec.source, Path) and not is_own:  # There, it may be another folder.
        return None
    if served := _served_as(server, name) or _served_as(server, spec.name):
        return served
    if _is_new(config, spec):
        from server.storage import pull

        pull(config, spec, config.memory())
        return _served_as(server, spec.name)  # It has it now, unless its cache_dir is another.
    return None


def _served_as(server: Server, name: str) -> str | None:
    try:
        row = server.get(f"/v1/models/{quote(name, safe='')}")
    except RequestError as error:
        if error.code == "model_not_found":
            return None
        raise RequestError(
            error.code, f"{server.url}: {error} Give --api-key, or --local."
        ) from None
    if not (own := row["alias_of"]):
        return name
    # The alias for any name would answer with another model.
    spellings = Catalog(
        [ModelSpec(m["id"], "", Path()) for m in server.models() if m["id"] != ANY_NAME]
    )
    return str(own) if spellings.find(name) else None


def _is_new(config: Config, spec: ModelSpec) -> bool:
    """Whether it is from the Hub, and in neither the config nor the list of pulled models."""
    is_pulled = Catalog(config.pulled_models()).find(spec.name)
    return is_hub_name(spec.source) and not (is_pulled or config.defines(spec.name))
