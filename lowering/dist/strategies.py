"""The ways in which an op can run along one mesh axis, as its factors and its algebra allow."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...dialects.support.extents import Shape, total
from ...dialects.support.factors import FactorMap, Factors, reshape_groups
from ...dialects.support.layouts import Exchange, Layout
from ...dialects.support.mesh import Entry, Mesh, Placement
from ...dialects.support.shaped import shape_of
from ...dialects.trace import ops as trace
from .partials import commuting


class Way(NamedTuple):
    operands: tuple[Entry, ...]
    results: tuple[Entry, ...]


def _entry(factors: Factors, factor: int, otherwise: Entry = None) -> Entry:
    return factors.index(factor) if factor in factors else otherwise


def split_ways(op: trace.FactoredOp, factor_maps: list[FactorMap]) -> Iterator[Way]:
    """One for each factor. A reshape has one for any two dimensions that share elements."""
    if isinstance(op, trace.ReshapeOp):
        old, new = op.shapes[0], shape_of(op.result)
        for first, second in reshape_groups(old, new):
            yield from (Way((a,), (b,)) for a in first for b in second)
        yield from (Way((None,), (dim,)) for dim, extent in enumerate(new) if extent == 1)
        return
    first = factor_maps[0]
    tensors = (*first.operands, *(factor_map.result for factor_map in factor_maps))
    for factor in sorted({f for factors in tensors for f in factors if f is not None}):
        operands = (
            _entry(factors, factor, first.reduction if number in first.seeds else None)
            for number, factors in enumerate(first.operands)
        )
        results = (
            _entry(factor_map.result, factor, factor_map.reduction) for factor_map in factor_maps
        )
        yield Way(tuple(operands), tuple(results))


def partial_ways(op: trace.FactoredOp, reductions: Iterable[str], fastmath: bool) -> Iterator[Way]:
    for reduction in reductions:
        for awaiting in commuting(op, reduction, fastmath):
            yield Way(tuple(reduction if own else None for own in awaiting), (reduction,))


Mover = trace.SliceOp | trace.UpdateOp | trace.ConcatenateOp | trace.ReshapeOp
"""The ops that can fetch elements from an operand however that is split."""


def movements(op: object, mesh: Mesh) -> dict[int, Exchange]:
    """For each operand that an op fetches from, where its elements go. Nothing is split yet."""
    if not isinstance(op, Mover):
        return {}

    def layout(shape: Shape) -> Layout:
        return Layout.of(shape, Placement.replicated(mesh), mesh)

    shapes, result = op.shapes, layout(shape_of(op.result))
    if isinstance(op, trace.ReshapeOp):
        return {0: Exchange(layout(shapes[0]), result, reshapes=True)}
    if isinstance(op, trace.ConcatenateOp):
        found, offsets = dict[int, Exchange](), list(result.offsets)
        for number, shape in enumerate(shapes):
            found[number] = Exchange(layout(shape)._replace(offsets=tuple(offsets)), result)
            offsets[op.axis.data] = total([offsets[op.axis.data], shape[op.axis.data]])
        return found
    window = {
        "offsets": op.starts.data,
        "steps": result.steps if op.steps is None else op.steps.data,
    }
    if isinstance(op, trace.SliceOp):
        return {0: Exchange(layout(shapes[0]), result._replace(**window))}
    return {1: Exchange(layout(shapes[1])._replace(**window), result)}
