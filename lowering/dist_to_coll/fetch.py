"""Emits the local ops and exchanges that fill an array from patches."""

from xdsl.ir import SSAValue

from ...dialects.dist import ops as dist
from ...dialects.support.extents import product
from ...dialects.support.layouts import Exchange, is_local
from ...dialects.support.mesh import Box, rank_coordinates
from ...dialects.support.shaped import dtype_of, held_as, placement_of, shape_of, tensor_type
from ...dialects.support.sizes import ranges_at
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ..dist.patches import Fetch, Patch
from ..kernel.copies import is_in_loop
from .partition import Partition
from .reshard import exchanged

MOST_FILLED = 1 << 15
"""An array this small stays in cache, so filling all of it beats a kernel for each border.

Not in a loop: its kernels are compiled once, and a fill would double what each trip writes.
"""


def _filling(value: SSAValue) -> SSAValue | None:
    """If all its elements are known to be equal, a constant or 0-d tensor that holds one."""
    while True:
        op = value.owner
        if not shape_of(value) or trace.splat_of(value) is not None:
            return value
        if not isinstance(op, trace.BroadcastOp | trace.ReshapeOp | dist.RedistributeOp):
            return None
        old, new = placement_of(op.inputs[0]), placement_of(value)
        if (old.partial_axes, old.reduction) != (new.partial_axes, new.reduction):
            return None
        value = op.inputs[0]


def _sliced(build: TraceBuilder, x: SSAValue, exchange: Exchange) -> SSAValue:
    """The rank's part of the target lies within its shard of the source."""
    source, target, _ = exchange
    rank = rank_coordinates(source.mesh)
    held, wanted = source.shard(rank), target.shard(rank)
    places = zip(target.offsets, target.steps, wanted.starts, source.offsets, held.starts)
    starts = tuple(offset + step * first - a - b for offset, step, first, a, b in places)
    return build.slice(x, Box(starts, wanted.shape), target.steps)


def _pasted(build: TraceBuilder, x: SSAValue, into: SSAValue, exchange: Exchange) -> SSAValue:
    """`into`, updated with what this rank itself holds of it."""
    source, target, _ = exchange
    rank = rank_coordinates(source.mesh)
    hull = target._replace(halo=target.halo and target.halo._replace(corners=True))
    for counts, sent, received in Exchange(source, hull).overlaps(rank, rank):
        (first, steps), (starts, strides) = (
            (tuple(span.start for span in spans), [span.step for span in spans])
            for spans in (sent, received)
        )
        into = build.update(into, build.slice(x, Box(first, counts), steps), starts, strides)
    return into


def _element(partition: Partition, filling: SSAValue) -> SSAValue:
    if isinstance(op := filling.owner, trace.ConstantOp):
        type_ = tensor_type((), dtype_of(filling))
        return partition.build.value(trace.ConstantOp, (), type_, value=op.value)
    return partition.shards[filling]


def _shard(partition: Partition, patch: Patch) -> tuple[SSAValue, Exchange]:
    """A tensor with one element everywhere needs no exchange, however it is placed."""
    (source, target, _), filling = patch.exchange, _filling(patch.value)
    if filling is None or not source.shape:
        return partition.shards[patch.value], patch.exchange
    whole = partition.build.broadcast(_element(partition, filling), source.shape)
    return whole, Exchange(source.placed(source.placement.gathered()), target)


def fetched(
    partition: Partition, fetch: Fetch, like: SSAValue, into: SSAValue | None = None
) -> SSAValue:
    """Without `into`, the patches cover all that is read of the array."""
    build, patches, held = partition.build, fetch.patches, held_as(like)
    shape = fetch.target.held(rank_coordinates(fetch.target.mesh)).shape

    def zeros() -> SSAValue:
        return build.broadcast(build.cast(build.extent(0), held.tensor.dtype), shape)

    fillings = [_filling(patch.value) for patch in patches]
    filling, block = next(filter(None, fillings), None), build.builder.insertion_point.block
    is_small = ranges_at(block).typical(product(shape)) <= MOST_FILLED
    if into is None and filling is not None and is_small and not is_in_loop(block):
        into = build.broadcast(_element(partition, filling), shape)
        patches = [patch for patch, other in zip(patches, fillings) if other is not filling]
    shards = [_shard(partition, patch) for patch in patches]
    # An exchange can make the array, which saves clearing it first.
    for x, exchange in sorted(shards, key=lambda pair: is_local(pair[1])):
        is_a_slice = exchange.target.halo is None and exchange.source.is_dense
        if not is_local(exchange):
            into = exchanged(build, [x] if into is None else [x, into], exchange, held)
        elif into is None and len(patches) == 1 and is_a_slice:
            into = _sliced(build, x, exchange)
        else:
            into = _pasted(build, x, into or zeros(), exchange)
    return into or zeros()
