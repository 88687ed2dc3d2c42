import math
from collections import deque
from collections.abc import Iterator
from itertools import islice

from fastapi import Response

from server.apis.openai import shapes
from server.apis.openai.chunks import CHUNKS
from server.apis.openai.completions.reply import CompletionReply, Running
from server.apis.openai.completions.request import CompletionRequest, Prompted, prepare
from server.core.form import loosened
from server.http.dialect import Operation
from server.http.exchange import Exchange
from server.http.limits import check_limit


async def _answer(exchange: Exchange) -> Response:
    asked = await exchange.parse(CompletionRequest.checked)
    check_limit("prompt", len(asked.prompt) * asked.n, "max_inputs", exchange.settings)
    if len(asked.prompt) > 1:  # Each prompt gets a copy.
        exchange.size += len(asked.suffix) * len(asked.prompt)
        check_limit("suffix", exchange.size, "max_body_size", exchange.settings)
    asked.model = await exchange.model_name(asked.model)
    model = await exchange.generator(asked.model)
    wanted = asked.format()
    prompts = await exchange.off_loop(prepare, asked, model, exchange.owner, compiles=bool(wanted))
    exchange.ignore(loosened(prompts[0].generation.form, wanted))
    if wanted and wanted.description:
        exchange.ignore([wanted.description_field])
    scores = asked.echo and asked.logprobs is not None
    lengths = [len(prompted.generation.prompt) for prompted in prompts]
    if scores:
        entries = sum(lengths) * asked.n * (1 + (asked.logprobs or 0))
        check_limit("echo", entries, "max_echoed_logprobs", exchange.settings)

    def start(prompted: Prompted) -> Running:
        # The scheduler lets the reply wait for the scores' pass, and reuse it.
        return Running(
            prompted,
            exchange.submit(model.engine.score, prompted.generation) if scores else None,
            exchange.submit(model.engine.submit, prompted.generation)
            if asked.reply_limit != 0
            else None,
        )

    # Enough to fill the batches, and few enough that other requests get their turn.
    slots = exchange.registry.entry(asked.model).spec.max_sequences
    running = _ahead(map(start, prompts), math.ceil(2 * slots / asked.n))
    exchange.record.read(sum(lengths))
    reply = CompletionReply(asked, running, model.text.tokenizer)
    if asked.stream:
        return exchange.stream(reply.chunks())
    return await exchange.json(await reply.whole())


def _ahead(running: Iterator[Running], count: int) -> Iterator[Running]:
    """Starts the first `count` now, and another as each is done with."""
    started = deque(islice(running, count))

    def in_turn() -> Iterator[Running]:
        while started:
            yield started.popleft()
            started.extend(islice(running, 1))

    return in_turn()


OPERATIONS = (
    Operation(
        "POST",
        "/v1/completions",
        "Continue or score a text, or fill a gap in it",
        _answer,
        CompletionRequest,
        shapes.TextCompletion,
        shapes.TextCompletion,
        CHUNKS,
    ),
)
