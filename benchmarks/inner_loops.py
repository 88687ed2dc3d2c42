"""What a model of an Arm core makes of the inner loops: `python -m benchmarks.inner_loops`.

It needs llvm-mca, of LLVM 22. That knows no caches, and takes each branch as predicted. It has one
old model for all of Apple's cores, and its Neoverse V2 dispatches only six operations a cycle.

Each percentage is a loop's rate of 8-bit products over the core's peak. A block of weights takes
eight `sdot` or four `smmla`, and three more instructions to apply a scale. So a format with a scale
for each block can reach at most 8 / 11 or 4 / 7. Q4_K also applies an offset, and Q6_K two scales.
"""

import argparse
import re
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from engines.native.attention.format import CHUNK_TOKENS
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.jit import assembly
from engines.native.formats.dtypes import format_for
from engines.native.kernels.byte_matmul import KeyProduct, ValueProduct
from engines.native.kernels.matmul import Matmul
from engines.native.targets import arm
from engines.native.targets.target import Target
from engines.weights.blocks import Q4_K, Q6_K, Q8, Scheme

LINUX, MACOS = "aarch64-unknown-linux-gnu", "arm64-apple-macosx14.0"
_SMMLA, _SDOT = arm.TARGETS
_CORES = [
    ("neoverse-n1", _SDOT, "sdot"),
    ("neoverse-v2", _SDOT, "sdot"),
    ("neoverse-v2", _SMMLA, "smmla"),
    ("apple-m1", _SDOT, "sdot"),
    ("apple-m4", _SMMLA, "smmla"),
]
_TURNS = 200


class Loop(NamedTuple):
    instructions: list[str]
    spills: int

    def count(self, mnemonic: str) -> int:
        return len(re.findall(rf"\t{mnemonic}\b", "".join(self.instructions)))


def inner_loop(kernel: Kernel, target: Target, triple: str, mnemonic: str) -> Loop:
    """The one with the most of that instruction, for a whole tile. Loops inside it count once."""
    blocks = re.split(
        r"(?m)^(?=\.?LBB\d+_\d+:|(?://|;|#) %bb\.)", assembly(Code(kernel, target), triple)
    )
    lines: dict[str, list[str]] = {}
    own: dict[str, int] = {}
    for block in blocks:
        is_header = "Loop Header" in block
        if not (
            found := re.search(r"(?:^\.?L(BB\w+):)" if is_header else r"Header=(BB\w+)", block)
        ):
            continue
        body = re.findall(r"(?m)^\t[a-z{].*", block)
        own[found[1]] = own.get(found[1], 0) + Loop(body, 0).count(mnemonic)
        for loop in (found[1], *re.findall(r"Parent Loop (BB\w+)", block)):
            lines.setdefault(loop, []).extend(body)
    busiest = lines[max(own, key=lambda loop: (own[loop], -len(lines[loop])))]
    return Loop(busiest, sum("Spill" in line or "Reload" in line for line in busiest))


def for_many_rows(scheme: Scheme, target: Target) -> Kernel:
    """The product that a prompt spends its time in."""
    return Code(Matmul(format_for(scheme)), target).callees[-1]


KERNELS: dict[str, Callable[[Target], Kernel]] = {
    "q8": lambda target: for_many_rows(Q8, target),
    "Q4_K": lambda target: for_many_rows(Q4_K, target),
    "Q6_K": lambda target: for_many_rows(Q6_K, target),
    "keys": lambda _: KeyProduct(128, CHUNK_TOKENS),
    "values": lambda _: ValueProduct(128, 128, CHUNK_TOKENS, 2 * CHUNK_TOKENS),
}


def _cycles(tool: str, core: str, instructions: list[str]) -> float:
    command = [tool, f"-mtriple={LINUX}", f"-mcpu={core}", f"-iterations={_TURNS}"]
    text = "\n".join(instructions)
    report = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / _TURNS


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints each loop's share of a core's peak.")
    parser.add_argument("--llvm-mca", default="llvm-mca")
    tool = parser.parse_args().llvm_mca
    print("| Core | Instruction | A cycle, at most |", " | ".join(KERNELS), "| Spills |")
    print("| --- " * (len(KERNELS) + 4) + "|")
    for core, target, mnemonic in _CORES:
        bare = [f"{mnemonic} v{n}.4s, v30.16b, v31.16b" for n in range(24)]
        peak = len(bare) / _cycles(tool, core, bare)
        loops = [inner_loop(make(target), target, LINUX, mnemonic) for make in KERNELS.values()]
        rates = (loop.count(mnemonic) / _cycles(tool, core, loop.instructions) for loop in loops)
        shares = " | ".join(f"{rate / peak:.1%}" for rate in rates)
        spills = sum(loop.spills for loop in loops)
        print(f"| {core} | `{mnemonic}` | {peak:.0f} | {shares} | {spills} |", flush=True)


if __name__ == "__main__":
    main()
