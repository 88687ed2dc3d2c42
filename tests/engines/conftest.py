import pytest

from engines.native.precision import CAREFUL, everywhere


@pytest.fixture
def least_rounding(monkeypatch):
    """For tests of what is computed. What the native engine trades for speed would hide a slip.

    Random models have no outliers, and so lose far more by it than trained ones.
    """
    monkeypatch.setattr("engines.native.preparation.precisions_for", lambda *_: everywhere(CAREFUL))
