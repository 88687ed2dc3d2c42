from engines.errors import ContextLengthError, RequestError
from server.apis.llama.infill import Filling, infill
from server.apis.llama.systemone import TypedAnswers, answer_questions
from server.core.validation import Json, Shape
from server.http.dialect import Dialect, post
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


LLAMA = Dialect(
    "llama-server",
    lambda _method, path, _headers: path.rstrip("/") in ("/infill", "/v1/systemone"),
    [
        post("/infill", "Fill a gap in a file", infill, Filling, Framing()),
        post("/v1/systemone", "Decide, with probabilities", answer_questions, TypedAnswers),
    ],
    _error_body,
    LlamaError,
    "Code is completed at POST /infill, and decisions are at POST /v1/systemone.",
)
