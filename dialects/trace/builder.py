"""Builds `trace` ops, inferring the result types that their factors determine."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue

from ..support.building import OpBuilder
from ..support.dtypes import INT64, DType, part_dtype
from ..support.extents import Extent, Shape, maximum, total
from ..support.literal import LiteralAttr
from ..support.mesh import Box
from ..support.shaped import dtype_of, shape_of, shaped, tensor_type
from ..support.syntax import ExtentAttr, ExtentsAttr, NumberAttr, NumbersAttr, WordAttr
from . import ops as trace
from .indexing import IN_BOUNDS


def _window(starts: Shape, steps: Sequence[int]) -> dict[str, Attribute | None]:
    stepping = NumbersAttr(tuple(steps)) if set(steps) - {1} else None
    return {"starts": ExtentsAttr(starts), "steps": stepping}


class TraceBuilder(OpBuilder):
    """Each method emits the op of its name, and gives the result."""

    def infer(
        self, op_type: type[trace.TraceOp], *operands: SSAValue, **properties: Attribute
    ) -> SSAValue:
        """An op whose operands determine its type."""
        # The rule is a method, so an op without a result stands in until the type is known.
        draft = op_type.create(operands=operands, properties=properties)
        shape, dtype = draft.factor_map().result_shape(draft.shapes), draft.infer_dtype()
        draft.erase()
        assert dtype is not None
        return self.value(op_type, operands, tensor_type(shape, dtype), **properties)

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        """A ufunc, by its name in NumPy."""
        return self.infer(trace.FUNCTION_OPS[function], *operands)

    def where(self, condition: SSAValue, chosen: SSAValue, other: SSAValue) -> SSAValue:
        return self.infer(trace.WhereOp, condition, chosen, other)

    def constant(self, values: ArrayLike) -> SSAValue:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            return self.infer(
                trace.ComplexOp, *(self.constant(part(array)) for part in (np.real, np.imag))
            )
        type_ = tensor_type(array.shape, array.dtype)
        return self.value(trace.ConstantOp, (), type_, value=LiteralAttr.of(array))

    def full(self, shape: Shape, dtype: DType, number: float) -> SSAValue:
        value = LiteralAttr.of(part_dtype(dtype).type(number))
        return self.value(trace.ConstantOp, (), tensor_type(shape, dtype), value=value)

    def iota(self, count: Extent) -> SSAValue:
        return self.value(trace.IotaOp, (), tensor_type((count,), INT64), start=ExtentAttr(0))

    def extent(self, extent: Extent, dtype: DType = INT64) -> SSAValue:
        """The value of an extent, as a tensor of no dimensions."""
        if isinstance(extent, int):
            return self.constant(np.asarray(extent).astype(dtype))
        value = self.value(trace.IotaOp, (), tensor_type((), INT64), start=ExtentAttr(extent))
        return self.cast(value, dtype)

    def cast(self, x: SSAValue, dtype: DType) -> SSAValue:
        if dtype_of(x) == dtype:
            return x
        return self.value(trace.CastOp, (x,), tensor_type(shape_of(x), dtype))

    def reshape(self, x: SSAValue, shape: Shape) -> SSAValue:
        return self.value(trace.ReshapeOp, (x,), tensor_type(shape, dtype_of(x)))

    def keepdims(self, x: SSAValue, axes: Iterable[int]) -> SSAValue:
        """Insert dimensions of 1 where a reduction over `axes` removed some."""
        shape = list(shape_of(x))
        for axis in sorted(axes):
            shape.insert(axis, 1)
        return self.reshape(x, tuple(shape))

    def broadcast(self, x: SSAValue, shape: Shape) -> SSAValue:
        return self.value(trace.BroadcastOp, (x,), tensor_type(shape, dtype_of(x)))

    def transpose(self, x: SSAValue, order: Sequence[int]) -> SSAValue:
        return self.infer(trace.TransposeOp, x, permutation=NumbersAttr(tuple(order)))

    def flip(self, x: SSAValue, axis: int) -> SSAValue:
        shape = shape_of(x)
        box = Box.whole(shape).with_range(axis, maximum(shape[axis] - 1, 0), shape[axis])
        return self.slice(x, box, [-1 if dim == axis else 1 for dim in range(len(shape))])

    def slice(self, x: SSAValue, box: Box, steps: Sequence[int] = ()) -> SSAValue:
        type_ = tensor_type(box.shape, dtype_of(x))
        return self.value(trace.SliceOp, (x,), type_, **_window(box.starts, steps))

    def update(
        self, x: SSAValue, part: SSAValue, starts: Shape, steps: Sequence[int] = ()
    ) -> SSAValue:
        return self.value(
            trace.UpdateOp, (x, part), tensor_type(*shaped(x)), **_window(starts, steps)
        )

    def concatenate(self, parts: Sequence[SSAValue], axis: int) -> SSAValue:
        length = total(shape_of(part)[axis] for part in parts)
        shape = Box.whole(shape_of(parts[0])).with_range(axis, 0, length).shape
        type_ = tensor_type(shape, dtype_of(parts[0]))
        return self.value(trace.ConcatenateOp, parts, type_, axis=NumberAttr(axis))

    def reduce(self, reduction: str, x: SSAValue, axes: Sequence[int]) -> SSAValue:
        return self.infer(
            trace.ReduceOp, x, reduction=WordAttr(reduction), axes=NumbersAttr(tuple(axes))
        )

    def take(self, table: SSAValue, rows: SSAValue) -> SSAValue:
        return self.infer(trace.TakeOp, table, rows, axis=NumberAttr(0))

    def scatter(
        self, reduction: str, x: SSAValue, rows: SSAValue, new: SSAValue, in_bounds: bool = False
    ) -> SSAValue:
        """With `in_bounds`, the caller knows that all the rows exist."""
        properties = {"reduction": WordAttr(reduction), "axis": NumberAttr(0)}
        op = self.create(trace.ScatterOp, (x, rows, new), tensor_type(*shaped(x)), **properties)
        if in_bounds:
            op.attributes[IN_BOUNDS] = UnitAttr()
        return op.result
