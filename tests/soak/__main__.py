"""Sends the real server requests of every kind, checks each reply, and looks for leaks.

python -m tests.soak
"""

import argparse
import os
import re
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.live import started
from tests.soak import models, state
from tests.soak.case import KINDS, Shared
from tests.soak.client import Client
from tests.soak.config import CACHES, ConfigFile
from tests.soak.load import Load

_ENVIRONMENT = {
    **dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"], "1"),
    "OLLAMA_MODELS": os.devnull,
}


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.soak", description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", default="", help="only those that match this regex")
    return parser.parse_args()


@contextmanager
def serving():
    for variable in [name for name in os.environ if name.startswith("TOKENMILL_")]:
        del os.environ[variable]
    with tempfile.TemporaryDirectory(prefix="soak-", ignore_cleanup_errors=True) as temporary:
        models.save_all(folder := Path(temporary))
        config, env = ConfigFile(folder), _ENVIRONMENT | {"HF_HOME": str(folder / "hub")}
        with started("--config", config.path, cache_dir=folder / "cache", env=env) as server:
            port = int(server.wait_for(r"listening on \S+:(\d+)")[1])
            try:
                yield server, Shared(Client(port), config)
            except ConnectionError:
                sys.exit(f"The server is gone. Its log ends:\n{server.log[-4000:]}")


def run_tenths(load, client, pid, arguments):
    """Gives the usage at rest after each."""
    before, began = client.sent, time.monotonic()
    for tenth in range(1, 11):
        load.run_until(before + arguments.requests * tenth // 10, arguments.clients)
        load.come_to_rest()
        load.wait_for_idle_threads()
        usage = state.settled_usage_of(pid) if tenth in (1, 10) else state.usage_of(pid)
        faults = sum(map(len, load.faults.values()))
        cache = state.Metrics(client).by("cache_bytes").total() / 1e6
        progress = f"{client.sent - before:7} requests {time.monotonic() - began:5.0f} s"
        print(f"{progress}: {usage}; KV cache {cache:.1f} MB; {faults} faults", flush=True)
        yield usage


def main():
    arguments = parse_arguments()
    names = [name for name in KINDS if re.search(arguments.kinds, name)]
    with serving() as (server, shared):
        load, client = Load(shared, names, arguments.seed), shared.client
        load.run_alone()
        caches = ", ".join(f"{name}: {size}" for name, size in CACHES.items())
        print(f"{len(names)} kinds have run alone, in {client.sent} requests.")
        print(f"The caches are small, to fill in a full run's first tenth ({caches}).", flush=True)
        first, *_, last = run_tenths(load, client, server.process.pid, arguments)
        metrics = state.Metrics(client)
        faults = [f"{name}, {len(own)} times: {own[0]}" for name, own in load.faults.items()]
        faults += [*metrics.failures(), *state.faults_in_log(server.log), *state.drift(first, last)]
        faults += [] if arguments.kinds else state.never_asked(metrics, client)
    median, slow, worst = np.percentile(load.health_seconds or [np.nan], [50, 99, 100]) * 1e3
    print(f"Outcomes, with the probes: {dict(metrics.by('requests_total', 'outcome'))}")
    print(f"/health: median {median:.0f} ms, 99th percentile {slow:.0f} ms, worst {worst:.0f} ms")
    for name in ("megabytes", "threads", "descriptors"):
        before, after = getattr(first, name), getattr(last, name)
        print(f"{name.capitalize()}: {before:.0f} to {after:.0f}, {after / before - 1:+.1%}")
    print("\n".join(f"FAULT: {fault}" for fault in faults) or "The soak has passed.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
