from fastapi import Response

from server.apis.openai import shapes
from server.apis.openai.chat.reply import ChatReply
from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.chunks import CHUNKS
from server.core.start import dropped, start
from server.http.dialect import Operation
from server.http.exchange import Exchange


async def _answer(exchange: Exchange) -> Response:
    chat = await exchange.parse(ChatRequest.checked)
    name = await chat.served(exchange)
    conversation = await exchange.off_loop(chat.conversation)
    reply, prompt = await start(exchange, name, conversation, chat.reply_decoding())
    exchange.ignore(["verbosity"] * (chat.verbosity != "medium"))
    head = {"model": name, **dropped(prompt)}
    writer = ChatReply(reply, head, as_function_call=bool(chat.functions))
    if chat.stream:
        return exchange.stream(writer.chunks(include_usage=chat.stream_options.include_usage))
    return await exchange.json(await writer.whole())


OPERATIONS = (
    Operation(
        "POST",
        "/v1/chat/completions",
        "Chat",
        _answer,
        ChatRequest,
        shapes.ChatCompletion,
        shapes.ChatChunk,
        CHUNKS,
    ),
)
