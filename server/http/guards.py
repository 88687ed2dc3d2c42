"""Keeps away callers without a key, and web pages that the user happens to visit."""

import hashlib
import hmac
import ipaddress
import re
import socket
from collections.abc import Collection, Iterable

from publicsuffixlist import PublicSuffixList
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from engines.errors import RequestError
from server import page
from server.config.schema import Settings
from server.core.context import RequestContext
from server.http.middleware import refusal
from server.http.wire import DROPPED_MESSAGES_HEADER, IGNORED_FIELDS_HEADER, REQUEST_ID_HEADER

# Only installed programs can have these origins. "null" is absent: any page can produce it.
_DESKTOP_SCHEMES = {"app", "capacitor", "file", "tauri", "vscode-file", "vscode-webview"}
_OPEN_PATHS = frozenset({"/health", *page.FILES})
_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?", re.ASCII)
_WIDER_THAN_CONFIGURED = (
    "The server's config keeps it to loopback. To serve others, set api_keys in it, "
    "or set host to 0.0.0.0."
)


def guarded(app: ASGIApp, *, loopback: bool) -> ASGIApp:
    """By each request's own settings."""
    last: tuple[Settings, ASGIApp] | None = None

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal last
        settings = scope["context"].settings
        if loopback and not settings.api_keys and _came_from_outside(scope):
            error = RequestError("host_not_allowed", _WIDER_THAN_CONFIGURED)
            await refusal(error, scope)(scope, receive, send)
            return
        if not last or last[0] is not settings:
            last = settings, _guards(app, settings, loopback=loopback)
        await last[1](scope, receive, send)

    return guard


def _came_from_outside(scope: Scope) -> bool:
    """Only on Ray, which owns the port, and whose config file opens it to all by default."""
    reached = scope.get("server") and _address(scope["server"][0])
    return bool(reached and not reached.is_loopback)


def _guards(app: ASGIApp, settings: Settings, *, loopback: bool) -> ASGIApp:
    app = _OriginGuard(_KeyGuard(app, settings), settings.allowed_origins, settings.allowed_hosts)
    hosts = settings.allowed_hosts
    # No page has a key, so a server that needs one can have names that we were not told of.
    if "*" in hosts or (settings.api_keys and not (loopback or hosts)):
        return app
    return _HostGuard(app, hosts, loopback=loopback)


class _HostGuard:
    """Stops DNS rebinding, by which a page reaches us under its own site's name."""

    def __init__(self, app: ASGIApp, listed: Collection[str], *, loopback: bool) -> None:
        self._app = app
        self._listed = {*listed, "host.docker.internal"}
        self._public = None if loopback else PublicSuffixList(accept_unknown=False, only_icann=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = Headers(scope=scope).get("host", "")
        name = _host_name(host)
        if name in self._listed or is_loopback(name) or self._is_nearby(host, name):
            await self._app(scope, receive, send)
        else:
            message = f"The host {host[:200]!r} is not allowed. Add its name to allowed_hosts."
            await refusal(RequestError("host_not_allowed", message), scope)(scope, receive, send)

    def _is_nearby(self, host: str, name: str) -> bool:
        """Beyond loopback: an address, or a name that no stranger can register, as containers'."""
        if not self._public:
            return False
        if not all(name.split(".")):
            return not host  # Some health checks send none. Every browser sends one.
        if "." not in name or _address(name) or name.endswith(".home.arpa"):
            return True
        return name == socket.gethostname().lower() or not self._public.publicsuffix(name)


class _OriginGuard(CORSMiddleware):
    """CORS alone only hides replies. This also refuses to do the work."""

    def __init__(self, app: ASGIApp, listed: Collection[str], hosts: Collection[str]) -> None:
        self._hosts = hosts
        super().__init__(
            app,
            allow_origins=listed,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=[
                IGNORED_FIELDS_HEADER,
                DROPPED_MESSAGES_HEADER,
                REQUEST_ID_HEADER,
                "request-id",
                "retry-after",
            ],
        )

    def is_allowed_origin(self, origin: str) -> bool:
        scheme, _, authority = origin.partition("://")
        local_page = scheme in ("http", "https") and is_loopback(_host_name(authority))
        return local_page or scheme in _DESKTOP_SCHEMES or super().is_allowed_origin(origin.lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        origin = headers.get("origin")
        if origin is None or self.is_allowed_origin(origin) or self._is_our_page(origin, headers):
            await super().__call__(scope, receive, send)
        else:
            message = f"The origin {origin[:200]!r} is not allowed. Add it to allowed_origins."
            await refusal(RequestError("origin_not_allowed", message), scope)(scope, receive, send)

    def _is_our_page(self, origin: str, headers: Headers) -> bool:
        """Under an address or a listed name. Any other name may be a stranger's, rebound to us."""
        host = headers.get("host", "")
        name = _host_name(host)
        return origin.partition("://")[2] == host and (name in self._hosts or bool(_address(name)))


def _host_name(authority: str) -> str:
    match = _AUTHORITY.fullmatch(authority.lower())
    return match[1] or match[2] if match else ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost" or name.endswith(".localhost")


class _KeyGuard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._api_keys = list(map(_digest, settings.api_keys))
        self._admin_keys = list(map(_digest, settings.admin_keys))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, key = headers.get("authorization", "").partition(" ")
        # Some clients fill both places, one of them with a stand-in.
        given = [key.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")]
        keys = [*self._api_keys, *self._admin_keys]
        digest = next((d for d in map(_digest, given) if _is_among(d, keys)), "")
        if self._api_keys and not digest and scope["path"] not in _OPEN_PATHS:
            problem = (
                "The API key is wrong" if key or any(given) else "This server needs an API key"
            )
            message = f"{problem}. Send one of its keys as 'Authorization: Bearer KEY'."
            error = RequestError("invalid_api_key", message)
            await refusal(error, scope, {"www-authenticate": "Bearer"})(scope, receive, send)
            return
        request: RequestContext = scope["context"]
        request.owner = digest
        request.is_admin = _is_among(digest, self._admin_keys) or not self._admin_keys
        await self._app(scope, receive, send)


def _digest(key: str) -> str:
    """Of one length, so that a comparison does not give away the key's."""
    return hashlib.sha256(key.encode()).hexdigest()


def _is_among(digest: str, digests: Iterable[str]) -> bool:
    return sum(hmac.compare_digest(digest, other) for other in digests) > 0
