"""Runs tests on another system's Python: `python -m tests.emulated arm` or `windows`."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.accuracy import exact_logprobs
from server.config.load import load_config
from tests.emulated.guests import EXACT, FOLDER, GUESTS, ROOT
from tests.emulated.test_server import TOKENS_A_TEXT
from tests.live import SMOL


def run(guest, arguments):
    """Each has a log of its own, since they run side by side."""
    log = FOLDER / f"{guest.name}.log"
    print(f"{guest.name}: its output goes to {log.relative_to(ROOT)}", flush=True)
    command = [*guest.python, "-m", "pytest", "-o", "addopts=", "-p", "no:cacheprovider"]
    with log.open("w") as file:
        status = subprocess.call(
            [*command, *(arguments or guest.tests)],
            cwd=ROOT, env=guest.environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file,
        )  # fmt: skip
    print(f"{guest.name}:\n{log.read_text('utf-8', 'replace')}", flush=True)
    return status


def main():
    parser = argparse.ArgumentParser(description="Further arguments replace those for pytest.")
    parser.add_argument("system", choices=GUESTS)
    parsed, arguments = parser.parse_known_args()
    FOLDER.mkdir(exist_ok=True)
    guests = GUESTS[parsed.system]()
    if not EXACT.exists():  # An emulator would take an hour.
        np.save(EXACT, exact_logprobs(load_config([SMOL]).models[0], TOKENS_A_TEXT))
    with ThreadPoolExecutor() as pool:
        sys.exit(any(list(pool.map(lambda guest: run(guest, arguments), guests))))


if __name__ == "__main__":
    main()
