import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from engines.registry import Registry
from server.chat.form import unused_fields
from server.chat.prompt import make_prompt
from server.chat.reply import ChatReply
from server.chat.request import ChatRequest
from server.chat.translate import to_generation
from server.dependencies import Cleanup, ServedModels
from server.transport import event_stream, read_body, while_connected, workers_for
from server.wire import ignored_fields_header

router = APIRouter()
# These wait for seconds on a slow schema, which must not keep plain requests waiting too.
_COMPILING = ThreadPoolExecutor(32, "compile")


@router.post("/v1/chat/completions")
async def create_chat_completion(
    request: Request, registry: ServedModels, cleanup: Cleanup
) -> Response:
    body = await read_body(request)
    return await while_connected(request, _answer(body, registry, cleanup))


async def _answer(body: bytes, registry: Registry, cleanup: AsyncExitStack) -> Response:
    loop, workers = asyncio.get_running_loop(), workers_for(body)
    chat = await loop.run_in_executor(workers, ChatRequest.parse, body)
    model = await cleanup.enter_async_context(registry.lease(chat.model))
    prompt = await loop.run_in_executor(workers, make_prompt, chat, model.text)
    workers = _COMPILING if chat.output or chat.tools else workers
    generation = await loop.run_in_executor(workers, to_generation, chat, prompt, model)
    deltas = model.engine.submit(generation)
    cleanup.callback(deltas.close)
    reply = ChatReply(chat.model, generation, deltas, prompt.report())
    if chat.stream:
        response = event_stream(reply.chunks(include_usage=chat.stream_options.include_usage))
    else:
        response = JSONResponse(await reply.whole())
    ignored = [*chat.unknown_fields(), *prompt.unused, *unused_fields(chat, generation.form)]
    if chat.prediction and not model.engine.drafts:
        ignored.append("prediction")
    response.headers.update(ignored_fields_header(ignored))
    response.headers.update(prompt.headers())
    return response
