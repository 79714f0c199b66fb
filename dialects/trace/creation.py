"""The `trace` ops that make a tensor from nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, traits_def
from xdsl.traits import Pure

from ..interfaces import (
    Bufferizable,
    Buffers,
    Evaluable,
    Partitionable,
    Shards,
    SplitsComplex,
    TensorBuilder,
)
from ..kernel import ops as kernel
from ..kernel.views import View
from ..support import factors
from ..support.dtypes import INT64, DType, part_dtype
from ..support.extents import evaluate_all, loop_indices
from ..support.factors import FactorMap
from ..support.literal import LiteralAttr
from ..support.shaped import buffer_type, dtype_of, shape_of, shaped, tensor_type
from ..support.syntax import INPUTS, RESULT, ExtentAttr
from .base import TraceOp
from .complex_formulas import Parts
from .meanings import MEANINGS
from .terms import Term


@irdl_op_definition
class ConstantOp(TraceOp, Evaluable, SplitsComplex, Bufferizable):
    """A tensor filled with one number, or given element by element."""

    name = "trace.constant"
    ARITY: ClassVar[int | None] = 0
    value = prop_def(LiteralAttr)
    traits = traits_def(Pure())
    assembly_format = f"$value {INPUTS} {RESULT}"
    meaning = staticmethod(MEANINGS["constant"])

    def array(self) -> NDArray[Any]:
        return self.value.array(shape_of(self.result), dtype_of(self.result))

    def factor_map(self) -> FactorMap:
        ndim = len(shape_of(self.result))
        return factors.generate(ndim) if self.value.is_splat else FactorMap((), (None,) * ndim)

    def infer_dtype(self) -> DType:
        return self.array().dtype

    def evaluate(self, operands: Sequence[NDArray[Any]], sizes: Mapping[str, int]) -> Any:
        shape, dtype = shaped(self.result)
        return self.meaning(evaluate_all(shape, sizes), dtype, value=self.array())

    def split_complex(self, build: TensorBuilder, operands: Sequence[Any]) -> Parts:
        type_ = tensor_type(shape_of(self.result), part_dtype(dtype_of(self.result)))
        real = build.value(ConstantOp, (), type_, value=LiteralAttr.of(np.real(self.array())))
        return Parts(Term(build, real), np.full_like(Term(build, real), 0))

    def bufferize(self, buffers: Buffers) -> View:
        if self.value.is_splat:
            return View(self.array().flat[0], ())
        type_ = buffer_type(*shaped(self.result))
        return View.of(buffers.build.value(kernel.ConstantOp, (), type_, value=self.value))


def splat_of(value: SSAValue) -> NDArray[Any] | None:
    """The one number that fills a constant."""
    op = value.owner
    return op.array() if isinstance(op, ConstantOp) and op.value.is_splat else None


def is_constant_within(value: SSAValue, low: float, end: float) -> bool:
    op = value.owner
    return isinstance(op, ConstantOp) and all(low <= x < end for x in op.array().flat)


@irdl_op_definition
class IotaOp(TraceOp, Evaluable, Partitionable, Bufferizable):
    """The integers from `start`: as many as the result holds, or with no dimensions just one."""

    name = "trace.iota"
    ARITY: ClassVar[int | None] = 0
    start = prop_def(ExtentAttr)
    traits = traits_def(Pure())
    assembly_format = f"$start {INPUTS} {RESULT}"
    meaning = staticmethod(MEANINGS["iota"])

    def factor_map(self) -> FactorMap:
        return factors.generate(min(len(shape_of(self.result)), 1))

    def infer_dtype(self) -> DType:
        return INT64

    def partition(self, shards: Shards) -> Sequence[SSAValue]:
        first = sum(shards.box(self.result).starts, self.start.data)
        return shards.on_shards(self, start=ExtentAttr(first))

    def bufferize(self, buffers: Buffers) -> View:
        return View(None, (sum(loop_indices(len(shape_of(self.result))), self.start.data),))
