"""Servers take turns on the same requests. Each ratio is the first server's figure over another's.

python -m benchmarks.race ours=http://127.0.0.1:8000 peer=http://127.0.0.1:8080
"""

import argparse
from collections import defaultdict
from random import Random, getrandbits
from statistics import median

from benchmarks.client import Client
from benchmarks.neighbours import NEIGHBOURS, beside, steal_meter
from benchmarks.workloads import WORKLOADS
from server.config.schema import DEFAULT_MODEL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--beside", choices=NEIGHBOURS, default="nothing")
    arguments = parser.parse_args()
    named = (server.partition("=") for server in arguments.servers)
    clients = {name: Client(url, arguments.model) for name, _, url in named}
    for client in clients.values():
        client.ask("Hello.", max_tokens=4)
    print(" " * 22 + "".join(f"{name:>10}{'':8}" for name in clients))
    for workload in arguments.only:
        found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        stolen = steal_meter()
        with beside(arguments.beside):
            for seed in (getrandbits(64) for _ in range(arguments.rounds)):
                for name, client in clients.items():
                    for figure, value in WORKLOADS[workload](client, Random(seed)).items():
                        found[figure][name].append(value)
        for figure, by_server in found.items():
            medians = list(map(median, by_server.values()))
            cells = (f"{value:10.1f} ({medians[0] / value:5.2f})" for value in medians)
            print(f"{figure:22}{''.join(cells)}  {stolen()}", flush=True)


if __name__ == "__main__":
    main()
