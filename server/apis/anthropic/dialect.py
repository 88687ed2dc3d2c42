from fastapi import Request, Response
from fastapi.responses import JSONResponse

from server.apis.anthropic import shapes
from server.apis.anthropic.errors import error_body
from server.apis.anthropic.models import list_models, retrieve_model
from server.apis.anthropic.reply import MessageReply
from server.apis.anthropic.request import MessagesRequest
from server.core.start import count, start
from server.http.dialect import Dialect, Operation
from server.http.exchange import Exchange
from server.http.transport import Framing, as_named


async def _create(exchange: Exchange) -> Response:
    asked = await exchange.parse(MessagesRequest.checked)
    conversation = await exchange.off_loop(asked.conversation)
    name = await exchange.model_name(asked.model)
    reply, _ = await start(exchange, name, conversation, asked.decoding())
    writer = MessageReply(reply, name, hides_thoughts=asked.hides_thoughts)
    if asked.stream:
        return exchange.stream(writer.events())
    async for _event in writer.events():
        pass
    return await exchange.json(writer.message)


async def _count(exchange: Exchange) -> Response:
    asked = await exchange.parse(MessagesRequest.checked)
    conversation = await exchange.off_loop(asked.conversation)
    prompt = await count(exchange, await exchange.model_name(asked.model), conversation)
    return JSONResponse({"input_tokens": len(prompt.ids)})


def _claims(request: Request) -> bool:
    path: str = request.scope["path"]
    if path.startswith("/v1/models"):  # OpenAI has these too.
        return request.method == "GET" and "anthropic-version" in request.headers
    return path.startswith(("/v1/messages", "/v1/v1/messages", "/messages"))


ANTHROPIC = Dialect(
    "Anthropic",
    _claims,
    [
        Operation(
            "POST",
            "/v1/messages",
            "Create a message",
            _create,
            MessagesRequest,
            shapes.AssistantMessage,
            shapes.MessageEvent,
            Framing(as_named, ping={"type": "ping"}),
        ),
        Operation(
            "POST",
            "/v1/messages/count_tokens",
            "Count a request's tokens",
            _count,
            MessagesRequest,
            shapes.TokenCount,
        ),
        Operation("GET", "/v1/models", "The served models", list_models, reply=shapes.ModelPage),
        Operation(
            "GET", "/v1/models/{name:path}", "One model", retrieve_model, reply=shapes.ModelInfo
        ),
    ],
    error_body,
    shapes.AnthropicError,
    "Messages are at POST /v1/messages. Anthropic's SDKs take a base URL without /v1.",
    id_header="request-id",
)
