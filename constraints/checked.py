"""JSON under a grammar and a validator: what the validator refuses is taken back."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from constraints.errors import ConstraintError
from constraints.form import Reading
from constraints.json_text import Closed, JsonText, levels, path_to
from constraints.matcher import Matcher
from constraints.pieces import Pieces
from constraints.retries import Retries, Taken
from constraints.schema.check import UNEXPLAINED, Checker, Fault
from constraints.schema.grammar import Grammars
from constraints.schema.holds import is_held
from constraints.schema.plan import SchemaPlan
from constraints.schema.walk import Schema
from constraints.types import Logits, Mask, Wrapper

_TRIES_BEFORE_NARROWING = 3
_DEEPEST = 128
# Every stream waits for a check, so a reply's slow ones have a budget.
_QUICK_CHECK_SECONDS, _SLOW_CHECKS_SECONDS = 0.01, 2.0
_NUMBER_DIGITS, _STRING_DIGITS = 24, 256
# With three, a number could overflow to infinity.
_EXPONENT_DIGITS = 2
_DIGITS_TO_GET_OUT = 200
_EXPONENT = re.compile(rb"[eE][+-]?(\d*)\Z")


Failure = tuple[Fault, Closed | None]
"""With the value, or None for a string that is still open."""


class Checked(Wrapper):
    _inner: Matcher

    def __init__(
        self,
        plans: Mapping[str | None, SchemaPlan],
        grammars: Callable[[Sequence[Schema]], Grammars],
        reading: Reading,
        pieces: Pieces,
    ) -> None:
        """`plans` go by tool. None has the one for content."""
        self._inner = Matcher.build(grammars([plan.masked for plan in plans.values()]), pieces)
        self._narrow: Matcher | None = None
        if any(plan.narrow for plan in plans.values()):
            schemas = [plan.narrow or plan.masked for plan in plans.values()]
            self._narrow = Matcher.build(grammars(schemas), pieces)
        self._reading = reading
        self._checkers = {tool: Checker(plan) for tool, plan in plans.items()}
        self._pieces = pieces
        self._settled: list[int] = []
        self._retries = Retries(pieces)
        self._mask: Mask | None = None
        self._slow_seconds = 0.0
        self._unsure = False
        """A held value could not be judged, so the rest is held too, until the whole one closes."""

    @property
    def held(self) -> int:
        return len(self._retries.taken)

    def mask(self) -> Mask:
        if self._mask is None:
            allowed = without_runs(self._inner.mask(), self._reading.json, self._pieces)
            self._mask = self._retries.without_failures(allowed)
        return self._mask

    def advance(self, token: int, logits: Logits | None = None) -> int:
        before, self._mask = self._reading, None
        self._inner.advance(token)
        self._reading = before.feed(self._pieces.bytes[token], last=self._inner.done)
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
                count, self._inner = self.held, narrow
                self._reading = self._retries.start_over()
                return count
        return self._take_back(count)

    def fork(self) -> Self:
        twin = super().fork()
        twin._retries, twin._settled = self._retries.fork(), self._settled.copy()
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
                    return fault, value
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
                self._inner.take_back(count)
                self._reading, self._mask = self._retries.take_back(count), None
                total += count
            if not self._retries.count or self.mask().any():
                return total
            count = self._retries.after_dead_end()


def _hopeless_string(json: JsonText, checker: Checker) -> Failure | None:
    if json.mode == "string" and is_held(checker.holds, path := path_to(json.inside)):
        fault = checker.lasting_fault(json.closed_now(), path)
        return (fault, None) if fault else None
    return None


def without_runs(mask: Mask, json: JsonText | None, pieces: Pieces) -> Mask:
    """No endless digits, no key twice, and no \\u in a key, which could spell one a second time.

    llguidance allows them, and so do we where the schema leaves nothing else.
    """
    if json is None:
        return mask
    kept = mask
    if json.mode == "key":
        begun, earlier = json.text[json.start :], json.inside.keys if json.inside else ()
        rests = (key[len(begun) :] for key in earlier if key.startswith(begun))
        repeating = [id_ for rest in rests for id_ in pieces.starting_with(rest)]
        kept = mask & ~(pieces.unicode_escapes | pieces.only(repeating))
    elif json.mode == "key escape":
        kept = mask & ~pieces.only(pieces.starting_with(b"u"))
    elif json.mode in ("word", "string") and (room := _digits_left(json)) < pieces.most_digits:
        kept = mask & (pieces.leading_digits <= max(0, room))
        if not kept.any():  # As in 0.000 for a number above zero: more zeros are no way out.
            if room < -_DIGITS_TO_GET_OUT:
                raise ConstraintError("the model wrote a run of digits that it could not end")
            kept = mask & ~pieces.only(pieces.starting_with(b"0"))
    return kept if kept is mask or kept.any() else mask


def _digits_left(json: JsonText) -> int:
    tail = json.text[max(json.start, len(json.text) - _STRING_DIGITS) :]
    written = len(tail) - len(tail.rstrip(b"0123456789"))
    if json.mode == "string":
        return _STRING_DIGITS - written
    return (_EXPONENT_DIGITS if _EXPONENT.search(tail) else _NUMBER_DIGITS) - written
