"""A reply that is under way, as events in no API's terms. Each choice has its own in order."""

import time
import uuid
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from pydantic_core import from_json

from constraints.tools.plans import INPUT
from engines.generation.activity import PromptProgress
from engines.generation.stream import DeltaStream
from engines.loading.model import LoadedModel
from engines.types import Advance, Delta, Finish, GenerationRequest, Token
from server.core.context import RequestContext
from server.core.validation import Json
from tokenizers_ext.token_bytes import display

T = TypeVar("T")
Reason = Literal["end", "stop", "calls", "limit", "context"]
"""The last two leave a reply incomplete. A stop that cuts a call or a constraint is "limit"."""


@dataclass
class Call:
    """It grows as the reply goes on."""

    id: str
    number: int
    name: str
    takes_text: bool
    text: str = ""
    """The arguments as JSON, or the input of a tool that takes text."""
    _json: str = ""

    def add(self, arguments: str) -> str:
        """Returns what that adds to the text."""
        before = len(self.text)
        self._json += arguments
        if not self.takes_text:
            self.text = self._json
        elif self._json:
            # Half an escape at the end reads as no string at all.
            self.text = from_json(self._json, allow_partial="trailing-strings").get(
                INPUT, self.text
            )
        return self.text[before:]


@dataclass(frozen=True)
class Thought:
    choice: int
    text: str


@dataclass(frozen=True)
class Text:
    choice: int
    text: str
    tokens: tuple[Token, ...] = ()
    """Only where logprobs were asked for."""
    is_last: bool = False
    """Whether its choice ends in the same step."""


@dataclass(frozen=True)
class CallText:
    choice: int
    call: Call
    text: str
    is_first: bool


@dataclass(frozen=True)
class End:
    choice: int
    reason: Reason
    finish: Finish

    @property
    def is_cut(self) -> bool:
        return self.reason in ("limit", "context")

    @property
    def stop(self) -> str | None:
        """The stop string that matched. A stop token has none."""
        return self.finish.stop if self.reason == "stop" else None


Event = PromptProgress | Thought | Text | CallText | End


@dataclass
class Completion:
    """One choice's events, folded."""

    thoughts: str = ""
    text: str = ""
    tokens: list[Token] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)

    def add(self, event: Event) -> None:
        match event:
            case Thought():
                self.thoughts += event.text
            case Text():
                self.text += event.text
                self.tokens += event.tokens
            case CallText(is_first=True):
                self.calls.append(event.call)


def logprob_entry(token: Token) -> Json:
    """As every API that has them spells one."""
    return _logprob(token) | {"top_logprobs": list(map(_logprob, token.alternatives))}


def _logprob(token: Token) -> Json:
    return {"token": display(token.piece), "logprob": token.logprob, "bytes": list(token.piece)}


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
        request: RequestContext,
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
        request.record.read(self.prompt_tokens)
        self._deltas = self._submit(request, model)

    @property
    def reading_seconds(self) -> float:
        """Up to the first token, with any wait for a slot."""
        return self._first_step - self._submitted

    @property
    def writing_seconds(self) -> float:
        return self._last_step - self._first_step

    @property
    def completion_tokens(self) -> int:
        """So far."""
        if len(self.ends) < self.generation.choices:
            return self.written_tokens
        return sum(end.finish.completion_tokens for end in self.ends.values())

    async def events(self, *, with_progress: bool = False) -> AsyncIterator[Event]:
        own = self._deltas.with_progress() if self._deltas and with_progress else self._deltas
        async for delta in own or _nothing_written(self.generation.choices):
            if isinstance(delta, PromptProgress):
                yield delta
                continue
            if not self._only_reads:
                for event in self._events_of(delta):
                    yield event
            if finish := delta.finish:
                if self._only_reads:
                    finish = Finish("length", 0, finish.cached_tokens)
                self.ends[delta.choice] = end = End(delta.choice, self._reason(finish), finish)
                yield end

    async def whole(self) -> list[Completion]:
        choices = [Completion() for _ in range(self.generation.choices)]
        async for event in self.events():
            if not isinstance(event, PromptProgress):
                choices[event.choice].add(event)
        return choices

    def close(self) -> None:
        """Frees its slot before the request has ended."""
        if self._deltas:
            self._deltas.close()

    def _submit(self, request: RequestContext, model: LoadedModel) -> DeltaStream | None:
        room = self.context - self.prompt_tokens  # A variant's context may be below its engine's.
        limit = 1 if self._only_reads else min(room, self.generation.max_tokens or room)
        running = replace(self.generation, max_tokens=limit)
        return request.submit(model.engine.submit, running, self._watch)

    def _tokens_of(self, delta: Delta) -> tuple[Token, ...]:
        return self._healed.restore(delta)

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
        tokens = () if self.generation.top_logprobs is None else self._tokens_of(delta)
        if delta.text or tokens:
            yield Text(choice, delta.text, tokens, is_last=bool(delta.finish))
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


class ScoredReply(Reply):
    """Its texts come with every sampled token, shown or not. It may score its prompt too."""

    def __init__(
        self,
        request: RequestContext,
        model: LoadedModel,
        generation: GenerationRequest,
        scores: bool,
    ) -> None:
        # First: the scheduler lets the reply wait for this pass, and reuse it.
        self._scores = request.submit(model.engine.score, generation) if scores else None
        super().__init__(request, model, generation)

    async def scored_prompt(self) -> list[Token]:
        """The first token has no logprob."""
        assert self._scores
        scored = [token async for delta in self._scores for token in delta.sampled]
        return [Token(self.generation.prompt[0], b""), *scored]

    def _submit(self, request: RequestContext, model: LoadedModel) -> DeltaStream | None:
        """A prompt that is only scored may fill the whole context."""
        return None if self._only_reads else super()._submit(request, model)

    def _tokens_of(self, delta: Delta) -> tuple[Token, ...]:
        return delta.sampled


async def _nothing_written(choices: int) -> AsyncIterator[Delta]:
    for choice in range(choices):
        yield Delta(choice, finish=Finish("length", 0, 0))


async def once_begun(events: AsyncIterator[T]) -> AsyncIterator[T]:
    """Waits for the first event, so that a failure before it is a plain refusal."""
    first = await anext(events)

    async def from_the_start() -> AsyncIterator[T]:
        yield first
        async for event in events:
            yield event

    return from_the_start()
