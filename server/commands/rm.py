"""Deletes downloads and conversions. A folder of the operator's own is never touched."""

from engines.files.sources import plain_name
from engines.loading.sizing import megabytes
from server.config.problems import ConfigError
from server.config.specs import Config
from server.storage import remove


def run(config: Config) -> None:
    emptied = []
    for removal in remove(config, config.models):
        spec, sharing = removal.spec, ", ".join(removal.kept_for)
        if sharing:
            print(f"Kept the files of {spec.name} for {sharing}. Name those too to delete.")
        elif removal.freed_bytes or removal.was_pulled or spec.source in emptied:
            emptied.append(spec.source)
            print(f"Removed {spec.name}, which frees {megabytes(removal.freed_bytes)} MB.")
        else:
            raise ConfigError(f"Nothing is stored for {spec.name}. See `tokenmill models`.")
        if any(map(config.has_entry, (spec.name, plain_name(spec.name)))) and not sharing:
            print(f"{config.file} still lists it, so it is prepared again when it is next used.")
