"""One choice of a request, as the engine thread advances it."""

from dataclasses import replace

import numpy as np

from engines.errors import GenerationError
from engines.sampling import Sampler, best_ids, log_softmax
from engines.scheduler import Job
from engines.stream import DeltaStream
from engines.types import Delta, Finish, FinishReason, GenerationRequest, Logits, Token
from engines.vocabulary import Vocabulary
from tokenizers_ext.text_stream import TextStream


class Sequence(Job):
    def __init__(
        self,
        request: GenerationRequest,
        choice: int,
        stream: DeltaStream,
        vocabulary: Vocabulary,
        context: int,
    ) -> None:
        super().__init__(request.prompt)
        self.stream = stream
        self._request = request
        self._choice = choice
        self._vocabulary = vocabulary
        self._length_limit = min(context, len(request.prompt) + (request.max_tokens or context))
        self._sampler = Sampler(request.sampling, request.prompt, choice)
        self._constraint = request.constraint and request.constraint.fork()
        drops_space = vocabulary.drops_leading_space and not request.continues_text
        self._text = TextStream[Token](request.stops, drop_leading_space=drops_space)

    def advance(self, logits: Logits) -> Delta:
        """Sample the next token, and return what can be shown now."""
        token = self._sample(logits)
        self.tokens.append(token.id)
        reason = self._finish_reason(token.id)
        release = self._text.push(token, token.piece, last=reason is not None)
        if self._text.stopped:
            # Cut short, a constrained reply is not valid and must not read as complete.
            reason = "length" if self._constraint else "stop"
        tokens = tuple(replace(shown, piece=piece) for shown, piece in release.tokens)
        written = len(self.tokens) - len(self._request.prompt)
        finish = Finish(reason, written, self.cached_tokens or 0) if reason else None
        return Delta(self._choice, release.text, tokens, finish)

    def _sample(self, logits: Logits) -> Token:
        if not np.isfinite(logits).all():
            raise GenerationError("The model gave non-finite logits. Its weights may be damaged.")
        alternatives = self._request.top_logprobs
        logprobs = None if alternatives is None else log_softmax(logits)
        logits[self._vocabulary.unused_ids] = -np.inf
        if self._constraint:
            logits[~self._constraint.mask()] = -np.inf
        chosen = self._sampler.sample(logits)
        pieces = self._vocabulary.pieces
        if logprobs is None:
            return Token(chosen, pieces[chosen])
        logprob = float(logprobs[chosen])
        logprobs[self._vocabulary.textless_ids] = -np.inf
        best = best_ids(logprobs, alternatives or 0)
        others = tuple(Token(id_, pieces[id_], float(logprobs[id_])) for id_ in best)
        return Token(chosen, pieces[chosen], logprob, others)

    def _finish_reason(self, token: int) -> FinishReason | None:
        if self._constraint:
            self._constraint.advance(token)
            if self._constraint.done:
                return "stop"
        if token in self._vocabulary.end_ids:
            return "stop"
        return "length" if len(self.tokens) >= self._length_limit else None
