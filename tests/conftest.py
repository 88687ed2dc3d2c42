import os

# Before anything imports the libraries that read these.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
os.environ["OMP_WAIT_POLICY"] = "passive"  # Spinning threads would starve the other test process.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Else each server compiles the source anew.
for variable in [name for name in os.environ if name.startswith("TOKENMILL_")]:
    del os.environ[variable]

import hypothesis
import pytest

from tests import tiny
from tests.live import SMOL, running_server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("converted")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny.save_model(folder, max_position_embeddings=32768)
    return folder


@pytest.fixture(scope="session")
def smol(cache_dir):
    """A real server with a real model, in fp32 so that replies can be compared exactly."""
    with running_server(SMOL, "--dtype", "fp32", "--context", "512", cache_dir=cache_dir) as server:
        yield server
