import pytest

from engines.system.machine import container_cores, container_room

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


@pytest.mark.parametrize(("files", "room"), [(VERSION_1, [400]), (VERSION_2, [400]), ({}, [])])
def test_a_containers_limits_are_seen_and_its_file_cache_counts_as_free(tmp_path, files, room):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(container_room(tmp_path)) == room
    assert list(container_cores(tmp_path)) == [1.5] * len(room)
