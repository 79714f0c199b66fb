"""What each `trace` op passes back to its operands, given the cotangent of its result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import trace
from ...dialects.building import refuse
from ...dialects.derivatives import DERIVATIVES, NOT_HOLOMORPHIC, power_by
from ...dialects.dtypes import INT64
from ...dialects.extents import Shape, maximum, product, total
from ...dialects.mesh import Box
from ...dialects.shaped import dtype_of, shape_of, shaped
from ...dialects.syntax import WordAttr
from ...dialects.trace_builder import TraceBuilder
from ...dialects.trace_composites import MeanOp, SoftmaxOp, VarOp
from ..trace.terms import Term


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

Totals = Callable[[str, Sequence[Any]], Sequence[Any]]
"""Reduces the elements of some tensors in groups, and gives each element its group's total."""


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


def _of_function(build: TraceBuilder, op: trace.FunctionOp, g: SSAValue, number: int) -> Any:
    name, is_complex = op.FUNCTION.name, dtype_of(op.inputs[0]).kind == "c"
    row = NOT_HOLOMORPHIC.get(name) if is_complex else None
    if (row := row or DERIVATIVES.get(name)) is None:
        raise no_rule(op)
    share = row[number]
    if (name, number) == ("power", 0) and (exponent := trace.splat_of(op.inputs[1])) is not None:
        share = power_by(float(np.real(exponent)))
    return share and share(*(Term(build, x) for x in (g, op.result, *op.inputs))).value


def of_reduction(
    reduction: str, parts: Sequence[Any], results: Sequence[Any], totals: Totals
) -> list[Any]:
    """The derivative of a group's max, min or product by each of its elements.

    Ties are shared evenly. A product treats its zeros apart, exactly to the second order.
    """
    dtype = parts[0].dtype
    if reduction != "prod":
        hits = [(x == y) | (x != x) for x, y in zip(parts, results)]
        counts = totals("sum", [hit.astype(INT64) for hit in hits])
        return [hit.astype(dtype) / count.astype(dtype) for hit, count in zip(hits, counts)]
    is_zero = [x == 0 for x in parts]
    flags = [own.astype(INT64) for own in is_zero]
    factors = [np.where(own, 1, x) for own, x in zip(is_zero, parts)]
    zeros = [np.where(own, x, 0) for own, x in zip(is_zero, parts)]
    groups = zip(totals("sum", flags), totals("prod", factors), totals("sum", zeros))
    return [
        np.where(count - flag > 1, 0, whole / factor * np.where(count == flag, 1, small - zero))
        for (count, whole, small), flag, factor, zero in zip(groups, flags, factors, zeros)
    ]


def _term(build: TraceBuilder, x: SSAValue) -> Any:
    """NumPy's annotations do not know that it is an array."""
    return Term(build, x)


def _kept(build: TraceBuilder, x: SSAValue, axes: Sequence[int]) -> Any:
    return Term(build, build.keepdims(x, axes))


def _of_reduce(build: TraceBuilder, op: trace.ReduceOp, g: SSAValue) -> SSAValue:
    axes, reduction = op.axes.data, op.reduction.data
    if reduction == "sum":
        return _kept(build, g, axes).spread(op.shapes[0])

    def totals(name: str, parts: Sequence[Any]) -> list[Any]:
        return [_kept(build, build.reduce(name, parts[0].value, axes), axes)]

    x, y = Term(build, op.inputs[0]), _kept(build, op.result, axes)
    return (_kept(build, g, axes) * of_reduction(reduction, [x], [y], totals)[0]).value


def _of_composite(build: TraceBuilder, op: MeanOp | VarOp | SoftmaxOp, g: SSAValue) -> SSAValue:
    axes, x = op.axes.data, Term(build, op.inputs[0])
    if isinstance(op, SoftmaxOp):
        y = Term(build, op.result)
        weighted = y * Term(build, g)
        return (weighted - y * _kept(build, build.reduce("sum", weighted.value, axes), axes)).value
    ddof = op.ddof.data if isinstance(op, VarOp) and op.ddof is not None else 0
    count = Term(build, build.extent(maximum(op.count() - ddof, 0), x.dtype))
    each = _kept(build, g, axes) / count
    if isinstance(op, MeanOp):
        return each.spread(op.shapes[0])
    mean = _kept(build, build.infer(MeanOp, x.value, axes=op.axes), axes)
    return (each * 2 * (x - mean)).value


def _positions(build: TraceBuilder, shape: Shape) -> SSAValue:
    return build.reshape(build.iota(product(shape)), shape)


def _of_scan(build: TraceBuilder, op: trace.ScanOp, cotangent: SSAValue) -> SSAValue:
    axis, (shape, dtype) = op.axis.data, shaped(op.result)
    g, x, y = (_term(build, own) for own in (cotangent, op.inputs[0], op.result))

    def running(reduction: str, term: Any) -> Any:
        return Term(build, build.scan(reduction, term.spread(shape), axis))

    def sums_from_the_end(term: Any) -> Any:
        sums = build.scan("sum", build.flip(term.value, axis), axis)
        return Term(build, build.flip(sums, axis))

    if op.reduction.data == "sum":
        return sums_from_the_end(g).value
    if op.reduction.data == "prod":
        share = sums_from_the_end(g * y) / np.where(x == 0, 1, x)
        zeros = running("sum", (x == 0).astype(INT64))
        for nth in (1, 2):  # Later zeros matter only from the third derivative on.
            here = (x == 0) & (zeros == nth)
            others = running("prod", np.where(here, 1, x))
            share = np.where(here, sums_from_the_end(g * others), share)
        return share.value  # pyright: ignore[reportAttributeAccessIssue]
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
    return Term(build, build.infer(trace.TakeOp, table, like.inputs[1], **properties))


def _of_scatter(build: TraceBuilder, op: trace.ScatterOp, g: SSAValue, number: int) -> SSAValue:
    (table, indices, values), reduction, axis = op.inputs, op.reduction.data, op.axis.data
    if reduction == trace.OVERWRITE and number == 0:
        return scattered(build, op, reduction, g, build.full(*shaped(values), 0))
    own = _term(build, g) if number == 0 else _taken(build, op, g)
    if reduction == "sum":
        return own.value
    if reduction == trace.OVERWRITE:
        order, rows = _positions(build, shape_of(indices)), (op.window()[1],)
        last = build.scatter("max", build.full(rows, INT64, 0), indices, order)
        wins = build.apply("equal", build.take(last, indices), order)
        later = range(len(op.shapes[1]), len(op.shapes[2]) - axis)
        return np.where(_kept(build, wins, later), own, 0).value  # pyright: ignore[reportAttributeAccessIssue]

    def totals(name: str, parts: Sequence[Any]) -> list[Any]:
        result = scattered(build, op, name, parts[0].value, parts[1].value)
        return [Term(build, result), _taken(build, op, result)]

    if op.rows is not None:
        raise no_rule(op)
    parts, results = [Term(build, table), Term(build, values)], [Term(build, op.result)]
    results.append(_taken(build, op, op.result))
    return (own * of_reduction(reduction, parts, results, totals)[number // 2]).value


def _of_matmul(build: TraceBuilder, op: trace.MatmulOp, g: SSAValue, number: int) -> SSAValue:
    left, right, result = op.spelled_out().replace("->", ",").split(",")
    if number == 0:
        return build.matmul(g, op.inputs[1], f"{result},{right}->{left}")
    return build.matmul(op.inputs[0], g, f"{left},{result}->{right}")


def _of_elementwise(
    build: TraceBuilder, op: trace.ElementwiseOp, g: SSAValue, number: int
) -> SSAValue | None:
    dtype = dtype_of(op.inputs[number])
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


def share_of(build: TraceBuilder, op: trace.TraceOp, g: SSAValue, number: int) -> Share | None:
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
                return build.update(g, build.full(*shaped(op.inputs[1]), 0), starts, steps)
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
            return _of_matmul(build, op, g, number)
        case MeanOp() | VarOp() | SoftmaxOp():
            return _of_composite(build, op, g)
        case _:
            raise no_rule(op)
