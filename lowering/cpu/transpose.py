"""Transposes part of a matrix into scratch memory, a square of registers at a time."""

from typing import NamedTuple

from xdsl.ir import Attribute, SSAValue

from ...dialects.simd.builder import bit_width
from ...dialects.simd.ops import lanes_of
from .code import TaskBuilder
from .loops import Number, Values
from .machine import Cpu

MOST_SIDE = 16
"""A larger square would not fit in the registers."""


class Plane(NamedTuple):
    """Contiguous rows, a stride apart."""

    memory: SSAValue
    offset: Number
    stride: Number


def _interleave_halves(code: TaskBuilder, _: SSAValue, carried: Values) -> Values:
    """It rotates the bits of each element's position by one. log2(side) of these transpose."""
    half = (lanes_of(carried[0].type) or 0) // 2
    picks = (at for first in range(half) for at in (first, half + first))
    return [code.shuffle(carried[0], carried[0], picks)]


class Transposer:
    def __init__(self, code: TaskBuilder, element: Attribute, cpu: Cpu, capacity: int) -> None:
        """`code` is the top of the task function. `target` can hold `capacity` elements."""
        self.side = min(cpu.bits // bit_width(element), MOST_SIDE)
        self.target = code.scratch(element, capacity + self.side**2)
        self._square = capacity

    def copy(
        self, code: TaskBuilder, source: Plane, rows: Number, columns: Number, stride: int
    ) -> None:
        """Make each of the source's columns a row of `target`.

        Whole squares are written. Past the source's edges they hold its last row, or zeros.
        """
        side, target, square = self.side, self.target, self._square
        is_whole = isinstance(columns, int) and columns % side == 0
        with code.each(0, rows, side) as top, code.each(0, columns, side) as left:
            count = code.least(code.subtract(columns, left), side)
            mask = None if is_whole else code.first_lanes(count, side)
            with code.each(0, side) as i:
                row = code.least(code.add(top, i), code.subtract(rows, 1))
                offset = code.moved(code.add(source.offset, left), [row], [source.stride])
                elements = code.read(source.memory, offset, side, 1, mask)
                code.write(elements, target, code.moved(square, [i], [side]))
            # As a loop, since LLVM would merge the steps into one shuffle that it lowers badly.
            steps, whole = side.bit_length() - 1, [code.read(target, square, side**2)]
            code.write(code.loop(0, steps, 1, whole, _interleave_halves)[0], target, square)
            with code.each(0, side) as i:
                elements = code.read(target, code.moved(square, [i], [side]), side)
                code.write(elements, target, code.moved(top, [code.add(left, i)], [stride]))
