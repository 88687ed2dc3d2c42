"""The folder of saved blocks, which all models and servers share. The least recently used go."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from engines.options import PrefixFolder
from engines.system.private_files import SEAL_BYTES, read_sealed, write_sealed

_OURS = re.compile(r"[0-9a-f]{64}-")
_DISK_BLOCK = 4096


class PrefixFiles:
    def __init__(self, settings: PrefixFolder) -> None:
        self.folder, self._limit = settings.path / "prefixes", settings.size

    def has(self, name: str) -> bool:
        return os.path.isfile(self.folder / name)  # noqa: PTH113  Path's may raise.

    def read(self, name: str, into: NDArray[np.uint8]) -> bool:
        """False for a file that is not sound, which it removes."""
        content = read_sealed(self.folder / name)
        if content is None or len(content) != len(into):
            with suppress(OSError):
                (self.folder / name).unlink()
            return False
        into[:] = np.frombuffer(content, np.uint8)
        return True

    def keep(self, blocks: Sequence[tuple[str, NDArray[np.uint8]]]) -> None:
        """One text's, from its start and as far as they fit. Its end will be the first to go."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        sizes = np.cumsum([_on_disk(len(block) + SEAL_BYTES) for _, block in blocks])
        if not (count := int((sizes <= self._limit).sum())):
            return
        kept, now = dict(blocks[:count]), time.time_ns()
        with FileLock(self.folder / "lock", mode=0o600):
            if missing := {name for name in kept if not self.has(name)}:
                self._shrink_others(set(kept), self._limit - int(sizes[count - 1]))
            for index, (name, block) in enumerate(kept.items()):
                if name in missing:
                    write_sealed(self.folder / name, block.data)
                with suppress(FileNotFoundError):  # A reader has found it damaged.
                    os.utime(self.folder / name, ns=(now - 1000 * index,) * 2)

    def _shrink_others(self, own: set[str], room: int) -> None:
        others = []
        for file in self.folder.iterdir():
            if _OURS.match(file.name) and file.name not in own:
                with suppress(FileNotFoundError):
                    others.append((file.stat(), file))
        for status, file in sorted(others, key=lambda other: -other[0].st_mtime_ns):
            if (room := room - _on_disk(status.st_size)) < 0:
                file.unlink(missing_ok=True)


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK
