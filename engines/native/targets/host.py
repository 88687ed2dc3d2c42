from llvmlite import binding

from engines.native.targets import x86
from engines.native.targets.target import Target

TARGETS: tuple[Target, ...] = (*x86.TARGETS,)
"""The fastest first."""


def host_targets() -> list[Target]:
    """Those that this CPU runs."""
    present = binding.get_host_cpu_features()
    return [target for target in TARGETS if all(map(present.get, target.features))]
