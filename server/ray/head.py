"""Ray's head node, whose `data_dir` is the cluster's."""

import asyncio
import os
import tempfile
from pathlib import Path

import ray

_HEAD = "node:__internal_head__"
ON_THE_HEAD = {"num_cpus": 0, "resources": {_HEAD: 0.001}}


async def shares_with_head(folder: Path) -> bool:
    """By a file made here and looked for there: a copy of the folder would have any other mark."""
    here = ray.get_runtime_context().get_node_id()
    nodes = await asyncio.to_thread(ray.nodes)
    if any(node["NodeID"] == here and _HEAD in node["Resources"] for node in nodes):
        return True
    try:
        await asyncio.to_thread(folder.mkdir, 0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix="probe-") as probe:
            look = ray.remote(**ON_THE_HEAD)(lambda path: os.access(path, os.F_OK))
            return bool(await look.remote(probe.name))
    except OSError:
        return False
