import pytest

pytest.importorskip("llvmlite", reason="the kernels are for Linux on x86-64")
