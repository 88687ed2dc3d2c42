"""The library in a program that forks."""

import sys

import pytest

FORKS = """
import multiprocessing, sys, threading, tokenmill

def use(model):
    with_schema = model.parse("Hi", bool, temperature=0)
    try:
        model.chat("mill " * 60_000, temperature=9)
    except tokenmill.Error as error:
        return with_schema, error.code, model.chat("Hi", temperature=0, max_tokens=9).text

def load():
    return tokenmill.load(sys.argv[1], engine=sys.argv[2], threads=2)

def in_child(work):
    def report():
        try:
            print(work(), flush=True)
        except tokenmill.Error as error:
            print(error.code, flush=True)

    (child := multiprocessing.get_context("fork").Process(target=report)).start()
    child.join(60)
    child.kill()

class SlowPath:
    def __fspath__(self):
        begun.set()
        forked.wait()
        return sys.argv[1]

expected = use(model := load())
in_child(lambda: use(model))
in_child(lambda: use(load()) == expected)
print(use(model) == expected, flush=True)
model.close()
begun, forked = threading.Event(), threading.Event()
(loading := threading.Thread(target=tokenmill.load, args=[SlowPath()])).start()
begun.wait()
in_child(load)
forked.set()
loading.join()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only there is it safe to fork with threads")
@pytest.mark.parametrize("engine", ["native", "onnx", "torch"])
def test_a_forked_child_loads_a_model_of_its_own(shell, tiny_folder, engine):
    output, _ = shell.run(tiny_folder, engine, program=[sys.executable, "-c", FORKS])
    assert output.split() == ["forked", "True", "True", "forked"]
