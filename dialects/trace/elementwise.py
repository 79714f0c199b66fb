"""The `trace` ops that compute each element from the operands' elements at the same place."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import Pure

from ..interfaces import Buffers, Live, Mask, PartialOperands, SplitsComplex, TensorBuilder
from ..kernel.views import View, as_floats, copy_into
from ..support import factors
from ..support.dtypes import BOOL, FLOAT32, FLOAT64, DType, part_dtype
from ..support.extents import loop_indices
from ..support.factors import FactorMap
from ..support.shaped import Shaped, dtype_of, shape_of, shaped
from ..support.syntax import INPUTS, RESULT
from .base import (
    DataMovementOp,
    PartsAlike,
    PrimitiveOp,
    aligned_views,
    all_partial,
    map_over_factors,
)
from .complex_formulas import Parts
from .cotangents import cotangent_dtype, unbroadcast, unbroadcast_mask
from .meanings import MEANINGS
from .terms import Term


class ElementwiseOp(PrimitiveOp, ABC):
    """An op whose operands broadcast against each other."""

    assembly_format = f"{INPUTS} {RESULT}"

    def factor_map(self) -> FactorMap:
        return factors.elementwise(self.shapes)

    @abstractmethod
    def elementwise_vjp(
        self, build: TensorBuilder, cotangent: SSAValue, number: int
    ) -> SSAValue | None:
        """`vjp`, as if the operand had the result's shape."""

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue | None:
        if (each := self.elementwise_vjp(build, cotangent, number)) is None:
            return None
        stretched = Term(build, each).spread(shape_of(self.result))
        return unbroadcast(build, stretched, self.shapes[number])

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return unbroadcast_mask(build, mask, self.shapes[number])


@irdl_op_definition
class CastOp(ElementwiseOp, SplitsComplex):
    """`astype` to the result's dtype."""

    name = "trace.cast"
    traits = traits_def(Pure())
    meaning = staticmethod(MEANINGS["cast"])

    def infer_dtype(self) -> None:
        return None

    def fold(self) -> SSAValue:
        return self.inputs[0]

    def computes(self) -> bool:
        return False

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        old, new = dtype_of(self.inputs[0]), dtype_of(self.result)
        if reduction in ("max", "min"):
            return all_partial(self, np.can_cast(old, new, "safe") and new.kind != "c")
        truncates = old.kind in "iu" and new.kind in "iu" and new.itemsize <= old.itemsize
        return all_partial(self, truncates)

    def elementwise_vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return build.cast(cotangent, cotangent_dtype(self.inputs[0]))

    def split_complex(self, build: TensorBuilder, operands: Sequence[Any]) -> Any:
        x, dtype = operands[0], dtype_of(self.result)
        if not isinstance(x, Parts):
            real = x.astype(part_dtype(dtype))
            return Parts(real, np.full_like(real, 0))
        if dtype.kind == "c":
            return Parts(*(part.astype(part_dtype(dtype)) for part in x))
        return (x.real != 0) | (x.imag != 0) if dtype == BOOL else x.real.astype(dtype)

    def bufferize(self, buffers: Buffers) -> View:
        old, new = dtype_of(self.inputs[0]), dtype_of(self.result)
        return map_over_factors(self, buffers, lambda emit, x: emit.cast(x[0], old, new))


@irdl_op_definition
class AgainOp(ElementwiseOp, DataMovementOp):
    """Its operand. What is computed from it is computed anew, and not kept from before."""

    name = "trace.again"
    meaning = staticmethod(MEANINGS["again"])

    def elementwise_vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return cotangent

    def bufferize(self, buffers: Buffers) -> View:
        return aligned_views(self, buffers)[0]


@irdl_op_definition
class WhereOp(ElementwiseOp, PartsAlike):
    """`np.where(condition, chosen, other)`."""

    name = "trace.where"
    ARITY: ClassVar[int | None] = 3
    traits = traits_def(Pure())
    meaning = staticmethod(MEANINGS["where"])

    def infer_dtype(self) -> DType:
        condition, chosen, other = map(dtype_of, self.operands)
        if condition != BOOL or chosen != other:
            raise ValueError("expected an i1 condition and two values of one dtype")
        return chosen

    def promoted(self, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
        return [BOOL, *super().promoted(old[1:], new[1:])]

    def computes(self) -> bool:
        return False

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        return [(False, True, True)]

    def elementwise_vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        zero = build.full((), dtype_of(cotangent), 0)
        choices = (cotangent, zero) if number == 1 else (zero, cotangent)
        return build.where(self.inputs[0], *choices)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        if mask is Live.WHERE_NONZERO:
            return mask
        chosen = self.inputs[0] if number == 1 else build.apply("invert", self.inputs[0])
        if missing := len(shape_of(g)) - self.ndim:
            chosen = build.keepdims(chosen, range(missing))
        if isinstance(mask, SSAValue):
            chosen = build.apply("bitwise_and", mask, chosen)
        return unbroadcast_mask(build, chosen, self.shapes[number])

    def bufferize(self, buffers: Buffers) -> View:
        return map_over_factors(self, buffers, lambda emit, elements: emit.select(*elements))


class ComplexLayoutOp(ElementwiseOp, ABC):
    """An op between complex numbers and their parts. Only these keep complex tensors to the end."""

    traits = traits_def(Pure())

    def computes(self) -> bool:
        return False

    def has_legal_dtypes(self) -> bool:
        return True

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        return all_partial(self, reduction == "sum")


class PartOp(ComplexLayoutOp, ABC):
    PART: ClassVar[int]
    """Its position in memory: 0 for the real part, 1 for the imaginary."""

    def infer_dtype(self) -> DType:
        if (dtype := dtype_of(self.operands[0])).kind != "c":
            raise ValueError(f"expected a complex operand, found {dtype}")
        return part_dtype(dtype)

    def bufferize(self, buffers: Buffers) -> View:
        floats = as_floats(buffers.build, buffers.contiguous(self.inputs[0]))
        return View(floats, (*loop_indices(self.ndim), self.PART))


@irdl_op_definition
class RealOp(PartOp):
    """`np.real` of a complex tensor."""

    name = "trace.real"
    PART: ClassVar[int] = 0
    meaning = staticmethod(MEANINGS["real"])

    def elementwise_vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return build.cast(cotangent, dtype_of(self.inputs[0]))


@irdl_op_definition
class ImagOp(PartOp):
    """`np.imag` of a complex tensor."""

    name = "trace.imag"
    PART: ClassVar[int] = 1
    meaning = staticmethod(MEANINGS["imag"])

    def elementwise_vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        zero = build.full((), dtype_of(cotangent), 0)
        return build.infer(ComplexOp, zero, build.apply("negative", cotangent))


@irdl_op_definition
class ComplexOp(ComplexLayoutOp):
    """The complex numbers with these real and imaginary parts."""

    name = "trace.complex"
    ARITY: ClassVar[int | None] = 2
    meaning = staticmethod(MEANINGS["complex"])

    def infer_dtype(self) -> DType:
        dtype = super().infer_dtype()
        if dtype is None or dtype not in (FLOAT32, FLOAT64):
            raise ValueError(f"the parts must be f32 or f64, not {dtype}")
        return np.dtype(f"c{2 * dtype.itemsize}")

    def elementwise_vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        if number == 0:
            return build.cast(cotangent, dtype_of(self.inputs[0]))
        return build.apply("negative", build.infer(ImagOp, cotangent))

    def bufferize(self, buffers: Buffers) -> View:
        shape, dtype = shaped(self.result)
        out = buffers.build.alloc(shape, dtype)
        floats = as_floats(buffers.build, out)
        for part, view in enumerate(aligned_views(self, buffers)):
            copy_into(buffers.build, view, shape, View(floats, (*loop_indices(len(shape)), part)))
        return View.of(out)
