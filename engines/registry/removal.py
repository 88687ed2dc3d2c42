"""Deletes what was stored for a model, without the network."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from huggingface_hub import CachedFileInfo, CachedRevisionInfo, HFCacheInfo, scan_cache_dir
from huggingface_hub.errors import CacheNotFound

from engines.errors import EngineError
from engines.files import hub
from engines.files.sources import gguf_in_hub, hub_identity, in_ollama, split_hub_name
from engines.gguf import ollama
from engines.gguf.pick import unneeded_projectors
from engines.onnx.export.layout import export_files
from engines.options import ModelSpec
from engines.system.files import delete_folder
from engines.weights.store import ENGINES, conversions_of


def delete_files(spec: ModelSpec, dtype: str | None) -> int:
    """All of them, or only those that one dtype alone uses. Returns the bytes freed."""
    if isinstance(source := spec.source, Path):
        return _delete_conversions(spec, str(source.resolve()), dtype)
    freed = _delete_conversions(spec, str(ollama.full_name(source)), dtype)
    if in_ollama(source):
        return freed
    repo, quantization = split_hub_name(source)
    if not (found := _snapshot(repo, spec.revision or "main")):
        return freed + (0 if quantization else _delete_conversions(spec, repo, dtype))
    cache, snapshot = found
    files, gguf = _files_of(snapshot), gguf_in_hub(_sizes_of(repo, snapshot), quantization)
    if dtype or gguf:  # Its other quantizations stay.
        own = export_files(files, dtype) if dtype else files.keys() & gguf.keys()
        if gguf and not dtype:
            own = {*own, *unneeded_projectors(files.keys() - own)}
        deletion = cache.delete_files(*(files[name] for name in own))
    else:
        deletion = cache.delete_revisions(snapshot.commit_hash)
    freed += _delete_conversions(spec, hub_identity(repo, gguf), dtype)
    deletion.execute()
    return freed + deletion.expected_freed_size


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
        gguf = gguf_in_hub(sizes, own)
        return not gguf or not gguf.keys().isdisjoint(gguf_in_hub(sizes, other))
    return False


def _files_of(snapshot: CachedRevisionInfo) -> dict[str, CachedFileInfo]:
    return {f.file_path.relative_to(snapshot.snapshot_path).as_posix(): f for f in snapshot.files}


def _sizes_of(repo: str, snapshot: CachedRevisionInfo) -> Mapping[str, int]:
    return hub.file_sizes(repo, snapshot.commit_hash) or dict.fromkeys(_files_of(snapshot), 0)


def _delete_conversions(spec: ModelSpec, origin: str, dtype: str | None) -> int:
    folders = [conversions_of(spec.cache_dir, engine, origin, spec.revision) for engine in ENGINES]
    if dtype:  # With any adapter.
        folders = [own for f in folders for own in (f / dtype, *f.glob(f"{dtype}+*/"))]
    return sum(map(_delete_folder, folders))


def _delete_folder(folder: Path) -> int:
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if folder.is_dir():
        delete_folder(folder)
    return size


def _snapshot(repo_id: str, revision: str) -> tuple[HFCacheInfo, CachedRevisionInfo] | None:
    with suppress(CacheNotFound):
        cache = scan_cache_dir()
        for repo in (r for r in cache.repos if (r.repo_type, r.repo_id) == ("model", repo_id)):
            for snapshot in repo.revisions:
                if revision in snapshot.refs or snapshot.commit_hash.startswith(revision):
                    # A duplicated repository has the same commits, and must keep its own files.
                    return replace(cache, repos=frozenset({repo})), snapshot
    return None
