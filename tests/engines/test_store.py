import errno
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from engines.errors import FetchError, LoadError
from engines.loading.sources import locate
from engines.weights import store
from tests import tiny

KILLED_WHILE_CONVERTING = """
import os, pathlib, sys
from engines.weights.store import converted
from engines.loading.sources import locate

def convert(conversion):
    (conversion.folder / "model.onnx").write_text("half")
    os.kill(os.getpid(), 9)

converted(pathlib.Path(sys.argv[1]), locate(pathlib.Path(sys.argv[2])), "onnx", "q8", convert)
"""


class Cache:
    def __init__(self, root, folder):
        self.root, self.folder, self.conversions = root, folder, 0

    def graph(self, dtype="q8", convert=None):
        write, files = convert or self._convert, locate(self.folder)
        return store.converted(self.root, files, "onnx", dtype, write).folder / "model.onnx"

    def _convert(self, conversion):
        self.conversions += 1
        time.sleep(0.1)  # Long enough for a rival to arrive.
        with conversion.create("model.onnx") as file:
            file.write(b"whole")


@pytest.fixture
def cache(tiny_folder, tmp_path):
    return Cache(tmp_path / "cache", shutil.copytree(tiny_folder, tmp_path / "model"))


def test_concurrent_runs_convert_once(cache):
    with ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(lambda _: cache.graph().read_text(), range(4)))
    assert (texts, cache.conversions) == ({"whole"}, 1)


def test_each_dtype_has_its_own_entry(cache):
    assert cache.graph("q8") != cache.graph("q4")
    cache.graph("q8")
    assert cache.conversions == 2


def test_a_killed_conversion_is_done_again(cache):
    command = [sys.executable, "-c", KILLED_WHILE_CONVERTING, cache.root, cache.folder]
    assert abs(subprocess.run(command).returncode) == 9
    assert cache.graph().read_text() == "whole"
    assert not list(cache.root.rglob("*.partial"))


def test_a_full_disk_is_reported_and_leaves_nothing(cache):
    def convert(conversion):
        (conversion.folder / "model.onnx").write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(FetchError, match=r"No space left.*cache_dir"):
        cache.graph(convert=convert)
    assert not list(cache.root.rglob("*.onnx"))


@pytest.mark.parametrize(
    "change", ["weights", "config", "version", "truncated", "checksum", "manifest"]
)
def test_a_stale_or_damaged_entry_is_rebuilt(cache, change, monkeypatch):
    manifest = (graph := cache.graph()).with_name("manifest.json")
    {
        "weights": lambda: (cache.folder / "model.safetensors").touch(),
        "config": lambda: tiny.edit_json(cache.folder / "config.json", rms_norm_eps=0.1),
        "version": lambda: monkeypatch.setattr(store, "FORMAT_VERSION", store.FORMAT_VERSION + 1),
        "truncated": lambda: graph.write_text("who"),
        "checksum": lambda: manifest.write_text(manifest.read_text().replace('"0000', '"0001')),
        "manifest": lambda: manifest.write_text("[]"),
    }[change]()
    assert (cache.graph().read_text(), cache.conversions) == ("whole", 2)


def test_a_file_that_changes_after_it_was_read_leaves_no_entry(cache):
    with pytest.raises(LoadError, match="changed while"):
        cache.graph(convert=lambda _: tiny.edit_json(cache.folder / "config.json", rms_norm_eps=1))
    assert not list(cache.root.rglob("manifest.json"))
