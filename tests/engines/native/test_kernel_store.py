"""Compiled code on disk. Each start is a process that has compiled nothing."""

import sys

import numpy as np
import pytest

from engines.native.compiler import jit, store
from tests.engines.native.common import NATIVE, TOKENS, logits_of
from tests.runners import open_runner


@pytest.fixture
def start(tiny_folder, tmp_path, monkeypatch):
    """Returns the logits, and how many kernels it had to compile."""
    compiled, linkers = {}, []
    open_runner(tiny_folder, **NATIVE)  # The pool's code and the guard's outlast these linkers.
    compile_, make_linker = jit.object_code, jit._linker.__wrapped__
    monkeypatch.setattr(jit, "_machine", jit._machine.__wrapped__)  # A linker owns its own.

    def start():
        names = []
        linkers.append(make_linker())
        monkeypatch.setattr(jit, "_ADDRESSES", {})
        monkeypatch.setattr(jit, "_linker", lambda: linkers[-1])
        monkeypatch.setattr(jit, "object_code", lambda code: names.append(1) or once(code))
        return logits_of(open_runner(tiny_folder, **NATIVE, cache_dir=tmp_path), TOKENS[:9]), len(
            names
        )

    def once(code):
        text = str(code.module)
        return compiled.get(text) or compiled.setdefault(text, compile_(code))

    return start


@pytest.mark.skipif(sys.platform == "win32", reason="its files have no modes")
@pytest.mark.slow
def test_a_later_start_compiles_only_what_is_damaged_foreign_or_stale(start, tmp_path, monkeypatch):
    expected, everything = start()
    [folder] = (tmp_path / "kernels").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700

    def compiled():
        logits, count = start()
        np.testing.assert_array_equal(logits, expected)
        return count

    get, read = store.KernelStore.get, set()
    monkeypatch.setattr(
        store.KernelStore, "get", lambda own, name: read.add(name) or get(own, name)
    )
    assert compiled() == 0
    needed = sorted(name for name in read if name.startswith("Stage_"))[:3]
    first, second, third = (folder / name for name in needed)
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-9] + bytes(8) + b"x")
    third.chmod(0o666)
    assert (compiled(), compiled()) == (3, 0)
    monkeypatch.setattr(store, "compiler_version", lambda: "next")
    assert everything >= compiled() == len(read) > 3
    monkeypatch.setattr(store, "compiler_version", lambda: "blocked")
    (tmp_path / "kernels/blocked").touch()
    assert compiled() == len(read)
