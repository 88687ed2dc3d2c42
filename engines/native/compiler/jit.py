"""From a kernel to its address. Each is compiled once, and stays for as long as the process."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

from llvmlite import binding
from numpy.typing import NDArray

from engines.errors import UnsupportedModelError
from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.store import Compiled, KernelStore
from engines.native.targets.target import Target
from engines.system import waiting

Argument: TypeAlias = NDArray[Any] | int

_LINKING = threading.RLock()
_ADDRESSES: dict[str, int] = {}
_COMPILED: dict[str, Compiled] = {}


def check_can_run_code() -> None:
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise UnsupportedModelError("this system forbids running freshly compiled code") from error


def address_of(kernel: Kernel, target: Target, store: KernelStore | None = None) -> int:
    symbol = kernel.symbol(target)
    with _LINKING:
        if not _link_stored(symbol, store):
            code = Code(kernel, target)
            for callee in code.callees:
                address_of(callee, target, store)
            compiled = Compiled([*{c.symbol(target) for c in code.callees}], object_code(code))
            _link(symbol, compiled)
            if store:
                store.put(symbol, compiled)
        return _ADDRESSES[symbol]


def function_of(
    kernel: Kernel, target: Target, store: KernelStore | None = None, *, is_brief: bool = False
) -> Callable[..., None]:
    """A brief one keeps the GIL, which can take milliseconds to get back."""
    kind = ctypes.PYFUNCTYPE if is_brief else ctypes.CFUNCTYPE
    return kind(None, *[ctypes.c_int64] * len(kernel.PARAMETERS))(address_of(kernel, target, store))


def call(kernel: Kernel, target: Target, **arguments: Argument) -> None:
    """For work outside a step."""
    ordered = map(arguments.__getitem__, kernel.PARAMETERS)
    function_of(kernel, target)(*(a if isinstance(a, int) else a.ctypes.data for a in ordered))


def _link_stored(symbol: str, store: KernelStore | None) -> bool:
    """Whether it is linked now."""
    if symbol in _ADDRESSES:
        if store and not store.has(symbol):  # As when a calibration has compiled it.
            for callee in _COMPILED[symbol].callees:
                _link_stored(callee, store)
            store.put(symbol, _COMPILED[symbol])
        return True
    compiled = store.get(symbol) if store else None
    if not (compiled and all(_link_stored(callee, store) for callee in compiled.callees)):
        return False
    _link(symbol, compiled)
    return True


def _link(symbol: str, compiled: Compiled) -> None:
    _linker().add_object_file(binding.ObjectFileRef.from_data(compiled.object_code))
    _linker().finalize_object()
    _ADDRESSES[symbol], _COMPILED[symbol] = _linker().get_function_address(symbol), compiled


def object_code(code: Code, triple: str = "") -> bytes:
    """For this process, unless a `triple` names another system."""
    with _optimized(code, triple) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(code: Code, triple: str = "") -> str:
    with _optimized(code, triple) as (machine, module):
        machine.set_asm_verbosity(True)  # Its comments mark loops and spills.
        return str(machine.emit_assembly(module))


@contextmanager
def _optimized(code: Code, triple: str) -> Iterator[tuple[Any, Any]]:
    machine = _machine(triple, code.target.cpu, code.target.features)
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
        yield machine, module


@cache
def _machine(triple: str, cpu: str, features: tuple[str, ...]) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding.Target.from_triple(triple or binding.get_process_triple()).create_target_machine(
        cpu=cpu, features=",".join(f"+{feature}" for feature in features), jit=True
    )


@cache
def _linker() -> Any:
    for name, address in waiting.FUNCTIONS.items():
        binding.add_symbol(name, address)
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine("", "", ()))
