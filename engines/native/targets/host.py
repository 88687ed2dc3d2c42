from functools import cache

from llvmlite import binding

from engines.native.targets import arm, x86
from engines.native.targets.portable import PORTABLE
from engines.native.targets.target import Target
from engines.system.processor import arm_features, is_arm, request_amx

TARGETS: tuple[Target, ...] = (*x86.TARGETS, *arm.TARGETS, PORTABLE)
"""The fastest first."""


@cache
def host_features() -> frozenset[str]:
    """By LLVM's names. Its own list for Arm lacks some, on some systems."""
    if is_arm():
        return arm_features()
    found = frozenset(name for name, has in binding.get_host_cpu_features().items() if has)
    return found if "amx-int8" in found and request_amx() else found - {"amx-int8"}


def host_targets() -> list[Target]:
    """Those that this CPU runs. The last is the portable one."""
    return [target for target in TARGETS if host_features().issuperset(target.features)]
