"""The ops of the `trace` dialect that are defined by their decomposition into primitives."""

from abc import ABC
from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, traits_def
from xdsl.traits import Pure

from ..interfaces import Decomposable, Differentiable, Evaluable, Mask, TensorBuilder
from ..support import factors
from ..support.dtypes import FLOAT64, INT64, DType, kind_of, neutral
from ..support.extents import Extent, maximum, product
from ..support.factors import FactorMap
from ..support.requirements import Requirement
from ..support.shaped import Shaped, dtype_of
from ..support.syntax import INPUTS, RESULT, NumberAttr, NumbersAttr, WordAttr
from .base import TraceOp, check_combines
from .cotangents import coarse, unreduced_mask, wide, wide_keepdims
from .derivatives import absorbed, over, times
from .meanings import MEANINGS
from .terms import Term


class CompositeOp(TraceOp, Evaluable, Decomposable, ABC):
    """An op that works along `axes` and is defined by its decomposition into primitives."""

    axes = prop_def(NumbersAttr)
    traits = traits_def(Pure())

    def factor_map(self) -> FactorMap:
        return factors.reduce(self.ndim, self.axes.data, None)

    def infer_dtype(self) -> DType:
        dtype = dtype_of(self.operands[0])
        if kind_of(dtype) != "f":
            raise ValueError(f"expected a float operand, found {dtype}; use trace.cast")
        return dtype

    def promoted(self, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
        return [FLOAT64 if kind_of(new[0].dtype) in "biu" else new[0].dtype]

    def count(self) -> Extent:
        return product(self.shapes[0][axis] for axis in self.axes.data)


class AverageOp(CompositeOp, Differentiable, ABC):
    """A sum over the axes, divided by `divisor`."""

    def divisor(self) -> Extent:
        return self.count()

    def per_element(self, build: TensorBuilder, cotangent: SSAValue) -> Any:
        divisor = Term(build, build.extent(self.divisor(), dtype_of(cotangent)))
        return over(wide_keepdims(build, cotangent, self.axes.data), divisor)

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return unreduced_mask(build, g, mask, self.axes.data)


@irdl_op_definition
class MeanOp(AverageOp):
    """`np.mean`."""

    name = "trace.mean"
    assembly_format = f"{INPUTS} `axes` $axes {RESULT}"
    meaning = staticmethod(MEANINGS["mean"])

    def decompose(self, build: TensorBuilder) -> SSAValue:
        count = build.extent(self.divisor(), dtype_of(self.result))
        return build.apply("divide", build.reduce("sum", self.inputs[0], self.axes.data), count)

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        return self.per_element(build, cotangent).spread(self.shapes[0])


@irdl_op_definition
class VarOp(AverageOp):
    """`np.var`."""

    name = "trace.var"
    ddof = opt_prop_def(NumberAttr)
    assembly_format = f"{INPUTS} `axes` $axes (`ddof` $ddof^)? {RESULT}"
    meaning = staticmethod(MEANINGS["var"])

    def divisor(self) -> Extent:
        return maximum(self.count() - (0 if self.ddof is None else self.ddof.data), 0)

    def _centred(self, build: TensorBuilder, x: SSAValue) -> SSAValue:
        mean = build.infer(MeanOp, x, axes=self.axes)
        return build.apply("subtract", x, build.keepdims(mean, self.axes.data))

    def decompose(self, build: TensorBuilder) -> SSAValue:
        centred = self._centred(build, self.inputs[0])
        squares = build.reduce("sum", build.apply("multiply", centred, centred), self.axes.data)
        return build.apply("divide", squares, build.extent(self.divisor(), dtype_of(squares)))

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        x, each = wide(build, self.inputs[0]), self.per_element(build, cotangent)
        return absorbed(each * 2, Term(build, self._centred(build, x.value))).value


@irdl_op_definition
class SoftmaxOp(CompositeOp, Differentiable):
    """`exp(x - max(x))`, divided by its sum."""

    name = "trace.softmax"
    assembly_format = f"{INPUTS} `axes` $axes {RESULT}"
    meaning = staticmethod(MEANINGS["softmax"])

    def factor_map(self) -> FactorMap:
        return factors.needing_whole(self.ndim, self.axes.data)

    def decompose(self, build: TensorBuilder) -> SSAValue:
        x, axes = self.inputs[0], self.axes.data
        peak = build.keepdims(build.reduce("max", x, axes), axes)
        weights = build.apply("exp", build.apply("subtract", x, peak))
        return build.apply(
            "divide", weights, build.keepdims(build.reduce("sum", weights, axes), axes)
        )

    def vjp(self, build: TensorBuilder, cotangent: SSAValue, number: int) -> SSAValue:
        y, axes = wide(build, self.result), self.axes.data
        weighted = times(wide(build, cotangent), y)
        whole = wide_keepdims(build, build.reduce("sum", weighted.value, axes), axes)
        return (weighted - times(whole, y)).value

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        return coarse(mask)


@irdl_op_definition
class ArgReduceOp(CompositeOp):
    """`np.argmax` or `np.argmin` along one axis: the first extreme, or the first NaN."""

    name = "trace.argreduce"
    reduction = prop_def(WordAttr)
    assembly_format = f"$reduction {INPUTS} `axes` $axes {RESULT}"
    meaning = staticmethod(MEANINGS["argreduce"])

    def infer_dtype(self) -> DType:
        if self.reduction.data not in ("max", "min") or len(self.axes.data) != 1:
            raise ValueError("expected max or min, and one axis")
        check_combines(self.reduction.data, dtype_of(self.operands[0]))
        return INT64

    def promoted(self, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
        return [new[0].dtype]

    def requirements(self) -> Iterator[Requirement]:
        yield self.count() - 1, f"attempt to get arg{self.reduction.data} of an empty sequence"

    def decompose(self, build: TensorBuilder) -> SSAValue:
        x, axes = self.inputs[0], self.axes.data
        extreme = build.keepdims(build.reduce(self.reduction.data, x, axes), axes)
        found = build.apply("equal", x, extreme)
        if kind_of(dtype_of(x)) == "f":
            found = build.apply("bitwise_or", found, build.apply("not_equal", x, x))
        positions = build.keepdims(build.iota(self.count()), range(1, self.ndim - axes[0]))
        candidates = build.where(found, positions, build.constant(neutral("min", INT64)))
        return build.reduce("min", candidates, axes)
