"""One choice of a request, as the engine thread advances it."""

import time
from collections import abc
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from constraints.errors import ConstraintError
from constraints.types import Mask
from engines.generation.drafts import DraftingJob, Drafts
from engines.generation.proposer import Drafting, DraftQuery
from engines.generation.reply_text import ReplyText
from engines.generation.sampler import Sampler
from engines.generation.sampling import Query, Ranking, Sampled
from engines.generation.speculator import Proposal, ProposerLimits, Speculator
from engines.generation.stream import DeltaStream
from engines.generation.vocabulary import Vocabulary
from engines.types import (
    Advance,
    Delta,
    Finish,
    FinishReason,
    GenerationRequest,
    Span,
    Token,
)


class Sequence(DraftingJob):
    def __init__(
        self,
        request: GenerationRequest,
        choice: int,
        stream: DeltaStream,
        vocabulary: Vocabulary,
        context: int,
        drafts: Drafts | None = None,
    ) -> None:
        super().__init__(request.prompt, request.owner)
        self._last_step: float | None = None
        self._step = 0, list[str](), 0, 0.0
        """Of the last: the tokens written, drafted and accepted, and its time."""
        self.stream = stream
        self._request = request
        self._choice = choice
        self._vocabulary = vocabulary
        self._length_limit = min(context, len(request.prompt) + (request.max_tokens or context))
        words = [id_ for id_ in request.prompt if id_ >= 0] if request.views else request.prompt
        self._sampler = Sampler(
            request.sampling, words, vocabulary.size, choice, vocabulary.token_bytes
        )
        self._constraint = request.form.constraint and request.form.constraint.fork()
        self._unwritten: list[Token] = []
        self._delta = Delta(choice)
        self._reason: FinishReason | None = None
        self._text = ReplyText(request, choice, vocabulary)
        self._end_ids = request.stop_ids | (
            frozenset() if request.ignores_end else vocabulary.end_ids
        )
        if not self._constraint and request.top_logprobs is None:
            self.shortlist = self._sampler.shortlist(self._allowed(0, None))
        prediction = [token for token in request.prediction if token < vocabulary.size]
        self._drafts, self._predicted = drafts, (0, 0)
        """How many of the prediction's tokens were accepted, and rejected."""
        self._speculator = drafts and Speculator(
            words, prediction, vocabulary.pieces, drafts.histories[request.owner]
        )

    def drafting(self, least_chance: float, limits: ProposerLimits | None) -> Drafting:
        assert self._speculator
        room = self._length_limit - len(self.tokens) - 1
        grammar = self._constraint.grammar if self._constraint else None
        questions = self._speculator.draft(room, least_chance, grammar, limits)
        try:
            draft, mask = next(questions)
            while True:
                allowed = self._allowed(len(draft), mask)
                sample = yield DraftQuery(self, draft, self._sampler.draw(draft, allowed))
                if sample:
                    self._sampler.finish(sample, draft)
                draft, mask = questions.send(self._proposal(sample, allowed) if sample else None)
        except StopIteration as end:
            self.draft = end.value

    def _proposal(self, sample: Sampled, allowed: Mask) -> Proposal:
        # Nothing runs after the end.
        is_of_use = sample.is_finite and allowed[sample.token] and sample.token not in self._end_ids
        return (sample.token, sample.probability) if is_of_use else None

    def queries(self, span: Span, first_row: int) -> list[Query]:
        """For each row, as if the drafted tokens before it had been sampled."""
        draft = span.tokens[len(span.tokens) - span.drafted :]
        count = self._request.top_logprobs
        ranking = None if count is None else Ranking(count, self._vocabulary.with_text)
        return [
            Query(first_row + n, self._sampler.draw(draft[:n], self._allowed(n, mask)), ranking)
            for n, mask in enumerate(self._masks(draft))
        ]

    def _masks(self, draft: abc.Sequence[int]) -> Iterator[Mask | None]:
        """They end early where the constraint would not go along with the draft."""
        if not self._constraint:
            yield from [None] * (1 + len(draft))
            return
        if (mask := self._constraint.mask()) is not None and not mask.any():
            raise ConstraintError("no token can follow the text so far")
        if self._speculator:
            self._speculator.note_mask(mask)
        yield mask
        ahead = self._constraint.fork() if draft else self._constraint
        with suppress(ConstraintError):  # It is raised again if the reply gets there.
            for token in draft:
                if (mask is not None and not mask[token]) or ahead.advance(token) or ahead.done:
                    return
                if (mask := ahead.mask()) is not None and not mask.any():
                    return
                yield mask

    def _allowed(self, ahead: int, mask: Mask | None) -> Mask:
        may_end = len(self.tokens) + ahead - len(self._request.prompt) >= self._request.min_tokens
        if may_end and mask is None:
            return self._vocabulary.used
        allowed = self._vocabulary.used.copy()
        if mask is not None:
            allowed[: len(mask)] &= mask
        if not may_end:
            allowed[list(self._end_ids)] = False
        return allowed

    def take(self, span: Span, samples: list[Sampled]) -> bool:
        """Each in turn, while they are the drafted tokens. Returns whether the reply has ended."""
        if self._speculator:
            self._speculator.begin_check(span.drafted)
        self.draft, tokens = [], self.tokens
        before = len(tokens)
        for guessed, sample in enumerate(samples, len(span.tokens) - span.drafted):
            is_last = not self._advance(sample) or guessed == len(span.tokens)
            if is_last or sample.token != span.tokens[guessed]:
                break
        self._step = len(tokens) - before, *self._count_drafts(), time.monotonic()
        if self._reason:
            self._finish(self._reason)
        return self._reason is not None

    def _finish(self, reason: FinishReason) -> None:
        written = len(self.tokens) - len(self._request.prompt)
        counts = written, self.cached_tokens or 0, self._text.thought_count, *self._predicted
        finish = Finish(reason, *counts, stop=self._text.matched_stop)
        self._delta = replace(self._delta, finish=finish)
        if self._speculator:
            self._speculator.end()

    def _count_drafts(self) -> tuple[list[str], int]:
        if not (self._drafts and self._speculator and self._speculator.checked):
            return [], 0
        checked, accepted = self._speculator.checked, self._speculator.accepted
        kept, lost = (own.count("prediction") for own in (checked[:accepted], checked[accepted:]))
        self._predicted = self._predicted[0] + kept, self._predicted[1] + lost
        return self._drafts.count(checked, accepted), accepted

    def delta(self) -> Delta:
        """What can be shown after the last `take`."""
        self._write(None)
        written, drafted, accepted, now = self._step
        last, self._last_step = self._last_step, now
        # Later choices reuse what the first had to compute.
        cached = 0 if last or self._choice else self.cached_tokens or 0
        if self.stream.watcher:
            pause = last and now - last
            self.stream.watcher(Advance(max(0, written), drafted, accepted, cached, pause))
        delta, self._delta = self._delta, Delta(self._choice)
        return delta

    def _advance(self, sample: Sampled) -> bool:
        """Whether the reply goes on from that token. It may end, or `tokens` may get shorter."""
        self._sampler.finish(sample)
        token, constraint = self._token(sample), self._constraint
        self.tokens.append(token.id)
        self._unwritten.append(token)
        self._sampler.note(token.id, sample.probability)
        if self._speculator:
            self._speculator.note(token.id)
        if constraint and (count := constraint.advance(token.id, sample.drawn_from)):
            self._sampler.forget(count)
            if self._speculator:
                self._speculator.forget(count)
            del self.tokens[-count:], self._unwritten[-count:]
            return False
        reason = self._finish_reason(token.id)
        # The text can wait for the next pass, unless it decides whether there is one.
        if not (reason or (self._request.stops and self._text.could_stop(self._unwritten))):
            return True
        self._write(reason)
        is_own_end = token.id in self._vocabulary.end_ids
        if self._text.stopped or (token.id in self._request.stop_ids and not is_own_end):
            # Cut short, constrained content is not valid and must not read as complete.
            is_cut = self._request.form.must_be_whole or self._text.is_in_a_call
            reason = "length" if is_cut else "stop"
        elif reason == "stop" and self._text.call_count:
            reason = "tool_calls"
        self._reason = reason
        return not reason

    def _write(self, end: FinishReason | None) -> None:
        """Turns the tokens that cannot be taken back into text."""
        held = self._constraint.held if self._constraint and not end else 0
        if certain := self._unwritten[: len(self._unwritten) - held]:
            del self._unwritten[: len(certain)]
            delta = self._text.push(certain, end)
            if self._request.top_logprobs is not None or self._request.lists_tokens:
                delta = replace(delta, sampled=tuple(certain))
            self._delta = self._delta + delta if self._delta else delta

    def _token(self, sample: Sampled) -> Token:
        sample.check_finite()
        if self._request.sampling.logit_bias and sample.is_dead_end:
            raise ConstraintError("logit_bias bans every token that can follow the text so far")
        id_, pieces = sample.token, self._vocabulary.pieces
        piece = self._request.form.markers.get(id_, pieces[id_])  # A reply may quote one.
        if self._request.top_logprobs is None:
            return Token(id_, piece)
        others = tuple(Token(own, pieces[own], sample.logprob(own)) for own in sample.best)
        return Token(id_, piece, sample.logprob(id_), others)

    def _finish_reason(self, token: int) -> FinishReason | None:
        if token in self._end_ids or (self._constraint and self._constraint.done):
            return "stop"
        return "length" if len(self.tokens) >= self._length_limit else None
