"""Moves a model in the Hugging Face cache on to the latest commit of its revision."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from engines.errors import FetchError
from engines.files import hub, receipts
from engines.files.download import download
from engines.files.progress import Report
from engines.loading.choice import choose
from engines.loading.disk import check_disk_space
from engines.loading.sources import in_ollama, split_hub_name
from engines.loading.text import load_text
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

    def __str__(self) -> str:
        if self.failure:
            return f"Could not look for a newer revision of {self.repo}: {self.failure}."
        if self.new == self.old:
            return f"{self.repo} is up to date."
        return f"Updated {self.repo} from {self.old[:7]} to {self.new[:7]}."


def update(spec: ModelSpec, memory: Memory, report: Report) -> Iterator[Update]:
    """For each of its sources that is here already.

    A branch moves only when all is downloaded, so the model works offline however this ends.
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
        if source == spec.source:
            _fetch_model(replace(spec, revision=commit), memory, report)
        _carry_over(repo, with_room(old), commit, changed, report)
        yield Update(repo, old.name, hub.snapshot(repo, revision, is_update=True).name)


def _fetch_model(spec: ModelSpec, memory: Memory, report: Report) -> None:
    """Raises if it would not run."""
    choice = choose(spec, memory, is_pull=True)
    files, plan = choice.files, choice.sizing.plan
    if choice.has_text:
        load_text(files, spec, choice.sizing.context, plan.sees)
    check_disk_space(files, plan)
    files.fetch(plan.files, report)


def _carry_over(repo: str, old: Path, commit: str, changed: set[str], report: Report) -> None:
    """Its other quantizations move with the branch. A file that is the same is only linked."""
    new = with_room(hub.snapshot(repo, commit))
    for name in hub.file_sizes(repo, commit):
        is_wanted = (old / name).is_file() and (name not in changed or receipts.is_ours(old, name))
        if is_wanted and not (new / name).is_file():
            download(repo, new, name, report)
