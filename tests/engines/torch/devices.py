"""Where the GPU's code is tested: on a CPU, which lacks only graphs, and on CUDA if it is there."""

import pytest
import torch

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")
ON_CUDA = pytest.param("cuda", marks=NEEDS_CUDA)


def use_the_gpus_runner(monkeypatch):
    monkeypatch.setattr("engines.torch.packed._is_on_gpu", lambda _: True)
