"""A conversion that cannot be written, or that has changed since."""

import os
import sys

import pytest

from tests.live import failure_of, running_server

pytestmark = pytest.mark.slow

# A limit on a file's size fails a write as a full disk does.
CRAMPED = (
    "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000));"
    "from server.cli import main; main()"
)


def test_a_failed_write_is_one_line_and_leaves_nothing(tiny_folder, tmp_path):
    line = failure_of(tiny_folder, cache_dir=tmp_path, program=(sys.executable, "-Bc", CRAMPED))
    assert "cache_dir" in line
    assert not list(tmp_path.rglob("*.partial"))


def test_flipped_bits_are_found_and_the_model_is_rebuilt(tiny_folder, tmp_path):
    with running_server(tiny_folder, cache_dir=tmp_path) as server:
        expected = server.text()
        server.unload(server.model).raise_for_status()
        path = max(tmp_path.rglob("*.*"), key=lambda path: path.stat().st_size * path.is_file())
        before, sound = path.stat(), path.read_bytes()
        path.write_bytes(sound[:4096] + bytes(byte ^ 0x55 for byte in sound[4096:]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        server.load(server.model)
        server.wait_for(r"(?s)conversion is damaged.*is ready")
        assert (server.text(), path.read_bytes()) == (expected, sound)
