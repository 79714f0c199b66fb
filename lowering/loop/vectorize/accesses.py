"""The loads and stores of all lanes at once."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ....dialects.simd import ops as simd
from ....dialects.simd.ops import lanes_of, with_lanes
from ...cpu.loops import Values
from .code import LaneBuilder, Mask

MOST_SHUFFLED_SPACING = 4
"""Up to it, elements are picked from whole vectors. Beyond it, a load for each lane is quicker."""


def is_shuffled(spacing: object) -> bool:
    return isinstance(spacing, int) and 0 < abs(spacing) <= MOST_SHUFFLED_SPACING


class Place(NamedTuple):
    """An element for each lane."""

    memory: SSAValue
    offset: SSAValue
    """The first lane's, as an `index`, or a vector of `i64` if there is no spacing."""
    spacing: int | SSAValue | None
    lanes: int

    def read(self, code: LaneBuilder, mask: Mask) -> SSAValue:
        memory, offset, spacing, lanes = self
        if spacing == 1 or (is_shuffled(spacing) and mask is None):
            return code.read(memory, offset, lanes, spacing or 1, mask)
        if mask is None:
            type_ = with_lanes(get_element_type_or_self(memory.type), lanes)
            return code.value(simd.LoadEachOp, self._each(code), type_)
        if not isinstance(spacing, int) or not is_shuffled(spacing):
            return code.read(memory, self._offsets(code), lanes, mask=mask)
        # One wider load, whose mask leaves out the gaps.
        first = min(spacing * (lanes - 1), 0)
        positions = [lane * spacing - first for lane in range(lanes)]
        size = lanes * abs(spacing)
        picks = (positions.index(n) if n in positions else lanes for n in range(size))
        spread = code.shuffle(mask, code.constant_like(0, mask), picks)
        span = code.read(memory, code.add(offset, first), size, mask=spread)
        return code.shuffle(span, span, positions)

    def write(self, code: LaneBuilder, value: SSAValue, mask: Mask) -> None:
        memory, offset, spacing, lanes = self
        if spacing == 1:
            code.write(value, memory, offset, mask=mask)
        elif spacing == -1:
            backwards = range(lanes - 1, -1, -1)
            mask = None if mask is None else code.shuffle(mask, mask, backwards)
            first = code.subtract(offset, lanes - 1)
            code.write(code.shuffle(value, value, backwards), memory, first, mask=mask)
        elif mask is None:
            code.create(simd.StoreEachOp, (*self._each(code), value))
        else:
            code.create(simd.ScatterOp, (memory, self._offsets(code), mask, value))

    def write_records(self, code: LaneBuilder, fields: Values, mask: Mask) -> None:
        """Writes all the adjacent elements that start at each lane's, as of a complex number."""
        count, lanes = len(fields), self.lanes
        joined = [*fields, *[fields[-1]] * (count % 2)]
        while len(joined) > 2:
            both = range(2 * (lanes_of(joined[0].type) or 1))
            joined = [code.shuffle(*pair, both) for pair in zip(joined[::2], joined[1::2])]
        positions = [divmod(n, count) for n in range(count * lanes)]
        records = code.shuffle(joined[0], joined[1], (n * lanes + lane for lane, n in positions))
        if mask is not None:
            mask = code.shuffle(mask, mask, (lane for lane, _ in positions))
        code.write(records, self.memory, self.offset, mask=mask)

    def _each(self, code: LaneBuilder) -> Values:
        stride = () if self.spacing is None else (code.index(self.spacing),)
        return (self.memory, self.offset, *stride)

    def _offsets(self, code: LaneBuilder) -> SSAValue:
        if self.spacing is None:
            return self.offset
        return code.integers(self.offset, self.spacing, self.lanes)
