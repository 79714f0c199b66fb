"""`kernel-arrange-inputs`: transposed copies of small inputs, for better vectors."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, MapOp, root_of
from ...dialects.kernel.tiles import is_in_tiles
from ...dialects.support.extents import Extent, loop_indices, product
from ...dialects.support.shaped import dtype_of, shaped
from ...dialects.support.sizes import ranges_at
from ..kernel.parts import moved, set_accesses
from ..rewriting import apply_patterns, entry_functions
from .costs import LaneCosts, Loop, loops_of, merged, natural_lanes
from .machine import PRIVATE_CACHE_BYTES, CpuPass

LEAST_REUSE = 8
LEAST_WORK = 2**14
"""Reads of each element, and iterations in all, below which the copy's kernel would not pay."""
LEAST_SPEEDUP = 1.4
"""A margin, as the costs are rough."""


def _reused(op: MapOp, loops: list[Loop]) -> list[int]:
    """The ins of which a copy would be read many times, and would add little to the memory."""
    written, typical = {root_of(out.buffer) for out in op.outs}, ranges_at(op).typical
    most = max(sum(typical(shaped(b).bytes) for b in {*op.operands}) // 8, 2 * PRIVATE_CACHE_BYTES)

    def size(number: int, is_used: bool) -> int:
        return typical(product(x.extent for x in loops if (x.strides[number] != 0) == is_used))

    return [
        number
        for number, access in enumerate(op.ins)
        if None not in access.at
        and root_of(access.buffer) not in written
        and size(number, False) >= LEAST_REUSE
        and size(number, True) * dtype_of(access.buffer).itemsize <= most
    ]


@dataclass
class ArrangeInputs(RewritePattern):
    vector_bits: int

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MapOp) or is_in_tiles(op):
            return
        if ranges_at(op).typical(product(op.loops)) < LEAST_WORK:
            return
        loops, split = loops_of(op)[1], len(op.batch.data)
        if not (reused := _reused(op, loops)):
            return
        costs = LaneCosts(op, natural_lanes(op, self.vector_bits))
        before = min(
            costs.along(loop, is_core)
            for is_core, group in ((False, loops[:split]), (True, loops[split:]))
            for loop in merged(group)
        )
        strided = [[n for n in reused if loop.strides[n] not in (0, 1)] for loop in loops]
        after = [costs.along(loop, at >= split, strided[at]) for at, loop in enumerate(loops)]
        lane = min(reversed(range(len(loops))), key=after.__getitem__)
        if after[lane] * LEAST_SPEEDUP > before:
            return
        build, accesses = KernelBuilder(rewriter, op.location), op.accesses
        build.require(op.requirements())
        for number in strided[lane]:
            used = [at for at, loop in enumerate(loops) if loop.strides[number] != 0 and at != lane]
            accesses[number] = _copied(build, op, accesses[number], [*used, lane])
        set_accesses(op, accesses)


def _copied(build: KernelBuilder, op: MapOp, access: Access, loops: list[int]) -> Access:
    """A buffer with a dimension for each of these loops."""
    shape, at = tuple(op.loops[loop] for loop in loops), loop_indices(len(loops))
    renamed: list[Extent] = [at[loops.index(k)] if k in loops else 0 for k in range(len(op.loops))]
    copy = build.alloc(shape, dtype_of(access.buffer))
    build.copy(shape, moved(access, tuple(renamed)), Access(copy, at))
    return Access(copy, tuple(loop_indices(len(op.loops))[loop] for loop in loops))


@dataclass(frozen=True)
class ArrangePass(CpuPass):
    """Transposes a kernel's small inputs that are read many times, if that allows better lanes.

    Each such input is first copied to a buffer in which it is contiguous along the loop that is
    best to vectorise. Small kernels, and those inside a `kernel.tiles`, stay as they are.
    """

    name = "kernel-arrange-inputs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pattern = ArrangeInputs(self.cpu().bits)
        for function in entry_functions(op):
            apply_patterns(function, pattern)
