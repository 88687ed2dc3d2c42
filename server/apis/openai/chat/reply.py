"""Deltas, as OpenAI's chunks or folded into one completion."""

import time
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from typing import Any

from constraints.tools.reading import CallReading
from engines.types import CallDelta, Delta, Finish, GenerationRequest, Token
from server.http.wire import Json
from tokenizers_ext.token_bytes import display


class ChatReply:
    def __init__(
        self, model: str, request: GenerationRequest, deltas: AsyncIterable[Delta], notes: Json
    ) -> None:
        """`notes` are further fields for the completion, or for each chunk."""
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
            **notes,
        }
        self._request = request
        self._deltas = deltas
        self._finishes: dict[int, Finish] = {}

    async def whole(self) -> Json:
        by_choice: list[list[Delta]] = [[] for _ in range(self._request.choices)]
        async for delta in self._read():
            by_choice[delta.choice].append(delta)
        choices = [
            {
                "index": index,
                "message": _message(deltas),
                "logprobs": self._logprobs(token for delta in deltas for token in delta.tokens),
                "finish_reason": self._finishes[index].reason,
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
            for call in delta.calls:
                if call.name or call.arguments:
                    yield chunk(
                        delta.choice, {"tool_calls": [{"index": call.number, **_call(call)}]}
                    )
            if delta.finish:
                yield chunk(delta.choice, {}, finish_reason=delta.finish.reason)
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
        if self._request.prediction:
            finishes = self._finishes.values()
            usage["completion_tokens_details"] = {
                "accepted_prediction_tokens": sum(f.accepted_predictions for f in finishes),
                "rejected_prediction_tokens": sum(f.rejected_predictions for f in finishes),
            }
        return usage


def _message(deltas: Sequence[Delta]) -> Json:
    calls: list[Json] = []
    for call in (call for delta in deltas for call in delta.calls):
        if call.name:
            calls.append(_call(call))
        else:
            calls[call.number]["function"]["arguments"] += call.arguments
    content = "".join(delta.text for delta in deltas)
    message = {"role": "assistant", "content": content or (None if calls else ""), "refusal": None}
    extras = {"reasoning_content": "".join(d.reasoning for d in deltas), "tool_calls": calls}
    return message | {key: value for key, value in extras.items() if value}


def _call(call: CallDelta) -> Json:
    if not call.name:
        return {"function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}


def logprob_entries(tokens: Iterable[Token]) -> list[Json]:
    return [_logprob(t) | {"top_logprobs": list(map(_logprob, t.alternatives))} for t in tokens]


def _logprob(token: Token) -> Json:
    return {"token": display(token.piece), "logprob": token.logprob, "bytes": list(token.piece)}
