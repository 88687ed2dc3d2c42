"""A program that is ready to run: its weights in memory, and its stages compiled."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from engines.native.compiler.store import KernelStore
from engines.native.convert import WEIGHTS
from engines.native.program import Stages
from engines.native.targets.target import Target
from engines.native.threads.pool import shared_pool
from engines.native.workspace import Workspace
from engines.system.buffers import mapped
from engines.system.numa import spread
from engines.weights.conversion import Conversion


class Executable:
    def __init__(
        self,
        conversion: Conversion,
        program: Stages,
        target: Target,
        store: KernelStore,
        on_read: Callable[[int], object] = lambda _: None,
    ) -> None:
        self._program, self._target, self._store = program, target, store
        self._weights = mapped(program.weight_bytes, is_huge=True)
        spread(self._weights)
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(conversion.open(WEIGHTS).read_all, self._weights, on_read)
            self._functions = {program: program.compiled(target, store)}
            self.pool = shared_pool(target, store)
        reading.result()

    def records_in(self, workspace: Workspace, variant: Stages | None = None) -> list[int]:
        """Each stage's. Jobs are made of them. A `variant` is the program at other precisions."""
        if (program := variant or self._program) not in self._functions:
            self._functions[program] = program.compiled(self._target, self._store)
        return workspace.records(program, self._functions[program], self._weights)
