"""The folder of saved blocks, which all models and servers share. The least recently used go."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from engines.options import PrefixFolder
from engines.system.private_files import SEAL_BYTES, read_sealed, write_sealed

_OURS = re.compile(r"[0-9a-f]{64}-")
_TALLY = "bytes"
_DISK_BLOCK = 4096
_SHARE_AFTER_SHRINKING = 0.95
_LOCK_SECONDS = 20


class PrefixFiles:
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
