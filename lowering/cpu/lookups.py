"""Emits `kernel.load`: an element of a column, or a fill value where the index is outside it."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.simd.builder import INDEX
from ...dialects.simd.ops import lanes_of
from .code import TaskBuilder
from .loops import Number, Values


class Lookup(NamedTuple):
    memory: SSAValue
    offset: Number
    stride: Number
    """From one lane's column to the next's."""
    length: Number
    spacing: Number
    """Of a column's elements."""
    lanes: int | None
    mask: SSAValue | None

    def _read(
        self, code: TaskBuilder, offset: Number, stride: Number, index: SSAValue, fill: SSAValue
    ) -> SSAValue:
        inside = code.compare("ult", index, code.integers(self.length, 0, lanes_of(index.type)))
        if self.lanes is None:
            return code.when(inside, [fill], lambda code: [code.read(self.memory, offset)])[0]
        mask = code.splat(inside, self.lanes)
        mask = mask if self.mask is None else code.apply("arith.andi", mask, self.mask)
        return code.read(self.memory, offset, self.lanes, stride, mask, fill)

    def at(self, code: TaskBuilder, index: SSAValue, fill: SSAValue) -> SSAValue:
        """At one index for all lanes, or at one for each."""
        lanes = lanes_of(index.type)
        distance = code.apply("arith.muli", index, code.integers(self.spacing, 0, lanes))
        if lanes is None:
            offset = code.add(self.offset, code.cast_index(distance, INDEX))
        else:
            starts = code.integers(self.offset, self.stride, lanes)
            offset = code.apply("arith.addi", starts, distance)
        return self._read(code, offset, self.stride, index, fill)

    def along(self, code: TaskBuilder, first: Number, step: Number, fill: SSAValue) -> SSAValue:
        """At an index that is linear in the lanes. Most vectors lie wholly inside or outside."""
        offset = code.moved(self.offset, [first], [self.spacing])
        stride = code.moved(self.stride, [step], [self.spacing])

        def straddling(code: TaskBuilder) -> Values:
            index = code.integers(first, step, None if step == 0 else self.lanes)
            return [self._read(code, offset, stride, index, fill)]

        if self.lanes is None or self.mask is not None:
            return straddling(code)[0]
        ends = code.index(first), code.index(code.moved(first, [step], [self.lanes - 1]))
        length = code.index(self.length)

        def not_inside(code: TaskBuilder) -> Values:
            low, high = code.compute("minsi", *ends), code.compute("maxsi", *ends)
            reach = code.compare("slt", low, length), code.compare("sge", high, code.index(0))
            if step == 0:
                return [fill]
            return code.when(code.apply("arith.andi", *reach), [fill], straddling)

        def inside(code: TaskBuilder) -> Values:
            elements = code.read(self.memory, offset, None if stride == 0 else self.lanes, stride)
            return [code.splat(elements, self.lanes)]

        is_inside = code.compare("ult", code.compute("maxui", *ends), length)
        return code.either(is_inside, inside, not_inside)[0]
