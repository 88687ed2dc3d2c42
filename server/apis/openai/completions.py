"""/v1/completions: plain text in, with no template."""

import asyncio
import codecs
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from engines.generation.activity import PromptProgress
from engines.types import Token
from server.apis.openai import unbuilt
from server.apis.openai.fields import OutputFields, SamplingFields, smallest_limit
from server.apis.openai.shapes import usage
from server.core.context import Answer, RequestContext
from server.core.limits import check_limit
from server.core.reply import End, ScoredReply, Text
from server.core.start import encode_texts
from server.core.text_prompt import EncodedPrompt, Gap, TextPrompt, started_ahead
from server.core.timings import TimingFields, prompt_progress, timings
from server.core.validation import Integer, Json, Many, invalid_at
from server.core.values import Amount
from tokenizers_ext.token_bytes import display
from tokenizers_ext.tokenizer import Tokenizer


class CompletionRequest(SamplingFields, OutputFields, TimingFields):
    unbuilt = unbuilt.COMPLETION_FIELDS

    prompt: Annotated[Many[str | Many[int]], Field(min_length=1)]
    max_tokens: Annotated[Integer, Field(ge=-1)] = 16
    n_predict: Annotated[Integer, Field(ge=-1)] | None = None
    suffix: str = ""
    echo: bool = False
    logprobs: Amount | None = None
    add_special_tokens: bool = True

    @property
    def reply_limit(self) -> int | None:
        is_replaced = self.n_predict is not None and "max_tokens" not in self.model_fields_set
        return smallest_limit(self.n_predict, None if is_replaced else self.max_tokens)

    def prompts(self) -> list[TextPrompt]:
        gap = Gap("suffix", self.suffix) if self.suffix else None
        field = "prompt[{}]" if len(self.prompt) > 1 else "prompt"
        return [
            TextPrompt(field.format(n), prompt, gap, self.add_special_tokens)
            for n, prompt in enumerate(self.prompt)
        ]

    @field_validator(
        "prompt",
        mode="before",
        json_schema_input_type=Annotated[
            str | list[int] | list[str | list[int]], Field(json_schema_extra={"minItems": 1})
        ],
    )
    @classmethod
    def _as_prompts(cls, prompt: Any) -> Any:
        prompts = prompt if isinstance(prompt, list) and not _is_prompt(prompt) else [prompt]
        if not all(map(_is_prompt, prompts)):
            raise ValueError("it must be a string, a list of token ids, or a list of either")
        return prompts

    @model_validator(mode="after")
    def _a_gap_is_in_a_text(self) -> Self:
        if self.suffix and self.echo:
            raise invalid_at("it cannot go with 'suffix', so remove one", "echo")
        if self.suffix and not all(isinstance(prompt, str) for prompt in self.prompt):
            raise invalid_at("with 'suffix', it must be text and not token ids", "prompt")
        return self


def _is_prompt(value: Any) -> bool:
    are_ids = isinstance(value, list) and value and all(type(item) is int for item in value)
    return bool(are_ids or isinstance(value, str))


_Started = tuple[EncodedPrompt, ScoredReply]


async def complete_text(request: RequestContext, asked: CompletionRequest) -> Answer:
    check_limit("prompt", len(asked.prompt) * asked.n, "max_inputs", request.settings)
    if len(asked.prompt) > 1:  # Each prompt gets a copy.
        request.size += len(asked.suffix) * len(asked.prompt)
        check_limit("suffix", request.size, "max_body_size", request.settings)
    name = asked.model = await request.model_name(asked.model)
    decoding = asked.decoding(asked.reply_limit, asked.logprobs)
    model, prompts = await encode_texts(request, name, asked.prompts(), decoding, asked.format())
    if scores := asked.echo and asked.logprobs is not None:
        tokens = sum(len(prompt.generation.prompt) for prompt in prompts)
        entries = tokens * asked.n * (1 + (asked.logprobs or 0))
        check_limit("echo", entries, "max_echoed_logprobs", request.settings)
    replies = ((p, ScoredReply(request, model, p.generation, scores)) for p in prompts)
    writer = _Writer(asked, started_ahead(replies, model, asked.n), model.text.tokenizer)
    return writer.chunks() if asked.stream else await writer.whole()


class _Writer:
    def __init__(
        self, asked: CompletionRequest, replies: Iterable[_Started], tokenizer: Tokenizer
    ) -> None:
        self._head = {
            "id": f"cmpl-{uuid.uuid4().hex}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": asked.model,
        }
        self._asked, self._replies, self._tokenizer = asked, replies, tokenizer
        self._read = self._written = self._cached = 0
        self._begun: list[ScoredReply] = []

    async def whole(self) -> Json:
        by_index: dict[int, list[Json]] = {}
        async for part in self._parts():
            by_index.setdefault(part["index"], []).append(part)
        choices = [_joined(by_index[index]) for index in sorted(by_index)]
        return self._head | {"choices": choices} | self._totals()

    async def chunks(self) -> AsyncIterator[Json]:
        asked = self._asked
        include_usage, unended = asked.stream_options.include_usage, len(asked.prompt) * asked.n
        async for part in self._parts():
            progress = part.pop("prompt_progress", None)
            chunk = self._head | {"choices": [part]}
            unended -= bool(part["finish_reason"])
            if progress:
                chunk["prompt_progress"] = progress
            elif asked.timings_per_token or not (unended or include_usage):
                chunk["timings"] = timings(*self._begun)
            yield chunk
        if include_usage:
            yield self._head | {"choices": []} | self._totals()

    def _totals(self) -> Json:
        counts = usage(self._read, self._written, self._cached)
        return {"usage": counts, "timings": timings(*self._begun)}

    async def _parts(self) -> AsyncIterator[Json]:
        """Prompt by prompt, though they are computed side by side."""
        asked = self._asked
        for number, (prompt, reply) in enumerate(self._replies):
            first, scores = number * asked.n, None
            self._begun.append(reply)
            await asyncio.sleep(0)  # Streams that are already full would never let go of the loop.
            if asked.echo:
                scores = await self._prompt_logprobs(prompt, reply)
                for index in range(first, first + asked.n):
                    yield _part(index, prompt.text, scores)
            repeated = prompt.generation.form.repeated.decode(errors="replace")
            offsets = [_Offsets(max(0, len(prompt.text) - len(repeated))) for _ in range(asked.n)]
            held: Json = {}  # The last text and its finish_reason share a chunk.
            async for event in reply.events(with_progress=asked.stream and asked.return_progress):
                match event:
                    case PromptProgress():
                        yield _part(first, "", None) | {"prompt_progress": prompt_progress(event)}
                    case Text(choice, text, tokens, is_last):
                        starts = [offsets[choice].advance(token.piece) for token in tokens]
                        held = _part(first + choice, text, self._logprobs(tokens, starts))
                        if is_last:
                            continue
                        yield held
                    case End(choice, _, finish):
                        last = held or _part(first + choice, "", self._logprobs((), ()))
                        yield last | {"finish_reason": finish.reason}
                held = {}
            finishes = [end.finish for end in reply.ends.values()]
            self._read += reply.prompt_tokens
            self._written += sum(finish.completion_tokens for finish in finishes)
            self._cached += 0 if scores else min(finish.cached_tokens for finish in finishes)

    async def _prompt_logprobs(self, prompt: EncodedPrompt, reply: ScoredReply) -> Json | None:
        if self._asked.logprobs is None:
            return None
        ids, added = prompt.generation.prompt, prompt.added
        pieces = [b""] * added + [self._tokenizer.token_bytes[id_] for id_ in ids[added:]]
        if pieces[added:] and self._tokenizer.drops_leading_space:
            pieces[added] = pieces[added].removeprefix(b" ")
        return self._logprobs(await reply.scored_prompt(), map(_Offsets(0).advance, pieces))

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


class _Offsets:
    """The character at which each token starts."""

    def __init__(self, start: int) -> None:
        self._at = start
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def advance(self, piece: bytes) -> int:
        start = self._at
        self._at += len(self._decoder.decode(piece))
        return start


def _part(index: int, text: str, logprobs: Json | None) -> Json:
    return {"index": index, "text": text, "logprobs": logprobs, "finish_reason": None}


def _joined(parts: Sequence[Json]) -> Json:
    logprobs = parts[0]["logprobs"] and {
        key: [item for part in parts for item in part["logprobs"][key]]
        for key in parts[0]["logprobs"]
    }
    return parts[-1] | {"text": "".join(part["text"] for part in parts), "logprobs": logprobs}
