"""Writes the loops and branches of one routine, as LLVM's instructions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from .values import INDEX, LANE, REALS, Array, Pointer, Value


@dataclass(frozen=True)
class Columns:
    """One vector's worth of neighbouring columns. Past the last column it has a mask."""

    first: Value
    lanes: int
    mask: Value | None = None

    def load(self, row: Pointer) -> Value:
        return (row + self.first).load(self.lanes, self.mask)

    def store(self, row: Pointer, vector: Value) -> None:
        (row + self.first).store(vector, self.mask)

    def add(self, row: Pointer, vector: Value) -> None:
        """Add to a row, in the row's precision."""
        self.store(row, self.load(row) + vector.to(row.element))


class Code:
    """A routine on numbers of `dtype`, for vector registers of `register_bytes`.

    No optimiser runs, which is what makes compiling quick: what should stay out of a loop must be
    written outside it. The values that a loop or a branch changes are listed in `carried`. That
    list is updated in place, so it holds the current values inside the block and after it.
    """

    def __init__(self, dtype: np.dtype, register_bytes: int) -> None:
        self.dtype, self.real = dtype, REALS[dtype.itemsize]
        self.lanes = register_bytes // dtype.itemsize
        self.module = ir.Module()
        #: For each parameter, an array's dtype, or else `int` or `float`.
        self.parameters: tuple[Any, ...] = ()

    def begin(self, *parameters: Any) -> list[Any]:
        """Declare the parameters, and give an `Array` or a `Value` for each."""
        self.parameters, kinds = parameters, []
        for kind in parameters:
            if isinstance(kind, np.dtype):
                kinds += [REALS[kind.itemsize].as_pointer(), INDEX, INDEX]
            else:
                kinds.append(INDEX if kind is int else REALS[8])
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), kinds), "routine")
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        given = iter(function.args)

        def take(kind: Any) -> Any:
            if isinstance(kind, np.dtype):
                data = Pointer(self.builder, next(given), REALS[kind.itemsize])
                return Array(data, take(int), take(int))
            value = Value(self.builder, next(given))
            return value if kind is int else value.to(self.real)

        return [take(kind) for kind in parameters]

    def call(self, address: int, *arguments: Array | Value) -> None:
        """Call a routine that is already compiled."""
        operands = []
        for each in arguments:
            if isinstance(each, Array):
                operands += [each.data.raw, each.n_rows.raw, each.n_columns.raw]
            else:
                operands.append((each.to(REALS[8]) if each.is_real else each).raw)
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        self.builder.call(self.builder.inttoptr(INDEX(address), kind.as_pointer()), operands)

    def index(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else Value(self.builder, INDEX(number))

    def number(self, number: float) -> Value:
        return Value(self.builder, self.real(float(number)))

    def zeros(self, count: int) -> list[Value]:
        """A list of vectors of zeros, to carry sums."""
        return [Value(self.builder, ir.VectorType(self.real, self.lanes)(None))] * count

    def scratch(self, count: int) -> Pointer:
        """Room on the stack. It must be asked for before the first loop or branch."""
        return Pointer(self.builder, self.builder.alloca(self.real, count), self.real)

    def _merge(self, *arrivals: tuple[list[Value], Any]) -> list[Value]:
        """The values at the start of a block, given those at the end of each block before it."""
        merged = [Value(self.builder, self.builder.phi(x.raw.type)) for x in arrivals[0][0]]
        for values, block in arrivals:
            for phi, value in zip(merged, values, strict=True):
                phi.raw.add_incoming(value.raw, block)
        return merged

    @contextmanager
    def when(self, condition: Value, carried: list[Value] | None = None) -> Iterator[None]:
        carried, builder = [] if carried is None else carried, self.builder
        skipped = list(carried), builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(condition.raw, body, after)
        builder.position_at_end(body)
        yield
        taken = list(carried), builder.block
        builder.branch(after)
        builder.position_at_end(after)
        carried[:] = self._merge(skipped, taken)

    @contextmanager
    def loop(
        self,
        stop: Value,
        step: Value | int = 1,
        carried: list[Value] | None = None,
        start: Value | int = 0,
    ) -> Iterator[Value]:
        """``for i in range(start, stop, step)``."""
        carried = [] if carried is None else carried
        builder = self.builder
        start = self.index(start)
        with self.when(start < stop, carried):
            before, body = builder.block, builder.append_basic_block()
            builder.branch(body)
            builder.position_at_end(body)
            phis = self._merge(([start, *carried], before))
            carried[:] = phis[1:]
            yield phis[0]
            following, after = phis[0] + step, builder.append_basic_block()
            for phi, value in zip(phis, [following, *carried], strict=True):
                phi.raw.add_incoming(value.raw, builder.block)
            builder.cbranch((following < stop).raw, body, after)
            builder.position_at_end(after)

    def columns(self, first: Value, count: int, stop: Value | None = None) -> list[Columns]:
        """`count` neighbouring vectors, masked from column `stop` on if that is given."""
        firsts = [first + i * self.lanes if i else first for i in range(count)]
        if stop is None:
            return [Columns(each, self.lanes) for each in firsts]
        lanes = Value(self.builder, ir.VectorType(LANE, self.lanes)([*range(self.lanes)]))
        left = [Value(self.builder, self.builder.trunc((stop - x).raw, LANE)) for x in firsts]
        return [Columns(x, self.lanes, lanes < n) for x, n in zip(firsts, left, strict=True)]

    def sweep(
        self,
        stop: Value,
        count: int = 1,
        carried: list[Value] | None = None,
        start: Value | int = 0,
    ) -> Iterator[list[Columns]]:
        """Go over columns, `count` vectors at a time.

        The body of the ``for`` is written twice: as a loop, and with masks for what that leaves.
        """
        width = count * self.lanes
        whole = ((stop - start) & -width) + start
        with self.loop(whole, width, carried, start) as first:
            yield self.columns(first, count)
        with self.when(whole < stop, carried):
            yield self.columns(whole, count, stop)

    def panel(self, first: Value, count: int, stop: Value) -> Iterator[list[Columns]]:
        """`count` vectors from column `first`. The body is written without masks, and with them."""
        ragged = first + count * self.lanes > stop
        with self.when(~ragged):
            yield self.columns(first, count)
        with self.when(ragged):
            yield self.columns(first, count, stop)
