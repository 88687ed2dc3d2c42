"""The models on this machine, the disk that each takes, and which are served."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from huggingface_hub import CachedRepoInfo, scan_cache_dir
from huggingface_hub.errors import CacheNotFound

from engines.errors import DamagedConversionError, EngineError, RequestError
from engines.gguf import ollama
from engines.loading.sizing import megabytes
from engines.loading.sources import hub_identity, in_ollama, locate, split_hub_name
from engines.options import ModelSpec, split_dtype
from engines.registry.catalog import Catalog
from engines.registry.removal import Stored
from engines.weights.conversion import Conversion
from engines.weights.store import ENGINES, conversions_of, partial_of
from server.client.remote import if_running
from server.config.specs import Config
from server.terminal.display import show_notices
from server.terminal.output import aside, print_table

_HEADINGS = ["NAME", "FROM", "FILES", "CONVERTED", "SERVED"]


def run(config: Config) -> None:
    repos: dict[str, CachedRepoInfo] = {}
    with suppress(CacheNotFound):
        repos = {r.repo_id: r for r in scan_cache_dir().repos if r.repo_type == "model"}
    known = config.known_models()
    rows = {spec.name: _cells(spec, repos) for spec in known}
    for name in config.variants():  # Also one whose entry is gone.
        rows.setdefault(name, ["-"] * 3)
    for repo in sorted({*config.converted_repos()} - {spec.source for spec in known}):
        rows.setdefault(repo, _cells(ModelSpec(repo, repo, config.cache_dir), repos))
    served, by_whom = _served(config)
    marks = {name: "yes" if served.find(name) else "no" for name in rows}
    print_table([_HEADINGS, *([name, *cells, marks[name]] for name, cells in rows.items())])
    if not rows:
        aside("There are none yet. Get one with `tokenmill run OWNER/NAME`.")
    elif "no" in marks.values():
        aside(f"SERVED is {by_whom}. To serve another, run `tokenmill pull NAME`.")


def _served(config: Config) -> tuple[Catalog, str]:
    with if_running(config) as server, suppress(RequestError):  # It may want another key.
        if server:
            show_notices(server)
            specs = [ModelSpec(model["id"], "", Path()) for model in server.models()]
            return Catalog(specs), f"by the server at {server.url}"
    return config.catalog(), "by `tokenmill serve`, once it runs"


def _cells(spec: ModelSpec, repos: Mapping[str, CachedRepoInfo]) -> list[str]:
    source = spec.source
    place = "path" if isinstance(source, Path) else "Ollama" if in_ollama(source) else "Hub"
    is_discarded = False
    try:
        if place == "Hub":
            origin, size, is_discarded = _downloaded(str(source), spec.revision, repos)
        elif isinstance(source, Path):
            origin, size = str(source.resolve()), _size([source, *source.glob("*")])
        else:
            origin, size = str(ollama.full_name(source)), sum(locate(source).sizes.values())
    except (EngineError, OSError):
        return [place, "-", "-"]
    converted = ", ".join(
        f"{folder.name} {megabytes(_size(folder.rglob('*')))} MB{_flaw_of(folder)}"
        for folder in _conversions(spec, origin)
    )
    files = f"{megabytes(size)} MB" if size else "-"
    return [place, files + " (weights discarded)" * is_discarded, converted or "-"]


def _downloaded(
    source: str, revision: str | None, repos: Mapping[str, CachedRepoInfo]
) -> tuple[str, int, bool]:
    """What its conversions are filed under, its bytes, and whether some were discarded."""
    (repo, quantization), wanted = split_hub_name(source), revision or "main"
    for snapshot in repos[repo].revisions if repo in repos else ():
        if wanted in snapshot.refs or snapshot.commit_hash.startswith(wanted):
            stored = Stored.of(repo, snapshot, quantization)
            return hub_identity(repo, stored.picked), stored.size, stored.is_discarded
    return repo, 0, False


def _conversions(spec: ModelSpec, origin: str) -> list[Path]:
    dtype = split_dtype(spec.name)[1]
    folders = (conversions_of(spec.cache_dir, engine, origin, spec.revision) for engine in ENGINES)
    found = (own for top in folders for own in sorted(top.glob("*/")) if own != partial_of(own))
    return [own for own in found if dtype in (None, own.name.partition("+")[0])]


def _flaw_of(folder: Path) -> str:
    try:
        Conversion.at(folder)
    except DamagedConversionError:
        return " (to be rebuilt)"
    return ""


def _size(files: Iterable[Path]) -> int:
    return sum(file.stat().st_size for file in files if file.is_file())
