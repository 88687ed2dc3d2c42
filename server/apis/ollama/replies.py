"""/api/chat and /api/generate: a reply's events, as Ollama's lines or folded into one."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from pydantic_core import from_json

from engines.prompts.conversation import Message
from server.apis.ollama.fields import Generating
from server.apis.ollama.request import (
    GenerateRequest,
    OllamaChatRequest,
    count_turns,
    read_context,
    write_context,
)
from server.core.context import Answer, RequestContext
from server.core.limits import check_limit
from server.core.reply import Call, Completion, End, Reply, Text, Thought, logprob_entry
from server.core.start import dropped, encode_texts, start
from server.core.validation import Json

Spelling = Callable[[Completion], Json]
"""Where a route has the reply's text."""
Closing = Callable[[Completion], Awaitable[Json]]
"""What a route adds to its last line."""


async def chat(request: RequestContext, asked: OllamaChatRequest) -> Answer:
    if not asked.messages:
        return await _load_or_unload(request, asked, _as_message)
    conversation = await request.off_loop(asked.conversation)
    name = await asked.served(request)
    reply = await start(request, name, conversation, asked.decoding())
    return await _answer(request, asked, name, reply, _as_message)


async def generate(request: RequestContext, asked: GenerateRequest) -> Answer:
    if not (asked.prompt or asked.suffix or asked.images or asked.files):
        return await _load_or_unload(request, asked, _as_response)
    name = await asked.served(request)
    if not (text := asked.text_prompt()):
        return await _turn(request, name, asked)
    decoding, wanted = asked.decoding(), asked.wanted_format()
    model, [prompt] = await encode_texts(request, name, [text], decoding, wanted)
    reply = Reply(request, model, prompt.generation)
    return await _answer(request, asked, name, reply, _as_response)


async def _turn(request: RequestContext, name: str, asked: GenerateRequest) -> Answer:
    earlier: list[Message] | None = []
    if asked.context:
        text = await request.registry.text(name)
        count = await request.off_loop(count_turns, asked.context, text)
        check_limit("context", count - 1, "max_messages", request.settings)
        earlier = await request.off_loop(read_context, asked.context, text)
    if earlier is None:
        request.ignore(["context"])
    conversation = asked.conversation(earlier or ())
    reply = await start(request, name, conversation, asked.decoding())
    # Numbers cannot hold them, so the next turn gets a placeholder.
    request.ignore(f"context.{key}" for key in ("images", "files") if getattr(asked, key))
    text = await request.registry.text(name)

    async def closing(whole: Completion) -> Json:
        system = [message for message in conversation.messages if message.role == "system"]
        turns = [message for message in conversation.messages if message.role != "system"]
        kept = [*system, *turns[request.dropped_messages :], Message("", "assistant", whole.text)]
        return {"context": await request.off_loop(write_context, kept, text)}

    return await _answer(request, asked, name, reply, _as_response, closing)


async def _load_or_unload(request: RequestContext, asked: Generating, spelling: Spelling) -> Json:
    """What a request with nothing to answer means."""
    request.wants_stream = False  # Its callers read one object, however long that takes.
    name = await asked.served(request)
    if unloads := asked.keep_alive == 0:
        request.require_admin()
        await request.registry.unload_when_idle(name)
    else:
        await request.lease(name)
    return _line(name, spelling, Completion(), "unload" if unloads else "load")


def _as_message(completion: Completion) -> Json:
    others = {"thinking": completion.thoughts, "tool_calls": list(_whole_calls(completion.calls))}
    message = {"role": "assistant", "content": completion.text}
    return {"message": message | {key: value for key, value in others.items() if value}}


def _as_response(completion: Completion) -> Json:
    thinking = {"thinking": completion.thoughts} if completion.thoughts else {}
    return {"response": completion.text} | thinking


def _line(
    model: str, spelling: Spelling, completion: Completion, done_reason: str | None = None
) -> Json:
    fields = {"model": model, "created_at": datetime.now(UTC).isoformat(), **spelling(completion)}
    fields |= {"logprobs": list(map(logprob_entry, completion.tokens))} if completion.tokens else {}
    return fields | ({"done": True, "done_reason": done_reason} if done_reason else {"done": False})


def empty_message(model: str, _last: Json | None) -> Json:
    """A keep-alive. Ollama's clients fail on a comment or on a blank line."""
    return _line(model, _as_message, Completion())


def empty_response(model: str, _last: Json | None) -> Json:
    return _line(model, _as_response, Completion())


def durations(request: RequestContext) -> Json:
    return {
        "total_duration": _nanoseconds(time.monotonic() - request.record.started),
        "load_duration": _nanoseconds(request.load_seconds),
    }


async def _answer(
    request: RequestContext,
    asked: Generating,
    model: str,
    reply: Reply,
    spelling: Spelling,
    closing: Closing | None = None,
) -> Answer:
    # No request can make a model's context longer, and a prompt is never cut to fit.
    if (wanted := asked.options.num_ctx) and not reply.prompt_tokens < wanted <= reply.context:
        request.ignore(["options.num_ctx"])

    async def last(shown: Completion, whole: Completion) -> Json:
        return {
            **_line(model, spelling, shown, "length" if reply.ends[0].is_cut else "stop"),
            **(await closing(whole) if closing else {}),
            **(dropped(request) if request.dropped_messages else {}),
            **durations(request),
            "prompt_eval_count": reply.prompt_tokens,
            "prompt_eval_duration": _nanoseconds(reply.reading_seconds),
            "eval_count": reply.ends[0].finish.completion_tokens,
            "eval_duration": _nanoseconds(reply.writing_seconds),
        }

    async def lines() -> AsyncIterator[Json]:
        whole = Completion()
        async for event in reply.events():
            whole.add(event)
            match event:
                case Thought() | Text():
                    (part := Completion()).add(event)
                    yield _line(model, spelling, part)
                case End():
                    if any(_whole_calls(whole.calls)):  # Its clients take a call in one piece.
                        yield _line(model, spelling, Completion(calls=whole.calls))
                    yield await last(Completion(), whole)

    if asked.stream:
        return lines()
    [completion] = await reply.whole()
    return await last(completion, completion)


def _whole_calls(calls: Sequence[Call]) -> Iterator[Json]:
    """Arguments are an object here, so a call that was cut would pass for a whole one."""
    for call in calls:
        with suppress(ValueError):
            function = {"index": call.number, "name": call.name, "arguments": from_json(call.text)}
            yield {"id": call.id, "function": function}


def _nanoseconds(seconds: float) -> int:
    return max(1, round(seconds * 1e9))  # Clients divide by it.
