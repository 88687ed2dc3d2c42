"""How many threads are worth running."""

import ctypes
import os
import struct
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from engines.system.containers import container_cores
from engines.system.processor import sysctl

_LEAST_SHARE_OF_THE_FASTEST = 0.6  # Arm's middle cores have more, and its little ones less.


def default_threads() -> int:
    """One for each fast core that we may use: a second on the same core only slows both."""
    if sys.platform == "darwin":
        allowed = list(range(os.cpu_count() or 1))
    else:
        allowed = psutil.Process().cpu_affinity()
    cores = min(psutil.cpu_count(logical=False) or len(allowed), len(allowed))
    if 3 * (fast := _fast_cores(allowed)) >= cores:  # Else the slow ones have most of the power.
        cores = fast
    # Rounded down: a thread that the quota pauses holds up all the others.
    return max(1, int(min([cores, *container_cores()])))


def _fast_cores(allowed: Collection[int]) -> int:
    """0 if the system does not say."""
    if sys.platform == "win32":
        records, size = ctypes.create_string_buffer(2**16), ctypes.c_ulong(2**16)
        read, of_cores = ctypes.WinDLL("kernel32").GetLogicalProcessorInformationEx, 0
        has_read = read(of_cores, records, ctypes.byref(size))
        return fast_cores_of_windows(records.raw[: size.value] if has_read else b"", allowed)
    if sys.platform == "darwin":
        return int.from_bytes(sysctl("hw.perflevel0.physicalcpu"), sys.byteorder)
    return fast_cores_of_linux(allowed)


def fast_cores_of_linux(allowed: Collection[int], devices: Path = Path("/sys/devices")) -> int:
    def read(cpu: int, name: str) -> str:
        return (devices / f"system/cpu/cpu{cpu}" / name).read_text()

    with suppress(OSError, ValueError):  # Only Intel's hybrids have it.
        allowed = {*allowed} & {*listed((devices / "cpu_core/cpus").read_text())} or allowed
    with suppress(OSError, ValueError):
        capacities = {cpu: int(read(cpu, "cpu_capacity")) for cpu in allowed}
        least = _LEAST_SHARE_OF_THE_FASTEST * max(capacities.values())
        allowed = [cpu for cpu in allowed if capacities[cpu] >= least]
    with suppress(OSError):
        return len({read(cpu, "topology/thread_siblings_list") for cpu in allowed})
    return 0


def listed(ranges: str) -> Iterator[int]:
    """From Linux's spelling, such as 0-3,8. It may be empty."""
    for first, _, last in (own.partition("-") for own in ranges.replace(",", " ").split()):
        yield from range(int(first), int(last or first) + 1)


def fast_cores_of_windows(records: bytes, allowed: Collection[int]) -> int:
    """From each core's SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX. The fastest class is highest."""
    classes, at, wanted = [], 0, sum(1 << cpu for cpu in allowed)
    while at < len(records):
        size, efficiency_class, mask = struct.unpack_from("<4xIxB22xQ", records, at)
        classes += [efficiency_class] * bool(mask & wanted)
        at += size
    return classes.count(max(classes, default=0))
