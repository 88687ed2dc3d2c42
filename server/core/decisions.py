"""How likely each option of a question is, from any chat model and with no text written.

The options' tokens form a tree. At each fork, the model's probabilities are shared out among the
branches alone. Tokens between forks count for nothing, so an option's length does not matter.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from engines.cache.slots import shared_length
from engines.errors import invalid_value
from engines.loading.model import LoadedModel
from engines.prompts.conversation import Image, Message, Part
from engines.prompts.prompt import too_long
from engines.prompts.questions import Option, Posed, Question, conversation_of, pose
from engines.types import GenerationRequest
from server.core.context import RequestContext
from server.core.scoring import a_few_at_a_time, label_logprobs
from server.core.start import ready
from server.core.validation import as_text

MOST_QUESTIONS, MOST_OPTIONS = 400, 255
_NEGLIGIBLE = 1e-4  # A branch with less is shared evenly, which saves its forks' passes.


@dataclass(frozen=True)
class Distribution:
    """Over a question's options, in their order."""

    question: Question
    probabilities: list[float]

    @property
    def best(self) -> int:
        return int(np.argmax(self.probabilities))

    @property
    def mean(self) -> float:
        return sum(index * share for index, share in enumerate(self.probabilities))

    @property
    def confidence(self) -> float:
        """From 0, where all are equally likely, to 1. A score's near misses cost less."""
        shares, places = np.array(self.probabilities), np.arange(len(self.probabilities))
        if self.question.kind == "score":
            doubt = shares @ abs(places - self.best) / abs(places - places.mean()).mean()
        else:
            doubt = (1 - shares.max()) / (1 - 1 / len(shares))
        return float(np.clip(1 - doubt, 0, 1))


@dataclass(frozen=True)
class Decided:
    answers: list[Distribution]
    tokens: int
    """What several questions share is counted once."""
    cached_tokens: int


def transcript(messages: Sequence[Message]) -> list[Part]:
    """A conversation as something to judge. As turns, it would be something to go on with."""
    if len(messages) == 1 and messages[0].role == "user":
        return list(messages[0].parts)
    parts: list[Part] = []
    for message in messages:
        calls = (f"Calls {call.name} with {as_text(call.arguments)}" for call in message.calls)
        parts += filter(None, [f"[{message.role}]", message.thoughts, *message.parts, *calls])
    return parts


async def decide(
    request: RequestContext,
    name: str,
    evidence: Sequence[Part],
    evidence_field: str,
    questions: Sequence[Question],
) -> Decided:
    for question in questions:
        _check_options(question)
    shown = [part for own in questions for part in own.instructions if isinstance(part, Image)]
    model, loaded = await ready(request, name, conversation_of([*shown, *evidence], evidence_field))
    parts = iter(loaded.messages[0].parts)
    questions = [
        replace(
            q, instructions=[next(parts) if isinstance(p, Image) else p for p in q.instructions]
        )
        for q in questions
    ]
    given = replace(loaded, messages=[replace(loaded.messages[0], content=list(parts))])
    scorer = _Scorer(request, model)
    totals = [np.zeros(len(question.options)) for question in questions]

    async def answer(task: tuple[int, list[Option]]) -> None:
        number, listing = task
        posed = await request.off_loop(pose, given, questions[number], listing, model.text)
        request.ignore(posed.prompt.losses)
        if (needed := len(posed.prompt.ids) + max(map(len, posed.answers))) > model.text.context:
            raise too_long(given, needed, model.text.context)
        shares = await scorer.shares(posed)
        totals[number] += shares

    tasks = ((n, listing) for n, own in enumerate(questions) for listing in own.listings())
    await a_few_at_a_time(answer, tasks, model)
    request.record.read(tokens := scorer.computed + scorer.cached)
    means = ((total / total.sum()).tolist() for total in totals)
    return Decided(list(map(Distribution, questions, means)), tokens, scorer.cached)


def _check_options(question: Question) -> None:
    if not 2 <= len(question.options) <= MOST_OPTIONS:
        raise invalid_value(question.field, f"it must have from 2 to {MOST_OPTIONS} options.")
    [(spelled, count)] = Counter(option.spelled for option in question.options).most_common(1)
    if count > 1:
        raise invalid_value(question.field, f"it has the option {spelled:.80} twice. Remove one.")


class _Scorer:
    def __init__(self, request: RequestContext, model: LoadedModel) -> None:
        self._request, self._model = request, model
        self.computed, self.cached = 0, model.text.context
        """The tokens of all passes, and those that the cache had before the first."""

    async def shares(self, posed: Posed) -> NDArray[np.float64]:
        shares = np.zeros(max(posed.answers.values()) + 1)
        prompt, views = posed.prompt.engine_ids, tuple(posed.prompt.views)
        branches = [(1.0, list(posed.answers))]
        while branches:
            share, answers = branches.pop()
            options = list({posed.answers[tokens] for tokens in answers})
            if len(options) == 1 or share < _NEGLIGIBLE:
                shares[options] += share / len(options)
                continue
            depth = shared_length(min(answers), max(answers))
            by_token = defaultdict[int, list[tuple[int, ...]]](list)
            for tokens in sorted(answers):
                by_token[tokens[depth]].append(tokens)
            fork = GenerationRequest(prompt + answers[0][:depth], views=views)
            weights = await self._weights(fork, list(by_token))
            branches += zip(share * weights, by_token.values(), strict=True)
        return shares

    async def _weights(self, fork: GenerationRequest, ids: list[int]) -> NDArray[np.float64]:
        logprobs, cached = await label_logprobs(self._request, self._model, fork, ids)
        self.computed += len(fork.prompt) - cached
        self.cached = min(self.cached, cached)
        weights: NDArray[np.float64] = np.exp(np.subtract(logprobs, np.logaddexp.reduce(logprobs)))
        return weights
