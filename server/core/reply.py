"""A reply that is under way: the engine's deltas as events, and what it has taken so far."""

import time
import uuid
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import replace

from engines.loading.model import LoadedModel
from engines.types import Advance, Delta, Finish, GenerationRequest, Token
from server.core.events import Call, CallText, End, Event, Reason, Said, Text, Thought
from server.http.exchange import Exchange


class _HealedTokens:
    """A delta's tokens lack what the prompt had already. Logprobs are of the tokens as sampled."""

    def __init__(self, repeated: bytes) -> None:
        self._left = len(repeated)
        self._cut_off = b""

    def restore(self, delta: Delta) -> tuple[Token, ...]:
        unshown, shown = [], list(delta.tokens)
        for token in delta.sampled if self._left else ():
            if len(token.piece) > self._left:
                self._cut_off, self._left = token.piece[: self._left], 0
                break
            self._left -= len(token.piece)
            unshown.append(token)
            if not self._left:
                break
        if shown and self._cut_off:
            shown[0], self._cut_off = replace(shown[0], piece=self._cut_off + shown[0].piece), b""
        return (*unshown, *shown)


class Reply:
    def __init__(
        self,
        exchange: Exchange,
        model: LoadedModel,
        generation: GenerationRequest,
        text_tools: Collection[str] = (),
    ) -> None:
        self.generation = generation
        self.prompt_tokens = len(generation.prompt)
        self.cached_tokens = self.written_tokens = 0
        """Both are known from the first event on."""
        self.ends: dict[int, End] = {}
        self.context, self._text_tools = model.text.context, text_tools
        self._calls: dict[int, Call] = {}
        self._submitted = self._first_step = self._last_step = time.monotonic()
        self._only_reads = generation.max_tokens == 0
        self._healed = _HealedTokens(generation.form.repeated)
        exchange.record.read(self.prompt_tokens)
        running = replace(generation, max_tokens=1) if self._only_reads else generation
        self._deltas = exchange.submit(model.engine.submit, running, self._watch)

    @property
    def reading_seconds(self) -> float:
        """Up to the first token, with any wait for a slot."""
        return self._first_step - self._submitted

    @property
    def writing_seconds(self) -> float:
        return self._last_step - self._first_step

    async def events(self) -> AsyncIterator[Event]:
        async for delta in self._deltas:
            if not self._only_reads:
                for event in self._events_of(delta):
                    yield event
            if finish := delta.finish:
                if self._only_reads:
                    finish = Finish("length", 0, finish.cached_tokens)
                self.ends[delta.choice] = end = End(delta.choice, self._reason(finish), finish)
                yield end

    async def whole(self) -> list[Said]:
        choices = [Said() for _ in range(self.generation.choices)]
        async for event in self.events():
            choices[event.choice].add(event)
        return choices

    def close(self) -> None:
        """Frees its slot before the request has ended."""
        self._deltas.close()

    def _watch(self, step: Advance) -> None:
        """Runs on the engine's thread, before the step's delta is sent."""
        self._last_step = time.monotonic()
        if step.pause is None and not self.written_tokens:
            self._first_step = self._last_step
        self.cached_tokens += step.cached
        self.written_tokens += step.written

    def _events_of(self, delta: Delta) -> Iterator[Event]:
        choice = delta.choice
        if delta.reasoning:
            yield Thought(choice, delta.reasoning)
        tokens = () if self.generation.top_logprobs is None else self._healed.restore(delta)
        if delta.text or tokens:
            yield Text(choice, delta.text, tokens)
        for part in delta.calls:
            if name := part.name:
                id_ = f"call_{uuid.uuid4().hex[:24]}"
                self._calls[choice] = Call(id_, part.number, name, name in self._text_tools)
            if (text := self._calls[choice].add(part.arguments)) or name:
                yield CallText(choice, self._calls[choice], text, is_first=bool(name))

    def _reason(self, finish: Finish) -> Reason:
        if finish.reason == "tool_calls":
            return "calls"
        if finish.reason == "stop":
            return "end" if finish.stop is None else "stop"
        is_full = self.prompt_tokens + finish.completion_tokens >= self.context
        is_at_limit = finish.completion_tokens == self.generation.max_tokens
        return "context" if is_full and not is_at_limit else "limit"
