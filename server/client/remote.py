"""A server that is already running."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import psutil

from server.client.client import Client, Json
from server.client.errors import RefusedError
from server.config.problems import ConfigError
from server.config.specs import Config
from server.http.address import local_url

_SECONDS_TO_ANSWER, _SECONDS_TO_LOOK = 10, 2
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class Server(Client):
    def __init__(self, config: Config, url: str, patience: float) -> None:
        self.url, key = url, _key_for(url, config)
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = http = httpx.Client(headers=headers, trust_env=False)

        def send(method: str, path: str, body: bytes) -> httpx.Response:
            # A reply may take any time. A list comes at once.
            timeout = httpx.Timeout(patience, read=patience if method == "GET" else None)
            request = http.build_request(method, self.url + path, content=body, timeout=timeout)
            return http.send(request, stream=True)

        super().__init__(send)

    def models(self) -> list[Json]:
        match self.get("/v1/models"):
            case {"data": [{"owned_by": "tokenmill"}, *_] as rows}:
                return list(rows)
        message = f"What answers at {self.url} is not Tokenmill. Check the address."
        raise RefusedError(message, "not_tokenmill")

    def resident(self) -> list[Json]:
        """Loaded or loading, each under its own name."""
        return [m for m in self.models() if m["state"] != "unloaded" and not m["alias_of"]]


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
    except RefusedError as error:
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
    except RefusedError as error:
        return error.code == "invalid_api_key"  # Its next request then says so.
