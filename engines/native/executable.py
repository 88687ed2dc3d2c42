"""A program that is ready to run: its weights in memory, and its stages compiled."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from engines.native.compiler.store import KernelStore
from engines.native.convert import WEIGHTS
from engines.native.program import Stages
from engines.native.targets.target import Target
from engines.native.threads.pool import shared_pool
from engines.native.workspace import Workspace
from engines.system.buffers import read_weights


class Executable:
    def __init__(
        self,
        folder: Path,
        program: Stages,
        target: Target,
        store: KernelStore,
        on_read: Callable[[int], object] = lambda _: None,
    ) -> None:
        self._program, self._target, self._store = program, target, store
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(read_weights, folder / WEIGHTS, program.weight_bytes, on_read)
            self._functions = {program: program.compiled(target, store)}
            self.pool = shared_pool(target, store)
        self._weights = reading.result()

    def records_in(self, workspace: Workspace, variant: Stages | None = None) -> list[int]:
        """Each stage's. Jobs are made of them. A `variant` is the program at other precisions."""
        if (program := variant or self._program) not in self._functions:
            self._functions[program] = program.compiled(self._target, self._store)
        return workspace.records(program, self._functions[program], self._weights)
