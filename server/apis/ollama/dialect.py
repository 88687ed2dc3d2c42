from collections.abc import Mapping
from functools import partial
from importlib.metadata import version

from engines.errors import RequestError
from server.apis.ollama import deletion, embed, models, pulls, replies, shapes, variants
from server.core.context import RequestContext
from server.core.validation import Json
from server.http.dialect import ADMIN_ONLY, Dialect, delete, get, post
from server.http.wire import Framing, as_line

# The release whose API this follows. Apps turn features on by it.
_VERSION = "0.24.0"
_ITS_PORT = ":11434"
_lines = partial(Framing, frame=as_line, media_type="application/x-ndjson")


def _claims(_method: str, path: str, headers: Mapping[str, str]) -> bool:
    if path == "/":  # A browser still gets the page there.
        is_its_port = headers.get("host", "").endswith(_ITS_PORT)
        return is_its_port and "text/html" not in headers.get("accept", "")
    return path.startswith("/api/")


def _error_body(error: RequestError, _id: str) -> Json:
    # Apps look for these words.
    lead = "model not found. " if error.code == "model_not_found" else ""
    return {"error": lead + error.naming_its_field()}


async def _version(_: RequestContext) -> Json:
    return {"version": _VERSION, "tokenmill": version("tokenmill")}


async def _heartbeat(_: RequestContext) -> str:
    return "Ollama is running"  # Apps compare it letter for letter.


_OPERATIONS = [
    post("/api/chat", "Chat", replies.chat, shapes.ChatLine, _lines(ping=replies.empty_message)),
    post(
        "/api/generate",
        "Answer, continue a text, or fill a gap in it",
        replies.generate,
        shapes.GenerateLine,
        _lines(ping=replies.empty_response),
    ),
    post("/api/embed", "Embed texts", embed.embed_many, shapes.Vectors),
    post("/api/embeddings", "Embed a text", embed.embed_one, shapes.Vector),
    get("/api/tags", "The served models", models.list_served, shapes.Tags, takes_head=True),
    get("/api/ps", "The loaded models", models.list_loaded, shapes.Processes),
    post("/api/show", "What a model can do", models.show, shapes.Shown),
    get("/api/version", "Of the API", _version, shapes.Version, takes_head=True),
    post(
        "/api/pull",
        "Download a model",
        pulls.pull_model,
        shapes.Change,
        _lines(ping=pulls.status_again),
        guard=ADMIN_ONLY,
    ),
    post(
        "/api/create",
        "Name a variant of a model",
        variants.create_model,
        shapes.Change,
        _lines(ping=pulls.status_again),
        guard=pulls.check_allowed,
    ),
    post(
        "/api/copy",
        "Give a model another name",
        variants.copy_model,
        shapes.Change,
        guard=pulls.check_allowed,
    ),
    delete(
        "/api/delete",
        "Remove a pulled model or a variant",
        deletion.delete_model,
        shapes.Change,
        guard=pulls.check_allowed,
    ),
    get("/", "On port 11434, a sign of life", _heartbeat, takes_head=True, text_type="text/plain"),
]
OLLAMA = Dialect(
    "Ollama",
    _claims,
    _OPERATIONS,
    _error_body,
    shapes.OllamaError,
    "Chat is at POST /api/chat. Files are not uploaded or pushed: name them in config.yaml.",
    embeds_at="/api/embed",
)
