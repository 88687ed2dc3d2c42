"""The image that the Dockerfile starts from, or a stand-in where no registry is in reach."""

import re
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

from tests.docker.drivers import output_of

ROOT = Path(__file__).parents[2]
BASE = re.search(r"^ARG BASE=(.+)", (ROOT / "Dockerfile").read_text(), re.M)[1]
_PACKAGES = "python3,python3-venv,python-is-python3,ca-certificates"
_WRAPPER = "FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin\n"


def base_options(driver):
    pull = subprocess.run([*driver.tool, "pull", BASE], capture_output=True, text=True)
    if pull.returncode == 0:
        return []
    problem = f"{BASE} cannot be pulled ({pull.stderr.splitlines()[-1]})"
    assert shutil.which("debootstrap"), f"{problem}, and a stand-in needs debootstrap and root."
    warnings.warn(f"Debian 13 with its own Python 3.13 stands in: {problem}.", stacklevel=1)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        output_of("debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "trixie", root)
        for unwanted in ("dev", "var/cache/apt"):
            shutil.rmtree(root / unwanted)
        Path(folder, "Dockerfile").write_text(_WRAPPER)
        return ["--build-arg", f"BASE={driver.build(folder)}"]
