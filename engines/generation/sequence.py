"""One choice of a request, as the engine thread advances it."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from constraints.errors import ConstraintError
from constraints.types import Mask
from engines.generation.draft_model import DraftModel
from engines.generation.drafting import Drafter, Proposer
from engines.generation.reply_text import ReplyText
from engines.generation.sampling import Sampler, best_ids, check_finite, log_softmax
from engines.generation.scheduler import Job
from engines.generation.stream import DeltaStream
from engines.generation.vocabulary import Vocabulary
from engines.types import (
    Advance,
    Delta,
    Finish,
    FinishReason,
    GenerationRequest,
    Logits,
    Span,
    Token,
)


class Sequence(Job):
    def __init__(
        self,
        request: GenerationRequest,
        choice: int,
        stream: DeltaStream,
        vocabulary: Vocabulary,
        context: int,
        *,
        drafts: bool = False,
    ) -> None:
        super().__init__(request.prompt, request.owner)
        self._last_step: float | None = None
        self.stream = stream
        self._request = request
        self._choice = choice
        self._vocabulary = vocabulary
        self._length_limit = min(context, len(request.prompt) + (request.max_tokens or context))
        words = [id_ for id_ in request.prompt if id_ >= 0] if request.views else request.prompt
        self._sampler = Sampler(request.sampling, words, choice)
        self._constraint = request.form.constraint and request.form.constraint.fork()
        self._held: list[Token] = []
        self._text = ReplyText(request, choice, vocabulary)
        self._end_ids = request.stop_ids | (
            frozenset() if request.ignores_end else vocabulary.end_ids
        )
        prediction = [token for token in request.prediction if token < vocabulary.size]
        self._drafter = Drafter(words, prediction, vocabulary.pieces) if drafts else None

    def make_draft(self, least_chance: float, model: DraftModel | None = None) -> None:
        if self._drafter:
            room = self._length_limit - len(self.tokens) - 1
            grammar = self._constraint.grammar if self._constraint else None
            proposer = None
            if model and model.follows(self):
                proposer = Proposer(partial(self._ask, model), model.cost)
            self.draft = self._drafter.draft(room, least_chance, grammar, proposer)

    def _ask(
        self, model: DraftModel, draft: list[int], allowed: Mask | None
    ) -> tuple[int, float] | None:
        if (logits := model.logits_after(self.tokens + draft)) is None:
            return None
        logits[self._vocabulary.unused_ids] = -np.inf
        if allowed is not None:
            np.putmask(logits, ~allowed, -np.inf)
        if not np.isfinite(logits.max()):
            return None
        proposal = self._sampler.guess(logits, len(draft))
        return None if proposal[0] in self._end_ids else proposal  # Nothing runs after the end.

    def take(self, span: Span, rows: Logits) -> Delta:
        """Samples from each row in turn, for as long as the samples are the drafted tokens."""
        draft = span.tokens[len(span.tokens) - len(rows) + 1 :]
        if self._drafter:
            self._drafter.begin_check(len(draft))
        self.draft, delta, before = [], Delta(self._choice), len(self.tokens)
        for row, guess in zip(rows, [*draft, None], strict=True):
            known = len(self.tokens)
            delta += self.advance(row)
            if delta.finish or self.tokens[known:] != [guess]:
                break
        self._report(max(0, len(self.tokens) - before), len(draft))
        return delta

    def _report(self, written: int, drafted: int) -> None:
        last, self._last_step = self._last_step, time.monotonic()
        # Later choices reuse what the first had to compute.
        cached = 0 if last or self._choice else self.cached_tokens or 0
        if self.stream.watcher:
            self.stream.watcher(Advance(written, drafted, cached, last and self._last_step - last))

    def advance(self, logits: Logits) -> Delta:
        """Sample the next token, and return what can be shown now. May shorten `tokens`."""
        token = self._sample(logits)
        self.tokens.append(token.id)
        self._held.append(token)
        if self._drafter:
            self._drafter.note(token.id)
        if self._constraint and (count := self._constraint.advance(token.id, logits)):
            self._sampler.forget(self.tokens[-count:])
            if self._drafter:
                self._drafter.forget(count)
            del self.tokens[-count:], self._held[-count:]
            return Delta(self._choice)
        reason = self._finish_reason(token.id)
        certain = len(self._held) - (
            self._constraint.held if self._constraint and not reason else 0
        )
        delta = self._text.push(self._held[:certain], reason)
        if self._request.top_logprobs is not None:
            delta = replace(delta, sampled=tuple(self._held[:certain]))
        del self._held[:certain]
        is_own_end = token.id in self._vocabulary.end_ids
        if self._text.stopped or (token.id in self._request.stop_ids and not is_own_end):
            # Cut short, constrained content is not valid and must not read as complete.
            is_cut = self._request.form.must_be_whole or self._text.is_in_a_call
            reason = "length" if is_cut else "stop"
        elif reason == "stop" and self._text.call_count:
            reason = "tool_calls"
        if not reason:
            return delta
        written = len(self.tokens) - len(self._request.prompt)
        predicted = (self._drafter.accepted, self._drafter.rejected) if self._drafter else (0, 0)
        counts = written, self.cached_tokens or 0, self._text.thought_count, *predicted
        return replace(delta, finish=Finish(reason, *counts, stop=self._text.matched_stop))

    def _sample(self, logits: Logits) -> Token:
        check_finite(logits)
        alternatives = self._request.top_logprobs
        logprobs = None if alternatives is None else log_softmax(logits)
        logits[self._vocabulary.unused_ids] = -np.inf
        if len(self.tokens) - len(self._request.prompt) < self._request.min_tokens:
            logits[list(self._end_ids)] = -np.inf
        if self._constraint and (mask := self._constraint.mask()) is not None:
            if not mask.any():
                raise ConstraintError("no token can follow the text so far")
            np.putmask(logits, ~mask, -np.inf)
        chosen = self._sampler.sample(logits)
        pieces = self._vocabulary.pieces
        piece = self._request.form.markers.get(chosen, pieces[chosen])  # A reply may quote one.
        if logprobs is None:
            return Token(chosen, piece)
        logprob = float(logprobs[chosen])
        logprobs[self._vocabulary.textless_ids] = -np.inf
        best = best_ids(logprobs, alternatives or 0)
        others = tuple(Token(id_, pieces[id_], float(logprobs[id_])) for id_ in best)
        return Token(chosen, piece, logprob, others)

    def _finish_reason(self, token: int) -> FinishReason | None:
        if token in self._end_ids or (self._constraint and self._constraint.done):
            return "stop"
        return "length" if len(self.tokens) >= self._length_limit else None
