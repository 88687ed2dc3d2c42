"""Deltas, as OpenAI's chunks or folded into one completion."""

import time
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from constraints.tools.reading import CallReading
from engines.types import Delta, Finish, Token
from server.apis.openai.chat.calls import Call, Calls
from server.apis.openai.chat.translate import Started
from server.http.wire import Json
from tokenizers_ext.token_bytes import display


class ChatReply:
    def __init__(self, started: Started, *, as_function_call: bool) -> None:
        """`as_function_call` is the older form, in which a reply has one call at most."""
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": started.model,
            **started.prompt.report(),
        }
        self._request = started.generation
        self._deltas = started.deltas
        self._as_function_call = as_function_call
        self._calls = [Calls(started.custom_tools) for _ in range(self._request.choices)]
        self._finishes: dict[int, Finish] = {}

    async def whole(self) -> Json:
        by_choice: list[list[Delta]] = [[] for _ in range(self._request.choices)]
        async for delta in self._read():
            by_choice[delta.choice].append(delta)
        choices = [
            {
                "index": index,
                "message": self._message(deltas, self._calls[index]),
                "logprobs": self._logprobs(token for delta in deltas for token in delta.tokens),
                "finish_reason": self._reason(self._finishes[index]),
            }
            for index, deltas in enumerate(by_choice)
        ]
        return self._head | {
            "object": "chat.completion",
            "choices": choices,
            "usage": self._usage(),
        }

    async def chunks(self, *, include_usage: bool) -> AsyncIterator[Json]:
        head = self._head | {"object": "chat.completion.chunk"}

        def chunk(index: int, delta: Json, **rest: Any) -> Json:
            choice = {
                "index": index,
                "delta": delta,
                "logprobs": None,
                "finish_reason": None,
            } | rest
            return head | {"choices": [choice]} | ({"usage": None} if include_usage else {})

        # With tools, content stays null until there is some, as in the plain reply.
        may_call = isinstance(self._request.form.reading, CallReading)
        unspoken = set(range(self._request.choices))
        for index in range(self._request.choices):
            yield chunk(index, {"role": "assistant", "content": None if may_call else ""})
        async for delta in self._read():
            logprobs = self._logprobs(delta.tokens)
            if delta.reasoning:
                yield chunk(delta.choice, {"reasoning_content": delta.reasoning})
            if delta.text or delta.calls:
                unspoken.discard(delta.choice)
            is_empty = may_call and delta.finish and delta.choice in unspoken
            if delta.text or (logprobs and delta.tokens) or is_empty:
                yield chunk(delta.choice, {"content": delta.text}, logprobs=logprobs)
            for part in delta.calls:
                call, text = self._calls[delta.choice].add(part)
                if part.name or text:
                    entry = {"index": part.number} | _entry(call, text, is_first=bool(part.name))
                    yield chunk(delta.choice, self._with_calls([entry]))
            if delta.finish:
                yield chunk(delta.choice, {}, finish_reason=self._reason(delta.finish))
        if include_usage:
            yield head | {"choices": [], "usage": self._usage()}

    async def _read(self) -> AsyncIterator[Delta]:
        async for delta in self._deltas:
            if delta.finish:
                self._finishes[delta.choice] = delta.finish
            yield delta

    def _logprobs(self, tokens: Iterable[Token]) -> Json | None:
        if self._request.top_logprobs is None:
            return None
        return {"content": logprob_entries(tokens), "refusal": None}

    def _usage(self) -> Json:
        prompt = len(self._request.prompt)
        completion = sum(finish.completion_tokens for finish in self._finishes.values())
        # The least: later choices reuse what the first had to compute.
        cached = min(finish.cached_tokens for finish in self._finishes.values())
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        finishes = self._finishes.values()
        details = {"reasoning_tokens": sum(finish.reasoning_tokens for finish in finishes)}
        if self._request.prediction:
            details["accepted_prediction_tokens"] = sum(f.accepted_predictions for f in finishes)
            details["rejected_prediction_tokens"] = sum(f.rejected_predictions for f in finishes)
        return usage | {"completion_tokens_details": details}

    def _message(self, deltas: Sequence[Delta], calls: Calls) -> Json:
        for part in (part for delta in deltas for part in delta.calls):
            calls.add(part)
        content = "".join(delta.text for delta in deltas) or (None if calls.made else "")
        message = {"role": "assistant", "content": content, "refusal": None}
        if thoughts := "".join(delta.reasoning for delta in deltas):
            message["reasoning_content"] = thoughts
        entries = [_entry(call, call.text, is_first=True) for call in calls.made]
        return message | (self._with_calls(entries) if entries else {})

    def _with_calls(self, entries: list[Json]) -> Json:
        if self._as_function_call:
            return {"function_call": entries[0]["function"]}
        return {"tool_calls": entries}

    def _reason(self, finish: Finish) -> str:
        is_renamed = self._as_function_call and finish.reason == "tool_calls"
        return "function_call" if is_renamed else finish.reason


def _entry(call: Call, text: str, *, is_first: bool) -> Json:
    kind, key = ("custom", "input") if call.is_custom else ("function", "arguments")
    if not is_first:
        return {kind: {key: text}}
    return {"id": call.id, "type": kind, kind: {"name": call.name, key: text}}


def logprob_entries(tokens: Iterable[Token]) -> list[Json]:
    return [_logprob(t) | {"top_logprobs": list(map(_logprob, t.alternatives))} for t in tokens]


def _logprob(token: Token) -> Json:
    return {"token": display(token.piece), "logprob": token.logprob, "bytes": list(token.piece)}
