"""The limits of Linux's cgroups."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# By cgroup version: the controller's name, its files, and the prefix of memory.stat's keys.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def container_room(root: Path = Path("/")) -> Iterator[int]:
    """The bytes left under each cgroup limit that applies to this process."""
    for controller, folder in _cgroups(root):
        if controller in _CGROUP_FILES:
            with suppress(OSError, ValueError):  # Hidden from us, or its limit is "max".
                yield _room_in(folder, *_CGROUP_FILES[controller])


def container_cores(root: Path = Path("/")) -> Iterator[float]:
    """Each cgroup quota of processor time that applies to this process, in cores."""
    for controller, folder in _cgroups(root):
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controller else ["cpu.max"]
        with suppress(OSError, ValueError):  # Another controller's, or its limit is "max".
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                yield quota / period


def _cgroups(root: Path) -> Iterator[tuple[str, Path]]:
    with suppress(FileNotFoundError):  # Not Linux.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            for ancestor in (own, *own.parents):
                yield controller, root / "sys/fs/cgroup" / controller / ancestor


def _room_in(folder: Path, limit: str, usage: str, prefix: str) -> int:
    stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    cached = sum(int(stats.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))
    return int((folder / limit).read_text()) - int((folder / usage).read_text()) + cached
