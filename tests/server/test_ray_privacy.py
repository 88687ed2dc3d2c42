"""What we set for Ray. Nothing here starts it."""

import os
import subprocess
import sys

import pytest

_PROGRAM = """
import os, pathlib
from server.ray.privacy import keep_ray_private
keep_ray_private()
file = pathlib.Path.home() / "ray_bootstrap_config.yaml"
print(os.environ["RAY_USAGE_STATS_ENABLED"], file.exists() and file.read_text().splitlines()[-1])
"""


@pytest.fixture
def run(monkeypatch):
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED", raising=False)

    def run(home, **variables):
        environment = os.environ | dict.fromkeys(["HOME", "USERPROFILE"], str(home)) | variables
        line = [sys.executable, "-c", _PROGRAM]
        return subprocess.check_output(line, env=environment, text=True, stderr=subprocess.STDOUT)

    return run


def test_reports_and_probes_are_off_and_nothing_is_left_behind(run, tmp_path):
    assert run(tmp_path) == "0 {}\n"
    assert not list(tmp_path.iterdir())


def test_the_operators_own_choices_stay(run, tmp_path):
    (file := tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 2")
    assert run(tmp_path, RAY_USAGE_STATS_ENABLED="1") == "1 max_workers: 2\n"
    assert file.exists()


def test_a_home_that_cannot_be_written_is_told_of(run, tmp_path):
    assert "Set HOME" in run(tmp_path / "absent")
