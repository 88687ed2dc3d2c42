"""A server that is already running."""

import json
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import httpx
import psutil

from engines.errors import RequestError
from server.client.bodies import OnLoss, encoded
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.validation import Json
from server.http.address import local_url
from server.http.wire import IGNORED_FIELDS_HEADER

T = TypeVar("T")

_SECONDS_TO_ANSWER, _SECONDS_TO_LOOK = 10, 2
_LATE_LOSS = f": {IGNORED_FIELDS_HEADER}: "  # In a stream that was slow to begin.
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class Server:
    def __init__(self, config: Config, url: str, patience: float) -> None:
        self.url, self._patience, key = url, patience, _key_for(url, config)
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(headers=headers, trust_env=False)

    def get(self, path: str) -> Json:
        return _body_of(self.http.get(self.url + path, timeout=self._patience), dict)

    def get_list(self, path: str) -> list[Json]:
        return _body_of(self.http.get(self.url + path, timeout=self._patience), list)

    def post(self, path: str, body: Json) -> Json:
        with self._posting(path, body) as response:
            return _body_of(response, dict)

    def events(self, path: str, body: Json, on_loss: OnLoss = lambda _: None) -> Generator[Json]:
        """Closing it hangs up, which stops the work."""
        with self._posting(path, body) as response:
            if not response.is_success:
                _body_of(response, dict)
            if names := response.headers.get(IGNORED_FIELDS_HEADER):
                on_loss(names)
            for line in response.iter_lines():
                if line == "data: [DONE]":
                    return
                if line.startswith(_LATE_LOSS):
                    on_loss(line.removeprefix(_LATE_LOSS))
                if line.startswith("data: {"):
                    event = json.loads(line.removeprefix("data: "))
                    if "error" in event:
                        raise RequestError(event["error"]["code"], event["error"]["message"])
                    yield event
        raise RequestError("broke_off", "The reply broke off. Try again.")

    def stream_chat(self, body: Json, on_loss: OnLoss) -> Generator[Json]:
        try:
            yield from self.events("/v1/chat/completions", body | {"stream": True}, on_loss)
        except httpx.TransportError as error:
            message = f"The server went away ({error}). Try again once it is back."
            raise RequestError("broke_off", message) from error

    def models(self) -> list[Json]:
        match self.get("/v1/models"):
            case {"data": [{"owned_by": "tokenmill"}, *_] as rows}:
                return list(rows)
        message = f"What answers at {self.url} is not Tokenmill. Check the address."
        raise RequestError("not_tokenmill", message)

    def resident(self) -> list[Json]:
        """Loaded or loading, each under its own name."""
        return [m for m in self.models() if m["state"] != "unloaded" and not m["alias_of"]]

    def _posting(self, path: str, body: Json) -> AbstractContextManager[httpx.Response]:
        timeout = httpx.Timeout(self._patience, read=None)  # A reply may take any time.
        return self.http.stream("POST", self.url + path, content=encoded(body), timeout=timeout)


def _body_of(response: httpx.Response, kind: type[T]) -> T:
    content = response.read()
    try:
        body = json.loads(content)
        if response.is_success and isinstance(body, kind):
            return body
        refusal = RequestError(body["error"]["code"], str(body["error"]["message"]))
    except (ValueError, LookupError, TypeError):  # Such as a proxy's page.
        problem = f"What answers there is not Tokenmill (status {response.status_code})."
        refusal = RequestError("not_tokenmill", f"{problem} Check the address.")
    raise refusal


def _key_for(url: str, config: Config) -> str | None:
    """Keys from a file or the environment guard our own server, so no other is told them."""
    settings, host = config.settings, httpx.URL(url).host
    if "api_keys" in config.flags:
        return next(iter(settings.api_keys), None)
    is_configured = "host" not in config.flags and host == settings.host.strip("[]").lower()
    if not (is_configured or _is_this_machine(host)):
        return None
    # An admin's key opens every route.
    keys = [*config.overrides.get("api_keys", ()), *settings.admin_keys, *settings.api_keys]
    return next(iter(keys), None)


def _is_this_machine(host: str) -> bool:
    return host in _THIS_MACHINE or any(
        own.address == host for addresses in psutil.net_if_addrs().values() for own in addresses
    )


@contextmanager
def connected(
    config: Config, url: str | None, patience: float = _SECONDS_TO_ANSWER
) -> Iterator[Server]:
    settings = config.settings
    url = (url or local_url(settings.host, settings.port)).rstrip("/").removesuffix("/v1")
    url = url if "://" in url else f"http://{url}"
    try:
        with (server := Server(config, url, patience)).http:
            yield server
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ConfigError(
            f"No server answers at {url} ({error}). Run `tokenmill serve`, or give --url."
        ) from error
    except RequestError as error:
        has_keys = settings.api_keys or settings.admin_keys
        if error.code == "invalid_api_key" and has_keys and not _key_for(url, config):
            raise ConfigError(
                f"{url} needs an API key, and yours are sent only to this machine and to the "
                "configured host. Give --api-key, or name its host in TOKENMILL_HOST."
            ) from error
        raise


@contextmanager
def if_running(config: Config) -> Iterator[Server | None]:
    """The one at the config's host and port. Another program there counts as none."""
    with connected(config, None, _SECONDS_TO_LOOK) as server:
        yield server if config.settings.port and _answers(server) else None


def _answers(server: Server) -> bool:
    try:
        return bool(server.models())
    except (httpx.HTTPError, httpx.InvalidURL):
        return False
    except RequestError as error:
        return error.code == "invalid_api_key"  # Its next request then says so.
