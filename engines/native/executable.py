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
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(read_weights, folder / WEIGHTS, program.weight_bytes, on_read)
            self._functions = program.compiled(target, store)
            self.pool = shared_pool(target, store)
        self._weights = reading.result()

    def records_in(self, workspace: Workspace) -> list[int]:
        """Each stage's. Jobs are made of them."""
        return workspace.records(self._functions, self._weights)
