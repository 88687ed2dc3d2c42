"""The recurrence of linear attention. A head's state is a matrix, to which each token does this:

state = decay * state + outer(key, rate * value), and its result is query @ state.

Under the delta rule, what the decayed state already holds for the key is first taken off the value.
"""

from collections.abc import Callable
from typing import NamedTuple

from engines.errors import UnsupportedModelError
from engines.models.description import StateHeads
from engines.native.compiler.math import copy, exp, fma, softplus
from engines.native.compiler.values import F32, Array, Rows, Value, Variable
from engines.native.formats.format import BLOCK
from engines.native.ops.recurrence import Recurrence
from engines.native.resources import Resources
from engines.native.stage import Frame
from engines.native.tensors import Vector

_COLUMNS = BLOCK  # Of one part, whose state then stays in the first-level cache.
_SCALARS = 16  # Room for the decay and the rate, in a whole vector.
_CHAINS = 2  # Sums that the CPU can work on at once.


class Token(NamedTuple):
    """Where a row has these for all heads."""

    queries: Array
    keys: Array
    values: Array
    decays: Array
    rates: Array


class Decay:
    """exp(-exp(log_decay) * step), where step = softplus(what a token says + step_bias)."""

    def __init__(self, log_decay: str, step_bias: str, resources: Resources, heads: int) -> None:
        self._tensors = [
            resources.tensor(Vector(name, (heads,))) for name in (log_decay, step_bias)
        ]

    def with_step(self, frame: Frame, said: Value, head: Value) -> tuple[Value, Value]:
        log_decay, bias = (frame.weights(tensor).of(F32)[head] for tensor in self._tensors)
        step = softplus(said + bias)
        return exp(exp(log_decay) * step * -1), step


class Scan:
    def __init__(self, heads: StateHeads, resources: Resources, *, has_delta_rule: bool) -> None:
        if heads.key_dim % BLOCK or heads.value_dim % BLOCK or heads.count % heads.key_count:
            feature = f"a recurrent state of {heads.key_dim} by {heads.value_dim}"
            raise UnsupportedModelError.feature(f"{feature} for {heads.count} heads")
        self._heads, self._has_delta_rule = heads, has_delta_rule
        self._logged = _COLUMNS + _SCALARS + heads.key_dim
        parts = heads.count * heads.value_dim // _COLUMNS
        self._recurrence = Recurrence(resources, parts, heads.key_dim * _COLUMNS, self._logged)

    def emit(self, frame: Frame, token_at: Callable[[Value], Token], out: Rows) -> None:
        code, heads = frame.code, self._heads
        value, result = code.stack(F32, self._logged + heads.key_dim), code.stack(F32, _COLUMNS)
        scalars = value + _COLUMNS
        key, query = scalars + _SCALARS, value + self._logged

        def gather(part: Value, row: Value) -> None:
            token, head = token_at(row), part * _COLUMNS // heads.value_dim
            sharers = heads.count // heads.key_count
            shared = (head % heads.key_count if heads.is_tiled else head // sharers) * heads.key_dim
            copy(value, token.values + part * _COLUMNS, _COLUMNS)
            copy(key, token.keys + shared, heads.key_dim)
            copy(query, token.queries + shared, heads.key_dim)
            scalars[0], scalars[1] = token.decays[head], token.rates[head]

        def advance(_part: Value, state: Array) -> None:
            rows, decay, rate = Rows(state, _COLUMNS), scalars[0], scalars[1]
            news = {at: value.vector(at) for at in range(0, _COLUMNS, code.lanes)}
            if self._has_delta_rule:
                known = self._product(key, lambda index, at: rows[index].vector(at))
                news = {at: new - known[at] * decay for at, new in news.items()}
            news = {at: new * rate for at, new in news.items()}

            def updated(index: Value, at: int) -> Value:
                rows[index][at] = entry = fma(news[at], key[index], rows[index].vector(at) * decay)
                return entry

            for at, total in self._product(query, updated).items():
                result[at] = total

        def scatter(part: Value, row: Value) -> None:
            copy(out[row] + part * _COLUMNS, result, _COLUMNS)

        self._recurrence.emit(frame, value, gather, advance, scatter)

    def _product(self, factors: Array, entry: Callable[[Value, int], Value]) -> dict[int, Value]:
        """factors @ a matrix, by the offset of each vector of columns."""
        code = factors.code
        columns = range(0, _COLUMNS, code.lanes)
        sums = {at: [Variable(code.floats(0)) for _ in range(_CHAINS)] for at in columns}
        with code.loop(0, self._heads.key_dim, 2 * _CHAINS) as first:
            for index in range(2 * _CHAINS):
                factor = factors[first + index]
                for at in columns:
                    total = sums[at][index % _CHAINS]
                    total.value = fma(entry(first + index, at), factor, total.value)
        return {
            at: sum((s.value for s in chains[1:]), chains[0].value) for at, chains in sums.items()
        }
