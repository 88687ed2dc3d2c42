"""API keys. Requests go on with `owner`, which tells keys apart and is no key, and `is_admin`."""

import hashlib
import hmac
from collections.abc import Iterable

from fastapi import Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from server import page
from server.config.schema import Settings
from server.http.errors import ApiError

_OPEN_PATHS = frozenset({"/health", *page.FILES})


class KeyGuard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._api_keys = list(map(_digest, settings.api_keys))
        self._admin_keys = list(map(_digest, settings.admin_keys))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        digest = _digest(key.strip() if scheme.lower() == "bearer" else "")
        is_admin = _is_among(digest, self._admin_keys)
        is_known = _is_among(digest, self._api_keys) or is_admin
        if self._api_keys and not is_known and scope["path"] not in _OPEN_PATHS:
            problem = "The API key is wrong" if key else "This server needs an API key"
            message = f"{problem}. Send one of its keys as 'Authorization: Bearer KEY'."
            refusal = ApiError(401, "invalid_api_key", message)
            await refusal.response({"www-authenticate": "Bearer"})(scope, receive, send)
            return
        found = {"owner": digest if is_known else "", "is_admin": is_admin or not self._admin_keys}
        scope["state"] = scope.get("state", {}) | found
        await self._app(scope, receive, send)


def require_admin(request: Request) -> None:
    if not request.state.is_admin:
        message = "Loading and unloading need one of the server's admin_keys."
        raise ApiError(403, "admin_key_required", message)


def _digest(key: str) -> str:
    """Of one length, so that a comparison does not give away the key's."""
    return hashlib.sha256(key.encode()).hexdigest()


def _is_among(digest: str, digests: Iterable[str]) -> bool:
    return sum(hmac.compare_digest(digest, other) for other in digests) > 0
