"""The logprobs of a few chosen tokens after a prompt, such as a reranker's yes and no."""

from collections.abc import Sequence

from engines.generation.draft_model import DraftModel
from engines.generation.sampling import check_finite, log_softmax
from engines.generation.scheduler import Job
from engines.generation.stream import DeltaStream
from engines.types import Delta, Finish, GenerationRequest, Logits, Span, Token


class Judging(Job):
    def __init__(self, request: GenerationRequest, stream: DeltaStream, ids: Sequence[int]) -> None:
        super().__init__(request.prompt, request.owner)
        self.stream, self._ids = stream, ids

    def make_draft(self, least_chance: float, model: DraftModel | None = None) -> None:
        """Nothing is written."""

    def take(self, span: Span, rows: Logits) -> Delta:
        check_finite(rows)
        logprobs = log_softmax(rows[-1])
        judged = tuple(Token(id_, b"", float(logprobs[id_])) for id_ in self._ids)
        return Delta(0, sampled=judged, finish=Finish("length", 0, self.cached_tokens or 0))
