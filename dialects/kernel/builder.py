"""Builds `kernel` ops and their bodies."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Block, Region, SSAValue

from ..simd import halves
from ..simd.builder import ScalarBuilder, bit_width
from ..support.building import OpBuilder
from ..support.dtypes import FLOAT32, DType, is_half
from ..support.extents import Extent, Shape
from ..support.requirements import Requirement
from ..support.shaped import buffer_type, dtype_of
from ..support.syntax import ExtentAttr, WordAttr
from . import ops as kernel
from .ops import Access, scalar_reduction, scalar_type
from .tiles import always_holds


class BodyBuilder(ScalarBuilder):
    def index(self, index: Extent) -> SSAValue:
        if isinstance(index, int):
            return self.constant(index, builtin.i64)
        return self.value(kernel.IndexOp, (), builtin.i64, index=ExtentAttr(index))

    def element(self, number: np.generic) -> SSAValue:
        stored = number.view(np.uint16) if is_half(number.dtype) else number
        return self.constant(stored.item(), scalar_type(number.dtype))

    def width(self, value: SSAValue) -> int:
        return bit_width(value.type)

    def low_byte(self, value: SSAValue) -> SSAValue:
        return value if value.type == builtin.i8 else self.convert("trunc", value, builtin.i8)

    def check(self, condition: SSAValue, message: str, exception: str | None = None) -> None:
        stated = None if exception is None else WordAttr(exception)
        text = builtin.StringAttr(message)
        self.create(kernel.CheckOp, [condition], message=text, exception=stated)

    def reduce(self, reduction: str, value: SSAValue, dtype: DType) -> SSAValue:
        name = WordAttr(scalar_reduction(reduction, dtype))
        return self.value(kernel.ReduceOp, (value,), value.type, reduction=name)

    def cast(self, value: SSAValue, source: DType, target: DType) -> SSAValue:
        """NumPy's `astype`."""
        if source != target and is_half(source):
            return self.cast(halves.widen(self, value, source), FLOAT32, target)
        if source != target and is_half(target):
            wide = value if source.kind == "f" else self.cast(value, source, FLOAT32)
            return halves.narrow(self, wide, target)
        type_ = scalar_type(target)
        if type_ == value.type:
            return value
        if target.kind == "b":
            predicate = "une" if source.kind == "f" else "ne"
            return self.compare(predicate, value, self.constant_like(0, value))
        widens = source.kind == "b" or target.itemsize > source.itemsize
        if source.kind == "f" and target.kind == "f":
            return self.convert("fpext" if widens else "fptrunc", value, type_)
        if target.kind == "f":
            return self.convert("sitofp" if source.kind == "i" else "uitofp", value, type_)
        if source.kind != "f":
            extension = "sext" if source.kind == "i" else "zext"
            return self.convert(extension if widens else "trunc", value, type_)
        # Like NumPy, go through a wider signed integer, so that negative values wrap around.
        if target.kind == "i" and target.itemsize >= 4:
            return self.convert("fptosi", value, type_)
        if target.itemsize < 8:
            wide = builtin.i32 if target.itemsize < 4 else builtin.i64
            return self.convert("trunc", self.convert("fptosi", value, wide), type_)
        negative = self.compare("olt", value, self.constant_like(0, value))
        signed, unsigned = (self.convert(name, value, type_) for name in ("fptosi", "fptoui"))
        return self.select(negative, signed, unsigned)


Body = Callable[[BodyBuilder, Sequence[SSAValue]], SSAValue]


class KernelBuilder(OpBuilder):
    def alloc(self, shape: Shape, dtype: DType) -> SSAValue:
        return self.value(kernel.AllocOp, (), buffer_type(shape, dtype))

    def view(self, buffer: SSAValue, shape: Shape, dtype: DType | None = None) -> SSAValue:
        type_ = buffer_type(shape, dtype_of(buffer) if dtype is None else dtype)
        return buffer if type_ == buffer.type else self.value(kernel.ViewOp, (buffer,), type_)

    def require(self, requirements: Iterable[Requirement]) -> None:
        """Check at run time what cannot be proved now."""
        for slack, message in dict(requirements).items():
            if not always_holds(slack, self.builder.insertion_point.block.parent_op()):
                text = builtin.StringAttr(message)
                self.create(kernel.RequireOp, slack=ExtentAttr(slack), message=text)

    def map(
        self, batch: Shape, core_loops: Shape, ins: Sequence[Access], out: Access, body: Body
    ) -> None:
        block = Block(arg_types=[access.argument_type() for access in ins])
        emit = BodyBuilder(block, self.location)
        emit.create(kernel.YieldOp, [body(emit, block.args)])
        self.insert(kernel.MapOp.of(batch, core_loops, ins, [out], Region(block)))

    def copy(self, shape: Shape, source: Access, target: Access) -> None:
        self.map(shape, (), [source], target, lambda _, elements: elements[0])
