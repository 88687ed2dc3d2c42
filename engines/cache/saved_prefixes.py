"""Moves a model's prefixes between memory and the disk, on threads of their own.

A block's file is named by a digest of all that decides its bytes: the model, the owner, and every
token up to its page's end. So a stale file is never looked for.
"""

import hashlib
import logging
import os
import re
import time
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from engines.cache.budget import CacheBudget
from engines.cache.pages import CacheBlock, Kind, Page, PagedKVCache, needed
from engines.cache.prefixes import Node, Prefixes
from engines.cache.slots import Lineage, Text
from engines.options import PrefixFolder
from engines.system.private_files import SEAL_BYTES, read_sealed, write_sealed
from engines.types import PAGE_TOKENS

_OURS = re.compile(r"[0-9a-f]{64}-")
_TALLY = "bytes"
_DISK_BLOCK = 4096
_SHARE_AFTER_SHRINKING = 0.95
_LOCK_SECONDS = 20

logger = logging.getLogger("tokenmill")

_FORMAT_VERSION = 1
_LEAST_PAGES = 4


class PrefixFiles:
    """The folder of saved blocks, shared by all models and servers. The least recently used go."""

    def __init__(self, settings: PrefixFolder) -> None:
        self.folder, self.limit = settings.path / "prefixes", settings.size

    def has(self, name: str) -> bool:
        return os.path.isfile(self.folder / name)  # noqa: PTH113  Path's may raise.

    def read(self, name: str, into: NDArray[np.uint8]) -> bool:
        """False for a file that is not sound, which it removes."""
        content = read_sealed(self.folder / name)
        if content is None or len(content) != len(into):
            self.remove(name)
            return False
        into[:] = np.frombuffer(content, np.uint8)
        return True

    def remove(self, name: str) -> None:
        with suppress(OSError):
            (self.folder / name).unlink()

    def keep(self, blocks: Sequence[tuple[str, NDArray[np.uint8]]]) -> None:
        """One text's, from its start and as far as they fit. Its end will be the first to go."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        sizes = np.cumsum([_size_of(block) for _, block in blocks])
        count = int((sizes <= self.limit).sum())
        kept, now = dict(blocks[:count]), time.time_ns()
        with FileLock(self.folder / "lock", _LOCK_SECONDS, mode=0o600):
            missing = {name for name in kept if not self.has(name)}
            self._make_room(kept, missing)
            for index, (name, block) in enumerate(kept.items()):
                if name in missing:
                    write_sealed(self.folder / name, block.data)
                with suppress(FileNotFoundError):  # A reader has found it damaged.
                    os.utime(self.folder / name, ns=(now - 1000 * index,) * 2)

    def _make_room(self, kept: Mapping[str, NDArray[np.uint8]], missing: set[str]) -> None:
        """A tally spares most saves a look at every file. It is never too low."""
        tally = read_sealed(self.folder / _TALLY)
        total = int(tally or self.limit + 1) + sum(_size_of(kept[name]) for name in missing)
        if total > self.limit:
            total, others = sum(map(_size_of, kept.values())), []
            for file in os.scandir(self.folder):
                if _OURS.match(file.name) and file.name not in kept:
                    with suppress(FileNotFoundError):
                        others.append((-file.stat().st_mtime_ns, file.stat().st_size, file.name))
            room = int(self.limit * _SHARE_AFTER_SHRINKING) - total
            for _, size, name in sorted(others):
                if (room := room - _on_disk(size)) < 0:
                    (self.folder / name).unlink(missing_ok=True)
                else:
                    total += _on_disk(size)
        write_sealed(self.folder / _TALLY, b"%d" % total)


def _size_of(block: NDArray[np.uint8]) -> int:
    return _on_disk(len(block) + SEAL_BYTES)


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK


class SavedPrefixes:
    def __init__(
        self, files: PrefixFiles, cache: PagedKVCache, prefixes: Prefixes, budget: CacheBudget
    ) -> None:
        self._files, self._cache, self._prefixes, self._budget = files, cache, prefixes, budget
        self._reader, self._writer = (ThreadPoolExecutor(1, "prefixes") for _ in range(2))
        self._has_warned = False
        if files.limit < (least := cache.layout.bytes_for(_LEAST_PAGES * PAGE_TOKENS)):
            logger.warning(
                "prefix_cache_size holds no prefix. Raise it above %d MB.", least / 1e6 + 1
            )
        self._writer.submit(self._write, Lineage(), [], [])  # Tries the folder, and trims it.

    def save(self, lineage: Lineage, path: Sequence[Node], places: Collection[int]) -> None:
        """A text's whole pages, with what it takes to go on from those places."""
        if len(path) < _LEAST_PAGES:
            return
        ends = {min(place // PAGE_TOKENS, len(path)) for place in places}
        wanted = {block for end in ends if end >= _LEAST_PAGES for block in self._needed(end)}
        # Weakly: behind a slow disk, a queue must not hold what the budget has freed.
        blocks = [
            (number, kind, weakref.ref(block))
            for number, node in enumerate(path)
            for kind, block in node.blocks.items()
            if (number, kind) in wanted
        ]
        self._writer.submit(self._write, lineage, [node.tokens for node in path], blocks)

    def load(self, text: Text) -> Future[None] | None:
        """Begins to, if the disk has more of it than the memory."""
        text = text._replace(tokens=tuple(text.tokens))
        return self._reader.submit(self._read, text) if self._pages_to_load(text) else None

    def close(self) -> None:
        """Once all is written."""
        self._reader.shutdown(cancel_futures=True)
        self._writer.shutdown()

    def _write(
        self,
        lineage: Lineage,
        pages: list[tuple[int, ...]],
        blocks: list[tuple[int, Kind, weakref.ref[CacheBlock]]],
    ) -> None:
        digests = self._digests(lineage, pages)
        alive = [(f"{digests[n]}-{kind}", own.bytes) for n, kind, ref in blocks if (own := ref())]
        try:
            self._files.keep(alive)
        except OSError as error:
            if not self._has_warned:
                remedy = "Set prefix_cache_dir to a writable folder with room."
                logger.warning("Prefixes cannot be saved (%s). %s", error, remedy)
            self._has_warned = True

    def _read(self, text: Text) -> None:
        """It looks again, since a load before it may have brought the same prefix."""
        pages = _whole_pages(text)[: self._pages_to_load(text)]
        kinds = defaultdict[int, list[Kind]](list)
        for number, kind in self._needed(len(pages)):
            kinds[number].append(kind)
        path: list[Node] = []
        digests = self._digests(text.lineage, pages)
        with self._budget.lock:
            root, held = self._prefixes.roots[text.lineage], self._in_memory(text, len(pages))
        try:
            for number, digest in enumerate(digests):
                if not self._fill(held[number], digest, kinds[number]):
                    logger.warning("A saved prefix is damaged or gone, and is computed again")
                    for later in digests[number:]:  # They may be too, and are then saved anew.
                        self._files.remove(f"{later}-{None}")
                    break
                with self._budget.lock:  # Page by page, so that what is idle gives way in time.
                    path.append(
                        self._prefixes.add(path[-1] if path else root, pages[number], held[number])
                    )
                    self._prefixes.pin(path[-1:])
                    for kind in filter(None, kinds[number]):
                        self._prefixes.make_lasting(path[-1], kind, None)
                    self._budget.evict()
        except Exception:
            logger.exception("A saved prefix could not be loaded")
        finally:
            with self._budget.lock:
                self._prefixes.unpin(path)
                self._budget.evict()

    def _fill(self, page: Page, digest: str, kinds: Sequence[Kind]) -> bool:
        """Whether later pages can follow it."""
        for kind in (kind for kind in kinds if kind not in page):
            block = self._cache.new_block(kind)
            if self._files.read(f"{digest}-{kind}", block.bytes):
                page[kind] = block
        return None in page or None not in kinds

    def _pages_to_load(self, text: Text) -> int:
        """The most that it can go on from with the disk's help, or 0 if that is no gain."""
        pages = _whole_pages(text)
        with self._budget.lock:
            held = self._in_memory(text, len(pages))
        digests = self._digests(text.lineage, pages)

        def is_saved(number: int, kind: Kind) -> bool:
            return kind in held[number] or self._files.has(f"{digests[number]}-{kind}")

        gaps = (n for n, kind in self._needed(len(pages)) if kind is None and not is_saved(n, kind))
        for end in range(next(gaps, len(pages)), _LEAST_PAGES - 1, -1):
            if all(is_saved(*block) for block in self._forgotten(end)):
                return end * any(kind not in held[n] for n, kind in self._needed(end))
        return 0

    def _in_memory(self, text: Text, pages: int) -> list[Page]:
        known, nodes = self._prefixes.find(text.tokens, pages * PAGE_TOKENS, text.lineage)
        whole = known // PAGE_TOKENS
        return [dict(nodes[number].blocks) if number < whole else {} for number in range(pages)]

    def _needed(self, pages: int) -> list[tuple[int, Kind]]:
        """The blocks that it takes to go on from the end of that many."""
        kept = range(pages) if self._cache.keeps_every_page else ()
        return [*((number, None) for number in kept), *self._forgotten(pages)]

    def _forgotten(self, pages: int) -> Iterator[tuple[int, Kind]]:
        for kind in self._cache.forgotten_kinds:
            yield from ((number, kind) for number in needed(kind, pages * PAGE_TOKENS))

    def _digests(self, lineage: Lineage, pages: Sequence[tuple[int, ...]]) -> list[str]:
        digest = hashlib.sha256(repr((_FORMAT_VERSION, self._cache.identity, lineage)).encode())
        digests = []
        for tokens in pages:
            digest.update(np.array(tokens, "<i8").data)
            digests.append(digest.hexdigest())
        return digests


def _whole_pages(text: Text) -> list[tuple[int, ...]]:
    ends = range(PAGE_TOKENS, text.most_reused + 1, PAGE_TOKENS)
    return [tuple(text.tokens[end - PAGE_TOKENS : end]) for end in ends]
