"""Rounds columns in turn, each with its shares of the errors of those before it."""

from dataclasses import dataclass

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.values import F32, I64, Rows, Value, Variable
from engines.native.formats.format import PANEL
from engines.native.rounding.grid import FIELDS, Grid
from engines.weights.blocks import Scheme

_TOGETHER = 2  # Columns that share each load of an error. It divides their count.


@dataclass(frozen=True)
class RoundWithFeedback(Kernel):
    """`shares` has a row for each of the `count` columns in `order`."""

    PARAMETERS = {
        "weights": F32, "panels": None, "width": None, **FIELDS,
        "order": I64, "shares": F32, "codes": F32,
    }  # fmt: skip

    scheme: Scheme
    count: int

    def emit(self, code: Code) -> None:
        count, outputs = self.count, range(0, PANEL, code.lanes)
        errors = Rows(code.stack(F32, self.count * PANEL), PANEL)
        with (
            code.loop(0, code.integers["panels"]) as panel,
            code.loop(0, count, _TOGETHER) as first,
        ):
            shares = [code.arrays["shares"] + (first + n) * count for n in range(_TOGETHER)]
            owed = [{at: Variable(code.floats(0)) for at in outputs} for _ in shares]

            def add_error(earlier: Value, takers: slice) -> None:
                for own, sums in zip(shares[takers], owed[takers], strict=True):
                    for at, total in sums.items():
                        total.value = fma(errors[earlier].vector(at), own[earlier], total.value)

            with code.loop(0, first) as earlier:
                add_error(earlier, slice(None))
            for n, sums in enumerate(owed):
                column = panel * code.integers["width"] + code.arrays["order"][first + n]
                for at, total in sums.items():
                    errors[first + n][at] = self._round(column, at, total.value)
                add_error(first + n, slice(n + 1, None))

    def _round(self, column: Value, at: int, owed: Value) -> Value:
        """Stores its codes, and returns their error."""
        scheme, arrays = self.scheme, column.code.arrays
        step, offset = (
            arrays[name].vector(column // scheme.span * PANEL + at)
            * arrays[f"sub_{name}"].vector(column // scheme.sub_span * PANEL + at)
            for name in ("scales", "offsets")
        )
        grid, weight = Grid(scheme, step, offset), arrays["weights"].vector(column * PANEL + at)
        level = grid.level(weight + owed)
        arrays["codes"][column * PANEL + at] = level + scheme.zero_point
        return weight - grid.value(level)
