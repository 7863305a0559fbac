"""Numbers, vectors and arrays of a routine that is being written.

Arithmetic on them computes nothing: it appends instructions to the routine. A number that meets
a vector stands for every lane.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

INDEX, LANE = ir.IntType(64), ir.IntType(32)
REALS = {4: ir.FloatType(), 8: ir.DoubleType()}


def _arithmetic(of_integers: str, of_reals: str = "") -> Callable[["Value", Any], "Value"]:
    def operation(self: "Value", other: Any) -> "Value":
        instruction = getattr(self.builder, of_reals if self.is_real else of_integers)
        return Value(self.builder, instruction(*self.matched(other)))

    return operation


def _comparison(symbol: str) -> Callable[["Value", Any], "Value"]:
    def operation(self: "Value", other: Any) -> "Value":
        compare = self.builder.fcmp_ordered if self.is_real else self.builder.icmp_signed
        return Value(self.builder, compare(symbol, *self.matched(other)))

    return operation


class Value:
    """An integer, a real number, a flag, or a vector of one of those."""

    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder, self.raw = builder, raw
        #: None for a single number.
        self.lanes: int | None = getattr(raw.type, "count", None)
        self.element = getattr(raw.type, "element", raw.type)
        self.is_real = not isinstance(self.element, ir.IntType)
        self.n_bits = (
            (32 if self.element == REALS[4] else 64) if self.is_real else self.element.width
        )

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __and__, __or__, __lshift__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("shl")
    __lt__, __gt__, __ge__ = _comparison("<"), _comparison(">"), _comparison(">=")

    def __invert__(self) -> "Value":
        return Value(self.builder, self.builder.xor(self.raw, self.raw.type(1)))

    def __abs__(self) -> "Value":
        return self._intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("This value is known only once the routine runs. Use Code.when.")

    def like(self, number: float) -> "Value":
        """A constant of this type."""
        return Value(self.builder, self.raw.type(float(number) if self.is_real else number))

    def matched(self, *others: Any) -> list[Any]:
        """The operands for one instruction, all of one type."""
        values = [self, *(x if isinstance(x, Value) else self.like(x) for x in others)]
        lanes = max(value.lanes or 0 for value in values)
        return [(value.spread(lanes) if lanes else value).raw for value in values]

    def spread(self, lanes: int) -> "Value":
        """A vector with this number in every lane."""
        if self.lanes:
            return self
        empty = ir.VectorType(self.element, lanes)(None)
        return Value(self.builder, self.builder.insert_element(empty, self.raw, LANE(0))).pick(
            [0] * lanes
        )

    def pick(self, lanes: list[int]) -> "Value":
        order = ir.VectorType(LANE, len(lanes))(lanes)
        return Value(self.builder, self.builder.shuffle_vector(self.raw, self.raw, order))

    def _type_of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def to(self, real: Any) -> "Value":
        """The same real numbers in another precision."""
        if real == self.element:
            return self
        convert = self.builder.fpext if real == REALS[8] else self.builder.fptrunc
        return Value(self.builder, convert(self.raw, self._type_of(real)))

    def bits(self) -> "Value":
        """The bits of real numbers as integers, or the other way round."""
        element = ir.IntType(self.n_bits) if self.is_real else REALS[self.n_bits // 8]
        return Value(self.builder, self.builder.bitcast(self.raw, self._type_of(element)))

    def _intrinsic(self, name: str, *others: Any) -> "Value":
        operands = self.matched(*others)
        result = operands[0].type
        return call_intrinsic(self.builder, f"{name}.{_suffix(result)}", result, operands)

    def sqrt(self) -> "Value":
        return self._intrinsic("sqrt")

    def times_plus(self, factor: Any, term: Any) -> "Value":
        """self·factor + term, in one instruction where the processor has it."""
        return self._intrinsic("fmuladd", factor, term)

    def where(self, condition: "Value", other: Any) -> "Value":
        """This value where the condition holds, and the other elsewhere."""
        return Value(self.builder, self.builder.select(condition.raw, *self.matched(other)))

    def at_most(self, bound: Any) -> "Value":
        return self.where(self < bound, bound)

    def any(self) -> "Value":
        """Whether a vector of flags has one that is set."""
        packed = self.builder.bitcast(self.raw, ir.IntType(self.lanes))
        return Value(self.builder, self.builder.icmp_unsigned("!=", packed, packed.type(0)))

    def sum(self) -> "Value":
        """The sum of the lanes, taken in pairs."""
        total = self
        while half := (total.lanes or 0) // 2:
            total = total.pick([*range(half)]) + total.pick([*range(half, 2 * half)])
        return Value(self.builder, self.builder.extract_element(total.raw, LANE(0)))


def _suffix(kind: Any) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{_suffix(kind.element)}"
    return str(kind.intrinsic_name)


def call_intrinsic(builder: Any, name: str, result: Any, operands: list[Any]) -> Value:
    module, name = builder.module, f"llvm.{name}"
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = module.globals.get(name) or ir.Function(module, kind, name)
    return Value(builder, builder.call(function, operands))


@dataclass(frozen=True)
class Pointer:
    """The address of real numbers. Nothing checks its bounds."""

    builder: Any
    raw: Any
    element: Any

    def __add__(self, offset: Value | int) -> "Pointer":
        index = offset.raw if isinstance(offset, Value) else INDEX(offset)
        return Pointer(self.builder, self.builder.gep(self.raw, [index]), self.element)

    def __getitem__(self, offset: Value | int) -> Value:
        return Value(self.builder, self.builder.load((self + offset).raw))

    def __setitem__(self, offset: Value | int, value: Value) -> None:
        self.builder.store(value.raw, (self + offset).raw)

    def where(self, condition: Value, other: "Pointer") -> "Pointer":
        chosen = self.builder.select(condition.raw, self.raw, other.raw)
        return Pointer(self.builder, chosen, self.element)

    def _masked(self, verb: str, kind: Any, result: Any, operands: list[Any]) -> Value:
        name = f"masked.{verb}.{_suffix(kind)}.p0{_suffix(kind)}"
        return call_intrinsic(self.builder, name, result, operands)

    def load(self, lanes: int, mask: Value | None = None) -> Value:
        """A vector. The lanes that a mask leaves out are not read, and are zero."""
        kind = ir.VectorType(self.element, lanes)
        address = self.builder.bitcast(self.raw, kind.as_pointer())
        if mask is None:
            return Value(self.builder, self.builder.load(address, align=1))
        return self._masked("load", kind, kind, [address, LANE(1), mask.raw, kind(None)])

    def store(self, vector: Value, mask: Value | None = None) -> None:
        kind = vector.raw.type
        address = self.builder.bitcast(self.raw, kind.as_pointer())
        if mask is None:
            self.builder.store(vector.raw, address, align=1)
        else:
            self._masked("store", kind, ir.VoidType(), [vector.raw, address, LANE(1), mask.raw])

    def prefetch(self) -> None:
        """Ask for this cache line ahead of its use. Any address is allowed."""
        address = self.builder.bitcast(self.raw, ir.IntType(8).as_pointer())
        for_reading, into_level_2, as_data = LANE(0), LANE(2), LANE(1)
        operands = [address, for_reading, into_level_2, as_data]
        call_intrinsic(self.builder, "prefetch.p0i8", ir.VoidType(), operands)


@dataclass(frozen=True)
class Array:
    """A row-major matrix. A NumPy array's first axis gives the rows, and the others the columns."""

    data: Pointer
    n_rows: Value
    n_columns: Value

    def row(self, i: Value | int) -> Pointer:
        return self.data + self.n_columns * i

    def rows(self, first: Value, count: Value | int) -> "Array":
        """Up to `count` rows. An array with none stays so."""
        first = first.at_most(self.n_rows)
        return Array(self.row(first), (self.n_rows - first).at_most(count), self.n_columns)

    def group(self, first: Value, size: int) -> list[Value]:
        """The numbers of `size` rows. A group that passes the end repeats the last row."""
        last = self.n_rows - 1
        return [first, *((first + i).at_most(last) for i in range(1, size))]
