"""Answers a file of requests in this process, and goes on from where an earlier run stopped."""

import hashlib
import logging
import signal
import sys
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import httpx

from engines.errors import UnknownModelError
from engines.files.progress import Meter
from engines.gguf.files import GgufFiles
from engines.registry.catalog import Catalog
from engines.system.memory import use_one_heap
from server.batch.requests import Line, Requests
from server.batch.results import Results, Run, open_results
from server.client.client import body_of
from server.client.errors import RefusedError
from server.client.local import LocalApp
from server.config.problems import ConfigError
from server.config.specs import Config
from server.http.wire import IGNORED_FIELDS_HEADER, REQUEST_ID_HEADER
from server.terminal.output import aside

logger = logging.getLogger("tokenmill")

# No fault of the line's, so it stays to be done.
_CANNOT_LOAD = ("fetch_failed", "insufficient_memory", "load_failed")
_MOST_WARNINGS = 20


def run(config: Config, source: Path, target: Path, model: str | None) -> None:
    use_one_heap()
    logger.setLevel(logging.WARNING)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    started, app = time.monotonic(), LocalApp(config, model)
    try:
        requests = Requests(source, model and app.model)
        _check_any_can_run(requests, app.catalog)
        if model and not target.exists():  # So that a wrong name leaves no file behind.
            app.load()
        with open_results(target, requests) as results:
            if (before := results.count) < requests.count:
                if model:
                    if conflict := _conflict(_run_of(app, app.model), results):
                        raise ConfigError(str(conflict))
                    app.load()
                with Meter("Requests", requests.count, before, unit="line") as meter:
                    _Batch(app, results, meter).answer(requests.without(results.done))
    except OSError as error:
        raise ConfigError(
            f"Cannot use {error.filename or target}: {error.strerror}. Mend that, and the same "
            "command goes on."
        ) from error
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    app.close()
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


def _run_of(app: LocalApp, name: object) -> Run | None:
    if not (isinstance(name, str) and (choice := app.choice_of(name))):
        return None
    files, (engine, dtype, _) = choice.files, choice.outcome
    system = files.system if isinstance(files, GgufFiles) else ""
    identity = repr((files.fingerprint(), files.identity, system, choice.spec.system))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return Run(app.catalog.resolve(name).name, engine, dtype, digest)


def _conflict(run: Run | None, results: Results) -> RefusedError | None:
    """Also with the same flags: short of memory, `auto` comes to another dtype."""
    if not run or (earlier := results.runs.get(run.model, run)) == run:
        return None
    if earlier.digest != run.digest:
        return RefusedError(
            f"The weights or the system message of {run.model} have changed since the results so "
            "far. Name a new file for the results.",
            "mixed_results",
        )
    return RefusedError(
        f"The results so far are of {run.model} as {earlier.dtype} on {earlier.engine}, and it "
        f"would now run as {run.dtype} on {run.engine}. Name a new file for the results, or give "
        f"--engine {earlier.engine} --dtype {earlier.dtype}.",
        "mixed_results",
    )


class _Batch:
    def __init__(self, app: LocalApp, results: Results, meter: Meter) -> None:
        self._app, self._results, self._meter = app, results, meter
        self._put_off: list[tuple[Line, RefusedError]] = []
        self._given_up: list[tuple[object, RefusedError]] = []
        """Models, as lines name them."""
        self._warned: set[str] = set()

    def answer(self, lines: Iterator[Line]) -> None:
        """A model that did not fit beside another gets its turn once that one is idle."""
        again: list[Line] = []
        while True:
            before, first = self._results.count, iter(again)
            for line, response in self._app.crowd(self._to_send(chain(first, lines))):
                self._record(line, response)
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

    def _to_send(self, lines: Iterator[Line]) -> Iterator[tuple[Line, str, bytes]]:
        while not self._put_off and (line := next(lines, None)):
            if line.problem:
                self._results.write(line, None, line.problem)
                self._meter.update()
            elif all(line.model != model for model, _ in self._given_up):
                yield line, line.url, line.body

    def _record(self, line: Line, response: httpx.Response) -> None:
        try:
            body, refusal = body_of(response), None
        except RefusedError as error:
            if error.code in _CANNOT_LOAD:
                self._put_off.append((line, error))
                return
            body, refusal = response.json(), error
        run = None if refusal else _run_of(self._app, line.model or body.get("model"))
        if conflict := _conflict(run, self._results):
            self._given_up.append((line.model, conflict))
            return
        head = {
            "status_code": response.status_code,
            "request_id": response.headers[REQUEST_ID_HEADER],
        }
        self._results.write(line, head | {"body": body}, refusal, run)
        self._meter.update()
        beside = (f"{key[:100]!r} outside its body" for key in line.unknown_keys)
        names = ", ".join([*response.headers.get_list(IGNORED_FIELDS_HEADER), *beside])
        if names and names not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(names)
            logger.warning("Line %d, and any like it: loosened or left out %s", line.number, names)
