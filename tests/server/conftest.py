import pytest

from tests.in_process import serving
from tests.live import SMOL

EMBEDDERS = """
models:
  chat: {source: SMOL, preload: false}
  onnx:
    source: Xenova/all-MiniLM-L6-v2
    embedding: {pooling: mean, normalize: true, dimensions: [128]}
  torch: sentence-transformers/all-MiniLM-L6-v2
  unsaid: Xenova/all-MiniLM-L6-v2
""".replace("SMOL", SMOL)


@pytest.fixture(scope="session")
def embedders(cache_dir):
    with serving(cache_dir=cache_dir, config=EMBEDDERS, ready=False) as server:
        yield server
