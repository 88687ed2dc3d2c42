"""Runs tests on another system's Python: `python -m tests.emulated arm` or `windows`."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.accuracy import exact_logprobs
from engines.loading.model import prepare_model
from engines.memory import Memory
from server.config.load import load_config
from tests.emulated.guests import CONVERTED, EXACT, FOLDER, GUESTS, ROOT
from tests.emulated.test_server import TOKENS_A_TEXT
from tests.live import SMOL


def run(guest, arguments):
    """Its lines are marked, since guests run side by side. Wine can write only to a pipe."""
    command = [*guest.python, "-m", "pytest", "-o", "addopts=", "-p", "no:cacheprovider"]
    with subprocess.Popen(
        [*command, *guest.tests, *arguments], cwd=ROOT, env=guest.environment, errors="replace",
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ) as process:  # fmt: skip
        for line in process.stdout:
            print(f"{guest.name}: {line}", end="", flush=True)
    return process.returncode


def main():
    parser = argparse.ArgumentParser(description="Further arguments go to pytest.")
    parser.add_argument("system", choices=GUESTS)
    parsed, arguments = parser.parse_known_args()
    FOLDER.mkdir(exist_ok=True)
    guests = GUESTS[parsed.system]()
    # An emulator would take an hour for the first, and minutes for the second.
    [spec] = load_config([SMOL], {"cache_dir": str(CONVERTED)}).models
    if not EXACT.exists():
        np.save(EXACT, exact_logprobs(spec, TOKENS_A_TEXT))
    prepare_model(spec, Memory())
    with ThreadPoolExecutor() as pool:
        sys.exit(any(list(pool.map(lambda guest: run(guest, arguments), guests))))


if __name__ == "__main__":
    main()
