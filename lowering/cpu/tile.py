"""`kernel-tile`: runs chains of kernels tile by tile, to keep what they pass on in the cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.ops import Access, KernelOp, root_of
from ...dialects.support.control_flow import nested_blocks
from ...dialects.support.extents import Shape
from ...dialects.support.shaped import buffer_type, dtype_of, shaped
from ...dialects.support.sizes import ranges_at
from ..kernel.order import Order
from ..kernel.parts import cut, in_tiles, narrow, set_accesses
from ..rewriting import builder_after, entry_functions
from .footprints import Member, Span, can_tile, footprints, parallel_loops
from .machine import PRIVATE_CACHE_BYTES, CpuPass
from .matmul import ITEMS_PER_THREAD, MOST_ROWS

MOST_REPEATED = 1.4
"""Overlapping tiles may compute this multiple of a cheap kernel. More costs what they save."""
ALIGNED_SIZE = 64
"""Larger tiles are a multiple of this, which suits vectors and the panels of products."""
LEAST_PRODUCT_ROWS = 96
"""Each tile of a product packs its panels again, which fewer rows would not repay."""
MOST_PLANNED_SIZE = 1024
"""Of a symbol. Tiles for this size serve larger ones too, but larger tiles would leave a smaller
call with one tile, and so with one thread."""
ROW_BYTES = 2048
"""Starting to fetch a row costs about as much as this much traffic, or less beside a product."""


class _Benefit(NamedTuple):
    gain: float
    """In bytes of traffic."""
    members: list[Member]


class _Planner:
    """Halves one loop after another, and keeps the best tile whose buffers fit the cache."""

    def __init__(self, members: list[Member], threads: int) -> None:
        self.root, *self.producers = members
        op, self.threads = self.root.op, threads
        self.high = partial(ranges_at(op).high, cap=MOST_PLANNED_SIZE)
        self.loops = op.loops[: parallel_loops(op)]
        self.extents = [max(self.high(extent), 1) for extent in self.loops]
        strides = op.outs[0].strided(len(op.loops))[1]
        self.order = sorted(range(len(self.loops)), key=lambda loop: -abs(self.high(strides[loop])))
        inner = self.order[-1]
        self.contiguous = inner if strides[inner] == 1 and not op.core.data else None
        self.bytes = {m.op: self.high(shaped(m.op.operands[-1]).bytes) for m in self.producers}

    def _lengths(self, spans: Sequence[Span], sizes: Sequence[int]) -> list[int]:
        return [self.high(span.length(sizes)) for span in spans]

    def _repacked(self, member: Member, sizes: Sequence[int], tiles: float) -> float:
        """The bytes that a product packs because of the tiles; infinite if they are tiny."""
        if not isinstance(op := member.op, MatmulOp):
            return 0
        *batch, m, n, k = self._lengths(member.loops, sizes)
        all_m, all_n, _ = map(self.high, op.core.data)
        if m < min(all_m, LEAST_PRODUCT_ROWS) or n < min(all_n, ALIGNED_SIZE):
            return math.inf
        packed = tiles * math.prod(batch) * n * k * dtype_of(op.operands[0]).itemsize
        return packed * max(1 - m / min(all_m, MOST_ROWS), 0)

    def _tile_bytes(self, member: Member, sizes: Sequence[int]) -> int:
        elements = math.prod(self._lengths(member.box, sizes))
        return elements * dtype_of(member.op.operands[-1]).itemsize

    def _fits(self, member: Member, sizes: Sequence[int]) -> bool:
        size = self._tile_bytes(member, sizes)
        exact = [n if size is None else size for n, size in zip(self.loops, self._cuts(sizes))]
        if all(isinstance(span.length(exact), int) for span in member.box):
            return size <= PRIVATE_CACHE_BYTES
        # A symbol may turn out so large that only the constant loops are left to share out.
        certain = (n // size for n, size in zip(self.loops, sizes) if isinstance(n, int))
        return size <= PRIVATE_CACHE_BYTES and math.prod(certain) >= max(self.threads, 2)

    def _cuts(self, sizes: Sequence[int]) -> list[int | None]:
        return [None if size == extent else size for size, extent in zip(sizes, self.extents)]

    def _benefit(self, sizes: Sequence[int], must_fit: bool) -> _Benefit:
        tiles = math.prod(extent / size for extent, size in zip(self.extents, sizes))
        gain, kept = -self._repacked(self.root, sizes, tiles), {self.root.op: self.root}
        for member in self.producers:
            whole = self.bytes[member.op]
            repeated = tiles * self._tile_bytes(member, sizes) / whole
            is_product = isinstance(member.op, MatmulOp)
            repacked = self._repacked(member, sizes, tiles)
            if (
                member.readers <= kept.keys()
                and repeated <= (1.001 if is_product else MOST_REPEATED)
                and repacked < math.inf
                and (not must_fit or self._fits(member, sizes))
            ):
                kept[member.op] = member
                gain += whole * (2 - (repeated - 1) / 2) - repacked
        if (loop := self.contiguous) is not None:
            rows = math.prod(self.extents) * (1 / sizes[loop] - 1 / self.extents[loop])
            gain -= rows * ROW_BYTES / (4 if any(isinstance(op, MatmulOp) for op in kept) else 1)
        return _Benefit(gain, list(kept.values()))

    def plan(self) -> tuple[list[Member], list[int | None]] | None:
        sizes, best, best_gain = list(self.extents), None, 0.0
        while choices := [_halved(sizes, loop) for loop in self.order if sizes[loop] > 1]:
            bounds = [self._benefit(choice, must_fit=False) for choice in choices]
            sizes, bound = max(
                zip(choices, bounds), key=lambda pair: round(max(pair[1].gain, -1e18))
            )
            if bound.gain <= best_gain:
                break
            tiles = math.prod(-(-extent // size) for extent, size in zip(self.extents, sizes))
            benefit = self._benefit(sizes, must_fit=True)
            if tiles >= ITEMS_PER_THREAD * self.threads and benefit.gain > best_gain:
                best, best_gain = (benefit.members, self._cuts(sizes)), benefit.gain
        return best


def _halved(sizes: Sequence[int], loop: int) -> list[int]:
    half = -(-sizes[loop] // 2)
    half += -half % ALIGNED_SIZE if half > ALIGNED_SIZE else 0
    return [*sizes[:loop], half, *sizes[loop + 1 :]]


_Scratch = dict[SSAValue, tuple[kernel.AllocOp, Shape]]
"""For a buffer between members: the tile's smaller one, and its origin in the whole."""


def _tile(members: list[Member], sizes: list[int | None]) -> None:
    root = members[0].op
    extents = root.loops[: len(sizes)]
    grid, starts, lengths = cut(extents, sizes)
    longest = [extent if size is None else size for extent, size in zip(extents, sizes)]
    build = builder_after(root, KernelBuilder)
    scratch: _Scratch = {}
    ops: list[Operation] = []
    for op, loops, box, _ in reversed(members):
        build.location = op.location
        build.require(op.requirements())
        op.detach()
        first = tuple(span.start(starts, lengths) for span in loops)
        narrow(op, first, tuple(span.length(lengths) for span in loops))
        if op is not root:
            buffer = op.operands[-1]
            type_ = buffer_type(tuple(span.length(longest) for span in box), dtype_of(buffer))
            ops.append(alloc := kernel.AllocOp.create(result_types=[type_], location=op.location))
            alloc.result.name_hint = buffer.name_hint
            scratch[buffer] = alloc, tuple(span.start(starts, lengths) for span in box)
        set_accesses(op, [_within(access, scratch) for access in op.accesses])
        ops.append(op)
    build.insert(in_tiles(grid, ops, root.location))
    for buffer in scratch:
        assert isinstance(buffer.owner, kernel.AllocOp)
        Rewriter.erase_op(buffer.owner)


def _within(access: Access, scratch: _Scratch) -> Access:
    if access.buffer not in scratch:
        return access
    alloc, origin = scratch[access.buffer]
    index = (None if at is None else at - start for at, start in zip(access.at, origin))
    return Access(alloc.result, tuple(index))


def _is_large(member: Member) -> bool:
    out = shaped(member.op.operands[-1])
    return (
        0 not in out.shape
        and ranges_at(member.op).high(out.bytes, MOST_PLANNED_SIZE) >= PRIVATE_CACHE_BYTES
    )


def _tile_block(block: Block, threads: int) -> None:
    order, taken, plans = Order(block), set[KernelOp](), []
    for op in reversed(order.ops):
        if not isinstance(op, KernelOp) or op in taken or not can_tile(op):
            continue
        if len({*map(root_of, op.operands)}) < len({*op.operands}):
            continue
        root, *producers = footprints(op, order, taken)
        producers = list(filter(_is_large, producers))
        if producers and (plan := _Planner([root, *producers], threads).plan()) is not None:
            plans.append(plan)
            taken.update(member.op for member in plan[0])
    for plan in plans:
        _tile(*plan)


@dataclass(frozen=True)
class TilePass(CpuPass):
    """Runs chains of kernels and matrix products tile by tile, to keep their data in the cache.

    A kernel, and those whose large outputs only the chain reads, move into one `kernel.tiles`. That
    joins stencils, whose tiles overlap a little, and products with the kernels before and after
    them. Each buffer between them shrinks to what one tile needs. A chain stays as it is unless
    tiles save memory traffic and there are several for each thread. It lies within one block,
    such as a loop's body, together with the buffers between its kernels.
    """

    name = "kernel-tile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        threads = self.cpu().threads
        for function in entry_functions(op):
            for block in list(nested_blocks(function.body.block)):
                _tile_block(block, threads)
