"""Which steps take the head's short way. Either way draws the same tokens."""

from weakref import WeakKeyDictionary

import numpy as np

from engines.native.executable import Executable
from engines.native.formats.format import PANEL
from engines.native.ops.head import Head
from engines.native.ops.shortlist import READ_PANELS, Shortlisted, ShortlistHead
from engines.native.program import Program
from engines.native.resources import Step
from engines.native.workspace import Workspace
from engines.types import Batch, Shortlist

_MOST_ROWS = 6
# As shares of the whole head's time, measured on Zen 5: for each row's arithmetic and selection,
# and for reading all panels one by one.
_ROW_COST, _SCATTERED_COST = 0.12, 1.4
_FIRST_PANELS = 10  # For each token of a shortlist.
_NEW_WEIGHT, _FORGETTING = 0.25, 0.99


class Shortlisting:
    def __init__(self, program: Program, executable: Executable) -> None:
        head, whole = program.decoder.head, program.head.stage.operation
        assert isinstance(whole, Head)
        part = program.part([program.variant(program.head, ShortlistHead, Shortlisted(head))])
        self._workspace = Workspace(part, _MOST_ROWS)
        [self.record] = executable.records_in(self._workspace, part)
        """For a job, in place of the head's."""
        self._read = np.zeros((_MOST_ROWS, 1), np.float32)
        self._sketch_cost = whole.sketch_share
        self._panel_cost = _SCATTERED_COST * PANEL / head.vocab_size
        self._panels = WeakKeyDictionary[Shortlist, float]()
        """How many a row of each reply has lately needed."""

    def pays(self, batch: Batch) -> bool:
        rows = [span.shortlist for span in batch for _ in range(span.logit_rows)]
        lists = [*filter(None, rows)]
        if not 0 < len(lists) == len(rows) <= _MOST_ROWS:
            return False
        panels = sum(self._panels.setdefault(own, _FIRST_PANELS * own.count) for own in lists)
        if self._sketch_cost + _ROW_COST * len(rows) + self._panel_cost * panels < 1:
            return True
        for own in {*lists}:  # So that it is tried again.
            self._panels[own] *= _FORGETTING
        return False

    def on(self, step: Step) -> Workspace:
        """Within `with`, its record works on that step."""
        step.rows = {**step.rows, READ_PANELS: self._read}
        return self._workspace.on(step)

    def note(self, batch: Batch) -> None:
        """After its step."""
        rows = (span.shortlist for span in batch for _ in range(span.logit_rows))
        for own, [read] in zip(filter(None, rows), self._read.tolist(), strict=False):
            self._panels[own] += _NEW_WEIGHT * (read - self._panels[own])
