"""The instruction sets that the kernels are written for."""

from dataclasses import dataclass

from llvmlite import binding

from engines.errors import UnsupportedModelError

_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512vl")


@dataclass(frozen=True)
class InstructionSet:
    name: str
    features: tuple[str, ...]
    lanes: int
    """The 32-bit values in a register."""
    has_dot: bool
    """Whether one instruction multiplies and adds four bytes."""
    tile_rows: int
    """How many rows' sums the registers hold at once."""


_FASTEST_FIRST = (
    InstructionSet("AVX-512 VNNI", (*_AVX512, "avx512vnni"), 16, True, 6),
    InstructionSet("AVX-VNNI", (*_AVX2, "avxvnni"), 8, True, 3),
    InstructionSet("AVX-512", _AVX512, 16, False, 6),
    InstructionSet("AVX2", _AVX2, 8, False, 4),
)


def instruction_sets() -> list[InstructionSet]:
    """Those that this CPU has, the fastest first."""
    present = binding.get_host_cpu_features()
    return [isa for isa in _FASTEST_FIRST if all(map(present.get, isa.features))]


def check_can_run_code() -> None:
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise UnsupportedModelError("this system forbids running freshly compiled code") from error
