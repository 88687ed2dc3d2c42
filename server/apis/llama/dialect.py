from engines.errors import ContextLengthError, RequestError
from server.apis.llama.completion import complete
from server.apis.llama.embedding import Vector, embed_content
from server.apis.llama.infill import infill
from server.apis.llama.props import Props, show_props
from server.apis.llama.replies import Completed
from server.apis.llama.slots import Slot, list_slots
from server.apis.llama.systemone import TypedAnswers, answer_questions
from server.core.validation import Json, Shape
from server.http.dialect import Dialect, get, post
from server.http.wire import Framing, status_of

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    503: "unavailable_error",
}


class Fault(Shape):
    code: int
    message: str
    type: str


class LlamaError(Shape):
    error: Fault


def _error_body(error: RequestError, _id: str) -> Json:
    status = status_of(error)
    kind = _TYPES.get(status, "server_error" if error.is_fault else "invalid_request_error")
    kind = "exceed_context_size_error" if isinstance(error, ContextLengthError) else kind
    return {"error": {"code": status, "message": error.naming_its_field(), "type": kind}}


_RESULTS, _CHUNKS = Completed | list[Completed], Framing(Completed)
SLOTS = get("/slots", "What is busy, and how fast", list_slots, list[Slot])
_OPERATIONS = [
    post("/completion", "Continue a text", complete, _RESULTS, _CHUNKS),
    post("/completions", "The same", complete, _RESULTS, _CHUNKS),
    post("/infill", "Fill a gap in a file", infill, _RESULTS, _CHUNKS),
    post("/embedding", "Embed texts", embed_content, list[Vector]),
    post("/embeddings", "The same", embed_content, list[Vector]),
    get("/props", "A model's context, template and defaults", show_props, Props),
    SLOTS,
    post("/v1/systemone", "Decide, with probabilities", answer_questions, TypedAnswers),
]
_PATHS = {operation.path for operation in _OPERATIONS}
LLAMA = Dialect(
    "llama-server",
    lambda _method, path, _headers: path.rstrip("/") in _PATHS,
    _OPERATIONS,
    _error_body,
    LlamaError,
    "Text is continued at POST /completion, and chat is at POST /v1/chat/completions.",
    embeds_at="/embedding",
)
