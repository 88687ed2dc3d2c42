from fastapi import APIRouter, Response

from server.apis.openai.chat.reply import ChatReply
from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.chat.translate import start_chat
from server.http.exchange import Current, Exchange
from server.http.transport import event_stream

router = APIRouter()


@router.post("/v1/chat/completions")
async def create_chat_completion(exchange: Current) -> Response:
    return await exchange.answer(_answer)


async def _answer(exchange: Exchange) -> Response:
    chat = await exchange.parse(ChatRequest.checked)
    started = await start_chat(exchange, chat)
    reply = ChatReply(started, as_function_call=bool(chat.functions))
    if chat.stream:
        response = event_stream(
            reply.chunks(include_usage=chat.stream_options.include_usage), exchange.settings
        )
    else:
        response = await exchange.json(await reply.whole())
    response.headers.update(exchange.ignoring(started.unused) | started.prompt.headers())
    return response
