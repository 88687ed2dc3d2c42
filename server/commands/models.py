"""A table of models: how each would run, its size, and whether it fits. Fetches no weights."""

import logging

from engines.errors import EngineError
from engines.loading.choice import Choice, choose
from engines.loading.failures import explained
from engines.loading.sizing import megabytes
from server.config.problems import ConfigError
from server.config.specs import Config
from server.terminal.output import print_table

logger = logging.getLogger("tokenmill")

_HEADINGS = ["NAME", "ENGINE", "DTYPE", "SIZE", "DOWNLOADED", "CONTEXT", "MEMORY", "FITS"]


def run(config: Config) -> None:
    memory = config.memory()
    specs = config.models if config.named else config.catalog().all().values()
    rows, notes = [_HEADINGS], []
    for name, spec in {spec.name: spec for spec in specs}.items():
        try:
            with explained(name, "run"):
                choice = choose(spec, memory)
        except EngineError as error:
            rows.append([name, *"-" * (len(_HEADINGS) - 1)])
            notes.append(str(error))
            continue
        shortfall = choice.shortfall()
        rows.append([name, *_cells(choice), "no" if shortfall else "yes"])
        if shortfall:
            notes.append(f"{name} does not fit: {shortfall}.")
        else:
            notes += [f"{name}: {note}." for note in choice.notes]
    print_table(rows)
    for note in notes:
        logger.warning("\n%s", note)
    if config.named and (unfit := [row[0] for row in rows[1:] if row[-1] != "yes"]):
        raise ConfigError(f"{', '.join(unfit)} cannot run here, for the reasons above.")


def _cells(choice: Choice) -> list[str]:
    plan, files = choice.sizing.plan, choice.files
    downloaded = "yes" if all(map(files.has_fetched, plan.files)) else "no"
    if any(map(files.was_discarded, plan.files)):
        downloaded = "discarded" if plan.conversion and plan.conversion.exists() else "no"
    return [
        choice.engine,
        plan.dtype,
        f"{megabytes(sum(files.sizes[name] for name in plan.files))} MB",
        downloaded,
        "-" if choice.is_for_audio else str(choice.spec.context_within(choice.sizing.context)),
        f"{megabytes(choice.sizing.footprint.total)} MB",
    ]
