"""Pulling and removing models, for the commands and for the routes that may."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engines.files import pulled
from engines.files.progress import Report, unreported
from engines.files.sources import plain_name
from engines.loading.choice import Choice
from engines.loading.failures import explained
from engines.loading.memory import Memory
from engines.loading.model import prepare_model
from engines.loading.text import load_text
from engines.options import ModelSpec, split_variant
from engines.registry.removal import delete_files, share_files
from server.config.specs import Config


def pull(spec: ModelSpec, memory: Memory, report: Report = unreported) -> Choice:
    """Downloads and converts it, and lets requests name it from then on."""
    with explained(spec.name, "pull"):
        choice, _ = prepare_model(spec, memory, report, must_fit=False)
        # Fetches and checks it.
        load_text(choice.files, spec, choice.sizing.context, choice.sizing.plan.sees)
        pulled.record(spec)
    return choice


@dataclass(frozen=True)
class Removal:
    spec: ModelSpec
    freed_bytes: int
    was_pulled: bool
    kept_for: Sequence[str]
    """Other models that need its files."""


def remove(
    config: Config, specs: Sequence[ModelSpec], served: Sequence[ModelSpec] = ()
) -> Iterator[Removal]:
    """Files stay that a model of the config's, a pulled one or one of `served` still needs."""
    records = {spec.name: spec for spec in config.pulled_models()}
    doomed = [records.get(spec.name, spec) for spec in specs]
    others = [
        spec
        for spec in (*map(config.spec, config.settings.models), *records.values(), *served)
        if not any(covers(gone, spec.name) for gone in doomed)
    ]
    for spec in doomed:
        forgotten = [name for name in records if covers(spec, name)]
        sharing = [*{o.name: o for o in others if _needs_files_of(o, spec)}]
        with explained(spec.name, "remove"):
            freed = 0 if sharing else delete_files(spec, split_variant(spec.name)[1])
            for name in forgotten:
                pulled.forget(config.cache_dir, name)
        yield Removal(spec, freed, bool(forgotten), sharing)


def covers(spec: ModelSpec, name: str) -> bool:
    """Whether that is its name, or one of its variants'."""
    return plain_name(spec.name) in map(plain_name, (name, split_variant(name)[0]))


def _needs_files_of(other: ModelSpec, spec: ModelSpec) -> bool:
    if other.draft and _needs_files_of(other.draft, spec):
        return True
    dtype = split_variant(spec.name)[1]
    if other.adapter and not dtype and share_files(spec, other.adapter, None):
        return True
    return dtype in (None, other.dtype) and share_files(spec, other.source, other.revision)
