"""From settings and a model's name to what the engine is told about that model."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from engines.errors import NoSuchSourceError
from engines.files import hub, pulled
from engines.loading.sources import in_ollama
from engines.memory import Memory
from engines.names import did_you_mean, meant_by
from engines.options import ModelSpec, PrefixFolder, split_dtype
from engines.registry.catalog import LATEST, Catalog
from engines.system.files import is_written_as_path
from engines.weights.store import ENGINES, conversions_of
from server.config.problems import ConfigError, check_backslashes
from server.config.schema import DEFAULT_MODEL, ModelEntry, ModelOptions, Settings
from server.config.variants import Changes, Variant, variants_in


@dataclass(frozen=True)
class Config:
    settings: Settings
    overrides: Mapping[str, Any]
    """From flags and the environment. They beat a model's entry."""
    file: Path | None
    cache_dir: Path
    data_dir: Path
    named: Sequence[str]
    """The models on the command line."""
    prefix_folder: PrefixFolder | None = None
    flags: Collection[str] = ()
    """The overrides that are not from the environment."""
    from_file: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def models(self) -> list[ModelSpec]:
        specs = map(self.spec, self.named or self.settings.models or [DEFAULT_MODEL])
        first, *others = {spec.name: spec for spec in specs}.values()
        preloads_first = self._options(self._entry(first.name)[1])["preload"] is not False
        return [replace(first, preload=preloads_first), *others]

    def catalog(self) -> Catalog:
        stores = pulled.pulled_in(self.cache_dir), variants_in(self.data_dir)
        read = lru_cache(1)(lambda *_stamps: (*self.pulled_models(), *self.created_models()))
        return Catalog(self.models, lambda: read(*(store.stamp() for store in stores)))

    def memory(self) -> Memory:
        return Memory(self.settings.max_memory, self.settings.kv_cache_memory)

    def pulled_models(self) -> list[ModelSpec]:
        return [self._as_pulled(record) for record in self._records()]

    def variants(self) -> dict[str, Variant]:
        """An entry wins a name that both have."""
        stored = sorted(variants_in(self.data_dir), key=lambda variant: variant.name)
        return {own.name: own for own in stored if not self.has_entry(own.name)}

    def created_models(self) -> list[ModelSpec]:
        return [self._as_created(own) for own in self.variants().values() if self._stands(own.base)]

    def known_models(self) -> list[ModelSpec]:
        """Entries, pulled ones and variants, whether or not they are served."""
        entries = map(self.spec, self.settings.models)
        return [*entries, *self.pulled_models(), *self.created_models()]

    def variant_of(self, spec: ModelSpec, name: str, changes: Changes) -> Variant:
        """`spec` is that of a served model."""
        bare, dtype = split_dtype(spec.name)
        if parent := self.variants().get(bare):
            base = parent.base
            if dtype:
                base = base.model_copy(update={"dtype": dtype})
            own = {"name": name, "base": base, "changes": changes.over(parent.changes)}
            return parent.model_copy(update=own)
        plain, keys = vars(self._exactly(spec.name)), ("revision", "engine", "dtype")
        remembered = {key: own for key in keys if (own := getattr(spec, key)) != plain[key]}
        remembered |= {"source": str(spec.source), "is_entry": self.has_entry(spec.name)}
        base = pulled.Pulled(name=spec.name, **remembered)
        return Variant(name=name, base=base, changes=changes)

    def as_served(self, name: str) -> ModelSpec:
        """With what its pull remembers, unless a flag or a variable says otherwise."""
        spec = self.spec(name)
        if self.defines(spec.name) or not (own := Catalog(self.pulled_models()).find(spec.name)):
            return spec
        stated = self.overrides.keys() & {"engine", "dtype"}
        return replace(own, **{key: getattr(spec, key) for key in stated})

    def hint_for(self, error: Exception) -> str:
        """The nearest known names, if the error is that a name without an entry names nothing."""
        name = error.model if isinstance(error, NoSuchSourceError) else None
        if not name or self.has_entry(name):
            return ""
        if (nearest := self.nearest_to(name)) or not re.fullmatch(r"[a-z][a-z0-9.-]*", name):
            return nearest
        return f" For Ollama's model of that name, run `ollama pull {name}` first."

    def nearest_to(self, name: str) -> str:
        """A sentence, after a space; or nothing."""
        return did_you_mean(name, [*self.names(), *hub.cached_repos()])

    def has_entry(self, name: str) -> bool:
        return self._entry(name)[0] is not None

    def defines(self, name: str) -> bool:
        """As an entry or as a variant."""
        return self.has_entry(name) or split_dtype(name)[0] in self.variants()

    def knows(self, name: str) -> bool:
        """Whether it is an entry, a folder, or spelled like a Hugging Face id with its owner."""
        source = self.spec(name := self._in_full(name)).source
        is_there = source.exists() if isinstance(source, Path) else source.count("/") == 1
        is_there = is_there or bool(isinstance(source, str) and in_ollama(source))
        return is_there or self.defines(name) or name in {m.name for m in self.pulled_models()}

    def spec(self, name: str) -> ModelSpec:
        """For a name that the operator typed: an entry, an alias, a Hugging Face id or a folder."""
        base, dtype = split_dtype(name := self._in_full(name))
        if not (variant := self.variants().get(base)):
            return self._exactly(name)
        if not self._stands(variant.base):
            problem = f"{base} was made from {variant.base.name}, which is no longer in the config."
            raise ConfigError(f"{problem} Put that back, or run `tokenmill rm {base}`.")
        return self._as_created(variant).with_dtype(dtype) if dtype else self._as_created(variant)

    def names(self) -> list[str]:
        """Those that it knows without the network."""
        entries = self.settings.models.items()
        listed = (name for key, entry in entries for name in (key, *entry.aliases))
        records = (record.name for record in self._records())
        return [*listed, *records, *self.variants(), DEFAULT_MODEL]

    def template_files(self) -> list[Path]:
        entries = *self.settings.models.values(), ModelEntry()  # The last is every other model's.
        own = (self._options(entry)["chat_template"] for entry in entries)
        return [path for written in own if (path := self._template_file(written))]

    def converted_repos(self) -> list[str]:
        """`serve`, `batch` and the library leave no record of a model but its conversion."""
        return [
            repo
            for repo in hub.cached_repos()
            if any(
                any(conversions_of(self.cache_dir, engine, repo, None).glob("*/manifest.json"))
                for engine in ENGINES
            )
        ]

    def _in_full(self, typed: str) -> str:
        """With its own letter case, and its owner."""
        if not typed.strip():
            raise ConfigError("The model's name is empty. Give one, such as owner/name.")
        base, dtype = split_dtype(typed)
        if self.defines(typed) or isinstance(_source(typed, Path()), Path):
            return typed
        if (untagged := base.removesuffix(LATEST)) in self.variants():
            return untagged + f"|{dtype}" * bool(dtype)
        if in_ollama(base):
            return typed
        meant = meant_by(base, self.names()) or meant_by(base, self.converted_repos())
        if len(meant) > 1 and base not in meant:
            raise ConfigError(f"{base} could be {' or '.join(meant)}. Name it in full.")
        return meant[0] + f"|{dtype}" * bool(dtype) if len(meant) == 1 else typed

    def _exactly(self, name: str) -> ModelSpec:
        spec, draft = self._spec(name, Path()), self._entry(name)[1].draft
        own = self._draft(name, draft) if draft else None
        return replace(spec, draft=own, prefix_folder=self.prefix_folder)

    def _draft(self, name: str, draft: str) -> ModelSpec:
        own, plain = self._spec(draft, self._folder), self._spec(split_dtype(name)[0], Path())
        if (own.source, own.dtype) == (plain.source, plain.dtype):
            raise ConfigError(f"{name} is its own draft. Name a smaller model as its draft.")
        is_bare = own.source == draft and "/" not in draft
        near = get_close_matches(draft, self.settings.models, 1, 0.8)
        if is_bare and near and not (self.has_entry(draft) or in_ollama(draft)):
            raise ConfigError(f"The draft of {name}, {draft}, is no entry. Did you mean {near[0]}?")
        return own

    def _spec(self, name: str, folder: Path) -> ModelSpec:
        """`folder` is where a path that is no entry's begins."""
        key, entry = self._entry(name)
        options = self._options(entry)
        del options["draft"]
        written = entry.source or key or name
        source = _source(written, self._folder if key else folder)
        if isinstance(source, Path) and entry.revision:
            raise ConfigError(
                f"{name} is on this machine, so it has no revisions. Remove its revision."
            )
        suffixes = (split_dtype(text)[1] for text in (name, key or "", written))
        dtype = next(filter(None, suffixes), options["dtype"])
        options |= {"source": source, "dtype": dtype, "preload": bool(options["preload"])}
        tokenizer = options.pop("tokenizer").stated()
        file = tokenizer.pop("file", None)
        options |= {
            "adapter": entry.adapter and _source(entry.adapter, self._folder),
            "mmproj": entry.mmproj and _source(entry.mmproj, self._folder),
            "tokenizer_file": file and _source(file, self._folder),
            "tokenizer_settings": tokenizer,
            "chat_template": self._template(options["chat_template"]),
        }
        spec = ModelSpec(key or name, cache_dir=self.cache_dir, **options)
        return spec if key is None or name in (key, *entry.aliases) else spec.with_dtype(dtype)

    @property
    def _folder(self) -> Path:
        """What the file's paths are relative to."""
        return self.file.parent if self.file else Path()

    def _template_file(self, written: str | None) -> Path | None:
        if written is None or "{{" in written or "{%" in written:
            return None
        folder = Path() if "chat_template" in self.overrides else self._folder
        return Path(_source(written, folder))

    def _template(self, written: str | None) -> str | None:
        if not (path := self._template_file(written)):
            return written
        remedy = "It must be Jinja, or the path of a .jinja file in UTF-8."
        if str(path).endswith(".json"):
            raise ConfigError(f"chat_template cannot be the JSON file {written}. {remedy}")
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"chat_template {written} cannot be read. {remedy}") from error

    def _as_pulled(self, record: pulled.Pulled) -> ModelSpec:
        spec = self._exactly(record.name)
        if self.has_entry(record.name):
            return spec
        source = Path(record.source) if Path(record.source).is_absolute() else record.source
        stated = record.model_dump(exclude={"source", "is_entry"}, exclude_none=True)
        return replace(spec, source=source, **stated)

    def _records(self) -> list[pulled.Pulled]:
        return list(filter(self._stands, pulled.records(self.cache_dir)))

    def _stands(self, record: pulled.Pulled) -> bool:
        return not record.is_entry or self.has_entry(record.name)

    def _as_created(self, variant: Variant) -> ModelSpec:
        base = self._as_pulled(variant.base)
        own = replace(base, name=variant.name, base_name=base.name, aliases=(), preload=False)
        return variant.changes.applied_to(replace(own, dtype=variant.base.dtype or own.dtype))

    def _entry(self, name: str) -> tuple[str | None, ModelEntry]:
        for wanted in (name, split_dtype(name)[0]):
            for key, entry in self.settings.models.items():
                if wanted in (key, *entry.aliases):
                    return key, entry
        return None, ModelEntry()

    def _options(self, entry: ModelEntry) -> dict[str, Any]:
        shared = {key: getattr(self.settings, key) for key in ModelOptions.model_fields}
        overrides = {key: value for key, value in self.overrides.items() if key in shared}
        options = dict(entry) | shared | entry.stated() | overrides
        options["sampling"] = entry.sampling.stated()
        options["embedding"] = entry.embedding.stated()
        return options


def _source(written: str, folder: Path) -> str | Path:
    check_backslashes(text := split_dtype(written)[0])
    path = folder / os.path.expanduser(text)  # noqa: PTH111  Path's raises for an unknown user.
    return path.absolute() if is_written_as_path(text) or path.exists() else text
