from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from server.apis.openai.chat.reply import ChatReply
from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.chat.translate import start_chat
from server.http.exchange import Current, Exchange
from server.http.transport import event_stream
from server.http.wire import ignored_fields_header

router = APIRouter()


@router.post("/v1/chat/completions")
async def create_chat_completion(exchange: Current) -> Response:
    return await exchange.answer(_answer)


async def _answer(exchange: Exchange) -> Response:
    chat = await exchange.parse(ChatRequest.checked)
    started = await start_chat(exchange, chat)
    reply = ChatReply(chat.model, started.generation, started.deltas, started.prompt.report())
    if chat.stream:
        response = event_stream(
            reply.chunks(include_usage=chat.stream_options.include_usage), exchange.settings
        )
    else:
        response = JSONResponse(await reply.whole())
    response.headers.update(ignored_fields_header(started.unused) | started.prompt.headers())
    return response
