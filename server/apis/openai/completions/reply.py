"""Deltas, as the chunks of a text completion or folded into one."""

import asyncio
import codecs
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

from engines.generation.stream import DeltaStream
from engines.types import Delta, Finish, Token
from server.apis.openai.completions.request import CompletionRequest, Prompted
from server.http.wire import Json
from tokenizers_ext.token_bytes import display
from tokenizers_ext.tokenizer import Tokenizer


@dataclass(frozen=True)
class Running:
    prompted: Prompted
    scores: DeltaStream | None
    deltas: DeltaStream | None


class CompletionReply:
    def __init__(
        self, asked: CompletionRequest, running: Iterable[Running], tokenizer: Tokenizer
    ) -> None:
        self._head = {
            "id": f"cmpl-{uuid.uuid4().hex}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": asked.model,
        }
        self._asked, self._running, self._tokenizer = asked, running, tokenizer
        self._read = self._written = self._cached = 0

    async def whole(self) -> Json:
        by_index: dict[int, list[Json]] = {}
        async for part in self._parts():
            by_index.setdefault(part["index"], []).append(part)
        choices = [_joined(by_index[index]) for index in sorted(by_index)]
        return self._head | {"choices": choices, "usage": self._usage()}

    async def chunks(self) -> AsyncIterator[Json]:
        async for part in self._parts():
            yield self._head | {"choices": [part]}
        if self._asked.stream_options.include_usage:
            yield self._head | {"choices": [], "usage": self._usage()}

    async def _parts(self) -> AsyncIterator[Json]:
        """Prompt by prompt, though they are computed side by side."""
        asked = self._asked
        for number, run in enumerate(self._running):
            first, text = number * asked.n, run.prompted.text
            self._read += len(run.prompted.generation.prompt)
            await asyncio.sleep(0)  # Streams that are already full would never let go of the loop.
            if asked.echo:
                logprobs = await self._prompt_logprobs(run)
                for index in range(first, first + asked.n):
                    yield _part(index, text, logprobs, None)
            repeated = run.prompted.generation.form.repeated.decode(errors="replace")
            offsets = [_Offsets(max(0, len(text) - len(repeated))) for _ in range(asked.n)]
            finishes: list[Finish] = []
            async for delta in run.deltas or _nothing_written(asked.n):
                starts = [offsets[delta.choice].advance(token.piece) for token in delta.sampled]
                logprobs = self._logprobs(delta.sampled, starts)
                yield _part(first + delta.choice, delta.text, logprobs, delta.finish)
                finishes += filter(None, [delta.finish])
            self._written += sum(finish.completion_tokens for finish in finishes)
            self._cached += 0 if run.scores else min(finish.cached_tokens for finish in finishes)

    async def _prompt_logprobs(self, run: Running) -> Json | None:
        if not run.scores:
            return None
        ids, added = run.prompted.generation.prompt, run.prompted.added
        pieces = [b""] * added + [self._tokenizer.token_bytes[id_] for id_ in ids[added:]]
        if pieces[added:] and self._tokenizer.drops_leading_space:
            pieces[added] = pieces[added].removeprefix(b" ")
        scored = [token async for delta in run.scores for token in delta.sampled]
        return self._logprobs([Token(ids[0], b""), *scored], map(_Offsets(0).advance, pieces))

    def _logprobs(self, tokens: Sequence[Token], offsets: Iterable[int]) -> Json | None:
        if self._asked.logprobs is None:
            return None

        def name(token: Token) -> str:
            return display(self._tokenizer.token_bytes[token.id])

        def top(token: Token) -> Json | None:
            # Of two tokens with one text, the likelier stays.
            ranked = sorted([*token.alternatives, token], key=lambda t: t.logprob or 0)
            table = {name(other): other.logprob for other in ranked}
            return None if token.logprob is None else dict(reversed(table.items()))

        return {
            "tokens": list(map(name, tokens)),
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": list(map(top, tokens)),
            "text_offset": list(offsets),
        }

    def _usage(self) -> Json:
        prompt = self._read
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self._written,
            "total_tokens": prompt + self._written,
            "prompt_tokens_details": {"cached_tokens": self._cached},
        }


class _Offsets:
    """The character at which each token starts."""

    def __init__(self, start: int) -> None:
        self._at = start
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def advance(self, piece: bytes) -> int:
        start = self._at
        self._at += len(self._decoder.decode(piece))
        return start


async def _nothing_written(choices: int) -> AsyncIterator[Delta]:
    for choice in range(choices):
        yield Delta(choice, finish=Finish("length", 0, 0))


def _part(index: int, text: str, logprobs: Json | None, finish: Finish | None) -> Json:
    reason = finish and finish.reason
    return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": reason}


def _joined(parts: Sequence[Json]) -> Json:
    logprobs = parts[0]["logprobs"] and {
        key: [item for part in parts for item in part["logprobs"][key]]
        for key in parts[0]["logprobs"]
    }
    return parts[-1] | {"text": "".join(part["text"] for part in parts), "logprobs": logprobs}
