"""Chooses the loops of a `kernel.map`: their order, which to vectorise, and how widely.

A row is all core iterations at one point of the batch loops. The lanes of a vector run either along
a row, or across rows along a batch loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.ops import root_of
from ...dialects.kernel.tiles import is_in_tiles
from ...dialects.support.extents import Extent, ceildiv, content, maximum, minimum, product, total
from ...dialects.support.shaped import dtype_of, shaped
from ...dialects.support.sizes import ranges_at
from .costs import (
    LaneCosts,
    Loop,
    cost_of,
    is_gathered,
    is_transcendental,
    loops_of,
    merged,
    natural_lanes,
)
from .machine import LINE_BYTES, PRIVATE_CACHE_BYTES, STREAMED_BYTES, Cpu
from .tasks import LaunchSizes, Size, Stream

ITEM_ELEMENTS = 4096
"""How much of a vectorised batch loop is one item: enough to hide the cost of locating it."""

BLOCK_SIDE = 64
"""Inputs that lie across the lanes are transposed in blocks of this side, which fit in L1."""

MOST_INTERLEAVED = 16
"""Rows up to this long are transposed by one shuffle, whose code grows with their length."""
LONG_CHAIN = 24
"""With more dependent instructions than this, the CPU no longer overlaps iterations by itself."""
LEAST_STREAMED_ROW = 512
"""In bytes. Non-temporal stores gain only on whole cache lines, of which a short row has few."""
LEAST_PREFETCHED_BYTES = 8 * 2**20
"""A smaller input is probably in the shared cache already."""


class Bypass(NamedTuple):
    """Outputs that bypass the caches, by non-temporal stores. All step through memory alike."""

    streams: tuple[int, ...]
    wanted: Size
    """Zero if they turn out to be small."""
    peel: int | None
    """If rows may be misaligned: single elements are stored up to the next multiple of this."""


class Nest(NamedTuple):
    extents: tuple[Size, ...]
    batch: int
    """How many of the loops are batch loops."""
    lane_loop: int
    """A batch loop, or the last core loop."""
    lanes: int
    span: int
    """The iterations of a batch `lane_loop` in one item."""
    grid: tuple[Size, ...]
    """How many items lie along each batch loop."""
    streams: tuple[Stream, ...]
    """The ins, the outs, then the `kernel.index` ops."""
    block_loop: int | None
    transposed: tuple[int, ...]
    """The ins that are contiguous along `block_loop`, of which an item takes `BLOCK_SIDE` steps."""
    interleaved: tuple[int, ...]
    """The operands whose short rows follow each other, while the lanes are rows."""
    bypass: Bypass | None
    prefetched: tuple[int, ...]
    """The ins that are fetched ahead of their use."""
    has_short_rows: bool
    """Whether the values along a row fit in a private cache."""
    masked: tuple[int, ...]
    """The outs of which only the chosen elements are stored."""

    @property
    def lanes_are_rows(self) -> bool:
        return self.lane_loop < self.batch


def _ordered(op: kernel.MapOp, loops: Sequence[Loop], streams: slice) -> list[Loop]:
    """The loop with the largest stride goes outermost."""
    typical = ranges_at(op).typical

    def reach(loop: Loop) -> int:
        return max((abs(typical(stride)) for stride in loop.strides[streams]), default=0)

    return merged(sorted(loops, key=reach, reverse=True))


def _longest_chain(op: kernel.MapOp) -> int:
    depths: dict[SSAValue, int] = {}
    for nested in op.body.ops:
        before = max((depths.get(operand, 0) for operand in nested.operands), default=-1)
        depths.update(dict.fromkeys(nested.results, before + cost_of([nested])))
    return max(depths.values(), default=0)


def _vectors(op: kernel.MapOp, steps: int, cpu: Cpu) -> int:
    """The unroll factor: how many vectors hide the latency of a reduction or of a long chain."""
    functions = sum(map(is_transcendental, op.body.ops))
    if not op.core.data and (chain := _longest_chain(op)):
        if chain < max(LONG_CHAIN, cost_of(o for o in op.body.ops if o.operands) / 2):
            return 1
    most = 4 if functions == 0 or (functions == 1 and cpu.registers == 32) else 2
    return next((count for count in (4, 2) if count <= most and steps >= 2 * count), 1)


def _across(
    op: kernel.MapOp, lane: Loop, batch: Sequence[Loop], lanes: int
) -> tuple[Loop | None, tuple[int, ...]]:
    """The loop along which most of the gathered ins are contiguous, and those ins."""
    gathered = [
        number
        for number, access in enumerate(op.ins)
        if is_gathered(lane.strides[number]) and None not in access.at
    ]
    choices = [
        (loop, tuple(number for number in gathered if loop.strides[number] == 1))
        for loop in batch
        if min(map(ranges_at(op).typical, (loop.extent, lane.extent))) >= min(lanes, 8)
    ]
    loop, streams = max(choices, key=lambda choice: len(choice[1]), default=(None, ()))
    return (loop, streams) if streams else (None, ())


def _interleaved(op: kernel.MapOp, lane: Loop, core: Sequence[Loop]) -> tuple[int, ...]:
    if len(core) != 1 or not _is_short(row := core[0]):
        return ()
    return tuple(
        number
        for number, access in enumerate(op.accesses)
        if (row.strides[number], lane.strides[number]) == (1, row.extent)
        and None not in access.at
        and number not in _masked(op)
    )


def _masked(op: kernel.MapOp) -> tuple[int, ...]:
    return tuple(op.input_count.data + n for n in range(len(op.outs)) if op.masked_store(n))


def _is_short(loop: Loop) -> bool:
    return isinstance(loop.extent, int) and 1 < loop.extent <= MOST_INTERLEAVED


def _bypass(
    op: kernel.MapOp,
    offsets: Sequence[Extent],
    loops: Sequence[Loop],
    lane: Loop,
    lanes: int,
    sizes: LaunchSizes,
) -> Bypass | None:
    read = {root_of(access.buffer) for access in op.ins}
    forms = {
        n: (dtype_of(buffer).itemsize, offsets[n], [loop.strides[n] for loop in loops])
        for n, buffer in enumerate(op.operands)
        if n >= op.input_count.data and lane.strides[n] == 1 and root_of(buffer) not in read
    }
    if not forms:
        return None
    itemsize, offset, strides = form = max(forms.values(), key=lambda form: form[0])
    streams = tuple(number for number in forms if forms[number] == form)
    written = total(shaped(op.operands[number]).bytes for number in streams)
    if not is_in_tiles(op):
        written = product(op.loops) * itemsize * len(streams)
    wanted = minimum(maximum(written - STREAMED_BYTES + 1, 0), 1)
    is_short = ranges_at(op).typical(lane.extent) * itemsize < LEAST_STREAMED_ROW
    if wanted == 0 or lanes * itemsize < 16 or is_short:
        return None
    unit = min(lanes, LINE_BYTES // itemsize)
    steps = (stride for stride, loop in zip(strides, loops) if loop is not lane)
    is_aligned = all(content(extent) % unit == 0 for extent in (offset, *steps))
    if not is_aligned and itemsize < 4:  # No store of one such element bypasses the caches.
        return None
    return Bypass(streams, sizes.of(wanted), None if is_aligned else unit)


def _prefetched(
    op: kernel.MapOp, offsets: Sequence[Extent], lane: Loop, outer: Sequence[Loop]
) -> tuple[int, ...]:
    """For each large buffer that is read through once, the input that is furthest ahead in it."""
    leaders, typical = dict[SSAValue, int](), ranges_at(op).typical
    for number, (buffer, at) in sorted(enumerate(op.ins), key=lambda x: typical(offsets[x[0]])):
        size, is_repeated = shaped(buffer).bytes, any(loop.strides[number] == 0 for loop in outer)
        is_small = isinstance(size, int) and size < LEAST_PREFETCHED_BYTES
        if lane.strides[number] == 1 and not (is_small or is_repeated or None in at):
            leaders[buffer] = number
    return tuple(leaders.values())


def plan_nest(op: kernel.MapOp, cpu: Cpu, sizes: LaunchSizes) -> tuple[Nest, Extent, Extent]:
    """The nest, its number of items, and an estimate of its work."""
    (offsets, loops), split, inputs = loops_of(op), len(op.batch.data), op.input_count.data
    once, typical = Loop(1, (0,) * len(offsets)), ranges_at(op).typical
    batch = _ordered(op, loops[:split], slice(inputs, inputs + 1))
    core = _ordered(op, loops[split:], slice(inputs))
    if 0 in op.core.data:
        moves = zip(*(loop.strides for loop in loops[split:]))
        core = [Loop(0, tuple(int(any(s != 0 for s in strides)) for strides in moves))]
    if op.core.data and not core:
        core = [once]
    if not core and not batch:
        batch = [once]

    lanes = natural_lanes(op, cpu.bits)
    if not core and len(batch) > 1 and _is_short(batch[-1]) and typical(batch[-1].extent) < lanes:
        if op.input_count.data in _interleaved(op, batch[-2], batch[-1:]):
            core = [batch.pop()]  # An item then writes whole rows.
    costs = LaneCosts(op, lanes)
    candidates = [(costs.along(loop, True), loop) for loop in reversed(core)]
    for loop in () if 0 in op.core.data else reversed(batch):
        staged = _interleaved(op, loop, core) if core else _across(op, loop, batch, lanes)[1]
        shuffles = len(staged) * typical(core[0].extent) / 2 / lanes if core else 0
        candidates.append((costs.along(loop, False, staged) + shuffles, loop))
    lane = min(candidates, key=lambda candidate: candidate[0])[1]
    rows = not any(lane is loop for loop in core)
    core.sort(key=lambda loop: loop is lane)
    block, transposed = (None, ()) if core else _across(op, lane, batch, lanes)
    interleaved = _interleaved(op, lane, core) if rows else ()
    if block is None and not interleaved:
        lanes *= _vectors(op, typical(lane.extent) // lanes * (2 if rows and core else 1), cpu)
    span = lanes if core else ITEM_ELEMENTS if block is None else BLOCK_SIDE
    grid = [
        ceildiv(loop.extent, span) if loop is lane or loop is block else loop.extent
        for loop in batch
    ]

    nested = batch + core
    columns = [access.column() for access in op.accesses] + [None] * len(offsets)
    streams = tuple(
        Stream.of(sizes, offset, (loop.strides[number] for loop in nested), column)
        for number, (offset, column) in enumerate(zip(offsets, columns))
    )
    bypass, prefetched = None, ()
    if not core or (len(core) == 1 and not rows):  # The lanes run along the innermost loop.
        bypass = _bypass(op, offsets, nested, lane, lanes, sizes)
        prefetched = _prefetched(op, offsets, lane, [loop for loop in batch if loop is not lane])
    nest = Nest(
        tuple(sizes.of(loop.extent) for loop in nested),
        len(batch),
        next(at for at, loop in enumerate(nested) if loop is lane),
        lanes,
        span,
        tuple(map(sizes.of, grid)),
        streams,
        next((at for at, loop in enumerate(batch) if loop is block), None),
        transposed,
        interleaved,
        None if block is not None and bypass is not None and bypass.peel else bypass,
        prefetched,
        len(core) == 1
        and 8 * typical(core[0].extent) * (lanes if rows else 1) <= 4 * PRIVATE_CACHE_BYTES,
        _masked(op),
    )
    cost = 4 * len(op.operands) + cost_of(op.body.ops)
    return nest, product(grid), product(op.loops) * cost
