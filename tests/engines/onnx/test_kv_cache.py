import sys

import psutil
import pytest

from engines.loading.sources import locate
from engines.onnx.fused.architecture import read_architecture
from engines.onnx.fused.runner import MappedKVCache


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reclaim pages lazily")
def test_memory_is_committed_as_used_and_returned_on_trim(tiny_folder):
    model = read_architecture(locate(tiny_folder).config)
    before = psutil.Process().memory_info().rss

    def assert_holds(tokens):
        grown = psutil.Process().memory_info().rss - before
        assert grown == pytest.approx(cache.layout.bytes_for(tokens), abs=2e6)

    cache = MappedKVCache(model, slots=4, positions=100_000)
    assert_holds(0)
    for array in cache.arrays:
        array[1, :, :40_000] = 1
    assert_holds(40_000)
    cache.copy(1, 2, 10_001)
    assert_holds(50_001)
    cache.trim(1, 0)
    cache.trim(2, 5_001)
    assert_holds(5_001)
    assert all(array[2, :, :5_001].all() for array in cache.arrays)
