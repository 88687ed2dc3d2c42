"""JSON under a grammar and a validator: what the validator refuses is taken back."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from constraints.errors import ConstraintError
from constraints.json_text import Closed, JsonText, levels, path_to
from constraints.matcher import Grammars, Matcher
from constraints.pieces import Pieces
from constraints.reading import Reading
from constraints.retries import Retries, Taken
from constraints.runs import without_runs
from constraints.schema.check import UNEXPLAINED, Checker, Fault
from constraints.schema.holds import is_held
from constraints.schema.plan import SchemaPlan
from constraints.schema.walk import Schema
from constraints.types import Logits, Mask

_TRIES_BEFORE_NARROWING = 3
_DEEPEST = 128
# Every stream waits for a check, so a reply's slow ones have a budget.
_QUICK_CHECK_SECONDS, _SLOW_CHECKS_SECONDS = 0.01, 2.0


class Failure(NamedTuple):
    fault: Fault
    value: Closed | None
    """None for a string that is still open."""


def matchers_for(
    plans: Sequence[SchemaPlan], grammars: Callable[[Sequence[Schema]], Grammars], pieces: Pieces
) -> tuple[Matcher, Matcher | None]:
    """The usual one, and the narrow one if there is any."""
    usual = Matcher.build(grammars([plan.masked for plan in plans]), pieces)
    if not any(plan.narrow for plan in plans):
        return usual, None
    return usual, Matcher.build(grammars([p.narrow or p.masked for p in plans]), pieces)


class Checked:
    def __init__(
        self,
        matcher: Matcher,
        narrow: Matcher | None,
        reading: Reading,
        checkers: Mapping[str | None, Checker],
        pieces: Pieces,
    ) -> None:
        """`checkers` go by tool. None has the one for content."""
        self._matcher = matcher
        self._narrow = narrow
        self._reading = reading
        self._checkers = checkers
        self._pieces = pieces
        self._settled: list[int] = []
        self._retries = Retries(pieces)
        self._mask: Mask | None = None
        self._slow_seconds = 0.0
        self._unsure = False
        """A held value could not be judged, so the rest is held too, until the whole one closes."""

    @property
    def done(self) -> bool:
        return self._matcher.done

    @property
    def held(self) -> int:
        return len(self._retries.taken)

    @property
    def grammar(self) -> Matcher:
        return self._matcher

    def mask(self) -> Mask:
        if self._mask is None:
            allowed = without_runs(self._matcher.mask(), self._reading.json, self._pieces)
            self._mask = self._retries.without_failures(allowed)
        return self._mask

    def advance(self, token: int, logits: Logits | None = None) -> int:
        before, self._mask = self._reading, None
        self._matcher.advance(token)
        self._reading = before.feed(self._pieces.bytes[token], last=self._matcher.done)
        json, checker = self._reading.json, self._checkers.get(self._reading.tool)
        if not (json and checker):
            return self._settle(token)
        if len(levels(json.inside)) > _DEEPEST:
            raise ConstraintError(f"the reply nests more than {_DEEPEST} levels deep")
        started = time.thread_time()
        failure = self._failure(json, checker) or _hopeless_string(json, checker)
        self._slow_seconds += max(0, time.thread_time() - started - _QUICK_CHECK_SECONDS)
        if self._slow_seconds > _SLOW_CHECKS_SECONDS:
            raise ConstraintError(f"checking the reply took over {_SLOW_CHECKS_SECONDS:g} s")
        is_open = checker.holds and any(
            self._unsure or is_held(checker.holds, path) for path, _ in json.open_values()
        )
        if not (failure or is_open):
            return self._settle(token)
        self._retries.note(Taken(token, before), logits)
        count = self._retries.after_failure(*failure, json) if failure else 0
        if failure and self._narrow and self._retries.count >= _TRIES_BEFORE_NARROWING:
            narrow, self._narrow = self._narrow.fork(), None
            if narrow.follow(self._settled):
                count, self._matcher = self.held, narrow
                self._reading = self._retries.start_over()
                return count
        return self._take_back(count)

    def fork(self) -> Self:
        twin = copy.copy(self)
        twin._matcher, twin._retries = self._matcher.fork(), self._retries.fork()
        twin._settled = self._settled.copy()
        return twin

    def settle(self) -> None:
        """Nothing that has been written will be taken back."""
        self._settled += [taken.token for taken in self._retries.taken]
        if self._retries.taken or self._retries.count:
            self._retries = Retries(self._pieces)

    def _failure(self, json: JsonText, checker: Checker) -> Failure | None:
        for value in json.closed:
            path = path_to(value.inside)
            if is_held(checker.holds, path) or (self._unsure and not path):
                fault = checker.fault(json.up_to(value), path)
                if fault is UNEXPLAINED and path:
                    self._unsure = True
                elif fault:
                    return Failure(fault, value)
            elif not path and (fault := checker.fault(json.up_to(value))):
                raise ConstraintError(str(fault))  # The mask let it by, and it has been shown.
        return None

    def _settle(self, token: int) -> int:
        self.settle()
        self._settled.append(token)
        self._unsure = False
        return 0

    def _take_back(self, count: int) -> int:
        """And further, from any place at which every way on has failed."""
        total = 0
        while True:
            if count:
                self._matcher.take_back(count)
                self._reading, self._mask = self._retries.take_back(count), None
                total += count
            if not self._retries.count or self.mask().any():
                return total
            count = self._retries.after_dead_end()


def _hopeless_string(json: JsonText, checker: Checker) -> Failure | None:
    if json.mode == "string" and is_held(checker.holds, path := path_to(json.inside)):
        fault = checker.lasting_fault(json.closed_now(), path)
        return Failure(fault, None) if fault else None
    return None
