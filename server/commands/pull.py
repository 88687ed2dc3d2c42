"""Downloads and converts ahead of time, and lets requests name the model from then on."""

from dataclasses import replace
from pathlib import Path

from server.config.problems import ConfigError
from server.config.specs import Config
from server.storage import pull


def run(config: Config, revision: str | None) -> None:
    memory = config.memory()
    for spec in config.models:
        if revision and isinstance(spec.source, Path):
            raise ConfigError(f"{spec.name} is a folder, so it has no revisions. Drop --revision.")
        if revision and config.has_entry(spec.name):
            raise ConfigError(f"{spec.name} is in {config.file}. Set its revision there.")
        choice = pull(replace(spec, revision=revision or spec.revision), memory)
        print(f"Pulled {spec.name}. Requests can name it now.")
        if shortfall := choice.shortfall():
            print(f"It does not fit in memory at the moment: {shortfall}.")
