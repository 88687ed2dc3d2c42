"""What this machine has: cores, memory and GPUs."""

import ctypes
import gc
import mmap
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_M_ARENA_MAX = -8
# By cgroup version: the controller's name, its files, and the prefix of memory.stat's keys.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def default_threads() -> int:
    """One for each physical core that we may use: a second on the same core only slows both."""
    cores = psutil.cpu_count(logical=False) or 1
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        cores = min(cores, len(process.cpu_affinity()))
    # Rounded down: a thread that the quota pauses holds up all the others.
    return max(1, int(min([cores, *container_cores()])))


def available_memory() -> int:
    """Bytes that we can still take, within any container's limit. File cache counts as free."""
    available = min([int(psutil.virtual_memory().available), *container_room()])
    # Except for the files that we have mapped: those are weights in use.
    return max(0, available - int(getattr(psutil.Process().memory_info(), "shared", 0)))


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


def reserve_memory(size: int) -> mmap.mmap:
    """Zeros that take no memory until a page is written."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0))
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        # A huge page would commit 2 MB of every head's cache for its first token.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def use_one_heap() -> None:
    """Call it before threads start. glibc gives each its own, and never returns all of those."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    gc.collect()
    trim_heap()


def trim_heap() -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):  # glibc keeps freed memory until it is asked.
        libc.malloc_trim(0)


def has_nvidia_gpu() -> bool:
    """Asks the driver, since importing torch to ask costs seconds and memory."""
    if not (tool := shutil.which("nvidia-smi")):
        return False
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run([tool, "-L"], capture_output=True, timeout=10).stdout[:3] == b"GPU"
    return False
