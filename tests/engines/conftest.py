from dataclasses import replace

import pytest

from engines.weights.blocks import Q8


@pytest.fixture
def least_rounding(monkeypatch):
    """For tests of what is computed. What the native engine trades for speed would hide a slip.

    Random models have no outliers, and so lose far more by it than trained ones.
    """
    from engines.native.program import Program

    def program(decoder, formats, _cache_dtype):
        def unbounded(name):
            return replace(Q8, largest_norm=0) if formats(name) == Q8 else formats(name)

        return Program(decoder, unbounded, "fp16")

    monkeypatch.setattr("engines.native.loader.Program", program)
