"""The tokenizers of models that are not loaded."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engines.files.model_files import ModelFiles
from engines.gguf.files import GgufFiles
from engines.loading.choice import Choice, choose
from engines.loading.failures import explained
from engines.loading.sizing import wanted_context
from engines.loading.sources import in_ollama, locate, with_projector
from engines.loading.text import load_text
from engines.memory import Memory
from engines.options import ModelSpec
from engines.prompts.text import ModelText
from engines.registry.background import in_background
from engines.registry.entry import Entry, Instance
from tokenizers_ext.files import MERGES, NAMED_TEMPLATES, TOKENIZER_CODE

# A large vocabulary takes hundreds of megabytes.
_KEPT = 3
# Not all: a log or a download in the folder would make every request read the tokenizer again.
_TEXT_FILES = (
    *("*.json", "*.jinja", f"{NAMED_TEMPLATES}/*"),
    *("*.model*", "*.tiktoken", MERGES, TOKENIZER_CODE),
)

_Stamp = dict[Path, tuple[int, int, int]]


@dataclass(frozen=True)
class _Read:
    text: ModelText
    new_choice: Choice | None
    """If the model's config has changed since its plan."""
    files: ModelFiles
    stamp: _Stamp
    """From before the files were read."""

    def is_outdated(self) -> bool:
        return _stamp(self.files, self.text.spec) != self.stamp


class Texts:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._recent: dict[Instance, tuple[bool, asyncio.Task[_Read]]] = {}

    async def get(self, entry: Entry) -> ModelText:
        """As a load would find it now."""
        instance = entry.instance
        read = await asyncio.shield(reading := self._reading(entry))
        if await in_background(read.is_outdated):
            if reading in self._recent.get(instance, ()):  # Or another request has begun again.
                self.forget(instance)
            read = await asyncio.shield(self._reading(entry))
        if read.new_choice and entry.state == "unloaded":
            instance.choice = read.new_choice
        return read.text

    def forget(self, instance: Instance) -> None:
        self._recent.pop(instance, None)

    def _reading(self, entry: Entry) -> asyncio.Task[_Read]:
        saw, reading = self._recent.pop(entry.instance, (None, None))
        if not reading or saw != entry.sees or (reading.done() and reading.exception()):
            work = in_background(_read, entry.spec, entry.choice, self._memory)
            reading = asyncio.create_task(work)
        self._recent[entry.instance] = entry.sees, reading
        if len(self._recent) > _KEPT:
            self.forget(next(iter(self._recent)))
        return reading


def _read(spec: ModelSpec, choice: Choice | None, memory: Memory) -> _Read:
    with explained(spec.name):
        files = with_projector(locate(spec.source, spec.revision, spec.adapter), spec)
        if choice and files.repo and files == choice.files:
            files = choice.files  # A GGUF file's header may have come over the network.
        stamp = _stamp(files, spec)
        is_changed = choice and files.config.stated != choice.files.config.stated
        new_choice = choose(spec, memory) if is_changed else None
        if choice := new_choice or choice:
            text = load_text(files, spec, choice.sizing.context, choice.sizing.plan.sees)
        else:
            text = load_text(files, spec, wanted_context(spec, files.config.context))
        return _Read(text, new_choice, files, stamp)


def _stamp(files: ModelFiles, spec: ModelSpec) -> _Stamp:
    """Needs no network, and reads no file."""
    stamp = {}
    for path in _sources(files, spec):
        with suppress(OSError):
            if path.is_file():
                stat = path.stat()
                stamp[path] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return stamp


def _sources(files: ModelFiles, spec: ModelSpec) -> Iterator[Path]:
    """The files that a text may come from, and those that say which these are."""
    for own in filter(None, (files, files.adapter)):
        if isinstance(own, GgufFiles):  # Its folder may be anybody's.
            yield from (own.folder / name for name in own.sizes)
        else:
            yield from _files_in(own.folder)
        if own.repo:
            yield from (own.folder.parents[1] / "refs").rglob("*")
    if isinstance(spec.source, Path):
        yield from spec.source.glob("*.gguf")
    elif manifest := in_ollama(spec.source):
        yield manifest
    if tokenizer := spec.tokenizer_file:
        yield (path := files.folder / tokenizer)
        yield from _files_in(path if path.is_dir() else path.parent)


def _files_in(folder: Path) -> list[Path]:
    return [path for pattern in _TEXT_FILES for path in folder.glob(pattern)]
