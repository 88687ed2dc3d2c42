"""Answers a file of requests in this process, and goes on from where an earlier run stopped."""

import hashlib
import logging
import signal
import sys
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from engines.errors import RequestError, UnknownModelError
from engines.files.progress import Meter
from engines.gguf.files import GgufFiles
from engines.loading.choice import Choice
from engines.registry.catalog import Catalog
from engines.system.memory import use_one_heap
from server.apis.openai.dialect import OPENAI
from server.batch import Line, Requests, Results, Run, open_results
from server.client.local import LocalClient
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.context import Handler, RequestContext
from server.core.validation import Json
from server.http.wire import status_of
from server.terminal.output import aside

logger = logging.getLogger("tokenmill")

# No fault of the line's, so it stays to be done.
_CANNOT_LOAD = ("fetch_failed", "insufficient_memory", "load_failed")
_MOST_WARNINGS = 20
_HANDLERS = {operation.path: operation.handler for operation in OPENAI.operations}


def run(config: Config, source: Path, target: Path, model: str | None) -> None:
    use_one_heap()
    logger.setLevel(logging.WARNING)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    started, client = time.monotonic(), LocalClient(config, model)
    try:
        requests = Requests(source, model and client.model)
        _check_any_can_run(requests, client.catalog)
        if model and not target.exists():  # So that a wrong name leaves no file behind.
            client.load()
        with open_results(target, requests) as results:
            if (before := results.count) < requests.count:
                if model:
                    if conflict := _conflict(_run_of(client.model, client.plan()), results):
                        raise ConfigError(str(conflict))
                    client.load()
                with Meter("Requests", requests.count, before, unit="line") as meter:
                    _Batch(client, results, meter).answer(requests.without(results.done))
    except OSError as error:
        raise ConfigError(
            f"Cannot use {error.filename or target}: {error.strerror}. Mend that, and the same "
            "command goes on."
        ) from error
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    client.close()
    earlier = f", {before:,} of them from an earlier run" if before else ""
    print(
        f"Results in {target}: {results.count:,}{earlier}. {results.failed:,} failed. "
        f"It took {time.monotonic() - started:.1f} s."
    )
    if results.failed:
        aside("To try a failed line again, delete its result and run the same command.")


def _check_any_can_run(requests: Requests, catalog: Catalog) -> None:
    """Or the results would be one error, over and over."""
    if not requests.models:
        why = requests.first_problem or "It is empty."
        raise ConfigError(f"{requests.path} has no request in OpenAI's batch format. {why}")
    unknown = []
    for name in requests.models:
        try:
            catalog.resolve(name or catalog.listed[0].name)
        except UnknownModelError as error:
            unknown.append(error)
    if len(unknown) == len(requests.models):
        raise ConfigError(f"{unknown[0]} Or give --model, which replaces each line's own.")


def _run_of(name: str, choice: Choice | None) -> Run | None:
    if not choice:
        return None
    files, (engine, dtype, _) = choice.files, choice.outcome
    system = files.system if isinstance(files, GgufFiles) else ""
    identity = repr((files.fingerprint(), files.identity, system, choice.spec.system))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return Run(name, engine, dtype, digest)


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
    def __init__(self, client: LocalClient, results: Results, meter: Meter) -> None:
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
                self._results.write(line, None, line.problem)
                self._meter.update()
            elif all(line.model != model for model, _ in self._given_up):
                yield line, _HANDLERS[line.url], line.body

    def _run(self, named: str, choice: Choice | None) -> Run | None:
        """Worked out once for each load."""
        name = self._client.catalog.resolve(named).name
        if name not in self._runs or self._runs[name][0] is not choice:
            self._runs[name] = choice, _run_of(name, choice)
        return self._runs[name][1]

    def _record(self, line: Line, request: RequestContext, answer: Json | RequestError) -> None:
        if not isinstance(answer, RequestError):
            status, body, refusal = 200, answer, None
            run = self._run(answer["model"], request.choice)
        elif answer.code in _CANNOT_LOAD:
            self._put_off.append((line, answer))
            return
        else:
            refusal, run = OPENAI.explain(answer), None
            status, body = status_of(refusal), OPENAI.error_body(refusal, request.record.id)
        if conflict := _conflict(run, self._results):
            self._given_up.append((line.model, conflict))
            return
        response = {"status_code": status, "request_id": request.record.id, "body": body}
        self._results.write(line, response, refusal, run)
        self._meter.update()
        beside = (f"{key[:100]!r} outside its body" for key in line.unknown_keys)
        names = ", ".join([*([] if refusal else request.ignored), *beside])
        if names and names not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(names)
            logger.warning("Line %d, and any like it: loosened or left out %s", line.number, names)
