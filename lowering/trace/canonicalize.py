"""Local simplifications of `trace` ops."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.support import factors
from ...dialects.support.dtypes import FLOAT16
from ...dialects.support.extents import is_nonnegative
from ...dialects.support.literal import LiteralAttr
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import DistTensorType, dtype_of, shape_of
from ...dialects.trace import ops as trace
from ...dialects.trace.base import has_complex
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.functions import STRONG_ZEROS
from ...dialects.trace.terms import Term
from ..rewriting import apply_patterns, replace_with, tensor_functions
from .redundancy import drop_unused_ops, share_equal_ops

OpT = TypeVar("OpT", bound=trace.TraceOp)


def _is_placed(op: Operation) -> bool:
    return any(isinstance(t, DistTensorType) for t in (*op.operand_types, *op.result_types))


class Simplify(RewritePattern, Generic[OpT]):
    """A pattern for the ops of one `kind`, whose result states no placement."""

    kind: type[OpT]

    @abstractmethod
    def simplify(self, op: OpT, build: TraceBuilder) -> SSAValue | None:
        """A simpler value for the op's result, or None."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, self.kind) and not isinstance(op.result.type, DistTensorType):
            if (value := self.simplify(op, TraceBuilder(rewriter, op.location))) is not None:
                replace_with(rewriter, op, value)


class DropIdentity(Simplify[trace.TraceOp]):
    """An op that gives back its operand, bit for bit."""

    kind = trace.TraceOp

    def simplify(self, op: trace.TraceOp, build: TraceBuilder) -> SSAValue | None:
        same = op.fold()
        return same if same is not None and same.type == op.result.type else None


class MergeChain(Simplify[trace.TraceOp]):
    """Two reshapes, or two broadcasts, in a row."""

    def __init__(self, kind: type[trace.ReshapeOp | trace.BroadcastOp]) -> None:
        self.kind = kind

    def simplify(self, op: trace.TraceOp, build: TraceBuilder) -> SSAValue | None:
        inner = op.inputs[0].owner
        if not isinstance(inner, self.kind) or isinstance(inner.result.type, DistTensorType):
            return None
        return build.value(self.kind, inner.inputs, op.result.type)


class MergeTransposes(Simplify[trace.TransposeOp]):
    kind = trace.TransposeOp

    def simplify(self, op: trace.TransposeOp, build: TraceBuilder) -> SSAValue | None:
        inner = op.inputs[0].owner
        if not isinstance(inner, self.kind) or isinstance(inner.result.type, DistTensorType):
            return None
        order = [inner.permutation.data[dim] for dim in op.permutation.data]
        return build.transpose(inner.inputs[0], order)


class AbsorbBroadcast(Simplify[trace.ElementwiseOp]):
    """A broadcast that the elementwise op after it would do anyway."""

    kind = trace.ElementwiseOp

    def simplify(self, op: trace.ElementwiseOp, build: TraceBuilder) -> SSAValue | None:
        for number, operand in enumerate(op.inputs):
            if isinstance(operand.owner, trace.BroadcastOp) and not _is_placed(operand.owner):
                operands = [*op.inputs[:number], *operand.owner.inputs, *op.inputs[number + 1 :]]
                shapes = [shape_of(value) for value in operands]
                if factors.elementwise(shapes).result_shape(shapes) == shape_of(op.result):
                    return build.value(type(op), operands, op.result.type)
        return None


class SliceOnePiece(Simplify[trace.SliceOp]):
    """The only slice of a concatenation, if it lies within one of the operands."""

    kind = trace.SliceOp

    def simplify(self, op: trace.SliceOp, build: TraceBuilder) -> SSAValue | None:
        joined = op.inputs[0].owner
        if not isinstance(joined, trace.ConcatenateOp) or _is_placed(joined):
            return None
        if joined.result.has_more_than_one_use():  # Slices of one tensor can share a halo.
            return None
        axis, window = joined.axis.data, Box(op.starts.data, op.counts())
        first, step, count, _ = op.dimensions()[axis]
        for piece, shape in zip(joined.inputs, joined.shapes):
            ends = (first, first + step * (count - 1))
            if all(is_nonnegative(n) for end in ends for n in (end, shape[axis] - 1 - end)):
                return build.slice(piece, window.with_range(axis, first, count), op.all_steps())
            first -= shape[axis]
        return None


class DropStrongZeros(Simplify[trace.FunctionOp]):
    """`strong_multiply` and its kin are plain, if an operand is a finite constant other than 0."""

    kind = trace.FunctionOp

    def simplify(self, op: trace.FunctionOp, build: TraceBuilder) -> SSAValue | None:
        if op.FUNCTION.name not in STRONG_ZEROS or has_complex(op):
            return None
        if not any(x is not None and 0 < abs(x) < np.inf for x in map(trace.splat_of, op.inputs)):
            return None
        return build.apply(op.FUNCTION.ufunc.__name__, *op.inputs)


class CastConstant(Simplify[trace.CastOp]):
    kind = trace.CastOp

    def simplify(self, op: trace.CastOp, build: TraceBuilder) -> SSAValue | None:
        if (splat := trace.splat_of(op.inputs[0])) is None or has_complex(op):
            return None
        with np.errstate(all="ignore"):
            value = LiteralAttr.of(splat.astype(dtype_of(op.result)))
        return build.value(trace.ConstantOp, (), op.result.type, value=value)


def _root(x: Any) -> Any:
    """`pow(x, 0.5)`, which is not `sqrt` at -0.0 and -inf."""
    return np.sqrt(np.where(x == -np.inf, np.inf, x)) + 0.0


# Each divides first where a product could overflow although the power is still above zero.
_QUOTIENTS_AND_ROOTS: dict[float, Callable[[Any], Any]] = {
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / x / x,
    -3: lambda x: 1 / x / x / x,
    1.5: lambda x: abs(x) * _root(x),
    -0.5: lambda x: 1 / _root(x),
    -1.5: lambda x: 1 / abs(x) / _root(x),
}


class ReduceStrength(Simplify[trace.FunctionOp]):
    """Small powers become products, quotients and roots; division by 2**n a multiplication."""

    kind = trace.FunctionOp

    def simplify(self, op: trace.FunctionOp, build: TraceBuilder) -> SSAValue | None:
        if op.FUNCTION.name not in ("power", "divide"):
            return None
        x, splat = op.inputs[0], trace.splat_of(op.inputs[1])
        if splat is None or shape_of(x) != shape_of(op.result) or has_complex(op):
            return None
        number = float(splat)
        if op.FUNCTION.name == "divide":
            mantissa, exponent = math.frexp(number)
            # The reciprocal must be exact and finite in the operand's dtype. The exponents of
            # normal numbers reach 14 in float16, and well past 100 in the others.
            if abs(mantissa) != 0.5 or abs(exponent) > (14 if splat.dtype == FLOAT16 else 100):
                return None
            return build.apply("multiply", x, build.constant(splat.dtype.type(1 / number)))
        if splat.dtype.kind == "f" and number in _QUOTIENTS_AND_ROOTS:
            return _QUOTIENTS_AND_ROOTS[number](Term(build, x)).value
        if number not in (2, 3, 4):
            return None
        square = build.apply("multiply", x, x)
        if number == 2:
            return square
        return build.apply("multiply", square, x if number == 3 else square)


@dataclass(frozen=True)
class CanonicalizePass(ModulePass):
    """Simplifies `trace` ops, shares equal ops and drops unused ones.

    No rewrite changes a NaN, an infinity or the sign of a zero. Only one can change a rounding:
    small whole and half powers become products, quotients and roots. An op whose result has a
    placement is not simplified.

    An unused op that can raise stays, unless another op of its block makes the same check. So does
    a loop or branch that holds one. No op leaves its region.
    """

    name = "trace-canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns = (
            DropIdentity(),
            MergeChain(trace.ReshapeOp),
            MergeChain(trace.BroadcastOp),
            MergeTransposes(),
            AbsorbBroadcast(),
            SliceOnePiece(),
            CastConstant(),
            DropStrongZeros(),
            ReduceStrength(),
        )
        for function in tensor_functions(op):
            apply_patterns(function, *patterns, repeat=True)
            share_equal_ops(function.body.block, {})
            drop_unused_ops(function.body.block)
