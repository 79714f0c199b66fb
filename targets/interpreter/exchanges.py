"""What `coll.exchange` means in NumPy. It finds each element by its index, and plans no sends."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...dialects.coll.exchange import ExchangeOp
from ...dialects.support.extents import evaluate, evaluate_all
from ...dialects.support.layouts import Layout
from ...dialects.support.mesh import Box, Mesh, coordinate_values, coordinates_in
from ...dialects.support.shaped import shape_of
from ..shards import Array

Values = Mapping[str, int]


def evaluated_box(box: Box, values: Values) -> Box:
    return Box(evaluate_all(box.starts, values), evaluate_all(box.shape, values))


def _within(layout: Layout, dim: int, index: Array, sizes: Values) -> Array:
    first, count = (evaluate(side[dim], sizes) for side in layout.window or Box.whole(layout.shape))
    return (index >= first) & (index < first + count)


def _paste(whole: Array, result: Array, op: ExchangeOp, rank: Sequence[int], sizes: Values) -> None:
    source, target, _ = op.geometry()
    held, shard = (evaluated_box(box, sizes) for box in (target.held(rank), target.shard(rank)))
    picks, places, outside = [], [], np.zeros(result.shape, int)
    for dim, (first, count) in enumerate(zip(*held)):
        elements = evaluate(first, {}) + np.arange(evaluate(count, {}))
        shift = evaluate(target.offsets[dim] - source.offsets[dim], sizes)
        index, remainder = np.divmod(shift + target.steps[dim] * elements, source.steps[dim])
        found = (remainder == 0) & (index >= 0) & (index < whole.shape[dim])
        found &= _within(source, dim, index, sizes)
        if target.window is not None:
            found &= _within(target, dim, elements, sizes)
        picks.append(index[found])
        places.append(np.flatnonzero(found))
        in_halo = ~_within(target._replace(window=shard), dim, elements, sizes)
        outside += in_halo.reshape(-1, *[1] * (whole.ndim - dim - 1))
    at, most = np.ix_(*places), whole.ndim if target.halo and target.halo.corners else 1
    if 0 not in shard.shape:
        result[at] = np.where(outside[at] <= most, whole[np.ix_(*picks)], result[at])


def exchanged(
    op: ExchangeOp, operands: Sequence[Sequence[Array]], mesh: Mesh, sizes: Values
) -> list[Array]:
    source, target, reshapes = op.geometry()
    held, wanted = (coordinates_in(side.mesh, mesh) for side in (source, target))
    copies, dtype = source.placement.axes_of(None), operands[0][0].dtype
    # Replicas may differ, as partial values do, so each is put together on its own.
    wholes: dict[tuple[int, ...], Array] = {}
    for rank, shard in zip(held, operands[0]):
        if rank is not None:
            blank = np.zeros(evaluate_all(source.shape, sizes), dtype)
            whole = wholes.setdefault(tuple(rank[axis] for axis in copies), blank)
            whole[(*evaluated_box(source.shard(rank), sizes).slices(), ...)] = shard
    results: list[Array] = []
    for number, coordinates in enumerate(mesh.coordinates()):
        shape = evaluate_all(shape_of(op.result), {**sizes, **coordinate_values(coordinates)})
        result = np.array(operands[1][number]) if operands[1:] else np.zeros(shape, dtype)
        home, rank = held[number] or (0,) * len(source.mesh.shape), wanted[number]
        whole = wholes[tuple(home[axis] for axis in copies)]
        if rank is not None and reshapes:
            box = evaluated_box(target.shard(rank), sizes)
            result[...] = whole.reshape(evaluate_all(target.shape, sizes))[box.slices()]
        elif rank is not None:
            _paste(whole, result, op, rank, sizes)
        results.append(result)
    return results
