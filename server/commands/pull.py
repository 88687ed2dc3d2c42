"""Downloads and converts ahead of time, and lets requests name the model from then on."""

from dataclasses import replace
from pathlib import Path

from engines.files import pulled
from engines.loading.failures import explained
from engines.loading.memory import Memory
from engines.loading.model import prepare_model
from engines.loading.text import load_text
from server.config.problems import ConfigError
from server.config.specs import Config


def run(config: Config, revision: str | None) -> None:
    memory = Memory(config.settings.max_memory, config.settings.kv_cache_memory)
    for spec in config.models:
        if revision and isinstance(spec.source, Path):
            raise ConfigError(f"{spec.name} is a folder, so it has no revisions. Drop --revision.")
        if revision and config.has_entry(spec.name):
            raise ConfigError(f"{spec.name} is in {config.file}. Set its revision there.")
        spec = replace(spec, revision=revision or spec.revision)
        with explained(spec.name, "pull"):
            choice, _ = prepare_model(spec, memory, must_fit=False)
            load_text(choice.files, spec, choice.sizing.context)  # Fetches and checks it.
            pulled.record(spec)
        print(f"Pulled {spec.name}. Requests can name it now.")
        if shortfall := choice.shortfall():
            print(f"It does not fit in memory at the moment: {shortfall}.")
