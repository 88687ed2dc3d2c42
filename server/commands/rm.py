"""Deletes downloads and conversions. A folder of the operator's own is never touched."""

import sys
from dataclasses import replace

from engines.errors import RequestError
from engines.loading.sizing import megabytes
from engines.loading.sources import in_ollama, plain_name
from engines.options import ModelSpec, split_dtype
from engines.registry.catalog import LATEST
from server.client.remote import if_running
from server.config.problems import ConfigError
from server.config.specs import Config
from server.config.variants import variants_in
from server.storage import covers, remove


def run(config: Config, yes: bool) -> None:
    if not (config := replace(config, named=_without_variants(config))).named:
        return
    _unload(config)
    emptied, absent = [], []
    for removal in remove(config, config.models, consent=lambda *asked: yes or _ask(*asked)):
        spec, sharing = removal.spec, ", ".join(removal.kept_for)
        if sharing and removal.was_pulled and not config.has_entry(spec.name):
            print(f"Removed {spec.name}. Kept the files for {sharing}. Name those too to delete.")
        elif sharing:
            print(f"Kept the files of {spec.name} for {sharing}. Name those too to delete.")
        elif removal.freed_bytes or removal.was_pulled or spec.source in emptied:
            emptied.append(spec.source)
            print(f"Removed {spec.name}, which frees {megabytes(removal.freed_bytes)} MB.")
            if isinstance(spec.source, str) and in_ollama(spec.source):
                print("Ollama's store still has it. `ollama rm` deletes it there.")
        elif not removal.spared_bytes:
            absent.append(spec.name)
            continue
        if removal.spared_bytes:
            print(
                f"Kept {megabytes(removal.spared_bytes)} MB of {spec.name} in the Hugging Face "
                "cache, since another program may use them. To delete those too, give --yes."
            )
        if any(map(config.has_entry, (spec.name, plain_name(spec.name)))) and not sharing:
            print(f"{config.file} still lists it, so it is prepared again when it is next used.")
    if absent:
        hint = "" if split_dtype(absent[0])[1] else config.nearest_to(absent[0])
        raise ConfigError(f"Nothing is stored for {', '.join(absent)}.{hint} See `tokenmill list`.")


def _without_variants(config: Config) -> list[str]:
    """Removes those that are named. They have no files of their own."""
    variants, others = config.variants(), []
    for name in config.named:
        if variant := variants.get(name.removesuffix(LATEST)):
            variants_in(config.data_dir).forget(variant.name)
            print(f"Removed {variant.name}, which was a variant of {variant.base.name}.")
        else:
            others.append(name)
    return others


def _ask(spec: ModelSpec, size: int) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    question = (
        f"Another program may have downloaded {spec.name}, and may still use it. "
        f"Delete its {megabytes(size)} MB from the Hugging Face cache? [y/N] "
    )
    print(question, end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _unload(config: Config) -> None:
    """A server would go on answering from the deleted files, and keep their space."""
    with if_running(config) as server:
        if not server:
            return
        try:
            for name in (model["id"] for model in server.resident()):
                if any(covers(spec, name) for spec in config.models):
                    server.post("/v1/models/unload", {"model": name})
                    print(f"Unloaded {name} from the server at {server.url}.")
        except RequestError as error:
            if error.code != "invalid_api_key":
                raise ConfigError(f"Nothing was removed, since a server has it: {error}") from error
            print(f"The server at {server.url} needs --api-key. It keeps whatever it has loaded.")
