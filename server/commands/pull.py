"""Downloads or updates, converts ahead of time, and lets requests name the model from then on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from engines.loading.choice import Choice
from engines.loading.failures import explained
from engines.loading.sizing import megabytes
from engines.loading.sources import is_hub_name
from engines.options import ModelSpec
from engines.registry.discarding import discard_download, downloads_of
from server.config.problems import ConfigError
from server.config.specs import Config
from server.storage import pull_latest, why_download_stays
from server.terminal.output import aside


def run(config: Config, revision: str | None, discards: bool) -> None:
    memory, choices = config.memory(), list[Choice]()
    for spec in config.models:
        if revision and isinstance(spec.source, Path):
            raise ConfigError(f"{spec.name} is a folder, so it has no revisions. Drop --revision.")
        if revision and config.has_entry(spec.name):
            raise ConfigError(f"{spec.name} is in {config.file}. Set its revision there.")
        if revision and spec.base_name:
            raise ConfigError(f"{spec.name} has the revision of {spec.base_name}. Drop --revision.")
        if is_hub_name(spec.source) and not config.defines(spec.name):
            spec = _as_remembered(config, spec)
        spec = replace(spec, revision=revision or spec.revision)
        choice, updates = pull_latest(config, spec, memory)
        choices.append(choice)
        for own in updates:
            print(own)
        print(f"Pulled {spec.name}. Requests can name it now.")
        if shortfall := choice.shortfall():
            print(f"It does not fit in memory at the moment: {shortfall}.")
    (_discard if discards else _offer_to_discard)(config, choices)


def _as_remembered(config: Config, spec: ModelSpec) -> ModelSpec:
    """Pulled again, it keeps its revision and its dtype."""
    is_pulled = any(own.name == spec.name for own in config.pulled_models())
    return config.as_served(spec.name) if is_pulled else spec


def _offer_to_discard(config: Config, choices: Sequence[Choice]) -> None:
    for choice in choices:
        size = sum(downloads_of(choice).values())
        if size and not why_download_stays(config, choice, choices):
            aside(
                f"{choice.spec.name} no longer needs its download of {megabytes(size)} MB. To keep "
                "the conversion alone, run this again with --discard-download."
            )


def _discard(config: Config, choices: Sequence[Choice]) -> None:
    refusals = []
    for choice in choices:
        name = choice.spec.name
        if reason := why_download_stays(config, choice, choices):
            refusals.append(f"Kept the files of {name}, since {reason}.")
        elif downloads_of(choice):
            with explained(name, "discard the download of"):
                freed = discard_download(choice)
            print(f"Discarded the download of {name}, which frees {megabytes(freed)} MB.")
    if refusals:
        raise ConfigError(" ".join(refusals))
