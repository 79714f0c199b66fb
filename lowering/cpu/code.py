"""Builds the memory accesses and shuffles of task functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects import arith, builtin, memref, vector
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.simd import ops as simd
from ...dialects.simd.builder import INDEX, bit_width
from ...dialects.simd.ops import lanes_of, with_lanes
from .loops import LoopBuilder, Number, Values
from .machine import LINE_BYTES, MOST_SHUFFLED_STRIDE

_REDUCTIONS = dict(sum="add", prod="mul", max="maxsi", min="minsi", umax="maxui", umin="minui")


def item_bytes(value: SSAValue) -> int:
    return bit_width(value.type) // 8


class TaskBuilder(LoopBuilder):
    def integers(self, first: Number, stride: Number, lanes: int | None) -> SSAValue:
        """`first`, `first + stride`, ... as i64: one for each lane, or a scalar."""

        def spread(number: Number) -> SSAValue:
            return self.splat(self.cast_index(self.index(number), builtin.i64), lanes)

        if lanes is None or stride == 0:
            return spread(first)
        ramp, start = self._literal(builtin.i64, range(lanes)), spread(first)
        return self.apply("arith.addi", start, self.apply("arith.muli", ramp, spread(stride)))

    def _literal(self, element: builtin.IntegerType, numbers: Sequence[int]) -> SSAValue:
        type_ = builtin.VectorType(element, [len(numbers)])
        value = builtin.DenseIntOrFPElementsAttr.from_list(type_, numbers)
        return self.value(arith.ConstantOp, (), type_, value=value)

    def _everywhere(self, mask: SSAValue | None, like: SSAValue) -> SSAValue:
        return mask or self.constant(1, with_lanes(builtin.i1, lanes_of(like.type)))

    def shuffle(self, left: SSAValue, right: SSAValue, picks: Iterable[int]) -> SSAValue:
        mask = builtin.DenseArrayBase.from_list(builtin.i64, picks := list(picks))
        type_ = with_lanes(get_element_type_or_self(left.type), len(picks))
        return self.value(vector.ShuffleOp, (left, right), type_, mask=mask)

    def multiply_add(self, left: SSAValue, right: SSAValue, addend: SSAValue) -> SSAValue:
        """Fused if the CPU can do that. `math.fma` would be emulated if it cannot."""
        flags = arith.FastMathFlagsAttr([FastMathFlag.ALLOW_CONTRACT])
        product = self.apply("arith.mulf", left, right, fastmath=flags)
        return self.apply("arith.addf", product, addend, fastmath=flags)

    def scratch(self, element: Attribute, count: Number) -> SSAValue:
        """Memory that only this thread uses, until the function returns."""
        length, sizes = (count, []) if isinstance(count, int) else (builtin.DYNAMIC_INDEX, [count])
        return self.insert(memref.AllocaOp.get(element, None, [length], sizes)).memref

    def address(self, memory: SSAValue) -> SSAValue:
        return self.value(memref.ExtractAlignedPointerAsIndexOp, (memory,), INDEX)

    def prefetch(self, memory: SSAValue, offset: Number, count: int) -> None:
        for distance in range(0, count, LINE_BYTES // item_bytes(memory)):
            self.create(simd.PrefetchOp, (memory, self.index(self.add(offset, distance))))

    def read(
        self,
        memory: SSAValue,
        offset: Number,
        lanes: int | None = None,
        stride: Number = 1,
        mask: SSAValue | None = None,
        fill: SSAValue | None = None,
    ) -> SSAValue:
        """An element, or one for each lane. `offset` may be a vector, with no `stride`."""
        type_ = with_lanes(get_element_type_or_self(memory.type), lanes)
        if lanes is None:
            return self.value(memref.LoadOp, (memory, self.index(offset)), type_)
        scattered = isinstance(offset, SSAValue) and lanes_of(offset.type) is not None
        if mask is None and not scattered:
            if stride == 1:
                return self.value(vector.LoadOp, (memory, self.index(offset)), type_)
            if not isinstance(stride, int):
                return self._read_at_any_stride(memory, offset, lanes, stride)
            if 0 < abs(stride) <= min(lanes, MOST_SHUFFLED_STRIDE):
                return self._read_and_pick(memory, offset, lanes, stride)
        fill = fill or self.constant(0, type_)
        mask = self._everywhere(mask, fill)
        if stride == 1 and not scattered:
            return self.value(vector.MaskedLoadOp, (memory, self.index(offset), mask, fill), type_)
        offsets = self.index(offset) if scattered else self.integers(offset, stride, lanes)
        return self.value(simd.GatherOp, (memory, offsets, mask, fill), type_)

    def _read_at_any_stride(
        self, memory: SSAValue, offset: Number, lanes: int, stride: SSAValue
    ) -> SSAValue:
        def not_contiguous(code: TaskBuilder) -> Values:
            return code.either(
                code.compare("eq", stride, code.index(0)),
                lambda c: [c.splat(c.read(memory, offset), lanes)],
                lambda c: [c.read(memory, c.integers(offset, stride, lanes), lanes)],
            )

        is_unit = self.compare("eq", stride, self.index(1))
        return self.either(is_unit, lambda c: [c.read(memory, offset, lanes)], not_contiguous)[0]

    def _read_and_pick(self, memory: SSAValue, offset: Number, lanes: int, stride: int) -> SSAValue:
        """The last vector overlaps the one before it, so that nothing past the ends is read."""
        picked = None
        for start, positions in _pieces(lanes, stride):
            piece = self.read(memory, self.add(offset, start), lanes)
            picks = (lanes + positions[n] if n in positions else n for n in range(lanes))
            picked = self.shuffle(picked or piece, piece, picks)
        assert picked is not None
        return picked

    def write(
        self,
        value: SSAValue,
        memory: SSAValue,
        offset: Number,
        stride: Number = 1,
        mask: SSAValue | None = None,
    ) -> None:
        lanes = lanes_of(value.type)
        if lanes is None:
            self.create(memref.StoreOp, (value, memory, self.index(offset)))
        elif stride == 1 and mask is None:
            self.create(vector.StoreOp, (value, memory, self.index(offset)))
        elif stride == 1 and mask is not None:
            self.create(vector.MaskedStoreOp, (memory, self.index(offset), mask, value))
        elif stride == -1 and mask is None:
            backwards = self.shuffle(value, value, reversed(range(lanes)))
            self.write(backwards, memory, self.subtract(offset, lanes - 1))
        else:
            offsets = self.integers(offset, stride, lanes)
            self.create(simd.ScatterOp, (memory, offsets, self._everywhere(mask, value), value))

    def write_spaced(self, value: SSAValue, memory: SSAValue, offset: Number, stride: int) -> None:
        """At a small stride, for a CPU whose masked stores are quicker than its scatters."""
        lanes = lanes_of(value.type) or 1
        for start, positions in _pieces(lanes, stride):
            sources = {position: lane for lane, position in positions.items()}
            spread = self.shuffle(value, value, (sources.get(n, 0) for n in range(lanes)))
            flags = self._literal(builtin.i8, [int(n in sources) for n in range(lanes)])
            mask = self.convert("trunc", flags, builtin.i1)
            self.write(spread, memory, self.add(offset, start), 1, mask)

    def write_past_caches(
        self,
        value: SSAValue,
        memory: SSAValue,
        offset: Number,
        mask: SSAValue | None,
        spare: SSAValue,
    ) -> None:
        """Without a mask, the address must be a multiple of the vector's size or of a cache line.

        With one, the lanes go singly by way of `spare`: mixing both kinds of store is slow.
        """
        flag = builtin.BoolAttr.from_bool(True)
        if mask is None:
            self.create(vector.StoreOp, (value, memory, self.index(offset)), nontemporal=flag)
            return
        assert isinstance(mask.owner, vector.CreateMaskOp)
        self.write(value, spare, 0)
        with self.each(0, mask.owner.operands[0]) as i:
            operands = (self.read(spare, i), memory, self.index(self.add(offset, i)))
            self.create(memref.StoreOp, operands, nontemporal=flag)

    def across_lanes(self, reduction: str, value: SSAValue) -> SSAValue:
        element, lanes = get_element_type_or_self(value.type), lanes_of(value.type) or 1
        if not simd.is_float(element):
            kind = vector.CombiningKindAttr(vector.CombiningKindFlag(_REDUCTIONS[reduction]))
            return self.value(vector.ReductionOp, (value,), element, kind=kind)
        # LLVM would add the lanes one after another.
        while lanes := lanes // 2:
            sides = (self.shuffle(value, value, range(at, at + lanes)) for at in (0, lanes))
            value = self.combine(reduction, *sides)
        return self.value(simd.LaneOp, (value, self.constant(0, builtin.i64)), element)


def _pieces(lanes: int, stride: int) -> list[tuple[int, dict[int, int]]]:
    """The vectors that cover strided elements: where each starts, and where it has which lane."""
    low, high = sorted((0, stride * (lanes - 1)))
    pieces: list[tuple[int, dict[int, int]]] = []
    for first in range(low, high + 1, lanes):
        start = min(first, high + 1 - lanes)
        inside = (lane for lane in range(lanes) if first <= lane * stride < first + lanes)
        pieces.append((start, {lane: lane * stride - start for lane in inside}))
    return pieces
