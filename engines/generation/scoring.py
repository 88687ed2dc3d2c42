"""The logprobs of a prompt's own tokens, a chunk of logits at a time."""

from engines.generation.draft_model import DraftModel
from engines.generation.sampling import best_ids, check_finite, log_softmax
from engines.generation.scheduler import Job
from engines.generation.stream import DeltaStream
from engines.generation.vocabulary import Vocabulary
from engines.types import Delta, Finish, GenerationRequest, Logits, Span, Token


class Scoring(Job):
    def __init__(
        self, request: GenerationRequest, stream: DeltaStream, vocabulary: Vocabulary
    ) -> None:
        super().__init__(request.prompt, request.owner)
        self.stream = stream
        self._alternatives = request.top_logprobs or 0
        self._vocabulary = vocabulary
        self._position = 0

    @property
    def first_wanted(self) -> int:
        return self._position

    def make_draft(self, least_chance: float, model: DraftModel | None = None) -> None:
        """Every token is known."""

    def take(self, span: Span, rows: Logits) -> Delta:
        """Its `sampled` has each of the prompt's tokens but the first."""
        check_finite(rows)
        scored = []
        for row, id_ in zip(rows, self.tokens[self._position + 1 :], strict=False):
            logprobs = log_softmax(row)
            own = float(logprobs[id_])
            logprobs[self._vocabulary.unused_ids] = -float("inf")
            best = best_ids(logprobs, self._alternatives)
            others = (Token(i, self._vocabulary.pieces[i], float(logprobs[i])) for i in best)
            scored.append(Token(id_, self._vocabulary.pieces[id_], own, tuple(others)))
        self._position += len(rows)
        finish = Finish("length", 0, 0) if self._position == len(self.tokens) else None
        return Delta(0, sampled=tuple(scored), finish=finish)
