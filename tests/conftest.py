import os
import sys
import tempfile

# Before anything imports the libraries that read these.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1", OLLAMA_MODELS=os.devnull)
# Each core has a test process, so more threads would only wait for each other.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Else each server compiles the source anew.
sys.dont_write_bytecode = False
for variable in [name for name in os.environ if name.startswith("TOKENMILL_")]:
    del os.environ[variable]
_DATA = tempfile.TemporaryDirectory()  # A server would go on with the developer's own batches.
os.environ["XDG_DATA_HOME"] = _DATA.name

import gc

import hypothesis
import pytest

from tests import tiny
from tests.in_process import serving
from tests.live import SMOL

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Each unloaded model collects garbage, and would walk all of torch's objects.


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    """One for all test processes, so that each model is converted once."""
    own = tmp_path_factory.getbasetemp()
    return (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "converted"


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    tiny.save_model(folder, max_position_embeddings=32768)
    return folder


@pytest.fixture(scope="session")
def smol(cache_dir):
    """A real model, on the default engine."""
    with serving(SMOL, context="512", cache_dir=cache_dir) as server:
        yield server


@pytest.fixture(scope="session")
def exact_smol(cache_dir):
    """In fp32, so that replies can be compared with transformers' own."""
    with serving(SMOL, dtype="fp32", context="512", cache_dir=cache_dir) as server:
        yield server
