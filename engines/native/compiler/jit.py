"""From a kernel to its address. Each is compiled once, and stays for as long as the process."""

import threading
from functools import cache
from typing import Any

from llvmlite import binding

from engines.errors import UnsupportedModelError
from engines.native.compiler.code import Code, Kernel
from engines.native.targets.target import Target

_LINKING = threading.RLock()
_ADDRESSES: dict[str, int] = {}


def check_can_run_code() -> None:
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise UnsupportedModelError("this system forbids running freshly compiled code") from error


def address_of(kernel: Kernel, target: Target) -> int:
    symbol = kernel.symbol(target)
    with _LINKING:
        if symbol not in _ADDRESSES:
            code = Code(kernel, target)
            for callee in code.callees:
                address_of(callee, target)
            compiled = binding.ObjectFileRef.from_data(object_code(code))
            _linker().add_object_file(compiled)
            _linker().finalize_object()
            _ADDRESSES[symbol] = _linker().get_function_address(symbol)
        return _ADDRESSES[symbol]


def object_code(code: Code) -> bytes:
    machine = _machine(code.target.cpu, code.target.features)
    # In a context of its own, so that LLVM frees what it made on the way.
    with (
        binding.create_context() as context,
        binding.parse_assembly(str(code.module), context) as module,
    ):
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return bytes(machine.emit_object(module))


@cache
def _machine(cpu: str, features: tuple[str, ...]) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return binding.Target.from_default_triple().create_target_machine(
        cpu=cpu, features=",".join(f"+{feature}" for feature in features), jit=True
    )


@cache
def _linker() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine("", ()))
