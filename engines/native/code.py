"""LLVM's builder, with operators, arrays and loops, so that a kernel reads as what it computes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from llvmlite import ir

Type: TypeAlias = Any
Operand: TypeAlias = "Value | float"

F16, F32, VOID, POINTER = ir.HalfType(), ir.FloatType(), ir.VoidType(), ir.PointerType()
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))


def _operator(on_integers: str, on_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def apply(left: "Value", right: Operand) -> "Value":
        left, right = left.paired(right)
        emit = getattr(left.code.builder, on_floats if left.is_float else on_integers)
        return Value(left.code, emit(left.raw, right.raw))

    return apply


@dataclass(frozen=True)
class Value:
    """A scalar or a vector. A scalar that meets a vector is repeated in each lane."""

    code: "Code"
    raw: Any

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __truediv__ = _operator("sub", "fsub"), _operator("", "fdiv")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __xor__ = _operator("and_"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")

    def __lt__(self, other: Operand) -> "Value":
        left, right = self.paired(other)
        compare = self.code.builder.fcmp_ordered if self.is_float else self.code.builder.icmp_signed
        return Value(self.code, compare("<", left.raw, right.raw))

    def __gt__(self, other: Operand) -> "Value":
        left, right = self.paired(other)
        return right < left

    @property
    def lanes(self) -> int:
        return getattr(self.raw.type, "count", 1)

    @property
    def element(self) -> Type:
        return getattr(self.raw.type, "element", self.raw.type)

    @property
    def is_float(self) -> bool:
        return self.element in (F16, F32)

    def paired(self, other: Operand) -> tuple["Value", "Value"]:
        other = other if isinstance(other, Value) else self.code.constant(other, self.element)
        lanes = max(self.lanes, other.lanes)
        return self.spread(lanes), other.spread(lanes)

    def spread(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        single = self.code.builder.insert_element(vector(self.element, 1)(None), self.raw, I32(0))
        return Value(self.code, single).pick([0] * lanes)

    def pick(self, lanes: list[int]) -> "Value":
        order = vector(I32, len(lanes))(lanes)
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, self.raw, order))

    def cast(self, operation: str, element: Type) -> "Value":
        """By one of LLVM's conversions, lane by lane."""
        target = vector(element, self.lanes) if self.lanes > 1 else element
        return Value(self.code, getattr(self.code.builder, operation)(self.raw, target))

    def bits_as(self, element: Type, lanes: int) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.raw, vector(element, lanes)))

    def choose(self, if_true: "Value", if_false: Operand) -> "Value":
        first, second = if_true.paired(if_false)
        return Value(self.code, self.code.builder.select(self.raw, first.raw, second.raw))

    def at_least(self, other: Operand) -> "Value":
        left, right = self.paired(other)
        return (left < right).choose(right, left)

    def at_most(self, other: Operand) -> "Value":
        left, right = self.paired(other)
        return (left > right).choose(right, left)

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes into one scalar, in a fixed order."""
        value, lanes = self, self.lanes
        while lanes := lanes // 2:
            value = combine(value, value.pick([lane ^ lanes for lane in range(self.lanes)]))
        return Value(self.code, self.code.builder.extract_element(value.raw, I32(0)))

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        operands = [self, *(self.paired(other)[1] for other in others)]
        suffix = f"v{self.lanes}" * (self.lanes > 1) + self.element.intrinsic_name
        return self.code.call(f"llvm.{name}.{suffix}", self.raw.type, *operands)


def vector(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes)


@dataclass(frozen=True)
class Array:
    """An address, and what lies there. Adding to it moves by elements."""

    code: "Code"
    raw: Any
    element: Type

    def __add__(self, count: Operand) -> "Array":
        index = self.code.value(count).raw
        return replace(
            self, raw=self.code.builder.gep(self.raw, [index], source_etype=self.element)
        )

    def __getitem__(self, index: Operand) -> Value:
        return self._load(index, self.element)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        stored = value if isinstance(value, Value) else self.code.constant(value, self.element)
        self.code.builder.store(stored.raw, (self + index).raw, align=1)

    def vector(self, index: Operand = 0, lanes: int = 0) -> Value:
        return self._load(index, vector(self.element, lanes or self.code.lanes))

    def of(self, element: Type) -> "Array":
        return replace(self, element=element)

    def clear(self, count: Operand) -> None:
        with self.code.loop(0, count, self.code.lanes) as at:
            self[at] = self.code.floats(0)

    def prefetch(self) -> None:
        for_reading, keep, data = (self.code.constant(flag, I32) for flag in (0, 3, 1))
        self.code.call("llvm.prefetch.p0", VOID, self, for_reading, keep, data)

    def _load(self, index: Operand, loaded: Type) -> Value:
        return Value(self.code, self.code.builder.load((self + index).raw, align=1, typ=loaded))


class Variable:
    """LLVM keeps it in a register where it can."""

    def __init__(self, first: Value) -> None:
        self._place = first.code.scratch(first.raw.type, 1)
        self.value = first

    @property
    def value(self) -> Value:
        return self._place[0]

    @value.setter
    def value(self, value: Value) -> None:
        self._place[0] = value


class Code:
    """One function. A parameter is an array of the given elements, or for None an integer."""

    def __init__(
        self, module: Any, name: str, parameters: Mapping[str, Type | None], lanes: int
    ) -> None:
        kinds = [I64 if element is None else POINTER for element in parameters.values()]
        self.function = ir.Function(module, ir.FunctionType(VOID, kinds), name)
        self.function.attributes.add("noinline")
        self.lanes = lanes
        self._entry = ir.IRBuilder(self.function.append_basic_block())
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        given = list(zip(parameters.items(), self.function.args, strict=True))
        self.integers = {n: Value(self, raw) for (n, element), raw in given if element is None}
        self.arrays = {n: Array(self, raw, element) for (n, element), raw in given if element}

    def constant(self, number: float, element: Type) -> Value:
        return Value(self, element(float(number) if element in (F16, F32) else number))

    def value(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, I64)

    def floats(self, number: float) -> Value:
        return self.constant(number, F32).spread(self.lanes)

    def scratch(self, element: Type, count: int) -> Array:
        place = self._entry.alloca(element, count)
        place.type, place.align = POINTER, 64
        return Array(self, place, element)

    def call(self, name: str, result: Type, *arguments: "Operand | Array") -> Value:
        module = self.function.module
        raws = [(a if isinstance(a, Array) else self.value(a)).raw for a in arguments]
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [raw.type for raw in raws]), name)
        return Value(self, self.builder.call(module.globals[name], raws))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        index = Variable(self.value(start))
        with self.repeat_while(lambda: index.value < stop):
            yield index.value
            index.value += step

    def for_each_count(self, count: Value, most: int) -> Iterator[int]:
        """Writes the caller's code once for each count from 1 on, so that it can unroll."""
        for fixed in range(1, most + 1):
            with self.when((count > fixed - 1) & (count < fixed + 1)):
                yield fixed

    def end(self) -> None:
        self.builder.ret_void()
