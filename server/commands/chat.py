"""A chat in the terminal, with a server that is already running."""

import json
import re
import signal
import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import httpx

from engines.system.console import END_OF_INPUT
from server.config.problems import ConfigError
from server.config.specs import Config
from server.http.address import local_url

Json = dict[str, Any]

_HELP = f"Ctrl-C stops a reply. /clear starts again. /exit or {END_OF_INPUT} ends."
# A reply is text: it must not move the cursor or retitle the window.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _RefusedError(Exception):
    pass


class _NoAdminError(_RefusedError):
    pass


def run(config: Config, model: str | None, url: str | None, system: str | None) -> None:
    with suppress(ImportError):
        import readline  # noqa: F401  Gives `input` editing and history.

    url = (
        (url or local_url(config.settings.host, config.settings.port))
        .rstrip("/")
        .removesuffix("/v1")
    )
    url = url if "://" in url else f"http://{url}"
    keys = [*config.settings.api_keys, *config.settings.admin_keys]
    headers = {"authorization": f"Bearer {keys[0]}"} if keys else {}
    try:
        with httpx.Client(
            base_url=url, headers=headers, timeout=httpx.Timeout(None, connect=5), trust_env=False
        ) as http:
            model = model or _checked(http.get("/v1/models")).json()["data"][0]["id"]
            with suppress(_NoAdminError):  # The first message loads it, with no progress shown.
                _load(http, model)
            print(f"Chatting with {model}. {_HELP}", file=sys.stderr)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            _converse(http, model, [{"role": "system", "content": system}] if system else [])
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ConfigError(
            f"No server answers at {url} ({error}). Run `tokenmill serve`, or give --url."
        ) from error
    except _RefusedError as error:
        raise ConfigError(str(error)) from error


def _load(http: httpx.Client, model: str) -> None:
    for event in _events(http, "/v1/models/load", {"model": model}):
        if "stage" in event:
            line = f"{event['stage']} {event['file'] or model}: {event['percent']}%"
            print(line, end="\n" if event["percent"] == 100 else "\r", file=sys.stderr)


def _converse(http: httpx.Client, model: str, opening: list[Json]) -> None:
    messages = list(opening)
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "").strip()
            if line == "/exit":
                return
            if line == "/clear":
                messages = list(opening)
            elif line == "/help":
                print(_HELP, file=sys.stderr)
            elif line:
                asked = [*messages, {"role": "user", "content": line}]
                if reply := _show_reply(http, model, asked):
                    messages = [*asked, {"role": "assistant", "content": reply}]
        except _RefusedError as error:
            print(f"error: {error} /clear starts again.", file=sys.stderr)
        except KeyboardInterrupt:
            print(f"\n{_HELP}", file=sys.stderr)
        except EOFError:
            return


def _show_reply(http: httpx.Client, model: str, messages: list[Json]) -> str:
    """Returns as much as was shown."""
    reply, note = "", ""
    body = {"model": model, "messages": messages, "stream": True, "truncation": "auto"}
    events = _events(http, "/v1/chat/completions", body)
    try:
        for event in events:
            choice = event["choices"][0]
            reply += (text := choice["delta"].get("content") or "")
            print(_CONTROL.sub("", text), end="", flush=True)
            print(
                _CONTROL.sub("", choice["delta"].get("reasoning_content", "")),
                end="",
                file=sys.stderr,
                flush=True,
            )
            if event["dropped_messages"]:
                note = f" [{event['dropped_messages']} old messages no longer fit]"
            if choice["finish_reason"] == "length":
                note = " [the context is full]"
    except KeyboardInterrupt:
        note = " [stopped]"
    finally:
        events.close()  # Hanging up is what stops the server's work.
    print(note, flush=True)
    return reply


def _events(http: httpx.Client, path: str, body: Json) -> Generator[Json]:
    with http.stream("POST", path, content=json.dumps(body)) as response:
        for line in _checked(response).iter_lines():
            if line.startswith("data: {"):
                event = json.loads(line.removeprefix("data: "))
                if "error" in event:
                    raise _RefusedError(event["error"]["message"])
                yield event


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_error:
        with suppress(ValueError, LookupError, TypeError):  # Not ours, such as a proxy's page.
            error = json.loads(response.read())["error"]
            kind = _NoAdminError if error.get("code") == "admin_key_required" else _RefusedError
            raise kind(error["message"])
    return response.raise_for_status()
