"""Tries a model as its users would. The table is for a bug report."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from logging.handlers import BufferingHandler
from pathlib import Path

from engines.errors import LoadError, UnsupportedModelError
from engines.loading.candidates import NATIVE
from engines.loading.choice import Choice
from engines.memory import Memory
from engines.system.memory import use_one_heap
from server.check.accuracy import against_transformers, loss_rows
from server.check.prompts import template_rows, token_rows
from server.check.replies import reply_rows
from server.check.search import search_rows
from server.check.subject import Subject, Texts
from server.client.local import LocalClient
from server.config.problems import ConfigError
from server.config.specs import Config
from server.core.abilities import abilities_of
from server.report import Row, checked, machine_rows, table
from server.terminal.output import aside

logger = logging.getLogger("tokenmill")

_LIBRARIES = ("llvmlite", "onnxruntime", "torch", "transformers")
_LONGEST_CELL = 400


def run(config: Config, model: str, text: Path | None) -> None:
    logger.setLevel(logging.WARNING)
    use_one_heap()
    rows = report(config, model, Texts.read(text) if text else Texts.bundled())
    print(table(rows), flush=True)
    if faults := [row.name for row in rows if row.is_fault]:
        raise ConfigError(f"These rows have a fault: {', '.join(faults)}.")


def report(config: Config, model: str, sample: Texts) -> list[Row]:
    spec = config.as_served(model)
    rows = [*machine_rows(), Row("Libraries", ", ".join(_versions())), Row("Model", spec.name)]
    rows += _findings(config, model, sample)
    folders = [Path.home(), spec.cache_dir, *filter(None, [config.file and config.file.parent])]
    folders += [own.parent for own in (spec.source, spec.adapter) if isinstance(own, Path)]
    folders += [folder.resolve() for folder in folders]
    if isinstance(spec.source, Path) and not config.has_entry(spec.name):
        folders.append(Path(spec.name).parent)  # As it was typed.
    return [row._replace(text=_without(folders, row.text)[:_LONGEST_CELL]) for row in rows]


def _findings(config: Config, model: str, sample: Texts) -> Iterator[Row]:
    memory = config.memory()
    with LocalClient(config, model) as client:
        try:
            with _warnings() as warnings:
                choice = client.load()
        except (LoadError, UnsupportedModelError) as error:  # A wrong name is only an error.
            yield from (*warnings, Row("Load", str(error.__cause__ or error), True))
            return
        if choice.is_for_audio:
            yield from (*_engine_rows(choice), *warnings, Row("Accuracy", "Not checked for audio"))
            return
        subject = Subject(client, choice, text := client.text(), abilities_of(text))
        yield from (*_engine_rows(choice), *warnings)
        aside("Checking. A large model takes minutes.")
        if choice.tasks[0] == "generation":
            yield from (*template_rows(subject), *reply_rows(subject))
        else:
            yield from search_rows(subject)
        yield Row("Text", sample.origin)
        yield from token_rows(subject, sample)
        if choice.recipe:
            yield from _accuracy_rows(subject, sample, memory)
    if not choice.recipe:  # Its runner is opened by itself, now that the client has freed it.
        yield from _accuracy_rows(subject, sample, memory)


def _accuracy_rows(subject: Subject, sample: Texts, memory: Memory) -> Iterator[Row]:
    yield from loss_rows(subject, sample)
    yield checked("Against transformers", against_transformers, subject, sample, memory)


def _engine_rows(choice: Choice) -> Iterator[Row]:
    engine, dtype, context = choice.outcome
    yield Row("Family", f"{choice.files.config.model_type}, for {choice.tasks[0]}")
    device = choice.sizing.plan.device_name
    how = f"{engine} at {dtype}, on {device}"
    how += "" if choice.is_for_audio else f", with {context:,} tokens of context"
    yield Row("Engine", f"{how} ({choice.reason})")
    if drafter := choice.sizing.plan.drafter:
        yield Row("Drafter", drafter)  # A warning follows if it could not be converted.
    if engine == NATIVE.name:
        from engines.native.targets.host import host_targets

        yield Row("Target", host_targets()[0].name)  # A warning follows if it took another.


def _versions() -> Iterator[str]:
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            yield f"{name} {version(name)}"


@contextmanager
def _warnings() -> Iterator[list[Row]]:
    """Such as a guard's, when it has taken another way to run the model, and a trial's findings."""
    handler, rows, trial = BufferingHandler(capacity=100), list[Row](), logger.getChild("trial")
    handler.addFilter(lambda record: record.levelno >= logging.WARNING or record.name == trial.name)
    logger.addHandler(handler)
    trial.setLevel(logging.INFO)
    try:
        yield rows
    finally:
        trial.setLevel(logging.NOTSET)
        logger.removeHandler(handler)
        for record in handler.buffer:
            name = "Warning" if record.levelno >= logging.WARNING else "Trial"
            rows.append(Row(name, record.getMessage()))


def _without(folders: list[Path], text: str) -> str:
    """Of a path in any of these, only the last name stays."""
    for folder in sorted({str(own) for own in folders if own.name}, key=len, reverse=True):
        within = r"(?:[/\\](?:[^\s/\\'\"]+[/\\])*|(?![\w-]))"
        text = re.sub(rf"(?<![\w/\\]){re.escape(folder)}{within}", ".../", text)
    return text
