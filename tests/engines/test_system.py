import ctypes
import mmap
import os
import platform
import re
import struct
import sys
import threading
import time
from pathlib import Path, PureWindowsPath

import psutil
import pytest

from engines.system import cores, files, numa, threads
from engines.system.buffers import PAGE_BYTES, Reserved, Slabs, mapped
from engines.system.containers import container_cores, container_room
from tests.live import wait_until

VERSION_1 = {
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "150000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/docker/hidden\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "900\n",
    "sys/fs/cgroup/memory/memory.stat": "total_active_file 200\ntotal_inactive_file 100\n",
}
VERSION_2 = {
    "sys/fs/cgroup/pod/app/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pod/cpu.max": "150000 100000\n",
    "proc/self/cgroup": "0::/pod/app\n",
    "sys/fs/cgroup/pod/app/memory.max": "max\n",
    "sys/fs/cgroup/pod/app/memory.current": "10\n",
    "sys/fs/cgroup/pod/app/memory.stat": "anon 10\n",
    "sys/fs/cgroup/pod/memory.max": "1000\n",
    "sys/fs/cgroup/pod/memory.current": "900\n",
    "sys/fs/cgroup/pod/memory.stat": "anon 600\nactive_file 200\ninactive_file 100\n",
}


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(("texts", "room"), [(VERSION_1, [400]), (VERSION_2, [400]), ({}, [])])
def test_a_containers_limits_are_seen_and_its_file_cache_counts_as_free(tmp_path, texts, room):
    write(tmp_path, texts)
    assert list(container_room(tmp_path)) == room
    assert list(container_cores(tmp_path)) == [1.5] * len(room)


def by_cpu(name, values):
    return {f"system/cpu/cpu{cpu}/{name}": f"{value}\n" for cpu, value in enumerate(values)}


SIBLINGS = "topology/thread_siblings_list"
INTEL = by_cpu(SIBLINGS, ["0-1", "0-1", "2-3", "2-3", 4, 5, 6, 7]) | {"cpu_core/cpus": "0-2,3\n"}
ARM = by_cpu(SIBLINGS, range(8)) | by_cpu("cpu_capacity", [300] * 4 + [850] * 3 + [1024])


@pytest.mark.parametrize(
    ("texts", "allowed", "count"),
    [
        (INTEL, range(8), 2),
        (INTEL, [0, 1], 1),
        (INTEL, [4, 5, 6], 3),
        (ARM, range(8), 4),
        (ARM, [0, 1, 2], 3),
        ({}, range(8), 0),
    ],
)
def test_linux_counts_the_fast_cores_among_those_allowed(tmp_path, texts, allowed, count):
    write(tmp_path, texts)
    assert cores.fast_cores_of_linux(allowed, tmp_path) == count


@pytest.mark.parametrize(("allowed", "count"), [(range(7), 2), ([4, 5, 6], 3), ([0, 1, 4], 1)])
def test_windows_does_too(allowed, count):
    kinds = [(1, 0b11), (1, 0b1100), (0, 16), (0, 32), (0, 64)]
    records = b"".join(struct.pack("<IIBB20xHQ8x", 0, 48, 0, own, 1, mask) for own, mask in kinds)
    assert cores.fast_cores_of_windows(records, allowed) == count


@pytest.mark.parametrize(
    ("fast", "physical", "threads"), [(0, None, 12), (0, 6, 6), (4, 8, 4), (2, 10, 10)]
)
def test_threads_on_twelve_logical_cores(monkeypatch, fast, physical, threads):
    monkeypatch.setattr(cores, "_fast_cores", lambda _: fast)
    monkeypatch.setattr(cores, "container_cores", list)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: physical)
    monkeypatch.setattr("os.cpu_count", lambda: 12)
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: range(12), raising=False)
    assert cores.default_threads() == threads


@pytest.mark.skipif(sys.platform == "darwin", reason="it clears pages only when it needs them")
def test_only_whole_pages_are_given_back_and_they_can_be_written_again():
    memory = Reserved(4 * PAGE_BYTES)
    memory.bytes[:] = 1
    memory.release(5, 3 * PAGE_BYTES + 5)
    memory.bytes[PAGE_BYTES] = 1
    assert memory.bytes.reshape(4, -1).sum(axis=1).tolist() == [PAGE_BYTES, 1, 0, PAGE_BYTES]


def test_a_slabs_pieces_are_apart_and_each_gives_its_memory_back_with_its_last_view():
    slabs, process = Slabs(size := 3 * 2**20 + 100), psutil.Process()
    pieces = [slabs.piece(is_filled_at_once=bool(n % 2)) for n in range(40)]
    for number, piece in enumerate(pieces):
        assert len(piece) == size and not piece.any()
        piece[:] = number
    before, kept = process.memory_info().rss, [piece[1:] for piece in pieces[::4]]
    del pieces, piece
    assert before - process.memory_info().rss > 27 * size
    assert [(view.min(), view.max()) for view in kept] == [(n, n) for n in range(0, 40, 4)]


def test_a_file_that_is_being_read_can_be_deleted(tmp_path):
    (path := tmp_path / "table").write_bytes(b"a\r\n\x1a")
    with files.open_shared(path) as file:
        path.unlink()
        assert file.readall() == b"a\r\n\x1a"
    with pytest.raises(FileNotFoundError):
        files.open_shared(path)


@pytest.mark.parametrize(
    ("path", "expected"),
    [("C:/a/b", r"\\?\C:\a\b"), (r"\\nas\a\b", r"\\?\UNC\nas\a\b"), (r"\\?\C:\a", r"\\?\C:\a")],
)
def test_long_paths_of_windows(path, expected):
    assert files.extended(PureWindowsPath(path)) == expected


def test_numa_nodes_count_if_they_have_memory_and_a_cpu_of_ours(tmp_path):
    cpus = {"node0": "0-3,16-19", "node1": "4-7", "node2": "8-11", "node3": "12-15", "node4": ""}
    write(tmp_path / "system/node", {f"{n}/cpulist": f"{own}\n" for n, own in cpus.items()})
    assert numa.nodes_of(range(20), tmp_path) == {}
    write(tmp_path, {"system/node/has_memory": "0,2-4\n"})
    assert numa.nodes_of([1, 5, 9, 17], tmp_path) == {0: {1, 17}, 2: {9}}


@pytest.fixture
def two_nodes(tmp_path):
    """The kernel leaves out one that it does not have."""
    if sys.platform != "linux" or not Path("/proc/self/numa_maps").exists():
        pytest.skip("this system has no NUMA")
    cpus = {f"node{n}/cpulist": str(min(os.sched_getaffinity(0))) for n in (0, 1)}
    write(tmp_path / "system/node", cpus | {"has_memory": "0-1"})
    return tmp_path


def placement(memory):
    """Its policy, and how many of its pages exist."""
    place = map(ctypes.c_long, (memory.ctypes.data, len(memory)))
    ctypes.CDLL(None).mprotect(*place, mmap.PROT_READ)  # That parts it from the mappings beside it.
    lines = Path("/proc/self/numa_maps").read_text().splitlines()
    [line] = (line for line in lines if line.startswith(f"{memory.ctypes.data:x} "))
    return line.split()[1].partition(":")[0], sum(map(int, re.findall(r" N\d+=(\d+)", line)))


def test_weights_are_interleaved_over_numa_nodes(two_nodes):
    if not numa._system_call(numa._SYSTEM_CALLS[platform.machine()][1], 0, 0, 0, 0, 0):
        pytest.skip("this container or emulator has no memory policies")
    numa.spread(memory := mapped(10**7), two_nodes)
    assert placement(memory) == ("interleave", 0)


def test_where_that_is_forbidden_each_node_touches_its_share(two_nodes, monkeypatch):
    monkeypatch.setattr(numa, "_system_call", lambda *_: False)
    allowed = os.sched_getaffinity(0)
    numa.spread(memory := mapped(2500 * PAGE_BYTES), two_nodes)
    assert placement(memory) == ("default", 2500)
    assert os.sched_getaffinity(0) == allowed


def test_shared_threads_end_only_when_idle_and_come_back(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    monkeypatch.setattr(threads, "trim_heap", (trimmed := threading.Event()).set)
    pool, meeting = threads.SharedThreads(3, "burst"), threading.Barrier(4)

    def alive():
        return sum(thread.name.startswith("burst") for thread in threading.enumerate())

    for _ in range(2):
        waiting = [pool.submit(meeting.wait, 10) for _ in range(3)]
        time.sleep(0.05)
        queued = pool.submit(alive)  # A new pool would run it at once, on a fourth thread.
        meeting.wait(10)
        assert queued.result() <= 3 and all(own.exception() is None for own in waiting)
        wait_until(lambda: not alive(), seconds=10)
    assert trimmed.wait(10)
