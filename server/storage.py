"""Pulling and removing models, for the commands and for the routes that may."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from engines.files import pulled
from engines.files.progress import Report, unreported
from engines.loading.choice import Choice
from engines.loading.failures import explained
from engines.loading.model import prepare_model
from engines.loading.sources import plain_name
from engines.loading.text import load_text
from engines.memory import Memory
from engines.options import ModelSpec, split_dtype
from engines.registry.discarding import why_kept
from engines.registry.removal import (
    Consent,
    Deleted,
    delete_commit,
    delete_files,
    is_last_copy,
    share_files,
)
from engines.registry.updating import Update, update
from server.config.specs import Config


def pull(config: Config, spec: ModelSpec, memory: Memory, report: Report = unreported) -> Choice:
    """Downloads and converts it, and lets requests name it from then on."""
    with explained(spec.name, "pull"):
        choice, _ = prepare_model(spec, memory, report, is_pull=True)
        if choice.has_text:  # This fetches and checks it.
            load_text(choice.files, spec, choice.sizing.context, choice.sizing.plan.sees)
        records, is_entry = pulled.pulled_in(spec.cache_dir), config.has_entry(spec.name)
        if spec.base_name or (is_entry and any(own.name == spec.name for own in records)):
            records.touch()  # So that servers look for newer files.
        else:
            pulled.record(spec, is_entry=is_entry)
    return choice


def pull_latest(
    config: Config, spec: ModelSpec, memory: Memory, report: Report = unreported
) -> tuple[Choice, list[Update]]:
    """What a newer commit replaces is deleted, unless a model is held at that commit."""
    with explained(spec.name, "update"):
        updates = list(update(spec, memory, report))
    choice = pull(config, spec, memory, report)
    known = (own for each in config.known_models() for own in (each, each.draft) if own)
    revisions = tuple(filter(None, (own.revision for own in known)))
    for own in updates:
        if own.new != own.old and not (own.keeps_old or own.old.startswith(revisions)):
            with suppress(OSError):  # On Windows, a server may still hold it.
                delete_commit(own.repo, own.old)
    return choice, updates


@dataclass(frozen=True)
class Removal:
    spec: ModelSpec
    freed_bytes: int
    spared_bytes: int
    """Downloads that another program may use."""
    was_pulled: bool
    kept_for: Sequence[str]
    """Other models that need its files."""


def remove(
    config: Config,
    specs: Sequence[ModelSpec],
    served: Sequence[ModelSpec] = (),
    consent: Consent = lambda *_: False,
) -> Iterator[Removal]:
    """Files stay that an entry, a pulled model, a variant or one of `served` still needs."""
    records = {spec.name: spec for spec in config.pulled_models()}
    doomed = [records.get(spec.name, spec) for spec in specs]
    others = [
        spec
        for spec in (*config.known_models(), *served)
        if not any(covers(gone, spec.name) for gone in doomed)
    ]
    for spec in doomed:
        forgotten = [name for name in records if covers(spec, name)]
        # A variant, or another spelling, may have been pulled at a revision of its own.
        revisions = dict.fromkeys([spec.revision, *(records[n].revision for n in forgotten)])
        sharing: list[str] = []
        deleted: list[Deleted] = []
        with explained(spec.name, "remove"):
            for own in _one_of_each([replace(spec, revision=each) for each in revisions]):
                if needing := [other.name for other in others if _needs_files_of(other, own)]:
                    sharing += needing
                else:
                    deleted.append(delete_files(own, split_dtype(spec.name)[1], consent))
            for name in forgotten:
                pulled.pulled_in(config.cache_dir).forget(name)
        freed, spared = sum(d.freed_bytes for d in deleted), sum(d.spared_bytes for d in deleted)
        yield Removal(spec, freed, spared, bool(forgotten), [*dict.fromkeys(sharing)])


def _one_of_each(specs: Sequence[ModelSpec]) -> list[ModelSpec]:
    """Several revisions may name one commit."""
    return [
        spec
        for n, spec in enumerate(specs)
        if not any(share_files(earlier, spec.source, spec.revision) for earlier in specs[:n])
    ]


def covers(spec: ModelSpec, name: str) -> bool:
    """Whether that is its name, with or without a dtype."""
    return plain_name(spec.name) in map(plain_name, (name, split_dtype(name)[0]))


def _needs_files_of(other: ModelSpec, spec: ModelSpec) -> bool:
    if other.draft and _needs_files_of(other.draft, spec):
        return True
    dtype = split_dtype(spec.name)[1]
    if other.adapter and not dtype and share_files(spec, other.adapter, None):
        return True
    if not dtype or dtype == other.dtype:
        return share_files(spec, other.source, other.revision)
    is_sharing = other.dtype == "auto" and share_files(spec, other.source, other.revision)
    return is_sharing and is_last_copy(spec, dtype)


def why_download_stays(config: Config, choice: Choice, pulled_too: Sequence[Choice]) -> str | None:
    """`pulled_too` have their conversions, whatever else shares its files."""
    converted = {own.spec.name for own in (choice, *pulled_too) if not why_kept(own)}
    loaded_alike = {own.spec.load_key for own in pulled_too if own.spec.name in converted}
    known = (own for own in config.known_models() if own.load_key not in loaded_alike)
    whole = replace(choice.spec, name=split_dtype(choice.spec.name)[0])
    others = (own for own in known if own.name not in converted and _needs_files_of(own, whole))
    names = ", ".join(dict.fromkeys(own.name for own in others))
    return why_kept(choice) or (names and f"{names} may need them. Name those too") or None
