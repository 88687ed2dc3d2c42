import platform
import subprocess
import sys

import pytest

# In a process of its own, since oneDNN reads its settings once.
MANY_SHAPES = """
import psutil, torch
from engines.torch.onednn import _Linear

linear, process = _Linear(torch.nn.Linear(64, 128), shared=False), psutil.Process()
with torch.inference_mode():
    for rows in range(1, 400):
        linear(torch.zeros(rows, 64))
        if rows == 100:
            before = process.memory_info().rss
print(process.memory_info().rss - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="Only there is oneDNN used.")
def test_memory_does_not_grow_with_each_new_length_of_a_step():
    assert int(subprocess.check_output([sys.executable, "-c", MANY_SHAPES])) < 30e6
