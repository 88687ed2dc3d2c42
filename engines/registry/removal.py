"""Deletes what was stored for a model, without the network."""

import shutil
from pathlib import Path

from huggingface_hub import scan_cache_dir
from huggingface_hub.errors import CacheNotFound

from engines.files import hub
from engines.files.sources import ADD_ONE, in_ollama, split_hub_name
from engines.gguf.pick import has_gguf, pick
from engines.onnx.export.layout import export_files
from engines.options import ModelSpec
from engines.weights.store import ENGINES, conversions_of


def delete_files(spec: ModelSpec, dtype: str | None) -> int:
    """All of them, or only those that one dtype alone uses. Returns the bytes freed."""
    origin = spec.source if isinstance(spec.source, str) else str(spec.source.resolve())
    folders = (conversions_of(spec.cache_dir, e, origin, spec.revision) for e in ENGINES)
    if dtype:  # With any adapter.
        folders = (own for f in folders for own in (f / dtype, *f.glob(f"{dtype}+*/")))
    freed = sum(map(_delete_folder, folders))
    if isinstance(spec.source, str) and not in_ollama(spec.source):
        freed += _delete_download(spec.source, spec.revision or "main", dtype)
    return freed


def _delete_folder(folder: Path) -> int:
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    if folder.is_dir():
        shutil.rmtree(folder)
    return size


def _delete_download(source: str, revision: str, dtype: str | None) -> int:
    repo_id, quantization = split_hub_name(source)
    try:
        cache = scan_cache_dir()
    except CacheNotFound:
        return 0
    snapshots = (
        snapshot
        for repo in cache.repos
        if (repo.repo_type, repo.repo_id) == ("model", repo_id)
        for snapshot in repo.revisions
        if revision in snapshot.refs or snapshot.commit_hash.startswith(revision)
    )
    if not (snapshot := next(snapshots, None)):
        return 0
    files = {str(f.file_path.relative_to(snapshot.snapshot_path)): f for f in snapshot.files}
    if dtype:
        deletion = cache.delete_files(*(files[name] for name in export_files(files, dtype)))
    elif quantization or "config.json" not in files:  # Its other quantizations stay.
        sizes = hub.file_sizes(repo_id, snapshot.commit_hash)
        own = pick(sizes, quantization, ADD_ONE) if has_gguf(sizes) else files
        deletion = cache.delete_files(*(files[name] for name in own if name in files))
    else:
        deletion = cache.delete_revisions(snapshot.commit_hash)
    deletion.execute()
    return deletion.expected_freed_size
