"""Finds the scales and offsets under which rounding costs least."""

from collections.abc import Callable
from dataclasses import dataclass

from engines.native.compiler.code import Code, Kernel
from engines.native.compiler.math import fma
from engines.native.compiler.values import F32, Array, Rows, Value, Variable
from engines.native.formats.format import PANEL
from engines.native.rounding.grid import FIELDS, Grid, inverse, whole
from engines.weights.blocks import Scheme

_STRETCHES, _SHIFTS = 9, 3


@dataclass(frozen=True)
class SearchScales(Kernel):
    """A span's floats come from its blocks' best grids, and then each block's integers."""

    PARAMETERS = {"weights": F32, "importance": F32, "panels": None, "width": None, **FIELDS}

    scheme: Scheme

    def emit(self, code: Code) -> None:
        scheme, width = self.scheme, code.integers["width"]
        with (
            code.loop(0, code.integers["panels"] * width, scheme.span) as start,
            code.loop(0, PANEL, code.lanes) as output,
        ):

            def field(name: str, span: int) -> Rows:
                return Rows(code.arrays[name] + (start // span * PANEL + output), PANEL)

            def block(index: Value) -> _Block:
                first = index * scheme.sub_span
                importance = code.arrays["importance"] + (start % width + first)
                return _Block(scheme, Rows(field("weights", 1)[first], PANEL), importance)

            steps, offsets = (field(f"sub_{n}", scheme.sub_span) for n in ("scales", "offsets"))
            scale, offset = self._fit(block, steps, offsets)
            field("scales", scheme.span)[0][0], field("offsets", scheme.span)[0][0] = scale, offset
            with code.loop(0, scheme.span // scheme.sub_span) as index:
                wanted = steps[index].vector(), offsets[index].vector()
                steps[index][0], offsets[index][0] = block(index).integers(*wanted, scale, offset)

    def _fit(
        self, block: Callable[[Value], "_Block"], steps: Rows, offsets: Rows
    ) -> tuple[Value, Value]:
        code = steps.first.code
        largest, lowest = Variable(code.floats(0)), Variable(code.floats(0))
        with code.loop(0, self.scheme.span // self.scheme.sub_span) as index:
            steps[index][0], offsets[index][0] = step, offset = block(index).best_grid()
            largest.value = _further(step, largest.value)
            lowest.value = lowest.value.minimum(offset)
        floats = largest.value / (63 if self.scheme.offsets else -128), lowest.value / 63
        scale, offset = (code.target.from_halves(code.target.to_halves(x)) for x in floats)
        return scale, offset


def _further(first: Value, second: Value) -> Value:
    """From zero."""
    return (first.intrinsic("fabs") > second.intrinsic("fabs")).select(first, second)


class _Best:
    def __init__(self, code: Code) -> None:
        self._error = Variable(code.floats(3e38))
        self._pair = Variable(code.floats(0)), Variable(code.floats(0))

    def offer(self, error: Value, *pair: Value) -> None:
        is_better = error < self._error.value
        for kept, offered in zip((self._error, *self._pair), (error, *pair), strict=True):
            kept.value = is_better.select(offered, kept.value)

    @property
    def pair(self) -> tuple[Value, Value]:
        return self._pair[0].value, self._pair[1].value


class _Block:
    def __init__(self, scheme: Scheme, weights: Rows, importance: Array) -> None:
        self._scheme, self._weights, self._importance = scheme, weights, importance
        self._code = importance.code

    def best_grid(self) -> tuple[Value, Value]:
        """Of grids that cover a little more or less than its range, each refitted to its codes."""
        code, scheme, best = self._code, self._scheme, _Best(self._code)
        low, high = Variable(code.floats(0)), Variable(code.floats(0))
        with code.loop(0, scheme.sub_span) as at:
            low.value = low.value.minimum(self._weights[at].vector())
            high.value = high.value.maximum(self._weights[at].vector())
        shifts = _SHIFTS if scheme.offsets else 1
        with code.loop(0, _STRETCHES) as stretch, code.loop(0, shifts) as shift:
            beyond = (stretch.cast("sitofp", F32) - 3) * 0.3
            if scheme.offsets:
                step = (high.value - low.value) / (beyond + (2**scheme.bits - 1))
                offset = low.value + step * beyond * shift.cast("sitofp", F32) / (shifts - 1)
            else:
                step = _further(low.value, high.value) / (beyond * -1 - scheme.zero_point)
                offset = code.floats(0)
            grid = self._refitted(Grid(scheme, step, offset))
            best.offer(self._error(grid), grid.step, grid.offset)
        return best.pair

    def integers(
        self, step: Value, wanted: Value, scale: Value, offset: Value
    ) -> tuple[Value, Value]:
        """The best multiples of a span's scale and offset, near a step and a `wanted` offset."""
        code, has_offsets, best = self._code, bool(self._scheme.offsets), _Best(self._code)
        bounds = (0, 63) if has_offsets else (-128, 127)
        with code.loop(-1, 2) as first, code.loop(-has_offsets, 1 + has_offsets) as second:
            sub_scale = whole(step * inverse(scale) + first.cast("sitofp", F32), *bounds)
            sub_offset = whole(wanted * inverse(offset) + second.cast("sitofp", F32), *bounds)
            grid = Grid(self._scheme, scale * sub_scale, offset * sub_offset)
            best.offer(self._error(grid), sub_scale, sub_offset)
        return best.pair

    def _sums(self, terms: Callable[[Value], list[Value]], count: int) -> list[Value]:
        """Over its weights, each by its importance."""
        sums = [Variable(self._code.floats(0)) for _ in range(count)]
        with self._code.loop(0, self._scheme.sub_span) as at:
            for total, term in zip(sums, terms(self._weights[at].vector()), strict=True):
                total.value = fma(term, self._importance[at], total.value)
        return [total.value for total in sums]

    def _error(self, grid: Grid) -> Value:
        def squared(weight: Value) -> list[Value]:
            error = weight - grid.value(grid.level(weight))
            return [error * error]

        return self._sums(squared, 1)[0]

    def _refitted(self, grid: Grid) -> Grid:
        """By least squares. An offset stays at or below zero."""

        def terms(weight: Value) -> list[Value]:
            level = grid.level(weight)
            return [level * level, level * weight, level, weight, self._code.floats(1)]

        squares, products, levels, weights, total = self._sums(terms, 5)
        offset = grid.offset
        if self._scheme.offsets:
            spread = squares * total - levels * levels
            fitted = ((squares * weights - levels * products) * inverse(spread)).minimum(0)
            offset = (spread > squares * total * 1e-4).select(fitted, offset.minimum(0))
        step = (products - offset * levels) * inverse(squares)
        return Grid(self._scheme, (squares > 0).select(step, grid.step), offset)
