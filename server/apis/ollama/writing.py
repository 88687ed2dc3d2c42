"""/api/chat and /api/generate."""

from fastapi import Response

from engines.prompts.conversation import Message
from engines.prompts.prompt import Prompt
from server.apis.ollama.chat import OllamaChatRequest
from server.apis.ollama.context import count_turns, read_context, write_context
from server.apis.ollama.fields import Generating
from server.apis.ollama.generate import GenerateRequest
from server.apis.ollama.reply import OllamaReply, Spelling, as_message, as_response, line
from server.core.events import Said
from server.core.passage import Passage
from server.core.reply import Reply
from server.core.start import dropped, start, start_passage
from server.http.exchange import Exchange
from server.http.keys import require_admin
from server.http.limits import check_limit
from server.http.wire import Json


async def chat(exchange: Exchange) -> Response:
    asked = await exchange.parse(OllamaChatRequest.checked)
    if not asked.messages:
        return await _load_or_unload(exchange, asked, as_message)
    conversation = await exchange.off_loop(asked.conversation)
    name = await asked.served(exchange)
    reply, prompt = await start(exchange, name, conversation, asked.decoding())
    _check_context(exchange, asked, reply)
    writer = OllamaReply(exchange, reply, name, as_message, _dropped(prompt))
    return await writer.response(streams=asked.stream)


async def generate(exchange: Exchange) -> Response:
    asked = await exchange.parse(GenerateRequest.checked)
    if not (asked.prompt or asked.suffix or asked.images):
        return await _load_or_unload(exchange, asked, as_response)
    name = await asked.served(exchange)
    passage = asked.passage()
    writer = await (
        _go_on(exchange, name, asked, passage) if passage else _turn(exchange, name, asked)
    )
    return await writer.response(streams=asked.stream)


async def _go_on(
    exchange: Exchange, name: str, asked: GenerateRequest, passage: Passage
) -> OllamaReply:
    reply, _ = await start_passage(exchange, name, passage, asked.decoding(), asked.wanted_format())
    _check_context(exchange, asked, reply)
    return OllamaReply(exchange, reply, name, as_response, {})


async def _turn(exchange: Exchange, name: str, asked: GenerateRequest) -> OllamaReply:
    earlier: list[Message] | None = []
    if asked.context:
        text = await exchange.registry.text(name)
        count = await exchange.off_loop(count_turns, asked.context, text)
        check_limit("context", count - 1, "max_messages", exchange.settings)
        earlier = await exchange.off_loop(read_context, asked.context, text)
    if earlier is None:
        exchange.ignore(["context"])
    conversation = asked.conversation(earlier or ())
    reply, prompt = await start(exchange, name, conversation, asked.decoding())
    _check_context(exchange, asked, reply)
    if asked.images:  # Numbers cannot hold them, so the next turn gets a placeholder.
        exchange.ignore(["context.images"])
    text = await exchange.registry.text(name)

    async def closing(said: Said) -> Json:
        system = [message for message in conversation.messages if message.role == "system"]
        turns = [message for message in conversation.messages if message.role != "system"]
        kept = [*system, *turns[prompt.dropped_messages :], Message("", "assistant", said.text)]
        return {"context": await exchange.off_loop(write_context, kept, text)}

    return OllamaReply(exchange, reply, name, as_response, _dropped(prompt), closing)


def _dropped(prompt: Prompt) -> Json:
    return dropped(prompt) if prompt.dropped_messages else {}


async def _load_or_unload(exchange: Exchange, asked: Generating, spelling: Spelling) -> Response:
    """What a request with nothing to answer means."""
    name = await asked.served(exchange)
    if unloads := asked.keep_alive == 0:
        require_admin(exchange.request)
        await exchange.registry.unload_when_idle(name)
    else:
        await exchange.lease(name)
    return await exchange.json(line(name, spelling, Said(), "unload" if unloads else "load"))


def _check_context(exchange: Exchange, asked: Generating, reply: Reply) -> None:
    """No request can make a model's context longer, and a prompt is never cut to fit."""
    wanted = asked.options.num_ctx
    if wanted and not reply.prompt_tokens < wanted <= reply.context:
        exchange.ignore(["options.num_ctx"])
