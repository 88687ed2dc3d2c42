"""API keys. Requests go on with `owner`, which tells keys apart and is no key, and `is_admin`."""

import hashlib
import hmac
from collections.abc import Iterable

from fastapi import Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from engines.errors import RequestError
from server import page
from server.config.schema import Settings
from server.http.refusals import refusal

_OPEN_PATHS = frozenset({"/health", *page.FILES})


class KeyGuard:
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
        is_admin = _is_among(digest, self._admin_keys) or not self._admin_keys
        scope["state"] = scope.get("state", {}) | {"owner": digest, "is_admin": is_admin}
        await self._app(scope, receive, send)


def require_admin(request: Request) -> None:
    if not request.state.is_admin:
        message = "Loading, unloading, pulling and deleting need one of the server's admin_keys."
        raise RequestError("admin_key_required", message)


def _digest(key: str) -> str:
    """Of one length, so that a comparison does not give away the key's."""
    return hashlib.sha256(key.encode()).hexdigest()


def _is_among(digest: str, digests: Iterable[str]) -> bool:
    return sum(hmac.compare_digest(digest, other) for other in digests) > 0
