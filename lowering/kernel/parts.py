"""Builds kernels that do part of another's work: some of its iterations, or some of its values."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.ops import Access, IndicesAttr, KernelOp, MapOp
from ...dialects.kernel.tiles import TilesOp, tile_name
from ...dialects.support.extents import (
    Extent,
    Shape,
    at_loops,
    ceildiv,
    loop_indices,
    minimum,
    symbol,
)
from ...dialects.support.mesh import Box
from ...dialects.support.syntax import ExtentAttr, ExtentsAttr


def moved(access: Access, loops: Shape) -> Access:
    """The access with `loops[k]` in the place of loop `ik`."""
    position = at_loops(access.position, loops)
    at = tuple(None if old is None else new for old, new in zip(access.at, position))
    return Access(access.buffer, at)


def reindex(op: Operation, loops: Shape) -> None:
    """Put `loops[k]` in the place of loop `ik`, in an op of a kernel's body."""
    if isinstance(op, kernel.IndexOp):
        op.index = ExtentAttr(at_loops([op.index.data], loops)[0])


def set_accesses(op: KernelOp, accesses: Sequence[Access]) -> None:
    op.operands = [access.buffer for access in accesses]
    op.indices = IndicesAttr(tuple(access.at for access in accesses))


def narrow(op: KernelOp, starts: Shape, sizes: Shape) -> None:
    """Keep only a box of the op's iterations."""
    loops = tuple(start + i for start, i in zip(starts, loop_indices(len(starts))))
    set_accesses(op, [moved(access, loops) for access in op.accesses])
    split = len(op.batch.data)
    op.batch, op.core = ExtentsAttr(sizes[:split]), ExtentsAttr(sizes[split:])
    for nested in op.walk():
        reindex(nested, loops)


def shell(shape: Shape, margins: Mapping[int, Shape]) -> tuple[list[Box], Box]:
    """Cuts a box into edges, as wide as the margins of each dimension say, and the interior."""
    interior, edges = Box.whole(shape), list[Box]()
    for dim, (first, last) in sorted(margins.items()):
        sides = ((0, first), (shape[dim] - last, last))
        edges += (interior.with_range(dim, start, width) for start, width in sides if width != 0)
        interior = interior.with_range(dim, first, shape[dim] - first - last)
    return edges, interior


def peel_edges(op: MapOp, margins: Mapping[int, Shape]) -> list[MapOp]:
    """Returns a new kernel for each edge. The kernel itself keeps the interior."""
    boxes, interior = shell(op.loops, margins)
    edges = [op.clone() for _ in boxes]
    for edge, box in zip(edges, boxes):
        narrow(edge, *box)
    Rewriter.insert_op(edges, InsertPoint.before(op))
    narrow(op, *interior)
    return edges


def cut(extents: Shape, sizes: Sequence[int | None]) -> tuple[Shape, Shape, Shape]:
    """A grid of tiles, and where a tile starts and how long it is. None leaves a loop whole."""
    grid: list[Extent] = []
    starts, lengths = list[Extent](), list[Extent]()
    for extent, size in zip(extents, sizes, strict=True):
        start = 0 if size is None else size * symbol(tile_name(len(grid)))
        grid += [] if size is None else [ceildiv(extent, size)]
        is_even = size is not None and grid[-1] * size == extent
        starts.append(start)
        lengths.append(
            extent if size is None else size if is_even else minimum(size, extent - start)
        )
    return tuple(grid), tuple(starts), tuple(lengths)


def in_tiles(grid: Shape, ops: Sequence[Operation], location: LocationAttr) -> TilesOp:
    """A `kernel.tiles` around ops that lie in no block yet. It is passed the buffers they use."""
    inner = {result for op in ops for result in op.results}
    outs = dict.fromkeys(b for op in ops for b in kernel.written_buffers(op) if b not in inner)
    ins = dict.fromkeys(b for op in ops for b in op.operands if b not in inner and b not in outs)
    block = Block(ops, arg_types=[buffer.type for buffer in (*ins, *outs)])
    inside = dict(zip((*ins, *outs), block.args))
    for buffer, argument in inside.items():
        argument.name_hint = buffer.name_hint
    for op in ops:
        op.operands = [inside.get(buffer, buffer) for buffer in op.operands]
    tiles = TilesOp.of(grid, list(ins), list(outs), Region(block))
    tiles.location = location
    return tiles


def extracted(
    op: MapOp,
    batch: Shape,
    core_loops: Shape,
    outs: Sequence[tuple[SSAValue, Access]],
    checks: Sequence[Operation],
    stored: Mapping[SSAValue, Access],
    partials: Mapping[Operation, Access],
) -> MapOp:
    """A kernel that writes these values of the body, and makes these checks.

    It reads the `stored` values and does not compute them. A reduction among `partials` combines
    what it finds there.
    """
    needed = {*(value for value, _ in outs), *(check.operands[0] for check in checks)}
    kept: list[Operation] = []
    for nested in reversed(list(op.body.ops)):
        if nested in checks or any(x in needed and x not in stored for x in nested.results):
            kept.append(nested)
            needed.update(() if nested in partials else nested.operands)
    block, ins, values = Block(), list[Access](), dict[SSAValue, SSAValue]()

    def read(access: Access) -> SSAValue:
        ins.append(access)
        return block.insert_arg(access.argument_type(), len(block.args))

    for value, access in (*zip(op.body.block.args, op.ins), *stored.items()):
        if value in needed:
            values[value] = read(access)
    for nested in reversed(kept):
        block.add_op(clone := nested.clone(values))
        if nested in partials:
            clone.operands = [read(partials[nested])]
    results = [values[value] for value, _ in outs]
    block.add_op(kernel.YieldOp.create(operands=results, location=op.location))
    part = MapOp.of(batch, core_loops, ins, [access for _, access in outs], Region(block))
    part.location = op.location
    return part
