"""Rewrites ops on halves and complex numbers, which kernels cannot compute with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.coll import ops as coll
from ...dialects.dist import ops as dist
from ...dialects.interfaces import SplitsComplex
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import nested_ops
from ...dialects.support.dtypes import FLOAT32, is_half
from ...dialects.support.shaped import DistTensorType, dtype_of, is_shaped, shape_of, shaped
from ...dialects.trace import ops as trace
from ...dialects.trace.base import has_complex, on_each_part, with_operands
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.complex_formulas import Parts
from ...dialects.trace.retyping import placed_as
from ...dialects.trace.terms import Term
from ..rewriting import apply_patterns, replace_with, tensor_functions
from .decompose import replace_placed
from .placed_types import reconcile_types


class WidenHalves(RewritePattern):
    """NumPy too computes a function of halves in float32, and rounds its result."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: trace.TraceOp, rewriter: PatternRewriter, /) -> None:
        if op.needs_widening():
            build, dtype = TraceBuilder(rewriter, op.location), dtype_of(op.result)
            terms = (Term(build, x) for x in op.inputs)
            operands = [x.astype(FLOAT32) if is_half(x.dtype) else x for x in terms]
            wide = with_operands(build, op, operands, FLOAT32 if is_half(dtype) else dtype)
            replace_placed(rewriter, op, wide.astype(dtype).value)


def _known_parts(value: SSAValue) -> Sequence[SSAValue]:
    """Those that it was put together from, unless using them would lose a stated placement."""
    if isinstance(value.owner, trace.ComplexOp) and not isinstance(value.type, DistTensorType):
        return tuple(value.owner.inputs)
    return ()


def _split(build: TraceBuilder, value: SSAValue) -> Any:
    """The `Parts` of a complex value, or the `Term` of a real one."""
    if dtype_of(value).kind != "c":
        return Term(build, value)
    if known := _known_parts(value):
        parts = [Term(build, part).spread(shape_of(value)) for part in known]
    else:
        parts = [build.infer(op_type, value) for op_type in (trace.RealOp, trace.ImagOp)]
    return Parts(*(Term(build, part) for part in parts))


def _joined(build: TraceBuilder, op: Operation, result: Parts | Term) -> SSAValue:
    shape = shape_of(op.results[0])
    if isinstance(result, Term):
        return result.spread(shape)
    return build.infer(trace.ComplexOp, *(part.spread(shape) for part in result))


class ForwardPart(RewritePattern):
    """`real(complex(a, b))` is `a`."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: trace.PartOp, rewriter: PatternRewriter, /) -> None:
        if _known_parts(op.inputs[0]):
            parts = _split(TraceBuilder(rewriter, op.location), op.inputs[0])
            replace_placed(rewriter, op, parts[op.PART].value)


class SplitComplex(RewritePattern):
    """An op on complex numbers, by its own rule."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: trace.TraceOp, rewriter: PatternRewriter, /) -> None:
        if op.has_legal_dtypes() or not has_complex(op):
            return
        if not isinstance(op, SplitsComplex):
            raise refuse(op, f"{op.name} has no rule for complex numbers")
        build = TraceBuilder(rewriter, op.location)
        result = op.split_complex(build, [_split(build, x) for x in op.inputs])
        replace_placed(rewriter, op, _joined(build, op, result))


class SplitCollective(RewritePattern):
    """A collective moves or adds the real parts, and then the imaginary ones."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: coll.CollectiveOp, rewriter: PatternRewriter, /) -> None:
        if not has_complex(op):
            return
        if isinstance(op, coll.GroupOp) and op.reduction_name() not in (None, "sum"):
            raise refuse(op, "complex numbers can only be reduced by a sum")
        build = TraceBuilder(rewriter, op.location)
        parts = on_each_part(build, op, [_split(build, x) for x in op.operands])
        replace_placed(rewriter, op, _joined(build, op, parts))


class SplitPlacement(RewritePattern):
    """Each part is placed as the complex value was."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: dist.PlacingOp, rewriter: PatternRewriter, /) -> None:
        if has_complex(op):
            build = TraceBuilder(rewriter, op.location)
            parts = [part.value for part in _split(build, op.inputs[0])]
            type_ = placed_as(shaped(parts[0]), op.result.type)
            placed = [build.value(type(op), [part], type_, **op.properties) for part in parts]
            replace_with(rewriter, op, build.infer(trace.ComplexOp, *placed))


def _has_halves_or_complex(function: func.FuncOp) -> bool:
    results = (x for op in nested_ops(function.body.block) for x in op.results)
    dtypes = {dtype_of(x) for x in (*function.args, *results) if is_shaped(x.type)}
    return any(is_half(dtype) or dtype.kind == "c" for dtype in dtypes)


@dataclass(frozen=True)
class LegalizeDTypesPass(ModulePass):
    """Computes on halves in float32, and on complex numbers by their parts.

    An op on float16 or bfloat16 rounds its result back, as NumPy does. Afterwards halves are only
    cast, moved and multiplied in order, and `trace` ops and collectives see complex values only to
    take them apart and put them together. Of the reductions, complex numbers have only the sum; any
    other is an error.
    """

    name = "trace-legalize-dtypes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        splits = (ForwardPart(), SplitComplex(), SplitCollective(), SplitPlacement())
        functions = list(filter(_has_halves_or_complex, tensor_functions(op)))
        for function in functions:
            apply_patterns(function, WidenHalves(), *splits)
        if functions:
            reconcile_types(op)
