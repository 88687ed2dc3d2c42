"""Jobs that read a prompt for its logprobs, and write nothing."""

from collections.abc import Sequence

from engines.generation.sampling import Query, Ranking, Sampled
from engines.generation.scheduler import Job
from engines.generation.stream import DeltaStream
from engines.generation.vocabulary import Vocabulary
from engines.types import Delta, Finish, GenerationRequest, Span, Token


class PromptScoring(Job):
    """The logprobs of a prompt's own tokens, a chunk of logits at a time."""

    def __init__(
        self, request: GenerationRequest, stream: DeltaStream, vocabulary: Vocabulary
    ) -> None:
        super().__init__(request.prompt, request.owner)
        self.stream = stream
        self._ranking = Ranking(request.top_logprobs or 0, vocabulary.used)
        self._vocabulary = vocabulary
        self._position = 0
        self._scored: list[Token] = []

    @property
    def first_wanted(self) -> int:
        return self._position

    def queries(self, span: Span, first_row: int) -> list[Query]:
        return [Query(first_row + n, None, self._ranking) for n in range(span.logit_rows)]

    def take(self, span: Span, samples: list[Sampled]) -> bool:
        pieces = self._vocabulary.pieces
        for sample in samples:
            sample.check_finite()
        for sample, id_ in zip(samples, self.tokens[self._position + 1 :], strict=False):
            others = tuple(Token(own, pieces[own], sample.logprob(own)) for own in sample.best)
            self._scored.append(Token(id_, pieces[id_], sample.logprob(id_), others))
        self._position += len(samples)
        return self._position == len(self.tokens)

    def delta(self) -> Delta:
        """Together, their `sampled` have each of the prompt's tokens but the first."""
        scored, self._scored = tuple(self._scored), []
        finish = Finish("length", 0, 0) if self._position == len(self.tokens) else None
        return Delta(0, sampled=scored, finish=finish)


class LabelScoring(Job):
    """The logprobs of a few chosen tokens after a prompt, such as a reranker's yes and no."""

    def __init__(
        self,
        request: GenerationRequest,
        stream: DeltaStream,
        vocabulary: Vocabulary,
        ids: Sequence[int],
    ) -> None:
        super().__init__(request.prompt, request.owner)
        self.stream, self._ids, self._ranking = stream, ids, Ranking(0, vocabulary.used)
        self._labels: tuple[Token, ...] = ()

    def queries(self, span: Span, first_row: int) -> list[Query]:
        return [Query(first_row, None, self._ranking)]

    def take(self, span: Span, samples: list[Sampled]) -> bool:
        [sample] = samples
        sample.check_finite()
        self._labels = tuple(Token(id_, b"", sample.logprob(id_)) for id_ in self._ids)
        return True

    def delta(self) -> Delta:
        return Delta(0, sampled=self._labels, finish=Finish("length", 0, self.cached_tokens or 0))
