from dataclasses import replace

import pytest

from engines.native.formats.dtypes import DTYPES
from engines.native.precision import CAREFUL, everywhere
from engines.weights.blocks import Q8


@pytest.fixture
def least_rounding(monkeypatch):
    """For tests of what is computed. What the native engine trades for speed would hide a slip.

    Random models have no outliers, and so lose far more by it than trained ones.
    """
    for module in ("preparation", "drafter.loader"):
        monkeypatch.setattr(
            f"engines.native.{module}.precisions_for", lambda *_: everywhere(CAREFUL)
        )


@pytest.fixture
def no_rounding(monkeypatch, least_rounding):
    """Or next to none: `q8` keeps a second term of its weights too."""
    monkeypatch.setitem(DTYPES, "q8", lambda _: replace(Q8, terms=2))
