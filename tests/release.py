"""The last release's command, from the git history. It runs on today's dependencies."""

import shutil
import subprocess
from pathlib import Path

_COMMIT = "1fede76"


def released_command(folder, python):
    archive = folder / "release.zip"
    git = ["git", "-C", Path(__file__).parents[1], "archive", "--output", archive, _COMMIT]
    subprocess.run(git, check=True)
    shutil.unpack_archive(archive, source := folder / "release")
    program = f"""
import os, sys
sys.path.insert(0, {str(source)!r})
os.environ["PYTHONPATH"] = sys.path[0]  # For its workers.
import server.cli
assert server.cli.__file__.startswith(sys.path[0])
server.cli.main()
"""
    return [str(python), "-c", program]
