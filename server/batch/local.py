"""Answers a batch's lines in this process, and goes on from where an earlier run stopped."""

import logging
from collections.abc import Iterator
from itertools import chain

from engines.errors import RequestError
from engines.files.progress import Meter
from engines.loading.choice import Choice
from server.batch.requests import Line, Source
from server.batch.results import HANDLERS, Results
from server.batch.runs import Run, run_of
from server.client.local import LocalClient
from server.config.problems import ConfigError
from server.core.context import Handler, RequestContext
from server.core.validation import Json

logger = logging.getLogger("tokenmill")

# No fault of the line's, so it stays to be done.
_CANNOT_LOAD = ("fetch_failed", "insufficient_memory", "load_failed")
_MOST_WARNINGS = 20


def answer_the_rest(
    client: LocalClient, source: Source, results: Results, *, has_one_model: bool
) -> None:
    if results.count == source.count:
        return
    if has_one_model:
        if conflict := _conflict(run_of(client.catalog.listed[0], client.plan()), results):
            raise ConfigError(str(conflict))
        client.load()
    with Meter("Requests", source.count, results.count, unit="line") as meter:
        _Batch(client, source, results, meter).answer(source.without(results.has))


def _conflict(run: Run | None, results: Results) -> RequestError | None:
    """Also with the same flags: short of memory, `auto` comes to another dtype."""
    if not run or (earlier := results.runs.get(run.model, run)) == run:
        return None
    if earlier.digest != run.digest:
        return RequestError(
            "mixed_results",
            f"The weights or the system message of {run.model} have changed since the results so "
            "far. Name a new file for the results.",
        )
    return RequestError(
        "mixed_results",
        f"The results so far are of {run.model} as {earlier.dtype} on {earlier.engine}, and it "
        f"would now run as {run.dtype} on {run.engine}. Name a new file for the results, or give "
        f"--engine {earlier.engine} --dtype {earlier.dtype}.",
    )


class _Batch:
    def __init__(self, client: LocalClient, source: Source, results: Results, meter: Meter) -> None:
        self._source = source
        self._client, self._results, self._meter = client, results, meter
        self._put_off: list[tuple[Line, RequestError]] = []
        self._given_up: list[tuple[object, RequestError]] = []
        """Models, as lines name them."""
        self._warned: set[str] = set()
        self._runs: dict[str, tuple[Choice | None, Run | None]] = {}

    def answer(self, lines: Iterator[Line]) -> None:
        """A model that did not fit beside another gets its turn once that one is idle."""
        again: list[Line] = []
        while True:
            before, first = self._results.count, iter(again)
            for ended in self._client.call_many(self._to_send(chain(first, lines))):
                self._record(*ended)
            if not self._put_off:
                break
            if self._results.count == before:
                line, failure = self._put_off[0]
                self._given_up.append((line.model, failure))
            again = [*(line for line, _ in self._put_off), *first]
            self._put_off.clear()
        if failures := " ".join(dict.fromkeys(str(failure) for _, failure in self._given_up)):
            raise ConfigError(
                f"{failures} The same command then goes on from here. Other lines are done."
            )

    def _to_send(self, lines: Iterator[Line]) -> Iterator[tuple[Line, Handler[Json], bytes]]:
        while not self._put_off and (line := next(lines, None)):
            if line.problem:
                self._results.write(line, line.problem)
                self._meter.update()
            elif all(line.model != model for model, _ in self._given_up):
                yield line, HANDLERS[line.url], line.body

    def _run(self, named: str, choice: Choice | None) -> Run | None:
        """Worked out once for each load."""
        name = (spec := self._client.catalog.resolve(named)).name
        if name not in self._runs or self._runs[name][0] is not choice:
            self._runs[name] = choice, run_of(spec, choice)
        return self._runs[name][1]

    def _record(self, line: Line, request: RequestContext, answer: Json | RequestError) -> None:
        if not isinstance(answer, RequestError):
            run = self._run(answer["model"], request.choice)
        elif answer.code in _CANNOT_LOAD:
            self._put_off.append((line, answer))
            return
        elif self._source.spoils_all(answer):
            raise answer
        else:
            run = None
        if conflict := _conflict(run, self._results):
            self._given_up.append((line.model, conflict))
            return
        self._results.write(line, answer, request, run)
        self._meter.update()
        beside = (f"{key[:100]!r} outside its body" for key in line.unknown_keys)
        names = ", ".join([*([] if isinstance(answer, RequestError) else request.ignored), *beside])
        if names and names not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(names)
            logger.warning("Line %d, and any like it: loosened or left out %s", line.number, names)
