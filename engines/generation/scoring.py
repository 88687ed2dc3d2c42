"""Jobs that read a prompt for its logprobs, and write nothing."""

from collections.abc import Sequence

from engines.generation.draft_model import DraftModel
from engines.generation.sampling import best_ids, check_finite, log_softmax
from engines.generation.scheduler import Job
from engines.generation.stream import DeltaStream
from engines.generation.vocabulary import Vocabulary
from engines.types import Delta, Finish, GenerationRequest, Logits, Span, Token


class PromptScoring(Job):
    """The logprobs of a prompt's own tokens, a chunk of logits at a time."""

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


class LabelScoring(Job):
    """The logprobs of a few chosen tokens after a prompt, such as a reranker's yes and no."""

    def __init__(self, request: GenerationRequest, stream: DeltaStream, ids: Sequence[int]) -> None:
        super().__init__(request.prompt, request.owner)
        self.stream, self._ids = stream, ids

    def make_draft(self, least_chance: float, model: DraftModel | None = None) -> None:
        """Nothing is written."""

    def take(self, span: Span, rows: Logits) -> Delta:
        check_finite(rows)
        logprobs = log_softmax(rows[-1])
        labels = tuple(Token(id_, b"", float(logprobs[id_])) for id_ in self._ids)
        return Delta(0, sampled=labels, finish=Finish("length", 0, self.cached_tokens or 0))
