"""How attention is cut for many threads, as the kernels read it from the table."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from engines.cache.pages import PagedKVCache
from engines.cache.recurrent import StateSize
from engines.models.description import Heads
from engines.native.attention.tasks import AttentionTasks, Parts
from engines.native.compiler.code import Kernel, Record
from engines.native.compiler.jit import call
from engines.native.compiler.values import I64, Variable
from engines.native.resources import Step
from engines.native.targets.host import host_targets
from engines.types import Span


@dataclass(frozen=True)
class ListPieces(Kernel):
    PARAMETERS = {"table": I64, "out": I64}

    def emit(self, code):
        table = Record.at(code.arrays["table"], AttentionTasks.FIELDS)
        count = Variable(code.value(0))
        with code.loop(0, table.integers["tasks"]) as task, Parts(table, 1).pieces(task) as piece:
            for field in (task, piece.run.row, piece.run.tokens, *piece[2:]):
                code.arrays["out"][count.value] = field
                count.value += 1


def reads_of(spans, threads, shared=0):
    """Each time that a row meets a chunk: the task, the row and the chunk."""
    cache = PagedKVCache({None: 64}, StateSize(), len(spans))
    for span in spans:
        cache.copy(0, span.slot, shared)
        cache.open_for_writing(span.slot, shared * bool(span.slot), span.start + len(span.tokens))
    filled = AttentionTasks(Heads(4, 1, 256), None).fill(Step(spans, None, None, cache, threads))
    fields = map(filled.get, AttentionTasks.FIELDS)
    table = np.array(
        [own if isinstance(own, int) else np.asarray(own).ctypes.data for own in fields]
    )
    out = np.zeros((10_000, 5), np.int64)
    call(ListPieces(), host_targets()[0], table=table, out=out)
    return [
        (task, row, chunk)
        for task, first_row, tokens, first, end in out.tolist()
        for row in range(first_row, first_row + tokens)
        for chunk in range(first, end)
    ]


@pytest.mark.parametrize("threads", [2, 16, 64, 120])
@pytest.mark.parametrize("tokens", [1, 5, 9, 25, 256])
def test_one_kv_head_has_a_task_for_every_core(threads, tokens):
    reads = reads_of([Span(0, 32000, [1] * tokens, 1)], threads)
    assert len({task for task, _, _ in reads}) >= threads
    once = [(row, chunk) for row in range(tokens) for chunk in range(126)]
    assert sorted((row, chunk) for _, row, chunk in reads) == once


def test_each_chunk_of_a_shared_prefix_is_read_in_one_task():
    reads = reads_of([Span(slot, 5000 + 300 * slot, [1], 1) for slot in range(8)], 4, shared=4096)
    for chunk in range(19):
        readers = Counter(task for task, _, own in reads if own == chunk)
        assert [*readers.values()] == ([8] if chunk < 16 else [1] * 8)
