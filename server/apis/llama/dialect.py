from typing import Literal

from fastapi import Response
from pydantic import ConfigDict

from engines.errors import ContextLengthError, RequestError
from server.apis.llama.reply import InfillReply
from server.apis.llama.request import InfillRequest
from server.core.start import start_passage
from server.http.dialect import Dialect, Operation, Shape
from server.http.errors import status_of
from server.http.exchange import Exchange
from server.http.wire import Json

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


class Filling(Shape):
    """With `response_fields`, it has those alone."""

    model_config = ConfigDict(extra="allow")

    content: str = ""
    stop: bool = True
    stop_type: Literal["eos", "word", "limit"] = "eos"
    stopping_word: str = ""
    truncated: bool = False
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: dict[str, float] = {}


async def _infill(exchange: Exchange) -> Response:
    asked = await exchange.parse(InfillRequest.checked)
    name, passage = await exchange.model_name(asked.model), await exchange.off_loop(asked.passage)
    reply, opening = await start_passage(exchange, name, passage, asked.decoding(), asked.format())
    writer = InfillReply(asked, reply, name, truncated=bool(opening.dropped_files))
    return (
        exchange.stream(writer.chunks())
        if asked.stream
        else await exchange.json(await writer.whole())
    )


def _error_body(error: RequestError) -> Json:
    kind = _TYPES.get(
        status_of(error), "invalid_request_error" if status_of(error) < 500 else "server_error"
    )
    kind = "exceed_context_size_error" if isinstance(error, ContextLengthError) else kind
    return {"error": {"code": status_of(error), "message": error.naming_its_field(), "type": kind}}


LLAMA = Dialect(
    "llama-server",
    lambda request: request.scope["path"].rstrip("/") == "/infill",
    [
        Operation(
            "POST", "/infill", "Fill a gap in a file", _infill, InfillRequest, Filling, Filling
        )
    ],
    _error_body,
    LlamaError,
    "Code is completed at POST /infill.",
)
