"""The replies of /completion and /infill, whole or as a stream."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ConfigDict
from pydantic_core import to_json

from engines.generation.activity import PromptProgress
from engines.loading.model import LoadedModel
from engines.types import Delta, Token
from server.apis.llama.lines import Lines
from server.apis.llama.request import Generating
from server.apis.llama.settings import generation_settings
from server.core.context import Answer, RequestContext
from server.core.limits import check_limit
from server.core.reply import End, Event, Reply, Text
from server.core.text_prompt import EncodedPrompt, started_ahead
from server.core.timings import ReadSoFar, prompt_progress, timings
from server.core.validation import Json, Shape
from tokenizers_ext.token_bytes import display

_STOP_TYPES = {"end": "eos", "stop": "word"}


class Completed(Shape):
    """With `response_fields`, it has those alone."""

    model_config = ConfigDict(extra="allow")

    index: int = 0
    content: str = ""
    tokens: list[int] = []
    stop: bool = True
    stop_type: Literal["eos", "word", "limit"] = "eos"
    stopping_word: str = ""
    truncated: bool = False
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: dict[str, float] = {}
    prompt_progress: ReadSoFar | None = None


def check_counts(request: RequestContext, asked: Generating, prompts: int = 1) -> None:
    check_limit("n_cmpl", asked.n_cmpl, "max_choices", request.settings)
    check_limit("prompt", prompts * asked.n_cmpl, "max_inputs", request.settings)
    check_limit("n_probs", asked.n_probs, "max_top_logprobs", request.settings)


async def answer(
    request: RequestContext, asked: Generating, model: LoadedModel, prompts: list[EncodedPrompt]
) -> Answer:
    settings = await request.off_loop(generation_settings, asked, prompts[0].generation)
    if (count := len(prompts) * asked.n_cmpl) > 1:  # Each result repeats them.
        size = count * len(await request.off_loop(to_json, settings))
        check_limit(
            "n_cmpl" if asked.n_cmpl > 1 else "prompt", size, "max_body_size", request.settings
        )
    writers = (
        _Writer(asked, settings, prompt, _Listing(request, model, prompt.generation), number)
        for number, prompt in enumerate(prompts)
    )
    chunks = _in_turn(started_ahead(writers, model, asked.n_cmpl))
    if asked.stream:
        return (chunk async for _, chunk in chunks)
    results = dict([result async for result in chunks])
    return [results[index] for index in range(count)] if count > 1 else results[0]


async def _in_turn(writers: Iterable["_Writer"]) -> AsyncIterator[tuple[int, Json]]:
    for writer in writers:
        await asyncio.sleep(0)  # Streams that are already full would never let go of the loop.
        async for chunk in writer.chunks():
            yield chunk


class _Listing(Reply):
    """Its texts come with every sampled token, shown or not."""

    def _events_of(self, delta: Delta) -> Iterator[Event]:
        if delta.text or delta.sampled:
            yield Text(delta.choice, delta.text, delta.sampled)


@dataclass
class _Choice:
    index: int
    lines: Lines
    content: str = ""
    tokens: list[Token] = field(default_factory=list)
    count: int = 0


class _Writer:
    """One prompt's choices. Unless it streams, each has only its last chunk."""

    def __init__(
        self, asked: Generating, settings: Json, prompt: EncodedPrompt, reply: Reply, number: int
    ) -> None:
        self._asked, self._settings, self._prompt, self._reply = asked, settings, prompt, reply
        first, count = number * asked.n_cmpl, asked.n_cmpl
        self._open = {n: _Choice(first + n, Lines(asked.n_indent)) for n in range(count)}

    async def chunks(self) -> AsyncIterator[tuple[int, Json]]:
        """Each with its result's index."""
        asked, reply = self._asked, self._reply
        async for event in reply.events(with_progress=asked.stream and asked.return_progress):
            if isinstance(event, PromptProgress):
                own = next(iter(self._open.values()))
                yield own.index, self._part(own, "") | {"prompt_progress": prompt_progress(event)}
            elif choice := self._open.get(event.choice):
                text, tokens = self._shown(event, choice)
                if asked.stream and (text or tokens):
                    yield choice.index, self._part(choice, text, tokens)
                if (end := event if isinstance(event, End) else None) or choice.lines.has_ended:
                    yield choice.index, self._last(self._open.pop(event.choice), end)
            if not self._open:
                break
        reply.close()

    def _shown(self, event: Event, choice: _Choice) -> tuple[str, Sequence[Token]]:
        if isinstance(event, Text):
            is_late = 0 < self._asked.t_max_predict_ms < 1000 * self._reply.writing_seconds
            text, tokens = choice.lines.push(event.text, is_late=is_late), event.tokens
        else:
            text, tokens = choice.lines.flush(), ()
        choice.content += text
        choice.count += len(tokens)
        if not self._asked.stream:
            choice.tokens += tokens
        return text, tokens

    def _part(self, choice: _Choice, text: str, tokens: Sequence[Token] = ()) -> Json:
        asked = self._asked
        part = {
            "index": choice.index,
            "content": text,
            "tokens": [token.id for token in tokens if asked.stream or asked.return_tokens],
            "stop": False,
            "id_slot": -1,
            "tokens_predicted": choice.count,
            "tokens_evaluated": self._reply.prompt_tokens,
        }
        if asked.n_probs and tokens:
            part["completion_probabilities"] = [*map(self._with_alternatives, tokens)]
        return part | ({"timings": timings(self._reply)} if asked.timings_per_token else {})

    def _last(self, choice: _Choice, end: End | None) -> Json:
        """With no `end`, it has ended at a line."""
        asked, reply = self._asked, self._reply
        written = end.finish.completion_tokens if end else choice.count
        whole = self._part(choice, "" if asked.stream else choice.content, choice.tokens) | {
            "stop": True,
            "model": asked.model,
            "tokens_predicted": written,
            "generation_settings": self._settings,
            "prompt": self._prompt.text,
            "has_new_line": "\n" in choice.content,
            "truncated": bool(self._prompt.dropped_files or (end and end.reason == "context")),
            "stop_type": _STOP_TYPES.get(end.reason, "limit") if end else "limit",
            "stopping_word": (end and end.stop) or "",
            "tokens_cached": reply.prompt_tokens + written,
            "timings": timings(reply),
        }
        return dict(_picked(whole, asked.response_fields)) if asked.response_fields else whole

    def _with_alternatives(self, token: Token) -> Json:
        key = "top_probs" if self._asked.post_sampling_probs else "top_logprobs"
        return self._entry(token) | {key: [*map(self._entry, token.alternatives)]}

    def _entry(self, token: Token) -> Json:
        entry = {"id": token.id, "token": display(token.piece), "bytes": list(token.piece)}
        if self._asked.post_sampling_probs:
            return entry | {"prob": math.exp(token.logprob or 0)}
        return entry | {"logprob": token.logprob}


def _picked(whole: Json, paths: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for path in paths:
        holder, _, key = path.rpartition("/")
        if isinstance(own := whole.get(holder) if holder else whole, dict) and key in own:
            yield path, own[key]
