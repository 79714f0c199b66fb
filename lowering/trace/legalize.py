from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.coll import ops as coll
from ...dialects.dist import ops as dist
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import BOOL, FLOAT32, DType, is_half, part_dtype
from ...dialects.support.literal import LiteralAttr
from ...dialects.support.shaped import (
    DistTensorType,
    Shaped,
    dist_type,
    dtype_of,
    shape_of,
    tensor_type,
)
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.complex_formulas import FORMULAS, MOST_WHOLE_POWER, Parts, whole_power
from ...dialects.trace.composites import needs_widening
from ...dialects.trace.terms import Term
from ..rewriting import apply_patterns, tensor_functions
from .decompose import replace_placed

Splittable = trace.TraceOp | dist.PlacingOp | coll.CollectiveOp


def _again(build: TraceBuilder, op: Operation, operands: Sequence[SSAValue], dtype: DType) -> Term:
    """The same op on operands of another dtype."""
    shape, type_ = shape_of(op.results[0]), op.results[0].type
    result: Attribute = tensor_type(shape, dtype)
    if isinstance(op, dist.PlacingOp) and isinstance(type_, DistTensorType):
        result = dist_type(Shaped(shape, dtype), type_.data.mesh, type_.data.placement)
    return Term(build, build.value(type(op), operands, result, **op.properties))


class WidenHalves(RewritePattern):
    """NumPy too computes a function of halves in float32, and rounds its result."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, trace.TraceOp) or not needs_widening(op):
            return
        build, dtype = TraceBuilder(rewriter, op.location), dtype_of(op.result)
        operands = [build.cast(x, FLOAT32) if is_half(dtype_of(x)) else x for x in op.inputs]
        wide = _again(build, op, operands, FLOAT32 if is_half(dtype) else dtype)
        replace_placed(rewriter, op, wide.astype(dtype).value)


def _known_parts(value: SSAValue) -> Sequence[SSAValue]:
    """Those that it was put together from, unless using them would lose a stated placement."""
    if isinstance(value.owner, trace.ComplexOp) and not isinstance(value.type, DistTensorType):
        return tuple(value.owner.inputs)
    return ()


def _parts(build: TraceBuilder, value: SSAValue) -> Parts:
    if known := _known_parts(value):
        parts = [Term(build, part).spread(shape_of(value)) for part in known]
    else:
        parts = [build.infer(op_type, value) for op_type in (trace.RealOp, trace.ImagOp)]
    return Parts(*(Term(build, part) for part in parts))


def _whole_exponent(value: SSAValue) -> int | None:
    if not isinstance(value.owner, trace.ComplexOp):
        return None
    real, imag = map(trace.splat_of, value.owner.inputs)
    if real is None or imag is None or imag != 0 or not abs(real) <= MOST_WHOLE_POWER or real % 1:
        return None
    return int(real)


class SplitComplex(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, Splittable) or isinstance(op, trace.ComplexOp):
            return
        if all(dtype_of(value).kind != "c" for value in (*op.operands, op.result)):
            return
        if isinstance(op, trace.PartOp) and not _known_parts(op.inputs[0]):
            return
        build, shape = TraceBuilder(rewriter, op.location), shape_of(op.result)
        result = self._split(build, op)
        if isinstance(result, Parts):
            value = build.infer(trace.ComplexOp, *(part.spread(shape) for part in result))
        else:
            value = result.spread(shape)
        if isinstance(op, dist.PlacingOp):
            rewriter.replace(op, (), (value,))
        else:
            replace_placed(rewriter, op, value)

    def _split(self, build: TraceBuilder, op: Splittable) -> Any:
        dtype = part_dtype(dtype_of(op.result))
        operands = [
            _parts(build, x) if dtype_of(x).kind == "c" else Term(build, x) for x in op.operands
        ]
        match op, operands:
            case trace.PartOp(), [Parts() as z]:
                return z[isinstance(op, trace.ImagOp)]
            case trace.FunctionOp(), [Parts() as z, *_]:
                exponent = _whole_exponent(op.inputs[-1]) if op.FUNCTION.name == "power" else None
                if exponent is not None:
                    return whole_power(z, exponent)
                return FORMULAS[op.FUNCTION.name](*operands)
            case trace.ConstantOp(), _:
                real = build.value(
                    trace.ConstantOp,
                    (),
                    tensor_type(shape_of(op.result), dtype),
                    value=LiteralAttr.of(np.real(op.array())),
                )
                return Parts(Term(build, real), np.full_like(Term(build, real), 0))
            case trace.CastOp(), [Term() as x]:
                return Parts(x.astype(dtype), np.full_like(x.astype(dtype), 0))
            case trace.CastOp(), [Parts() as z] if dtype_of(op.result).kind == "c":
                return Parts(*(part.astype(dtype) for part in z))
            case trace.CastOp(), [Parts() as z]:
                return (z.real != 0) | (z.imag != 0) if dtype == BOOL else z.real.astype(dtype)
            case trace.MatmulOp(), [Parts() as a, Parts() as b]:
                rr, ri, ir, ii = (
                    _again(build, op, (x.value, y.value), dtype) for x in a for y in b
                )
                return Parts(rr - ii, ri + ir)
            case _ if getattr(op.properties.get("reduction"), "data", "sum") not in ("sum", "set"):
                raise refuse(op, "complex numbers can only be reduced by a sum")
            case _:  # Every other op moves or adds elements, so it treats the parts alike.
                halves = (
                    [(x[part] if isinstance(x, Parts) else x).value for x in operands]
                    for part in range(2)
                )
                return Parts(*(_again(build, op, values, dtype) for values in halves))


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
        for function in tensor_functions(op):
            dtypes = {dtype_of(x) for nested in function.body.ops for x in nested.results}
            dtypes.update(map(dtype_of, function.args))
            if any(is_half(dtype) or dtype.kind == "c" for dtype in dtypes):
                apply_patterns(function, WidenHalves(), SplitComplex())
                function.update_function_type()
