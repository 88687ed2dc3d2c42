"""/api/delete, for a pulled model or a variant."""

import logging
from dataclasses import replace

from engines.errors import RequestError
from engines.files import pulled
from engines.loading.sources import is_hub_name, plain_name
from engines.options import ModelSpec
from engines.registry.background import in_background
from engines.registry.catalog import LATEST
from engines.registry.registry import Registry
from server import storage
from server.apis.ollama.models import OneModel
from server.apis.ollama.pulls import SUCCESS, held_off, on_the_hub
from server.config.specs import Config
from server.config.variants import Variant, variants_in
from server.core.context import RequestContext
from server.core.validation import Json

logger = logging.getLogger("tokenmill")


async def delete_model(request: RequestContext, asked: OneModel) -> Json:
    config, name = request.config, asked.model.removesuffix(LATEST)
    if variant := config.variants().get(name):  # By no looser name.
        await _remove_variant(request, variant)
        return SUCCESS
    if config.has_entry(name):
        raise _listed(config.spec(name))
    spec = on_the_hub(request, asked.model)
    if spec.base_name:
        message = f"To delete the variant {spec.name}, spell its name so."
        raise RequestError("model_not_found", message, "model")
    listed = [*config.settings.models, *(model.name for model in config.models)]
    if config.has_entry(spec.name) or any(storage.covers(spec, name) for name in listed):
        raise _listed(spec)
    with held_off(spec):
        await _remove(spec, config, request.registry)
    return SUCCESS


async def _remove_variant(request: RequestContext, variant: Variant) -> None:
    """Copying and then deleting is how Ollama renames, so it may be the last to need its files."""
    config, registry = request.config, request.registry
    served = registry.catalog.all().get(variant.name)
    if served and served.name in (own.name for own in config.models):
        raise _listed(served)
    others = [own for own in registry.catalog.all().values() if own.name != variant.name]
    is_last = served and all(own.source != served.source for own in others)
    frees_files = is_last and not config.has_entry(variant.base.name)
    if not (served and frees_files and is_hub_name(served.source)):
        return variants_in(config.data_dir).forget(variant.name)
    with held_off(base := replace(served, name=variant.base.name)):
        await registry.unload(variant.name)
        variants_in(config.data_dir).forget(variant.name)
        return await _delete_files(config, [base], others)


def _listed(spec: ModelSpec) -> RequestError:
    message = f"{spec.name} is in the server's config or on its command line. Remove it there."
    return RequestError("model_listed", message, "model")


async def _remove(spec: ModelSpec, config: Config, registry: Registry) -> None:
    doomed = [m for m in config.pulled_models() if storage.covers(spec, m.name)]
    if not any(is_hub_name(m.source) for m in doomed):
        raise RequestError("model_not_found", f"{spec.name} has not been pulled.", "model")
    # Until none is loaded: a request may load one again while another is being unloaded.
    while loaded := [
        name
        for name, entry in registry.entries().items()
        if storage.covers(spec, name) and entry.state != "unloaded"
    ]:
        await registry.unload(loaded[0])
    for model in doomed:  # No request can name it from here on.
        pulled.pulled_in(config.cache_dir).forget(model.name)
    spec = next((m for m in doomed if plain_name(m.name) == plain_name(spec.name)), spec)
    in_use = [entry.spec for entry in registry.entries().values()]
    revisions = dict.fromkeys(model.revision for model in doomed)  # A variant may have its own.
    await _delete_files(config, [replace(spec, revision=own) for own in revisions], in_use)


async def _delete_files(config: Config, specs: list[ModelSpec], in_use: list[ModelSpec]) -> None:
    removals = await in_background(lambda: list(storage.remove(config, specs, in_use)))
    if any(removal.spared_bytes for removal in removals):
        logger.info(
            "Kept the download of %s, since another program may use it. "
            "`tokenmill rm --yes` deletes it.",
            specs[0].name,
        )
