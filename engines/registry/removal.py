"""Deletes what was stored for a model, without the network."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import (
    CachedFileInfo,
    CachedRevisionInfo,
    HFCacheInfo,
    constants,
    scan_cache_dir,
)
from huggingface_hub.errors import CacheNotFound

from engines.errors import EngineError
from engines.files import hub, receipts
from engines.gguf import ollama
from engines.gguf.pick import unneeded_companions
from engines.loading.sources import hub_identity, in_ollama, picked_in_hub, split_hub_name
from engines.onnx.export.files import SUFFIXES, export_files
from engines.options import ModelSpec
from engines.system.files import delete_folder, with_room
from engines.weights.conversion import conversions_in
from engines.weights.store import ENGINES, conversions_of, partial_of

Consent = Callable[[ModelSpec, int], bool]
"""Whether so many bytes of a model's downloads may go, although another program may use them."""


@dataclass(frozen=True)
class Deleted:
    freed_bytes: int = 0
    spared_bytes: int = 0
    """Downloads that stay for want of consent."""


@dataclass(frozen=True)
class Stored:
    """What a snapshot holds for one name."""

    picked: dict[str, int]
    """Its quantization's files, or its voice's. Empty if it means all."""
    size: int
    is_discarded: bool

    @classmethod
    def of(cls, repo: str, snapshot: CachedRevisionInfo, tag: str | None) -> "Stored":
        here = {name: file.size_on_disk for name, file in _files_of(snapshot).items()}
        picked = picked_in_hub(listed := _sizes_of(repo, snapshot), tag)
        outlines = receipts.outlines(with_room(snapshot.snapshot_path), picked or listed)
        size = sum(here.get(name, 0) for name in picked or here) + sum(outlines.values())
        return cls(picked, size, bool(outlines.keys() - here))


def delete_files(spec: ModelSpec, dtype: str | None, consent: Consent) -> Deleted:
    """All of them, or only those that one dtype alone uses."""
    if isinstance(source := spec.source, Path):
        return Deleted(_delete_conversions(spec, str(source.resolve()), dtype))
    freed = _delete_conversions(spec, str(ollama.full_name(source)), dtype)
    if in_ollama(source):
        return Deleted(freed)
    repo, quantization = split_hub_name(source)
    if not (found := _snapshot(repo, spec.revision or "main")):
        return Deleted(freed + (0 if quantization else _delete_conversions(spec, repo, dtype)))
    cache, snapshot = found
    files, gguf = _files_of(snapshot), Stored.of(repo, snapshot, quantization).picked
    folder = with_room(snapshot.snapshot_path)
    outlined = receipts.outlines(folder, _sizes_of(repo, snapshot)).keys()
    if dtype or gguf:  # Its other quantizations stay.
        doomed = _only_for(dtype, folder, files) if dtype else files.keys() & gguf.keys()
        if gguf and not dtype:
            doomed |= {*unneeded_companions(files.keys() - doomed | outlined - gguf.keys())}
        deletion = cache.delete_files(*(files[name] for name in doomed))
    else:
        doomed, deletion = {*files}, cache.delete_revisions(snapshot.commit_hash)
    # All or none: a program that downloaded one of the files probably reads the others.
    is_ours = all(receipts.is_ours(folder, name) for name in doomed)
    size = sum(files[name].size_on_disk for name in doomed)
    may_go = is_ours or consent(spec, size)
    freed += _delete_conversions(spec, hub_identity(repo, gguf), dtype, _revisions_of(snapshot))
    if not may_go:
        return Deleted(freed, size)
    if not dtype:
        freed += receipts.delete_outlines(folder, gguf or outlined)
    deletion.execute()
    if not folder.exists():
        receipts.discard(folder)
    return Deleted(freed + deletion.expected_freed_size)


def delete_downloads(repo: str, commit: str, names: Collection[str]) -> int:
    """Returns the bytes that this frees."""
    found = _snapshot(repo, commit)
    assert found
    files = _files_of(found[1])
    (deletion := found[0].delete_files(*(files[name] for name in names))).execute()
    return deletion.expected_freed_size


def delete_commit(repo: str, commit: str) -> None:
    """If no branch or tag names it, and no other program downloaded any of it."""
    if not (found := _snapshot(repo, commit)) or found[1].refs:
        return
    folder = with_room(found[1].snapshot_path)
    if all(receipts.is_ours(folder, name) for name in _files_of(found[1])):
        found[0].delete_revisions(commit).execute()
        receipts.discard(folder)


def _only_for(dtype: str, folder: Path, names: Collection[str]) -> set[str]:
    """Two exports' graphs may name the same data."""
    others = (export_files(folder, names, other) for other in SUFFIXES if other != dtype)
    return {*export_files(folder, names, dtype)}.difference(*others)


def share_files(doomed: ModelSpec, source: str | Path, revision: str | None) -> bool:
    """Whether deleting all of one's files would take any of a source's, however it is spelled."""
    if isinstance(doomed.source, Path) or isinstance(source, Path):
        paths = [each.resolve() for each in (doomed.source, source) if isinstance(each, Path)]
        return len(paths) == 2 and paths[0] == paths[1]
    if (manifest := in_ollama(doomed.source)) or in_ollama(source):
        return manifest == in_ollama(source)
    (repo, own), (other_repo, other) = split_hub_name(doomed.source), split_hub_name(source)
    if repo != other_repo:
        return False
    revisions = doomed.revision or "main", revision or "main"
    found, other_found = (_snapshot(repo, each) for each in revisions)
    if not (found and other_found):
        return own == other and revisions[0] == revisions[1]
    if found[1].commit_hash != other_found[1].commit_hash:
        return False
    with suppress(EngineError):  # A quantization that it lacks has no files to keep.
        sizes = _sizes_of(repo, found[1])
        gguf = picked_in_hub(sizes, own)
        return not gguf or not gguf.keys().isdisjoint(picked_in_hub(sizes, other))
    return False


def _files_of(snapshot: CachedRevisionInfo) -> dict[str, CachedFileInfo]:
    return {f.file_path.relative_to(snapshot.snapshot_path).as_posix(): f for f in snapshot.files}


def _sizes_of(repo: str, snapshot: CachedRevisionInfo) -> Mapping[str, int]:
    return hub.file_sizes(repo, snapshot.commit_hash) or dict.fromkeys(_files_of(snapshot), 0)


def is_last_copy(spec: ModelSpec, dtype: str) -> bool:
    """Whether its download was discarded, and no other dtype has a conversion."""
    if isinstance(spec.source, Path) or in_ollama(spec.source):
        return False
    repo, quantization = split_hub_name(spec.source)
    if not (found := _snapshot(repo, spec.revision or "main")):
        return False
    stored = Stored.of(repo, found[1], quantization)
    folders = _conversion_folders(spec, hub_identity(repo, stored.picked), _revisions_of(found[1]))
    kept = (own.folder.name for folder in folders for own in conversions_in(folder))
    dtypes = {name.partition("+")[0] for name in kept}
    return stored.is_discarded and dtypes == {dtype}


def _revisions_of(snapshot: CachedRevisionInfo) -> set[str]:
    return {snapshot.commit_hash, *snapshot.refs}


def _conversion_folders(spec: ModelSpec, origin: str, same: Collection[str]) -> list[Path]:
    """They are filed under the revision as it was spelled."""
    revisions: set[str | None] = {spec.revision or "main", *same}
    if "main" in revisions:
        revisions.add(None)
    return [conversions_of(spec.cache_dir, e, origin, r) for e in ENGINES for r in revisions]


def _delete_conversions(
    spec: ModelSpec, origin: str, dtype: str | None, same_revisions: Collection[str] = ()
) -> int:
    folders = _conversion_folders(spec, origin, same_revisions)
    if dtype:  # With any adapter, and its drafter.
        folders = [
            own
            for f in folders
            for own in (f / dtype, partial_of(f / dtype), *f.glob(f"{dtype}+*/"))
        ]
    return sum(map(_delete_folder, folders))


def _delete_folder(folder: Path) -> int:
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if folder.is_dir():
        delete_folder(folder)
    return size


def _snapshot(repo_id: str, revision: str) -> tuple[HFCacheInfo, CachedRevisionInfo] | None:
    with suppress(CacheNotFound):
        cache = scan_cache_dir(constants.HF_HUB_CACHE)
        for repo in (r for r in cache.repos if (r.repo_type, r.repo_id) == ("model", repo_id)):
            for snapshot in repo.revisions:
                if revision in snapshot.refs or snapshot.commit_hash.startswith(revision):
                    # A duplicated repository has the same commits, and must keep its own files.
                    return replace(cache, repos=frozenset({repo})), snapshot
    return None
