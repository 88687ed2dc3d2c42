from importlib.metadata import version

from fastapi import Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from engines.errors import RequestError
from server.apis.ollama import changes, embed, models, shapes, writing
from server.apis.ollama.chat import OllamaChatRequest
from server.apis.ollama.generate import GenerateRequest
from server.http.dialect import Dialect, Operation
from server.http.exchange import Exchange
from server.http.transport import Framing, as_line
from server.http.wire import Json

# The release whose API this follows. Apps turn features on by it.
_VERSION = "0.24.0"
_ITS_PORT = ":11434"
_LINES = Framing(as_line, "application/x-ndjson")


def _claims(request: Request) -> bool:
    path: str = request.scope["path"]
    if path == "/":  # A browser still gets the page there.
        is_its_port = request.headers.get("host", "").endswith(_ITS_PORT)
        return is_its_port and "text/html" not in request.headers.get("accept", "")
    return path.startswith("/api/")


def _error_body(error: RequestError) -> Json:
    # Apps look for these words.
    lead = "model not found. " if error.code == "model_not_found" else ""
    return {"error": lead + error.naming_its_field()}


async def _version(_: Exchange) -> Response:
    return JSONResponse({"version": _VERSION, "tokenmill": version("tokenmill")})


async def _heartbeat(_: Exchange) -> Response:
    return PlainTextResponse("Ollama is running")  # Apps compare it letter for letter.


OLLAMA = Dialect(
    "Ollama",
    _claims,
    [
        Operation(
            "POST",
            "/api/chat",
            "Chat",
            writing.chat,
            OllamaChatRequest,
            shapes.ChatLine,
            shapes.ChatLine,
            _LINES,
        ),
        Operation(
            "POST",
            "/api/generate",
            "Answer, continue a text, or fill a gap in it",
            writing.generate,
            GenerateRequest,
            shapes.GenerateLine,
            shapes.GenerateLine,
            _LINES,
        ),
        Operation(
            "POST",
            "/api/embed",
            "Embed texts",
            embed.embed_many,
            embed.EmbedRequest,
            shapes.Vectors,
        ),
        Operation(
            "POST",
            "/api/embeddings",
            "Embed a text",
            embed.embed_one,
            embed.OlderEmbedRequest,
            shapes.Vector,
        ),
        Operation(
            "GET",
            "/api/tags",
            "The served models",
            models.list_served,
            reply=shapes.Tags,
            takes_head=True,
        ),
        Operation(
            "GET", "/api/ps", "The loaded models", models.list_loaded, reply=shapes.Processes
        ),
        Operation(
            "POST", "/api/show", "What a model can do", models.show, models.OneModel, shapes.Shown
        ),
        Operation(
            "GET", "/api/version", "Of the API", _version, reply=shapes.Version, takes_head=True
        ),
        Operation(
            "POST",
            "/api/pull",
            "Download a model",
            changes.pull,
            changes.PullRequest,
            shapes.Change,
            shapes.Change,
            _LINES,
            needs_admin=True,
        ),
        Operation(
            "DELETE",
            "/api/delete",
            "Remove a pulled model",
            changes.delete,
            models.OneModel,
            shapes.Change,
            needs_admin=True,
        ),
        Operation("GET", "/", "On port 11434, a sign of life", _heartbeat, takes_head=True),
    ],
    _error_body,
    shapes.OllamaError,
    "Chat is at POST /api/chat. Models are set up in config.yaml, not created or copied.",
    embeds_at="/api/embed",
)
