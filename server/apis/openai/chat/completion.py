"""Answers a chat: a reply's events, as OpenAI's chunks or folded into one completion."""

import time
import uuid
from collections.abc import AsyncIterator, Iterable
from typing import Any

from constraints.tools.reading import CallReading
from engines.generation.activity import PromptProgress
from engines.types import Token
from server.apis.openai.chat.request import ChatRequest
from server.apis.openai.shapes import usage
from server.core.context import Answer, RequestContext
from server.core.reply import Call, CallText, Completion, End, Reply, Text, Thought, logprob_entry
from server.core.start import dropped, start
from server.core.timings import prompt_progress, timings
from server.core.validation import Json


async def complete_chat(request: RequestContext, asked: ChatRequest) -> Answer:
    name = await asked.served(request)
    conversation = await request.off_loop(asked.conversation)
    reply = await start(request, name, conversation, asked.reply_decoding())
    request.ignore(["verbosity"] * (asked.verbosity != "medium"))
    head = {"model": name, **dropped(request)}
    writer = _Writer(reply, head, as_function_call=bool(asked.functions))
    if asked.stream:
        return writer.chunks(asked)
    return await writer.whole()


class _Writer:
    def __init__(self, reply: Reply, head: Json, *, as_function_call: bool) -> None:
        """`as_function_call` is the older form, in which a reply has one call at most."""
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), **head}
        self._reply, self._request = reply, reply.generation
        self._as_function_call = as_function_call

    async def whole(self) -> Json:
        choices = [
            {
                "index": index,
                "message": self._message(completion),
                "logprobs": self._logprobs(completion.tokens),
                "finish_reason": self._reason(self._reply.ends[index]),
            }
            for index, completion in enumerate(await self._reply.whole())
        ]
        return self._head | {
            "object": "chat.completion",
            "choices": choices,
            "usage": self._usage(),
            "timings": timings(self._reply),
        }

    async def chunks(self, asked: ChatRequest) -> AsyncIterator[Json]:
        head, reply = self._head | {"object": "chat.completion.chunk"}, self._reply
        include_usage = asked.stream_options.include_usage

        def chunk(index: int, delta: Json, **rest: Any) -> Json:
            choice = {
                "index": index,
                "delta": delta,
                "logprobs": None,
                "finish_reason": None,
            } | rest
            whole = head | {"choices": [choice]} | ({"usage": None} if include_usage else {})
            is_last = len(reply.ends) == self._request.choices and not include_usage
            is_timed = is_last or (asked.timings_per_token and reply.written_tokens)
            return whole | ({"timings": timings(reply)} if is_timed else {})

        # With tools, content stays null until there is some, as in the plain reply.
        may_call = isinstance(self._request.form.reading, CallReading)
        unspoken = set(range(self._request.choices))
        for index in range(self._request.choices):
            yield chunk(index, {"role": "assistant", "content": None if may_call else ""})
        async for event in reply.events(with_progress=asked.return_progress):
            match event:
                case PromptProgress():
                    yield chunk(0, {}) | {"prompt_progress": prompt_progress(event)}
                case Thought(index, text):
                    yield chunk(index, {"reasoning_content": text})
                case Text(index, text, tokens):
                    unspoken.discard(index)
                    yield chunk(index, {"content": text}, logprobs=self._logprobs(tokens))
                case CallText(index, call, text, is_first):
                    unspoken.discard(index)
                    entry = {"index": call.number} | _entry(call, text, is_first=is_first)
                    yield chunk(index, self._with_calls([entry]))
                case End(index):
                    if may_call and index in unspoken:
                        yield chunk(index, {"content": ""}, logprobs=self._logprobs(()))
                    yield chunk(index, {}, finish_reason=self._reason(event))
        if include_usage:
            yield head | {"choices": [], "usage": self._usage(), "timings": timings(reply)}

    def _logprobs(self, tokens: Iterable[Token]) -> Json | None:
        if self._request.top_logprobs is None:
            return None
        return {"content": list(map(logprob_entry, tokens)), "refusal": None}

    def _usage(self) -> Json:
        prompt, finishes = self._reply.prompt_tokens, [e.finish for e in self._reply.ends.values()]
        completion = sum(finish.completion_tokens for finish in finishes)
        # The least: later choices reuse what the first had to compute.
        cached = min(finish.cached_tokens for finish in finishes)
        details = {"reasoning_tokens": sum(finish.reasoning_tokens for finish in finishes)}
        if self._request.prediction:
            details["accepted_prediction_tokens"] = sum(f.accepted_predictions for f in finishes)
            details["rejected_prediction_tokens"] = sum(f.rejected_predictions for f in finishes)
        return usage(prompt, completion, cached) | {"completion_tokens_details": details}

    def _message(self, completion: Completion) -> Json:
        content = completion.text or (None if completion.calls else "")
        message = {"role": "assistant", "content": content, "refusal": None}
        if completion.thoughts:
            message["reasoning_content"] = completion.thoughts
        entries = [_entry(call, call.text, is_first=True) for call in completion.calls]
        return message | (self._with_calls(entries) if entries else {})

    def _with_calls(self, entries: list[Json]) -> Json:
        if self._as_function_call:
            return {"function_call": entries[0]["function"]}
        return {"tool_calls": entries}

    def _reason(self, end: End) -> str:
        if end.reason == "calls":
            return "function_call" if self._as_function_call else "tool_calls"
        return "length" if end.is_cut else "stop"


def _entry(call: Call, text: str, *, is_first: bool) -> Json:
    kind, key = ("custom", "input") if call.takes_text else ("function", "arguments")
    if not is_first:
        return {kind: {key: text}}
    return {"id": call.id, "type": kind, kind: {"name": call.name, key: text}}
