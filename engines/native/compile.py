"""From the step's code to a function that Python can call, and that lets go of the GIL."""

import ctypes
import threading
from functools import lru_cache

from llvmlite import binding

from engines.native.cpu import InstructionSet
from engines.native.kernels.step import ENTRY, PARAMETERS, write_step
from engines.onnx.fused.architecture import Architecture

_COMPILING = threading.Lock()


class Step:
    def __init__(self, model: Architecture, bits: int, isa: InstructionSet) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        features = ",".join(f"+{feature}" for feature in isa.features)
        machine = binding.Target.from_default_triple().create_target_machine(
            cpu="x86-64-v3", features=features, jit=True
        )
        module = binding.parse_assembly(str(write_step(model, bits, isa)))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = binding.create_pipeline_tuning_options(speed_level=1)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        self._owner = binding.create_mcjit_compiler(module, machine)  # The code lives as long.
        self._owner.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(PARAMETERS))
        self.run = signature(self._owner.get_function_address(ENTRY))


@lru_cache(16)
def compiled_step(model: Architecture, bits: int, isa: InstructionSet) -> Step:
    with _COMPILING:
        return Step(model, bits, isa)
