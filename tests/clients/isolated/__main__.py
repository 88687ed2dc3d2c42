"""Runs these tests with an empty home, a clean environment and no network but loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub.constants import HF_HOME

from tests.clients.speech import VOICES, WHISPER
from tests.live import TOKENMILL

MODELS = [
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "sentence-transformers/all-MiniLM-L6-v2",
    WHISPER,
    VOICES,
]
CONVERTED = Path(".pytest_cache/d/converted").absolute()

pulling = os.environ | {"TOKENMILL_CACHE_DIR": str(CONVERTED)}
subprocess.run([TOKENMILL, "pull", *MODELS], env=pulling, check=True)
for record in CONVERTED.glob("pulled/*"):  # Else every test's server would list them.
    record.unlink()
with tempfile.TemporaryDirectory() as home:
    environment = {
        "HOME": home,
        "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin",
        "TESTED_COMMAND": TOKENMILL,
        "TESTED_HF_HOME": HF_HOME,
    }
    pytest = [sys.executable, "-m", "pytest", "--confcutdir", "tests/clients", "-o", "addopts="]
    pytest += ["-o", "testpaths=tests/clients/isolated"]  # Unless the arguments name a file.
    command = ["unshare", "--map-root-user", "--net", *pytest]
    sys.exit(subprocess.run([*command, *sys.argv[1:]], env=environment).returncode)
