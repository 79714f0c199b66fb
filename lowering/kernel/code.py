"""Builds the loops and memory accesses of task functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects import arith, builtin, memref, scf, vector
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects import simd
from ...dialects.scalar_builder import INDEX, ScalarBuilder
from ...dialects.simd import lanes_of, with_lanes

Number = int | SSAValue
"""An index. Integers stay in Python, so that arithmetic on them emits nothing."""

Values = Sequence[SSAValue]


class Code(ScalarBuilder):
    """A loop is inserted after its body is built, so the body can hoist ops into this block."""

    def index(self, number: Number) -> SSAValue:
        return self.constant(number, INDEX) if isinstance(number, int) else number

    def compute(self, name: str, left: Number, right: Number) -> SSAValue:
        return self.apply(f"arith.{name}", self.index(left), self.index(right))

    def add(self, left: Number, right: Number) -> Number:
        if isinstance(left, int) and isinstance(right, int):
            return left + right
        return right if left == 0 else left if right == 0 else self.compute("addi", left, right)

    def subtract(self, left: Number, right: Number) -> Number:
        return (
            self.add(left, -right) if isinstance(right, int) else self.compute("subi", left, right)
        )

    def multiply(self, left: Number, right: Number) -> Number:
        if isinstance(left, int) and isinstance(right, int):
            return left * right
        if 0 in (left, right):
            return 0
        return right if left == 1 else left if right == 1 else self.compute("muli", left, right)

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

    def _region(self, types: Sequence[Attribute], body: Callable[[Code, Values], Values]) -> Region:
        block = Block(arg_types=types)
        code = Code(block, self.location)
        code.create(scf.YieldOp, body(code, block.args))
        return Region(block)

    def loop(
        self,
        low: Number,
        high: Number,
        step: int,
        carried: Values,
        body: Callable[[Code, SSAValue, Values], Values],
    ) -> Values:
        types = [INDEX, *(value.type for value in carried)]
        region = self._region(types, lambda code, args: body(code, args[0], args[1:]))
        bounds = (self.index(low), self.index(high), self.index(step))
        return self.insert(scf.ForOp(*bounds, carried, region)).results

    def when(
        self, condition: SSAValue, otherwise: Values, body: Callable[[Code], Values]
    ) -> Values:
        taken = self._region((), lambda code, _: body(code))
        skipped = self._region((), lambda _, __: otherwise)
        types = [value.type for value in otherwise]
        return self.insert(scf.IfOp(condition, types, taken, skipped)).results

    def strips(
        self,
        low: Number,
        high: Number,
        lanes: int,
        carried: Values,
        body: Callable[[Code, Number, SSAValue | None, Values], Values],
        whole: bool = False,
    ) -> Values:
        """Loop over full vectors, then once under a mask for the tail unless there is none."""
        count = self.subtract(high, low)
        if whole:
            rest = 0
        else:
            rest = count % lanes if isinstance(count, int) else self.compute("remui", count, lanes)
        end = self.subtract(high, rest)
        if end != low:
            carried = self.loop(low, end, lanes, carried, lambda c, i, old: body(c, i, None, old))

        def tail(code: Code) -> Values:
            mask_type = with_lanes(builtin.i1, lanes)
            mask = code.value(vector.CreateMaskOp, [code.index(rest)], mask_type)
            return body(code, end, mask, carried)

        if isinstance(rest, int):
            return tail(self) if rest else carried
        return self.when(self.compare("ne", rest, self.index(0)), carried, tail)

    def integers(self, first: Number, stride: Number, lanes: int | None) -> SSAValue:
        """`first`, `first + stride`, ... as i64: one for each lane, or a scalar."""

        def spread(number: Number) -> SSAValue:
            return self.splat(self.cast_index(self.index(number), builtin.i64), lanes)

        if lanes is None or stride == 0:
            return spread(first)
        type_ = builtin.VectorType(builtin.i64, [lanes])
        steps = builtin.DenseIntOrFPElementsAttr.from_list(type_, range(lanes))
        ramp = self.value(arith.ConstantOp, (), type_, value=steps)
        return self.apply(
            "arith.addi", spread(first), self.apply("arith.muli", ramp, spread(stride))
        )

    def _everywhere(self, mask: SSAValue | None, like: SSAValue) -> SSAValue:
        return mask or self.constant(1, with_lanes(builtin.i1, lanes_of(like.type)))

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
        if mask is None and stride == 1 and not scattered:
            return self.value(vector.LoadOp, (memory, self.index(offset)), type_)
        fill = fill or self.constant(0, type_)
        mask = self._everywhere(mask, fill)
        if stride == 1 and not scattered:
            return self.value(vector.MaskedLoadOp, (memory, self.index(offset), mask, fill), type_)
        offsets = self.index(offset) if scattered else self.integers(offset, stride, lanes)
        return self.value(simd.GatherOp, (memory, offsets, mask, fill), type_)

    def write(
        self,
        value: SSAValue,
        memory: SSAValue,
        offset: Number,
        stride: Number,
        mask: SSAValue | None,
    ) -> None:
        lanes = lanes_of(value.type)
        if lanes is None:
            self.create(memref.StoreOp, (value, memory, self.index(offset)))
        elif stride != 1:
            offsets = self.integers(offset, stride, lanes)
            self.create(simd.ScatterOp, (memory, offsets, self._everywhere(mask, value), value))
        elif mask is None:
            self.create(vector.StoreOp, (value, memory, self.index(offset)))
        else:
            self.create(vector.MaskedStoreOp, (memory, self.index(offset), mask, value))

    def across_lanes(self, reduction: str, value: SSAValue) -> SSAValue:
        kinds = _FLOAT_KINDS if simd.is_float(value.type) else _INTEGER_KINDS
        kind = vector.CombiningKindAttr(vector.CombiningKindFlag(kinds[reduction]))
        return self.value(
            vector.ReductionOp, (value,), get_element_type_or_self(value.type), kind=kind
        )


_FLOAT_KINDS = {"sum": "add", "prod": "mul", "max": "maximumf", "min": "minimumf"}
_INTEGER_KINDS = _FLOAT_KINDS | {"max": "maxsi", "min": "minsi", "umax": "maxui", "umin": "minui"}
