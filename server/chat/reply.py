"""Deltas, as OpenAI's chunks or folded into one completion."""

import time
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any

from engines.types import Delta, Finish, GenerationRequest, Token
from tokenizers_ext.token_bytes import display

Json = dict[str, Any]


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
                "message": {
                    "role": "assistant",
                    "content": "".join(delta.text for delta in deltas),
                    "refusal": None,
                },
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

        for index in range(self._request.choices):
            yield chunk(index, {"role": "assistant", "content": ""})
        async for delta in self._read():
            logprobs = self._logprobs(delta.tokens)
            if delta.text or (logprobs and delta.tokens):
                yield chunk(delta.choice, {"content": delta.text}, logprobs=logprobs)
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
        content = [
            _logprob(token) | {"top_logprobs": [_logprob(other) for other in token.alternatives]}
            for token in tokens
        ]
        return {"content": content, "refusal": None}

    def _usage(self) -> Json:
        prompt = len(self._request.prompt)
        completion = sum(finish.completion_tokens for finish in self._finishes.values())
        # The least: later choices reuse what the first had to compute.
        cached = min(finish.cached_tokens for finish in self._finishes.values())
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def _logprob(token: Token) -> Json:
    return {"token": display(token.piece), "logprob": token.logprob, "bytes": list(token.piece)}
