"""What each `trace` op passes back to its operands, given the cotangent of its result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.support.building import refuse
from ...dialects.support.dtypes import FLOAT32, INT64, DType, is_half
from ...dialects.support.extents import Shape, maximum, minimum, product, total
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import dtype_of, shape_of, shaped
from ...dialects.support.syntax import WordAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.composites import MeanOp, SoftmaxOp, VarOp, computes
from ...dialects.trace.derivatives import (
    DERIVATIVES,
    FLATTENING,
    OF_COMPLEX,
    OF_STRONG_ZEROS,
    absorbed,
    over,
    power_share,
    times,
)
from ...dialects.trace.terms import Term
from .masks import Mask, matmul_share
from .products import Totals, product_shares, running_product_share


class Window(NamedTuple):
    """A share that is zero outside a window."""

    value: SSAValue
    starts: Shape
    steps: tuple[int, ...]


class Rows(NamedTuple):
    """A share that is zero outside the rows that this op looked up."""

    value: SSAValue
    lookup: trace.TableOp


Share = SSAValue | Window | Rows


def cotangent_dtype(value: SSAValue) -> DType:
    """That of a half is a float32, as counts and slopes easily leave the range of halves."""
    return FLOAT32 if is_half(dtype := dtype_of(value)) else dtype


def _term(build: TraceBuilder, x: SSAValue) -> Any:
    """In the dtype of its cotangent. NumPy's annotations do not know that it is an array."""
    return Term(build, x).astype(cotangent_dtype(x))


def no_rule(op: Any) -> Exception:
    advice = "give the function around it one with mw.custom_vjp, or use mw.stop_gradient"
    callee = op.properties.get("callee")
    return refuse(op, f"{op.name}{f' {callee}' if callee else ''} has no gradient; {advice}")


def summed_to(build: TraceBuilder, g: SSAValue, shape: Shape) -> SSAValue:
    """The reverse of a broadcast."""
    own = shape_of(g)
    stretched = enumerate(zip(own, (*[None] * (len(own) - len(shape)), *shape)))
    if axes := [dim for dim, (extent, wanted) in stretched if extent != wanted]:
        g = build.reduce("sum", g, axes)
    return g if shape_of(g) == shape else build.reshape(g, shape)


def _operand(build: TraceBuilder, x: SSAValue, less: int) -> Any:
    """Less a number. A constant stays one, so that small powers become products."""
    if (splat := trace.splat_of(x)) is None:
        return _term(build, x) - less
    return Term(build, build.constant(splat.astype(cotangent_dtype(x)) - less))


def _of_function(build: TraceBuilder, op: trace.FunctionOp, g: SSAValue, number: int) -> Any:
    name, first = op.FUNCTION.name, op.inputs[0]
    is_complex = dtype_of(first).kind == "c"
    row = OF_COMPLEX.get(name) if is_complex else None
    if (row := row or DERIVATIVES.get(name) or OF_STRONG_ZEROS.get(name)) is None:
        raise no_rule(op)
    if (share := row[number]) is None:
        return None
    cotangent, operands = _term(build, g), [_term(build, x) for x in op.inputs]
    if (name, number) == ("power", 0):
        base, exponent = operands
        return power_share(cotangent, base, exponent, _operand(build, op.inputs[1], 1)).value
    if name in FLATTENING and not is_complex and _is_computed(first):
        overflow = np.where(operands[0] == np.inf, operands[0], 0)
        cotangent = times(cotangent, overflow * 0 + 1)  # A NaN says that the slope is lost.
    result = op.result
    if is_half(dtype_of(result)):  # As it was before it was rounded.
        result = build.apply(name, *(x.value for x in operands))
    return share(cotangent, Term(build, result), *operands).value


def _is_computed(value: SSAValue) -> bool:
    while isinstance(op := value.owner, trace.ReshapeOp | trace.TransposeOp | trace.SliceOp):
        value = op.inputs[0]
    return isinstance(op, trace.TraceOp) and computes(op)


def _is_function(op: object, *names: str) -> bool:
    return isinstance(op, trace.FunctionOp) and op.FUNCTION.name in names


def through_root(
    build: TraceBuilder, op: trace.TraceOp, g: SSAValue, number: int
) -> tuple[SSAValue, SSAValue] | None:
    """For a power of a square root, as of a norm, the root's operand and its share.

    One step at a time, that would be zero times infinity where the root is zero.
    """
    root, cotangent = op.inputs[number], _term(build, g)
    if not _is_function(root.owner, "sqrt") or root.type != op.result.type:
        return None
    if _is_function(op, "square", "multiply") and all(x is root for x in op.inputs):
        share = cotangent / len(op.inputs)
    elif _is_function(op, "power") and number == 0:
        half, less = _term(build, op.inputs[1]) / 2, _operand(build, op.inputs[1], 2)
        share = power_share(cotangent, _term(build, root), half, less)
    else:
        return None
    assert isinstance(root.owner, trace.FunctionOp)
    return root.owner.inputs[0], share.value


def of_reduction(
    reduction: str,
    cotangents: Sequence[Any],
    parts: Sequence[Any],
    results: Sequence[Any],
    totals: Totals,
) -> list[Any]:
    """The shares of the elements of a group in its max, min or product. Ties share evenly."""
    if reduction == "prod":
        return product_shares(cotangents, parts, totals)
    hits = [(x == y) | (x != x) for x, y in zip(parts, results)]
    counts = totals("sum", [hit.astype(INT64) for hit in hits])
    return [
        np.where(hit, g / count.astype(g.dtype), 0)
        for g, hit, count in zip(cotangents, hits, counts)
    ]


def _kept(build: TraceBuilder, x: SSAValue, axes: Sequence[int]) -> Any:
    return _term(build, build.keepdims(x, axes))


def _of_reduce(build: TraceBuilder, op: trace.ReduceOp, g: SSAValue) -> SSAValue:
    axes, reduction = op.axes.data, op.reduction.data
    if reduction == "sum":
        return _kept(build, g, axes).spread(op.shapes[0])

    def totals(name: str, parts: Sequence[Any]) -> list[Any]:
        return [_kept(build, build.reduce(name, parts[0].value, axes), axes)]

    x, y = _term(build, op.inputs[0]), _kept(build, op.result, axes)
    return of_reduction(reduction, [_kept(build, g, axes)], [x], [y], totals)[0].value


def _of_composite(build: TraceBuilder, op: MeanOp | VarOp | SoftmaxOp, g: SSAValue) -> SSAValue:
    axes, x = op.axes.data, _term(build, op.inputs[0])
    if isinstance(op, SoftmaxOp):
        y = _term(build, op.result)
        weighted = times(_term(build, g), y)
        whole = _kept(build, build.reduce("sum", weighted.value, axes), axes)
        return (weighted - times(whole, y)).value
    ddof = op.ddof.data if isinstance(op, VarOp) and op.ddof is not None else 0
    count = Term(build, build.extent(maximum(op.count() - ddof, 0), x.dtype))
    each = over(_kept(build, g, axes), count)
    if isinstance(op, MeanOp):
        return each.spread(op.shapes[0])
    mean = _kept(build, build.infer(MeanOp, x.value, axes=op.axes), axes)
    return absorbed(each * 2, x - mean).value


def _positions(build: TraceBuilder, shape: Shape) -> SSAValue:
    return build.reshape(build.iota(product(shape)), shape)


def _of_scan(build: TraceBuilder, op: trace.ScanOp, cotangent: SSAValue) -> SSAValue:
    axis, (shape, dtype) = op.axis.data, shaped(cotangent)
    g, x, y = (_term(build, own) for own in (cotangent, op.inputs[0], op.result))

    def running(reduction: str, term: Any) -> Any:
        return Term(build, build.scan(reduction, term.spread(shape), axis))

    def sums_from_the_end(term: Any) -> Any:
        sums = build.scan("sum", build.flip(term.value, axis), axis)
        return Term(build, build.flip(sums, axis))

    def before(term: Any) -> Any:
        count, whole = shape[axis] - minimum(shape[axis], 1), Box.whole(shape)
        earlier = build.slice(term.value, whole.with_range(axis, 0, count))
        starts = whole.with_range(axis, minimum(shape[axis], 1), count).starts
        return Term(build, build.update(build.full(shape, term.dtype, 0), earlier, starts))

    if op.reduction.data == "sum":
        return sums_from_the_end(g).value
    if op.reduction.data == "prod":
        return running_product_share(g, x, running, sums_from_the_end, before).value
    positions = _term(build, _positions(build, shape))
    sources = running("max", np.where((x == y) | (x != x), positions, 0))
    flat = build.full((product(shape),), dtype, 0)
    return build.reshape(build.scatter("sum", flat, sources.value, cotangent), shape)


def scattered(
    build: TraceBuilder, like: trace.TableOp, reduction: str, table: SSAValue, values: SSAValue
) -> SSAValue:
    """At the indices of another op."""
    properties = like.properties | {"reduction": WordAttr(reduction)}
    return build.infer(trace.ScatterOp, table, like.inputs[1], values, **properties)


def _taken(build: TraceBuilder, like: trace.TableOp, table: SSAValue) -> Any:
    properties = {name: own for name, own in like.properties.items() if name != "reduction"}
    return _term(build, build.infer(trace.TakeOp, table, like.inputs[1], **properties))


def _of_scatter(build: TraceBuilder, op: trace.ScatterOp, g: SSAValue, number: int) -> SSAValue:
    (table, indices, values), reduction, axis = op.inputs, op.reduction.data, op.axis.data
    if reduction == trace.OVERWRITE and number == 0:
        return scattered(build, op, reduction, g, build.full(shape_of(values), dtype_of(g), 0))
    if reduction == "sum":
        return g if number == 0 else _taken(build, op, g).value
    if reduction == trace.OVERWRITE:
        order, rows = _positions(build, shape_of(indices)), (op.window()[1],)
        last = build.scatter("max", build.full(rows, INT64, 0), indices, order)
        wins = build.apply("equal", build.take(last, indices), order)
        later = range(len(op.shapes[1]), len(op.shapes[2]) - axis)
        return np.where(_kept(build, wins, later), _taken(build, op, g), 0).value  # pyright: ignore[reportAttributeAccessIssue]

    def totals(name: str, parts: Sequence[Any]) -> list[Any]:
        result = scattered(build, op, name, parts[0].value, parts[1].value)
        return [Term(build, result), _taken(build, op, result)]

    if op.rows is not None:
        raise no_rule(op)
    cotangents, results = ([_term(build, x), _taken(build, op, x)] for x in (g, op.result))
    parts = [_term(build, table), _term(build, values)]
    return of_reduction(reduction, cotangents, parts, results, totals)[number // 2].value


def _of_elementwise(
    build: TraceBuilder, op: trace.ElementwiseOp, g: SSAValue, number: int
) -> SSAValue | None:
    dtype = cotangent_dtype(op.inputs[number])
    match op:
        case trace.FunctionOp():
            return _of_function(build, op, g, number)
        case trace.WhereOp():
            choices = (g, build.full((), dtype, 0))[:: 1 if number == 1 else -1]
            return build.infer(trace.WhereOp, op.inputs[0], *choices)
        case trace.ImagOp():
            zero = build.full((), dtype_of(g), 0)
            return build.infer(trace.ComplexOp, zero, build.apply("negative", g))
        case trace.ComplexOp() if number == 1:
            return build.apply("negative", build.infer(trace.ImagOp, g))
        case trace.CastOp() | trace.RealOp() | trace.ComplexOp() | trace.AgainOp():
            return build.cast(g, dtype)
        case _:
            raise no_rule(op)


def share_of(
    build: TraceBuilder, op: trace.TraceOp, g: SSAValue, number: int, mask: Mask
) -> Share | None:
    """For one operand. That of an elementwise op is still of the result's shape."""
    shape = op.shapes[number]
    match op:
        case trace.ElementwiseOp():
            return _of_elementwise(build, op, g, number)
        case trace.BroadcastOp():
            return summed_to(build, g, shape)
        case trace.ReshapeOp():
            return build.reshape(g, shape)
        case trace.TransposeOp():
            return build.transpose(g, np.argsort(op.permutation.data).tolist())
        case trace.WindowOp():
            starts, steps = op.starts.data, () if op.steps is None else op.steps.data
            if isinstance(op, trace.SliceOp):
                return Window(g, starts, steps)
            if number == 0:
                return build.update(g, build.full(op.shapes[1], dtype_of(g), 0), starts, steps)
            return build.slice(g, Box(starts, shape), steps)
        case trace.ConcatenateOp():
            first = total(own[op.axis.data] for own in op.shapes[:number])
            box = Box.whole(shape).with_range(op.axis.data, first, shape[op.axis.data])
            return build.slice(g, box)
        case trace.StridedOp():
            zeros = build.full(shape, dtype_of(g), 0)
            return build.scatter("sum", zeros, build.strided_rows(op), g)
        case trace.TakeOp():
            return Rows(g, op)
        case trace.ScatterOp():
            return _of_scatter(build, op, g, number)
        case trace.ScanOp():
            return _of_scan(build, op, g)
        case trace.ReduceOp():
            return _of_reduce(build, op, g)
        case trace.MatmulOp():
            return matmul_share(build, op, g, number, mask)
        case MeanOp() | VarOp() | SoftmaxOp():
            return _of_composite(build, op, g)
        case _:
            raise no_rule(op)
