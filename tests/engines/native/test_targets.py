"""The targets that this CPU does not use. VNNI's one instruction is spelled out in plain ones."""

from dataclasses import replace

import numpy as np
import pytest

from engines.native.compiler.values import I32
from engines.native.targets import x86
from engines.native.targets.host import host_targets
from engines.native.targets.target import Dot
from engines.types import Span
from tests.engines.native.common import NATIVE, TOKENS, divergence, logits_of
from tests.engines.native.families import save
from tests.runners import open_runner, reference_logits


class PlainDot(Dot):
    def __init__(self, start):
        self._sum = start

    def add(self, weights, inputs):
        products = weights.cast("zext", I32) * inputs.cast("sext", I32)
        self._sum = sum(
            (products.shuffle(range(n, products.lanes, 4)) for n in range(4)), self._sum
        )

    def total(self):
        return self._sum


class Emulated(x86.Vnni):
    def dot(self, start, run):
        return PlainDot(start)


EMULATED = [
    Emulated(**vars(replace(vnni, features=own.features)))
    for vnni in x86.TARGETS
    for own in host_targets()
    if isinstance(vnni, x86.Vnni) and isinstance(own, x86.Avx) and own.lanes == vnni.lanes
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", [*host_targets()[1:], *EMULATED], ids=lambda t: f"{type(t).__name__} {t.name}"
)
def test_it_is_close_and_gives_the_same_bits_in_steps_of_any_length(tmp_path, monkeypatch, target):
    monkeypatch.setattr("engines.native.loader.host_targets", lambda: [target])
    exact = reference_logits(save(tmp_path, "Llama 3.2"), TOKENS)
    runner = open_runner(tmp_path, **NATIVE)
    ours, start = logits_of(runner), 0
    assert divergence(exact, ours).mean() < 0.003
    for count in range(1, 28):
        span = Span(1, start, TOKENS[start : start + count], count)
        np.testing.assert_array_equal(runner.forward([span]), ours[start : start + count])
        start += count
