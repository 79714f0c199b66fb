"""Builds the loops and index arithmetic of task functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TypeVar

from xdsl.builder import Builder
from xdsl.dialects import builtin, scf, vector
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects.simd.builder import INDEX, ScalarBuilder
from ...dialects.simd.ops import with_lanes

Number = int | SSAValue
"""An index. Integers stay in Python, so that arithmetic on them emits nothing."""

Values = Sequence[SSAValue]

BuilderT = TypeVar("BuilderT")
Strip = Callable[[BuilderT, Number, SSAValue | None, Values], Values]
"""Builds a step on one vector, given where it starts, its mask if any, and the carried values."""


class LoopBuilder(ScalarBuilder):
    """A region that yields values is built by a function, which is given a builder of its own.

    The loop or branch is inserted afterwards, so that function can hoist ops into this block. A
    region that yields nothing is a `with` block, in which this builder itself appends to it.
    """

    def index(self, number: Number) -> SSAValue:
        return self.constant(number, INDEX) if isinstance(number, int) else number

    def compute(self, name: str, left: Number, right: Number) -> SSAValue:
        return self.apply(f"arith.{name}", self.index(left), self.index(right))

    def add(self, left: Number, right: Number) -> Number:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        return right if left == 0 else left if right == 0 else self.compute("addi", left, right)

    def subtract(self, left: Number, right: Number) -> Number:
        is_constant = isinstance(right, int)
        return self.add(left, -right) if is_constant else self.compute("subi", left, right)

    def multiply(self, left: Number, right: Number) -> Number:
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        if 0 in (left, right):
            return 0
        return right if left == 1 else left if right == 1 else self.compute("muli", left, right)

    def least(self, left: Number, right: Number) -> Number:
        if isinstance(left, int) and isinstance(right, int):
            return min(left, right)
        return self.compute("minsi", left, right)

    def block_end(self, low: Number, span: int | None, extent: Number) -> Number:
        return extent if span is None else self.least(self.add(low, span), extent)

    def moved(self, offset: Number, steps: Iterable[Number], strides: Iterable[Number]) -> Number:
        for count, stride in zip(steps, strides):
            offset = self.add(offset, self.multiply(count, stride))
        return offset

    def first_lanes(self, count: Number, lanes: int) -> SSAValue:
        """A mask. The count may be more than the lanes, or negative, within 32 bits."""
        return self.value(vector.CreateMaskOp, [self.index(count)], with_lanes(builtin.i1, lanes))

    def unravel(self, item: SSAValue, extents: Sequence[Number]) -> list[Number]:
        """The coordinates of an item in a row-major grid."""
        coordinates: list[Number] = []
        for position, extent in reversed(list(enumerate(extents))):
            if extent == 1 or all(outer == 1 for outer in extents[:position]):
                coordinates.append(0 if extent == 1 else item)
            else:
                coordinates.append(self.compute("remui", item, extent))
                item = self.compute("divui", item, extent)
        return coordinates[::-1]

    def _region(self, types: Sequence[Attribute], body: Callable[[Self, Values], Values]) -> Region:
        block = Block(arg_types=types)
        code = type(self)(block, self.location)
        code.create(scf.YieldOp, body(code, block.args))
        return Region(block)

    def loop(
        self,
        low: Number,
        high: Number,
        step: int,
        carried: Values,
        body: Callable[[Self, SSAValue, Values], Values],
    ) -> Values:
        types = [INDEX, *(value.type for value in carried)]
        region = self._region(types, lambda code, args: body(code, args[0], args[1:]))
        bounds = (self.index(low), self.index(high), self.index(step))
        return self.insert(scf.ForOp(*bounds, carried, region)).results

    @contextmanager
    def _inside(self, region: Region) -> Iterator[None]:
        outside = self.builder, self.location
        self.builder = Builder(InsertPoint.at_end(region.block))
        yield
        self.create(scf.YieldOp)
        self.builder, self.location = outside

    @contextmanager
    def each(self, low: Number, high: Number, step: int = 1) -> Iterator[SSAValue]:
        with self._inside(body := Region(Block(arg_types=[INDEX]))):
            yield body.block.args[0]
        self.insert(scf.ForOp(self.index(low), self.index(high), self.index(step), (), body))

    @contextmanager
    def only_if(self, condition: SSAValue) -> Iterator[None]:
        with self._inside(body := Region(Block())):
            yield
        self.insert(scf.IfOp(condition, (), body, self._region((), lambda *_: ())))

    def either(
        self, condition: SSAValue, first: Callable[[Self], Values], second: Callable[[Self], Values]
    ) -> Values:
        arms = [self._region((), lambda code, _, arm=arm: arm(code)) for arm in (first, second)]
        yielded = arms[0].block.last_op
        assert yielded is not None
        return self.insert(scf.IfOp(condition, yielded.operand_types, arms[0], arms[1])).results

    def when(
        self, condition: SSAValue, otherwise: Values, body: Callable[[Self], Values]
    ) -> Values:
        return self.either(condition, body, lambda _: otherwise)

    def strips(
        self,
        low: Number,
        high: Number,
        lanes: int,
        carried: Values,
        body: Strip[Self],
        whole: bool = False,
    ) -> Values:
        """Strip-mine: loop over full vectors, then run the tail under a mask unless `whole`."""
        count = self.subtract(high, low)
        if whole:
            rest = 0
        else:
            rest = count % lanes if isinstance(count, int) else self.compute("remui", count, lanes)
        end = self.subtract(high, rest)
        if end != low:
            carried = self.loop(low, end, lanes, carried, lambda c, i, old: body(c, i, None, old))

        def tail(code: Self) -> Values:
            return body(code, end, code.first_lanes(rest, lanes), carried)

        if isinstance(rest, int):
            return tail(self) if rest else carried
        return self.when(self.compare("ne", rest, self.index(0)), carried, tail)

    def peeled_strips(
        self,
        low: Number,
        high: Number,
        head: Number,
        lanes: int,
        carried: Values,
        body: Strip[Self],
    ) -> Values:
        """Like `strips`, with the full vectors starting `head` elements later."""
        start = self.least(self.add(low, head), high)
        rest = self.compute("remui", self.subtract(high, start), lanes)
        end, head = self.subtract(high, rest), self.subtract(start, low)

        def half(code: Self, side: SSAValue, old: Values) -> Values:
            """The head and the full vectors, or else the tail. One masked body serves both ends."""
            is_head = code.compare("eq", side, code.index(0))
            first = code.select(is_head, code.index(low), code.index(end))
            count = code.select(is_head, code.index(head), rest)
            exists = code.compare("ne", count, code.index(0))
            old = code.when(exists, old, lambda c: body(c, first, c.first_lanes(count, lanes), old))
            begin = code.select(is_head, code.index(start), code.index(end))
            return code.loop(begin, end, lanes, old, lambda c, i, old: body(c, i, None, old))

        return self.loop(0, 2, 1, carried, half)
