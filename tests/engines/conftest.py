from dataclasses import replace

import pytest

from engines.weights.blocks import MIXED_Q8, Q8


@pytest.fixture
def least_rounding(monkeypatch):
    """For tests of what is computed. What the native engine trades for speed would hide a slip.

    Random models have no outliers, and so lose far more by it than trained ones.
    """
    from engines.native.encoders.stages import EncoderStages
    from engines.native.program import Program, Stages

    def exact(formats):
        return lambda name: replace(Q8, largest_norm=0) if formats(name) == Q8 else formats(name)

    def program(decoder, formats, _cache_dtype):
        return Program(decoder, exact(formats), "fp16")

    def encoder(own, width, _cache_dtype):
        Stages.__init__(own, width, lambda _: replace(MIXED_Q8, largest_norm=0), "fp16")

    monkeypatch.setattr(EncoderStages, "__init__", encoder)
    monkeypatch.setattr("engines.native.loader.Program", program)
