"""Answers a file of requests, or the rows of a table, with no server."""

import codecs
import json
import logging
import signal
import sys
import time
from pathlib import Path
from typing import Any

from engines.errors import UnknownModelError
from engines.registry.catalog import Catalog
from engines.system.memory import use_one_heap
from server.batch.local import answer_the_rest
from server.batch.records import RecordError
from server.batch.requests import Requests
from server.batch.results import open_results
from server.batch.rows import Recipe, Rows
from server.batch.table_writing import check_target, write_table
from server.batch.tables import Hints, open_table
from server.client.bodies import read_schema
from server.client.local import LocalClient
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.decisions import MOST_OPTIONS
from server.terminal.output import aside

logger = logging.getLogger("tokenmill")

_GIVE_A_PROMPT = 'Give --prompt, with a column in braces, as in "Sum up: {text}".'


def run(
    config: Config,
    source: Path,
    target: Path,
    model: str | None,
    prompt: str | None,
    **for_tables: Any,
) -> None:
    use_one_heap()
    logger.setLevel(logging.WARNING)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    stated = {name: value for name, value in for_tables.items() if value is not None}
    if stated and prompt is None:
        raise ConfigError(f"{_flag(next(iter(stated)))} is for a table. {_GIVE_A_PROMPT}")
    if not source.is_file():
        raise ConfigError(f"{source} is not a file. Name one with requests, or a table.")
    started, client = time.monotonic(), LocalClient(config, model)
    try:
        if prompt is None:
            summary, notes = _answer_requests(client, source, target, model and client.model)
        else:
            hints = _hints(*(stated.pop(k, None) for k in ("separator", "encoding", "header_line")))
            summary, notes = _answer_rows(client, source, target, _recipe(prompt, **stated), hints)
    except RecordError as error:
        raise ConfigError(f"{source} {error}") from error
    except OSError as error:
        raise ConfigError(
            f"Cannot use {error.filename or target}: {error.strerror}. Mend that, and the same "
            "command goes on."
        ) from error
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    client.close()
    print(f"{summary} It took {time.monotonic() - started:.1f} s.")
    for note in filter(None, notes):
        aside(note)


def _summary(what: str, count: int, before: int, failed: int) -> str:
    earlier = f", {before:,} of them from an earlier run" if before else ""
    return f"{what}: {count:,}{earlier}. {failed:,} failed."


def _answer_requests(
    client: LocalClient, source: Path, target: Path, model: str | None
) -> tuple[str, list[str]]:
    requests = Requests(source, model, client.settings)
    _check_any_can_run(requests, client.catalog)
    if model and not target.exists():  # So that a wrong name leaves no file behind.
        client.load()
    with open_results(target, requests) as results:
        before = results.count
        answer_the_rest(client, requests, results, has_one_model=bool(model))
    note = "To try a failed line again, delete its result and run the same command."
    summary = _summary(f"Results in {target}", results.count, before, results.failed)
    return summary, [note] * bool(results.failed)


def _check_any_can_run(requests: Requests, catalog: Catalog) -> None:
    """Or the results would be one error, over and over."""
    if not requests.models:
        why = next(iter(requests.problems.values()), None)
        problem = f"{requests.path} has no request in OpenAI's batch format."
        raise ConfigError(
            f"{problem} {why} Is it a table? {_GIVE_A_PROMPT}" if why else f"{problem} It is empty."
        )
    unknown = []
    for name in requests.models:
        try:
            catalog.resolve(name or catalog.listed[0].name)
        except UnknownModelError as error:
            unknown.append(error)
    if len(unknown) == len(requests.models):
        raise ConfigError(f"{unknown[0]} Or give --model, which replaces each line's own.")


def _answer_rows(
    client: LocalClient, source: Path, target: Path, recipe: Recipe, hints: Hints
) -> tuple[str, list[str]]:
    check_target(target)
    rows = Rows(table := open_table(source, recipe.named_columns, hints), recipe, client.model)
    if not rows.count:
        raise ConfigError(f"{source} has no row with text in the columns that --prompt names.")
    if table.skipped_lines:
        aside(f"Lines above the header are left out: {table.skipped_lines}.")
    progress = target.with_name(f"{target.name}.progress")
    if not progress.exists():
        _check_free(target)
        client.load()
    with open_results(progress, rows) as results:
        before = results.count
        _check_free(
            target, f" The same command then goes on, with {before:,} of {rows.count:,} rows done."
        )
        answer_the_rest(client, rows, results, has_one_model=True)
        _check_free(target, " The same command then writes it at once.")
        guarded = write_table(target, table, rows.added, rows.answered(results))
    return _summary(f"Rows in {target}", len(rows.digests) - 1, before, rows.failed), [
        f"New columns: {', '.join(rows.added)}.",
        rows.first_failure and f"The first failure: {rows.first_failure}",
        f"Cells that got a ' so that they are no formulas: {guarded:,}." * bool(guarded),
        f"{progress} lets a later run do only the rows that changed or failed. You may delete it.",
    ]


def _check_free(target: Path, then: str = "") -> None:
    """It may have been edited since we wrote it."""
    if target.exists():
        raise ConfigError(f"{target} exists, and is left as it is. Delete or rename it.{then}")


def _recipe(
    prompt: str,
    system: str | None = None,
    schema: str | None = None,
    labels: str | None = None,
    **sampling: float,
) -> Recipe:
    others = [*sampling, *["system"] * bool(system), *["schema"] * bool(schema)]
    if labels is not None and others:
        raise ConfigError(f"With --labels no text is written, so remove it or {_flag(others[0])}.")
    own = None if labels is None else _labels(labels)
    return Recipe(prompt, system, None if schema is None else read_schema(schema), own, sampling)


def _labels(given: str) -> dict[str, str | None]:
    remedy = """Give them as a,b,c, or as JSON: {"a": "what a means", "b": null}."""
    try:
        is_json = given.lstrip().startswith(("{", "["))
        stated = json.loads(given) if is_json else [*filter(None, map(str.strip, given.split(",")))]
        labels = stated if isinstance(stated, dict) else dict.fromkeys(stated)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"--labels is not valid JSON ({error}). {remedy}") from error
    are_texts = all(isinstance(k, str) and isinstance(v, str | None) for k, v in labels.items())
    if not (are_texts and 2 <= len(labels) == len(stated) <= MOST_OPTIONS):
        raise ConfigError(f"--labels takes from 2 to {MOST_OPTIONS} different texts. {remedy}")
    return labels


def _hints(separator: str | None, encoding: str | None, header_line: int | None) -> Hints:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ConfigError("--separator takes one character, such as ';', or the word tab.")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ConfigError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
    is_usual = not encoding or codecs.lookup(encoding).name.startswith("utf-8")
    return Hints(separator, None if is_usual else encoding, header_line)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
