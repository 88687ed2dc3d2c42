"""Moves a model in the Hugging Face cache on to the latest commit of its revision."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from engines.errors import FetchError, UnsupportedModelError
from engines.files import hub, receipts
from engines.files.download import download
from engines.files.progress import Report
from engines.loading.choice import choose
from engines.loading.model import prepare_model
from engines.loading.sources import in_ollama, split_hub_name
from engines.memory import Memory
from engines.options import ModelSpec
from engines.system.files import with_room

# Most commits change only these, and are not worth a new conversion.
_FOR_READERS = re.compile(r"(?i)(^|/)(\.|licen[cs]e|notice)|\.(md|pdf|png|jpe?g|gif|svg|webp|mp4)$")


@dataclass(frozen=True)
class Update:
    repo: str
    old: str
    new: str
    """The same commit as `old`, where it is up to date or could not be checked."""
    failure: FetchError | None = None
    keeps_old: bool = False
    """Where nothing has tried the new weights yet."""

    def __str__(self) -> str:
        if self.failure:
            return f"Could not look for a newer revision of {self.repo}: {self.failure}."
        if self.new == self.old:
            return f"{self.repo} is up to date."
        kept = f" To go back, set its revision to {self.old}, whose files stay." * self.keeps_old
        return f"Updated {self.repo} from {self.old[:7]} to {self.new[:7]}.{kept}"


def update(spec: ModelSpec, memory: Memory, report: Report) -> Iterator[Update]:
    """For each of its sources that is here already.

    A branch moves only when all is converted, so the model works offline however this ends.
    """
    sources = [(spec.source, spec.revision), (spec.adapter, None)]
    sources += [(spec.draft.source, spec.draft.revision)] if spec.draft else []
    for source, revision in sources:
        if not isinstance(source, str) or in_ollama(source):
            continue
        repo = split_hub_name(source)[0]
        old = hub.cached_snapshot(repo, revision)
        if not old or (revision and old.name.startswith(revision)):
            continue
        try:
            commit, blobs = hub.latest(repo, revision, old)
        except FetchError as error:
            yield Update(repo, old.name, old.name, error)
            continue
        known = hub.blob_ids(repo, old.name)
        changed = {name for name in {*blobs, *known} if blobs.get(name) != known.get(name)}
        if commit == old.name or all(map(_FOR_READERS.search, changed)):
            yield Update(repo, old.name, old.name)
            continue
        is_its_own = source == spec.source
        engine = _engine_for(spec, commit, memory) if is_its_own else None
        _carry_over(repo, with_room(old), commit, changed, report)
        is_tried = bool(engine and _prepare(replace(spec, commit=commit), engine, memory, report))
        new = hub.snapshot(repo, revision, is_update=True).name
        yield Update(repo, old.name, new, keeps_old=is_its_own and not is_tried)


def _engine_for(spec: ModelSpec, commit: str, memory: Memory) -> str:
    """Raises before any long download, if none would take it."""
    return choose(replace(spec, commit=commit), memory, is_pull=True).engine


def _prepare(spec: ModelSpec, engine: str, memory: Memory, report: Report) -> bool:
    """Whether that has read all of its weights."""
    choice, _ = prepare_model(spec, memory, report, is_pull=True)
    if choice.engine != engine:  # The next one may not have looked at the weights at all.
        raise UnsupportedModelError(f"its commit {str(spec.commit)[:7]} is faulty. {choice.reason}")
    return bool(choice.sizing.plan.conversion)


def _carry_over(repo: str, old: Path, commit: str, changed: set[str], report: Report) -> None:
    """Its other quantizations move with the branch. A file that is the same is only linked."""
    new = with_room(hub.snapshot(repo, commit))
    for name in hub.file_sizes(repo, commit):
        is_wanted = (old / name).is_file() and (name not in changed or receipts.is_ours(old, name))
        # A conversion is of one commit, so a discarded file is needed once more.
        is_wanted |= receipts.outline_path(old, name).is_file()
        if is_wanted and not (new / name).is_file():
            download(repo, new, name, report)
