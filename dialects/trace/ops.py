"""The `trace` dialect: pure tensor SSA with NumPy's meaning.

The same ops work on whole tensors, on distributed tensors and on one rank's shards.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from ..support import factors
from ..support.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    OVERWRITE,
    DType,
    check_reduction,
    is_ordered,
    part_dtype,
)
from ..support.extents import Extent, Shape, product, total, unless_empty
from ..support.factors import FactorMap
from ..support.literal import LiteralAttr
from ..support.requirements import Requirement, check_requirements, equal
from ..support.shaped import BufferType, dtype_of, shape_of
from ..support.syntax import (
    INPUTS,
    RESULT,
    ExtentAttr,
    ExtentsAttr,
    NumberAttr,
    NumbersAttr,
    Values,
    WordAttr,
    verifying,
)
from .functions import FUNCTIONS, GRADIENT_FUNCTIONS, STRONG_ZEROS, Function

EXECUTOR = "executor"
"""An attribute that names who runs the op."""
BLAS = "blas"


def check_combines(reduction: str, dtype: DType) -> None:
    check_reduction(reduction)
    if dtype.kind == "c" and reduction != "sum":
        raise ValueError(f"the only reduction of {dtype} is sum")


class FactoredOp(IRDLOperation, ABC):
    """An op whose factors say how it runs on shards."""

    inputs = var_operand_def()
    custom_directives = (Values,)

    @abstractmethod
    def factor_maps(self) -> list[FactorMap]:
        """One for each result. They agree about the operands."""

    def requirements(self) -> Iterator[Requirement]:
        return iter(())


class TraceOp(FactoredOp, ABC):
    ARITY: ClassVar[int | None] = 1
    """The number of operands, or None for one or more."""

    result = result_def()
    traits = traits_def(Pure())

    @property
    def shapes(self) -> list[Shape]:
        return [shape_of(operand) for operand in self.operands]

    @property
    def ndim(self) -> int:
        return len(shape_of(self.operands[0]))

    @abstractmethod
    def factor_map(self) -> FactorMap: ...

    def factor_maps(self) -> list[FactorMap]:
        return [self.factor_map()]

    def infer_dtype(self) -> DType | None:
        """The result's dtype, or None if the op may state any."""
        dtypes = list(dict.fromkeys(map(dtype_of, self.operands)))
        if len(dtypes) > 1:
            raise ValueError(f"operands have dtypes {dtypes[0]} and {dtypes[1]}; use trace.cast")
        return dtypes[0]

    def verify_(self) -> None:
        with verifying():
            count = len(self.operands)
            if count != (max(count, 1) if self.ARITY is None else self.ARITY):
                wanted = "one or more" if self.ARITY is None else self.ARITY
                raise ValueError(f"expected {wanted} operands, found {count}")
            if any(isinstance(v.type, BufferType) for v in (*self.operands, self.result)):
                raise ValueError("expected tensors, found a buffer")
            factor_map = self.factor_map()
            factor_map.sizes(self.shapes)
            factor_map.sizes(self.shapes, shape_of(self.result))
            expected, found = self.infer_dtype(), dtype_of(self.result)
            if expected is not None and expected != found:
                raise ValueError(f"the result has dtype {expected}, not {found}")
            check_requirements(self.requirements())


@irdl_op_definition
class ConstantOp(TraceOp):
    """A tensor filled with one number, or given element by element."""

    name = "trace.constant"
    ARITY: ClassVar[int | None] = 0
    value = prop_def(LiteralAttr)
    assembly_format = f"$value {INPUTS} {RESULT}"

    def array(self) -> NDArray[Any]:
        return self.value.array(shape_of(self.result), dtype_of(self.result))

    def factor_map(self) -> FactorMap:
        ndim = len(shape_of(self.result))
        return factors.generate(ndim) if self.value.is_splat else FactorMap((), (None,) * ndim)

    def infer_dtype(self) -> DType:
        return self.array().dtype


@irdl_op_definition
class IotaOp(TraceOp):
    """The integers from `start`: as many as the result holds, or with no dimensions just one."""

    name = "trace.iota"
    ARITY: ClassVar[int | None] = 0
    start = prop_def(ExtentAttr)
    assembly_format = f"$start {INPUTS} {RESULT}"

    def factor_map(self) -> FactorMap:
        return factors.generate(min(len(shape_of(self.result)), 1))

    def infer_dtype(self) -> DType:
        return INT64


def splat_of(value: SSAValue) -> NDArray[Any] | None:
    """The one number that fills a constant."""
    op = value.owner
    return op.array() if isinstance(op, ConstantOp) and op.value.is_splat else None


class ElementwiseOp(TraceOp, ABC):
    """An op whose operands broadcast against each other."""

    def factor_map(self) -> FactorMap:
        return factors.elementwise(self.shapes)


class FunctionOp(ElementwiseOp, ABC):
    """A row of the elementwise table."""

    FUNCTION: ClassVar[Function]

    def infer_dtype(self) -> DType:
        dtype = super().infer_dtype()
        assert dtype is not None
        if self.FUNCTION.definition(dtype) is None:
            raise ValueError(f"{self.FUNCTION.name} is not defined for {dtype}; use trace.cast")
        return self.FUNCTION.result_dtype(dtype)


def _define(function: Function) -> type[FunctionOp]:
    meaning = f"`np.{function.ufunc.__name__}` on operands of one dtype"
    if function.name in STRONG_ZEROS:
        which = "the first" if STRONG_ZEROS[function.name][1] == 1 else "either"
        meaning += f", but zero wherever {which} is zero. Gradients use it"
    namespace = {
        "name": f"trace.{function.name}",
        "assembly_format": f"{INPUTS} {RESULT}",
        "ARITY": function.arity,
        "FUNCTION": function,
        "__annotations__": {"ARITY": ClassVar[int], "FUNCTION": ClassVar[Function]},
        "__doc__": f"{meaning}.",
    }
    class_name = function.name.title().replace("_", "") + "Op"
    return irdl_op_definition(type(class_name, (FunctionOp,), namespace))


FUNCTION_OPS = {
    name: _define(function) for name, function in (FUNCTIONS | GRADIENT_FUNCTIONS).items()
}


@irdl_op_definition
class CastOp(ElementwiseOp):
    """`astype` to the result's dtype."""

    name = "trace.cast"
    assembly_format = f"{INPUTS} {RESULT}"

    def infer_dtype(self) -> None:
        return None


@irdl_op_definition
class AgainOp(ElementwiseOp):
    """Its operand. What is computed from it is computed anew, and not kept from before."""

    name = "trace.again"
    assembly_format = f"{INPUTS} {RESULT}"


class PartOp(ElementwiseOp, ABC):
    def infer_dtype(self) -> DType:
        if (dtype := dtype_of(self.operands[0])).kind != "c":
            raise ValueError(f"expected a complex operand, found {dtype}")
        return part_dtype(dtype)


@irdl_op_definition
class RealOp(PartOp):
    """`np.real` of a complex tensor."""

    name = "trace.real"
    assembly_format = f"{INPUTS} {RESULT}"


@irdl_op_definition
class ImagOp(PartOp):
    """`np.imag` of a complex tensor."""

    name = "trace.imag"
    assembly_format = f"{INPUTS} {RESULT}"


@irdl_op_definition
class ComplexOp(ElementwiseOp):
    """The complex numbers with these real and imaginary parts."""

    name = "trace.complex"
    ARITY: ClassVar[int | None] = 2
    assembly_format = f"{INPUTS} {RESULT}"

    def infer_dtype(self) -> DType:
        dtype = super().infer_dtype()
        if dtype is None or dtype not in (FLOAT32, FLOAT64):
            raise ValueError(f"the parts must be f32 or f64, not {dtype}")
        return np.dtype(f"c{2 * dtype.itemsize}")


@irdl_op_definition
class WhereOp(ElementwiseOp):
    """`np.where(condition, chosen, other)`."""

    name = "trace.where"
    ARITY: ClassVar[int | None] = 3
    assembly_format = f"{INPUTS} {RESULT}"

    def infer_dtype(self) -> DType:
        condition, chosen, other = map(dtype_of, self.operands)
        if condition != BOOL or chosen != other:
            raise ValueError("expected an i1 condition and two values of one dtype")
        return chosen


@irdl_op_definition
class BroadcastOp(TraceOp):
    """`np.broadcast_to` the result's shape."""

    name = "trace.broadcast"
    assembly_format = f"{INPUTS} {RESULT}"

    def factor_map(self) -> FactorMap:
        return factors.broadcast(self.shapes[0], shape_of(self.result))


@irdl_op_definition
class ReshapeOp(TraceOp):
    """The same elements, in row-major order, in the result's shape."""

    name = "trace.reshape"
    assembly_format = f"{INPUTS} {RESULT}"

    def factor_map(self) -> FactorMap:
        return factors.reshape(self.shapes[0], shape_of(self.result))

    def requirements(self) -> Iterator[Requirement]:
        old, new = self.shapes[0], shape_of(self.result)
        return equal(product(old), product(new), f"cannot reshape {old} to {new}")


@irdl_op_definition
class TransposeOp(TraceOp):
    """Dimension `d` of the result is dimension `permutation[d]` of the operand."""

    name = "trace.transpose"
    permutation = prop_def(NumbersAttr)
    assembly_format = f"{INPUTS} $permutation {RESULT}"

    def factor_map(self) -> FactorMap:
        return factors.transpose(self.permutation.data)


_WINDOW = f"{INPUTS} $starts (`step` $steps^)? {RESULT}"


class WindowOp(TraceOp, ABC):
    """An op on elements `start, start + step, ...` of each dimension of its first operand."""

    starts = prop_def(ExtentsAttr)
    steps = opt_prop_def(NumbersAttr)

    @abstractmethod
    def counts(self) -> Shape: ...

    def dimensions(self) -> list[tuple[Extent, int, Extent, Extent]]:
        """For each dimension: the start, the step, the count taken, and the operand's extent."""
        steps = (1,) * self.ndim if self.steps is None else self.steps.data
        columns = (self.starts.data, steps, self.counts(), self.shapes[0])
        if any(len(column) != self.ndim for column in columns) or 0 in steps:
            raise ValueError(f"expected {self.ndim} starts, nonzero steps and result dimensions")
        return list(zip(*columns))

    def factor_map(self) -> FactorMap:
        cut = [
            dim
            for dim, (start, step, count, extent) in enumerate(self.dimensions())
            if (start, step, count) != (0, 1, extent)
        ]
        return factors.along(self.ndim, cut, len(self.operands))

    def requirements(self) -> Iterator[Requirement]:
        for dim, (start, step, count, extent) in enumerate(self.dimensions()):
            last = start + step * (count - 1)
            low, high = (start, last) if step > 0 else (last, start)
            message = f"the slice leaves dimension {dim}, which has {extent} elements"
            yield unless_empty(low, [count]), message
            yield unless_empty(extent - 1 - high, [count]), message


@irdl_op_definition
class SliceOp(WindowOp):
    """The window that holds as many elements as the result."""

    name = "trace.slice"
    assembly_format = _WINDOW

    def counts(self) -> Shape:
        return shape_of(self.result)


@irdl_op_definition
class UpdateOp(WindowOp):
    """The first operand, with the second in the place of a window of its shape."""

    name = "trace.update"
    ARITY: ClassVar[int | None] = 2
    assembly_format = _WINDOW

    def counts(self) -> Shape:
        return self.shapes[1]

    def factor_map(self) -> FactorMap:
        _check_same_shape(self)
        return super().factor_map()


@irdl_op_definition
class StridedOp(TraceOp):
    """The operand's first dimension, seen as several with these strides, as by `as_strided`."""

    name = "trace.strided"
    strides = prop_def(ExtentsAttr)
    assembly_format = f"{INPUTS} $strides {RESULT}"

    def factor_map(self) -> FactorMap:
        rest = factors.along(self.ndim, [0]).result[1:]
        return FactorMap(((None, *rest),), (None,) * len(self.strides.data) + rest)

    def requirements(self) -> Iterator[Requirement]:
        counts, rows = shape_of(self.result)[: len(self.strides.data)], self.shapes[0][0]
        last = total(stride * (count - 1) for stride, count in zip(self.strides.data, counts))
        for slack in (*self.strides.data, rows - 1 - last):
            yield unless_empty(slack, counts), f"the strides leave the {rows} rows of the operand"


def _check_same_shape(op: TraceOp) -> None:
    if op.results and shape_of(op.result) != op.shapes[0]:
        raise ValueError(f"the result has shape {op.shapes[0]}, not {shape_of(op.result)}")


@irdl_op_definition
class ConcatenateOp(TraceOp):
    """`np.concatenate`."""

    name = "trace.concatenate"
    ARITY: ClassVar[int | None] = None
    axis = prop_def(NumberAttr)
    assembly_format = f"{INPUTS} `axis` $axis {RESULT}"

    def factor_map(self) -> FactorMap:
        return factors.along(self.ndim, [self.axis.data], len(self.operands))

    def requirements(self) -> Iterator[Requirement]:
        joined = total(shape[self.axis.data] for shape in self.shapes)
        stated = shape_of(self.result)[self.axis.data]
        return equal(joined, stated, f"the operands join to {joined} elements, not {stated}")


_ROWS = f"{INPUTS} `axis` $axis (`rows` $rows^)? {RESULT}"


class TableOp(TraceOp, ABC):
    """An op on a table and indices into its `axis`. A bad index raises IndexError.

    With `rows [first, count]` the table is the part from row `first` of one with `count` rows.
    """

    axis = prop_def(NumberAttr)
    rows = opt_prop_def(ExtentsAttr)

    def window(self) -> Shape:
        return (0, self.shapes[0][self.axis.data]) if self.rows is None else self.rows.data

    def infer_dtype(self) -> DType:
        if self.rows is not None and len(self.rows.data) != 2:
            raise ValueError("expected rows [first, count]")
        if (dtype := dtype_of(self.operands[1])) != INT64:
            raise ValueError(f"indices are i64, not {dtype}; use trace.cast")
        return dtype_of(self.operands[0])


@irdl_op_definition
class TakeOp(TableOp):
    """`np.take(table, indices, axis)`. A row of another part reads as a sum's neutral element."""

    name = "trace.take"
    ARITY: ClassVar[int | None] = 2
    assembly_format = _ROWS

    def factor_map(self) -> FactorMap:
        return factors.take(self.ndim, self.axis.data, len(self.shapes[1]))


@irdl_op_definition
class ScatterOp(TableOp):
    """`table, indices, values`: the table, changed where `np.take` would read those values.

    With `set`, the last of repeated indices wins. A reduction combines them all with the table's
    element, in order. A row of another part is skipped.
    """

    name = "trace.scatter"
    ARITY: ClassVar[int | None] = 3
    reduction = prop_def(WordAttr)
    assembly_format = f"$reduction {_ROWS}"

    def factor_map(self) -> FactorMap:
        (table, indices, values), axis = self.shapes, self.axis.data
        reduction = self.reduction.data
        if reduction == OVERWRITE or is_ordered(reduction, dtype_of(self.operands[0])):
            reduction = None
        factor_map = factors.scatter(self.ndim, axis, len(indices), reduction)
        if values != (expected := table[:axis] + indices + table[axis + 1 :]):
            raise ValueError(f"the values must have shape {expected}, not {values}")
        _check_same_shape(self)
        return factor_map

    def infer_dtype(self) -> DType:
        table, values = super().infer_dtype(), dtype_of(self.operands[2])
        if self.reduction.data != OVERWRITE:
            check_combines(self.reduction.data, table)
        if table != values:
            raise ValueError(f"operands have dtypes {table} and {values}; use trace.cast")
        return table


@irdl_op_definition
class ScanOp(TraceOp):
    """The running sum, prod, max or min along `axis`."""

    name = "trace.scan"
    reduction = prop_def(WordAttr)
    axis = prop_def(NumberAttr)
    assembly_format = f"$reduction {INPUTS} `axis` $axis {RESULT}"

    def factor_map(self) -> FactorMap:
        check_combines(self.reduction.data, dtype_of(self.operands[0]))
        _check_same_shape(self)
        return _keeping_order(self, factors.along(self.ndim, [self.axis.data]), [self.axis.data])


@irdl_op_definition
class ReduceOp(TraceOp):
    """The sum, prod, max or min over `axes`. Over no elements it is the neutral element.

    Floats are multiplied one after another, in the order in which they lie in memory.
    """

    name = "trace.reduce"
    reduction = prop_def(WordAttr)
    axes = prop_def(NumbersAttr)
    assembly_format = f"$reduction {INPUTS} `axes` $axes {RESULT}"

    def factor_map(self) -> FactorMap:
        check_combines(self.reduction.data, dtype_of(self.operands[0]))
        factor_map = factors.reduce(self.ndim, self.axes.data, self.reduction.data)
        return _keeping_order(self, factor_map, self.axes.data)


def _keeping_order(op: ScanOp | ReduceOp, factor_map: FactorMap, axes: Sequence[int]) -> FactorMap:
    must = is_ordered(op.reduction.data, dtype_of(op.operands[0]))
    return factors.whole_along(factor_map, axes) if must else factor_map


@irdl_op_definition
class MatmulOp(TraceOp):
    """`left @ right`, or with subscripts any product of two operands that `np.einsum` writes."""

    name = "trace.matmul"
    ARITY: ClassVar[int | None] = 2
    subscripts = opt_prop_def(StringAttr)
    assembly_format = f"{INPUTS} (`as` $subscripts^)? {RESULT}"

    def spelled_out(self) -> str:
        if self.subscripts is None:
            return factors.matmul_subscripts(*self.shapes)
        return self.subscripts.data

    def factor_map(self) -> FactorMap:
        return factors.matmul(self.spelled_out())


PRIMITIVE_OPS = (
    ConstantOp,
    IotaOp,
    *FUNCTION_OPS.values(),
    CastOp,
    AgainOp,
    RealOp,
    ImagOp,
    ComplexOp,
    WhereOp,
    BroadcastOp,
    ReshapeOp,
    TransposeOp,
    SliceOp,
    StridedOp,
    UpdateOp,
    ConcatenateOp,
    TakeOp,
    ScatterOp,
    ScanOp,
    ReduceOp,
    MatmulOp,
)
