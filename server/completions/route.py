from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from server.completions.reply import CompletionReply, Running
from server.completions.request import CompletionRequest, prepare
from server.exchange import Current, Exchange
from server.limits import check_limit
from server.transport import event_stream
from server.wire import ignored_fields_header

router = APIRouter()


@router.post("/v1/completions")
async def create_completion(exchange: Current) -> Response:
    return await exchange.answer(_answer)


async def _answer(exchange: Exchange) -> Response:
    asked = await exchange.parse(CompletionRequest.checked)
    check_limit("prompt", len(asked.prompt) * asked.n, "max_inputs", exchange.settings)
    model = await exchange.generator(asked.model)
    prompts = await exchange.off_loop(prepare, asked, model, compiles=bool(asked.output))
    scores = asked.echo and asked.logprobs is not None
    running = [
        # The scheduler lets the reply wait for the scores' pass, and reuse it.
        Running(
            prompted,
            exchange.submit(model.engine.score, prompted.generation) if scores else None,
            exchange.submit(model.engine.submit, prompted.generation) if asked.max_tokens else None,
        )
        for prompted in prompts
    ]
    exchange.record.read(sum(len(prompted.generation.prompt) for prompted in prompts))
    reply = CompletionReply(asked, running, model.text.tokenizer)
    response = (
        event_stream(reply.chunks(), exchange.settings)
        if asked.stream
        else JSONResponse(await reply.whole())
    )
    pointers = (pointer for _, pointer in prompts[0].generation.form.unknown)
    unused = [asked.output_field + pointer.replace("/", ".") for pointer in pointers]
    wrapper = asked.response_format and asked.response_format.json_schema
    if wrapper and wrapper.description:
        unused.append("response_format.json_schema.description")
    response.headers.update(ignored_fields_header([*asked.unknown_fields(), *unused]))
    return response
