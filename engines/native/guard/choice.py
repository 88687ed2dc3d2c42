"""The fastest target whose kernels are right on this CPU. Each is checked once."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from engines.errors import UnsupportedModelError
from engines.native.attention.attend import Attend
from engines.native.compiler.code import Kernel
from engines.native.compiler.store import KernelStore
from engines.native.guard.checks import (
    FloatFunctions,
    check_attention,
    check_floats,
    check_half_matmul,
    check_matmul,
)
from engines.native.guard.sampling import check_sampling
from engines.native.kernels.half_matmul import HalfMatmul
from engines.native.kernels.matmul import Matmul
from engines.native.sampling.kernel import SamplingStage
from engines.native.targets.host import host_features
from engines.native.targets.target import Target
from engines.system.processor import processor_name

logger = logging.getLogger("tokenmill")

_CHECKS: dict[type, tuple[str, Callable[[Any, Target], bool]]] = {
    Matmul: ("a product with weights", check_matmul),
    HalfMatmul: ("a product in fp16", check_half_matmul),
    Attend: ("attention", check_attention),
    SamplingStage: ("sampling", check_sampling),
    FloatFunctions: ("a function of floats", check_floats),
}


def checked_target(
    kernels: Iterable[Kernel], targets: Sequence[Target], store: KernelStore
) -> Target:
    kernels, cpu = dict.fromkeys([FloatFunctions(), *kernels]), processor_name()
    for target, simpler in zip(targets, [*targets[1:], None], strict=True):
        wrong = next((k for k in kernels if not _has_passed(k, target, cpu, store)), None)
        if wrong is None:
            return target
        fault = f"{target.name} kernels get {_CHECKS[type(wrong)][0]} wrong on this CPU ({cpu})"
        if simpler:
            logger.warning(
                "The %s. Taking the %s ones, which are slower. Please report this, with what "
                "`tokenmill bench` prints.", fault, simpler.name,
            )  # fmt: skip
    raise UnsupportedModelError(f"even the {fault}")


def _has_passed(kernel: Kernel, target: Target, cpu: str, store: KernelStore) -> bool:
    """Machines may share the store, so its note names the CPU."""
    identity = repr((kernel.symbol(target), cpu, sorted(host_features())))
    note = f"passed_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
    if not store.has(note):
        if not _passes(kernel, target):
            return False
        store.note(note)
    return True


@cache
def _passes(kernel: Kernel, target: Target) -> bool:
    return _CHECKS[type(kernel)][1](kernel, target)
