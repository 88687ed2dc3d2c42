"""Deletes downloads and conversions. A folder of the operator's own is never touched."""

from engines.files import pulled
from engines.loading.failures import explained
from engines.loading.sizing import megabytes
from engines.options import ModelSpec, split_variant
from engines.registry.removal import delete_files
from server.config.problems import ConfigError
from server.config.specs import Config


def run(config: Config) -> None:
    records = {spec.name: spec for spec in config.pulled_models()}
    doomed = [records.get(spec.name, spec) for spec in config.models]
    others = [
        spec
        for spec in (*map(config.spec, config.settings.models), *records.values())
        if not any(_covers(gone, spec.name) for gone in doomed)
    ]
    emptied = []
    for spec in doomed:
        forgotten = [name for name in records if _covers(spec, name)]
        sharing = [*{o.name: o for o in others if _needs_files_of(o, spec)}]
        with explained(spec.name, "remove"):
            freed = 0 if sharing else delete_files(spec, split_variant(spec.name)[1])
            for name in forgotten:
                pulled.forget(config.cache_dir, name)
        if sharing:
            print(
                f"Kept the files of {spec.name} for {', '.join(sharing)}. Name those too to delete."
            )
        elif freed or forgotten or spec.source in emptied:
            emptied.append(spec.source)
            print(f"Removed {spec.name}, which frees {megabytes(freed)} MB.")
        else:
            raise ConfigError(f"Nothing is stored for {spec.name}. See `tokenmill models`.")
        if config.has_entry(spec.name) and not sharing:
            print(f"{config.file} still lists it, so it is prepared again when it is next used.")


def _covers(spec: ModelSpec, name: str) -> bool:
    return spec.name in (name, split_variant(name)[0])


def _needs_files_of(other: ModelSpec, spec: ModelSpec) -> bool:
    same_files = (other.source, other.revision) == (spec.source, spec.revision)
    is_draft = bool(other.draft and _needs_files_of(other.draft, spec))
    return is_draft or (same_files and split_variant(spec.name)[1] in (None, other.dtype))
