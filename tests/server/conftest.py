import pytest

from tests import scripted
from tests.in_process import serving
from tests.live import SMOL
from tests.server import scripts

EMBEDDERS = """
models:
  chat: {source: SMOL, preload: false}
  onnx:
    source: Xenova/all-MiniLM-L6-v2
    embedding: {pooling: mean, normalize: true, dimensions: [128]}
  torch: {source: sentence-transformers/all-MiniLM-L6-v2, engine: torch}
  native: {source: sentence-transformers/all-MiniLM-L6-v2, truncation: auto}
  unsaid: Xenova/all-MiniLM-L6-v2
""".replace("SMOL", SMOL)


@pytest.fixture(scope="session")
def embedders(cache_dir):
    with serving(cache_dir=cache_dir, config=EMBEDDERS, ready=False) as server:
        yield server


@pytest.fixture(scope="session")
def scripts_config(tmp_path_factory):
    return scripts.config_in(tmp_path_factory.mktemp("scripts"))


@pytest.fixture(scope="module")
def played(scripts_config, cache_dir):
    """Scripted models, behind the real engine and routes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engines.registry.residents.open_model", scripted.open_model)
        with serving(config=scripts_config, ready=False, cache_dir=cache_dir) as server:
            yield server
