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


def test_the_request_that_meets_flipped_bits_gets_the_right_reply(tiny_folder, tmp_path):
    with running_server(tiny_folder, cache_dir=tmp_path) as server:
        expected = server.text()
        server.unload(server.model).raise_for_status()
        path = next(tmp_path.rglob("weights"))
        before, sound = path.stat(), path.read_bytes()
        path.write_bytes(sound[:4096] + bytes(byte ^ 0x55 for byte in sound[4096:]))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert (server.text(), path.read_bytes()) == (expected, sound)
