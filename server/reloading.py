"""Keeps a running server in step with its config file, and with what is pulled or created."""

import asyncio
import logging
from collections.abc import Awaitable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from engines.errors import EngineError, NoSuchSourceError
from engines.files.pulled import Pulled, pulled_in
from engines.options import ModelSpec
from engines.registry.registry import Registry
from server.config.load import file_stamps, read_again
from server.config.problems import ConfigError
from server.config.schema import DEFAULT_MODEL
from server.config.specs import Config
from server.core.service import Service

logger = logging.getLogger("tokenmill")

# A file must stay the same for that long: half of one may be valid, and lack its keys.
_LOOK_SECONDS = 0.4
# How long a check may hold up an edit. One that replaces a working model is worth more.
_SECONDS_FOR_NEW, _SECONDS_FOR_CHANGED = 1, 20
_FIXED = (
    *("host", "port", "log_format", "shutdown_time", "max_stall_time"),
    *("max_memory", "kv_cache_memory", "cache_dir", "data_dir"),
)
_NOT_APPLIED = "The last edit of the config was not applied. The server's log says why."
_KEYS = ("api_keys", "admin_keys")


class Reloader:
    def __init__(self, service: Service) -> None:
        """Make it as soon as the config is read."""
        self.service = service
        """The one for new requests."""
        self._read = self._written = service.config
        """The last that could be read, and the last that was taken. Both as they are written."""
        self._stamps = file_stamps(service.config)
        self._pulled = pulled_in(service.config.cache_dir).stamp()
        self._has_kept_default = False
        self._preloads: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        seen = self._stamps
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                try:
                    self._keep_default()
                    before, seen = seen, file_stamps(self._read)
                    if before == seen != self._stamps:
                        self._stamps = seen
                        await self._reload()
                    await self._follow_pulls()
                except Exception:
                    logger.exception("The settings cannot be kept up to date")
        finally:
            for preload in self._preloads:
                preload.cancel()

    async def _follow_pulls(self) -> None:
        registry, stamp = self.service.registry, pulled_in(self.service.config.cache_dir).stamp()
        if stamp != self._pulled:
            self._pulled = stamp
            await registry.find_outdated()
        registry.settle()

    def _keep_default(self) -> None:
        """Once in use, it counts as pulled, so that a first entry does not take it away."""
        config, registry = self.service.config, self.service.registry
        if self._has_kept_default or config.named or config.settings.models:
            return
        if registry.entry(DEFAULT_MODEL).state != "unloaded":
            self._has_kept_default, records = True, pulled_in(config.cache_dir)
            if all(record.name != DEFAULT_MODEL for record in records):
                records.write(DEFAULT_MODEL, Pulled(name=DEFAULT_MODEL, source=DEFAULT_MODEL))

    async def _reload(self) -> None:
        old = self.service
        try:
            self._read = written = await asyncio.to_thread(read_again, self._written)
            if self._written.from_file and not written.from_file:  # As a failed save leaves it.
                raise ConfigError(f"{written.file} is empty. For the defaults, write `version: 1`.")
            stamps = file_stamps(written)  # It may name other templates.
            self._stamps = {path: self._stamps.get(path, own) for path, own in stamps.items()}
            config, fixed = _within_reach(written, old.config)
            registry = old.registry.with_catalog(config.catalog())
            registry.check_names()
            await asyncio.gather(*_checks(registry, old.registry))
        except (ConfigError, EngineError) as error:
            logger.warning("The config was not applied, and the old settings stay. %s", error)
            old.notices["edit"] = _NOT_APPLIED
            return
        self.service = replace(old, config=config, registry=registry)
        if old.metrics:
            old.metrics.follow(registry)
        registry.settle()
        news = " ".join(_news(old, self.service)) or "Nothing has changed."
        logger.info("Read %s again. %s", config.file, news)
        old.notices.clear()
        if fixed:
            old.notices["restart"] = (
                f"Restart the server to apply the change of {', '.join(fixed)}."
            )
            logger.warning("%s", old.notices["restart"])
        if beaten := _overridden(self._written, written):
            logger.warning("A flag or a variable overrides the change of %s.", ", ".join(beaten))
        self._written = written
        self._preload(registry, old.registry.catalog.listed)

    def _preload(self, registry: Registry, before: Collection[ModelSpec]) -> None:
        async def preload(name: str) -> None:
            with suppress(EngineError):  # The load logs it.
                async for _ in registry.load(name):
                    pass

        known = {spec.load_key for spec in before if spec.preload}
        for spec in registry.catalog.listed:
            if spec.preload and spec.load_key not in known:
                self._preloads.add(task := asyncio.create_task(preload(spec.name)))
                task.add_done_callback(self._preloads.discard)


def _within_reach(new: Config, old: Config) -> tuple[Config, list[str]]:
    """With the old values of what needs a restart, and their names."""
    changed = [key for key in _FIXED if getattr(new.settings, key) != getattr(old.settings, key)]
    # A slip in an editor must not open a server that is running.
    opened = [key for key in _KEYS if getattr(old.settings, key) and not getattr(new.settings, key)]
    kept = {key: getattr(old.settings, key) for key in (*changed, *opened)}
    settings = new.settings.model_copy(update=kept)
    config = replace(new, settings=settings, cache_dir=old.cache_dir, data_dir=old.data_dir)
    return config, [*changed, *(f"{key} to none" for key in opened)]


def _checks(registry: Registry, old: Registry) -> Iterator[Awaitable[None]]:
    """Of the listed models that would load in a new way."""
    known = {spec.load_key for spec in old.catalog.all().values()}
    for spec in {spec.load_key: spec for spec in registry.catalog.listed}.values():
        if spec.load_key not in known:
            yield _check(registry, spec, was_served=old.serves(spec.name))


async def _check(registry: Registry, spec: ModelSpec, *, was_served: bool) -> None:
    """As at the start, a new model spoils the whole only if its source is mistyped."""
    try:
        async with asyncio.timeout(_SECONDS_FOR_CHANGED if was_served else _SECONDS_FOR_NEW):
            await registry.plan(registry.entry(spec.name))
            if spec.chat_template or spec.tokenizer_file or spec.tokenizer_settings:
                await registry.text(spec.name)
    except TimeoutError:
        pass
    except EngineError as error:
        if isinstance(error, NoSuchSourceError):
            raise ConfigError(f"{error} Its source is {spec.source}.") from error
        if was_served:
            raise
        logger.warning("%s", error)


def _news(old: Service, new: Service) -> Iterator[str]:
    before, now = (own.registry.catalog.all() for own in (old, new))
    kept = [name for name in now if name in before and name == now[name].name]
    changed = [name for name in kept if not before[name].answers_as(now[name])]
    reloaded = [name for name in changed if before[name].load_key != now[name].load_key]
    settings = [key for key, own in new.config.settings if own != getattr(old.config.settings, key)]
    kinds = {
        "Changed": [key for key in settings if key != "models"],
        "Now served": [name for name in now if name not in before],
        "No longer served": [name for name in before if name not in now],
        "With new settings": [name for name in changed if name not in reloaded],
        "To be loaded anew": reloaded,
    }
    return (f"{what}: {', '.join(names)}." for what, names in kinds.items() if names)


def _overridden(old: Config, new: Config) -> list[str]:
    def written(config: Config, key: str) -> object:
        entries = config.settings.models.items()
        own = {name: entry.stated()[key] for name, entry in entries if key in entry.stated()}
        return config.from_file.get(key), own

    return [key for key in new.overrides if written(old, key) != written(new, key)]
