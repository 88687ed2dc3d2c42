"""What a kernel computes with. Each operator emits an instruction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from llvmlite import ir

if TYPE_CHECKING:
    from engines.native.compiler.code import Code

Type: TypeAlias = Any
Operand: TypeAlias = "Value | float"

F16, F32, VOID, POINTER = ir.HalfType(), ir.FloatType(), ir.VoidType(), ir.PointerType()
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))


def vector(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes)


class _VolatileLoad(ir.LoadInstr):  # type: ignore[misc]
    """llvmlite's builder has none."""

    def descr(self, buffer: list[str]) -> None:
        super().descr(buffer)
        buffer[-1] = buffer[-1].replace("load", "load volatile", 1)


class _Symbolic:
    def __bool__(self) -> NoReturn:
        raise TypeError(
            "Python cannot branch on what is known only when the kernel runs. "
            "Use Code.when or Value.select"
        )


def _operator(on_integers: str, on_floats: str = "") -> Callable[["Value", Operand], "Value"]:
    def apply(left: "Value", right: Operand) -> "Value":
        left, right = left.paired(right)
        emit = getattr(left.code.builder, on_floats if left.is_float else on_integers)
        return Value(left.code, emit(left.raw, right.raw))

    return apply


def _comparison(sign: str) -> Callable[["Value", Any], "Value"]:
    def compare(left: "Value", right: Operand) -> "Value":
        left, right = left.paired(right)
        builder = left.code.builder
        emit = builder.fcmp_ordered if left.is_float else builder.icmp_signed
        return Value(left.code, emit(sign, left.raw, right.raw))

    return compare


@dataclass(frozen=True, eq=False)
class Value(_Symbolic):
    """A scalar or a vector. A scalar that meets a vector is broadcast."""

    code: "Code"
    raw: Any

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __truediv__ = _operator("sub", "fsub"), _operator("", "fdiv")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lshift__, __rshift__ = _operator("shl"), _operator("lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def equals(self, other: Operand) -> "Value":
        """`==`, whose result a type checker takes for a bool."""
        return _comparison("==")(self, other)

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
        return self.broadcast(lanes), other.broadcast(lanes)

    def broadcast(self, lanes: int) -> "Value":
        if self.lanes == lanes:
            return self
        single = self.code.builder.insert_element(vector(self.element, 1)(None), self.raw, I32(0))
        return Value(self.code, single).shuffle([0] * lanes)

    def shuffle(self, lanes: Sequence[int], second: "Value | None" = None) -> "Value":
        """The lanes of `second` are numbered after its own."""
        order, other = vector(I32, len(lanes))(list(lanes)), self if second is None else second
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, other.raw, order))

    def cast(self, operation: str, element: Type) -> "Value":
        """By one of LLVM's conversions, lane by lane."""
        target = vector(element, self.lanes) if self.lanes > 1 else element
        return Value(self.code, getattr(self.code.builder, operation)(self.raw, target))

    def bitcast(self, element: Type, lanes: int) -> "Value":
        return Value(self.code, self.code.builder.bitcast(self.raw, vector(element, lanes)))

    def signed_shift(self, bits: int) -> "Value":
        """To the right."""
        left, right = self.paired(bits)
        return Value(self.code, self.code.builder.ashr(left.raw, right.raw))

    def index(self) -> "Value":
        """A narrower integer, widened to go with addresses."""
        return self.cast("zext", I64)

    def pointer(self, element: Type) -> "Array":
        """What lies at this address."""
        return Array(self.code, self.code.builder.inttoptr(self.raw, POINTER), element)

    def select(self, if_true: "Value", if_false: Operand) -> "Value":
        first, second = if_true.paired(if_false)
        return Value(self.code, self.code.builder.select(self.raw, first.raw, second.raw))

    def maximum(self, other: Operand) -> "Value":
        """A NaN on the left stays, and one on the right is dropped. So too in `minimum`."""
        left, right = self.paired(other)
        return (left < right).select(right, left)

    def minimum(self, other: Operand) -> "Value":
        left, right = self.paired(other)
        return (left > right).select(right, left)

    def ceil_div(self, divisor: Operand) -> "Value":
        return (self + divisor - 1) // divisor

    def reduce(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes into one scalar, in a fixed order."""
        value = self
        while half := value.lanes // 2:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return Value(self.code, self.code.builder.extract_element(value.raw, I32(0)))

    def sum(self) -> "Value":
        return self.reduce(Value.__add__)

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        operands = [self, *(self.paired(other)[1] for other in others)]
        suffix = f"v{self.lanes}" * (self.lanes > 1) + self.element.intrinsic_name
        return self.code.external(f"llvm.{name}.{suffix}", self.raw.type, *operands)


@dataclass(frozen=True, eq=False)
class Array(_Symbolic):
    """An address, and what lies there. Adding to it moves by elements."""

    code: "Code"
    raw: Any
    element: Type

    __iter__ = None  # Python would index it for ever.

    def __add__(self, count: Operand) -> "Array":
        index = self.code.value(count).raw
        return replace(
            self, raw=self.code.builder.gep(self.raw, [index], source_etype=self.element)
        )

    def __getitem__(self, index: Operand) -> Value:
        return self._load(index, self.element)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.code.builder.store(self._element(value), (self + index).raw, align=1)

    @property
    def address(self) -> Value:
        return Value(self.code, self.code.builder.ptrtoint(self.raw, I64))

    def vector(self, index: Operand = 0, lanes: int = 0) -> Value:
        return self._load(index, vector(self.element, lanes or self.code.lanes))

    def of(self, element: Type) -> "Array":
        return replace(self, element=element)

    def prefetch(self) -> None:
        for_reading, keep, data = (self.code.constant(flag, I32) for flag in (0, 3, 1))
        self.code.external("llvm.prefetch.p0", VOID, self, for_reading, keep, data)

    def volatile_load(self, index: Operand) -> Value:
        """LLVM neither keeps it in a register nor shares it."""
        value = self[index]
        value.raw.__class__ = _VolatileLoad
        return value

    def atomic_load(self, index: Operand) -> Value:
        place = (self + index).raw
        return Value(
            self.code, self.code.builder.load_atomic(place, "seq_cst", 8, typ=self.element)
        )

    def atomic(self, operation: str, index: Operand, operand: Operand) -> Value:
        """One of LLVM's, such as add or xchg. Returns what was there."""
        place, given = (self + index).raw, self._element(operand)
        return Value(self.code, self.code.builder.atomic_rmw(operation, place, given, "seq_cst"))

    def compare_and_swap(self, index: Operand, expected: Operand, new: Operand) -> Value:
        """Whether it did."""
        place, builder = (self + index).raw, self.code.builder
        result = builder.cmpxchg(place, self._element(expected), self._element(new), "seq_cst")
        return Value(self.code, builder.extract_value(result, 1))

    def _element(self, value: Operand) -> Any:
        return (value if isinstance(value, Value) else self.code.constant(value, self.element)).raw

    def _load(self, index: Operand, loaded: Type) -> Value:
        return Value(self.code, self.code.builder.load((self + index).raw, align=1, typ=loaded))


@dataclass(frozen=True, eq=False)
class Rows:
    """A matrix, row by row."""

    first: Array
    stride: int

    def __getitem__(self, row: Operand) -> Array:
        return self.first + row * self.stride


class Variable(_Symbolic):
    """LLVM keeps it in a register where it can."""

    def __init__(self, first: Value) -> None:
        self._place = first.code.stack(first.raw.type, 1)
        self.value = first

    @property
    def value(self) -> Value:
        return self._place[0]

    @value.setter
    def value(self, value: Value) -> None:
        self._place[0] = value


Vectors: TypeAlias = Callable[[Value], Value]
"""A row that is computed as it is read: its vector at an offset."""
