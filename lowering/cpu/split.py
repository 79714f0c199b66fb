"""`kernel-split-reductions`: spreads long reductions over the threads."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.ops import Access, MapOp, root_of
from ...dialects.kernel.tiles import is_in_tiles, tile_name
from ...dialects.simd.builder import bit_width
from ...dialects.simd.ops import is_float
from ...dialects.support.dtypes import BOOL, DType
from ...dialects.support.extents import (
    Shape,
    loop_indices,
    loop_name,
    product,
    symbol,
    symbols_of,
)
from ...dialects.support.shaped import dtype_of
from ...dialects.support.sizes import ranges_at
from ..kernel.parts import cut, extracted, in_tiles, narrow, set_accesses
from ..rewriting import apply_patterns, entry_functions
from .costs import loops_of

PIECE = 2**15
"""Elements of one tile. It depends on no property of the machine, and so neither does the sum."""
LEAST_PIECE_ROWS = 64
"""With fewer steps down the columns in a tile, the partial results would rival the input."""
MOST_ROWS = 16
MOST_COLUMNS = 128
"""With more results than these, along rows or down columns, the batch loops feed the threads."""
LONG_COLUMN = 2**14
"""A strip of columns that is longer leaves the caches between one sweep and the next."""

MOST_RESULT = 2**16
"""A product with more elements has enough rows and panels for the threads."""
LEAST_DEPTH = 1024
LEAST_PIECES = 8
"""A piece of the summed loop fills a packed panel, and only so many repay the second kernel."""

_Stores = list[tuple[SSAValue, Access]]


def _dtype(value: SSAValue) -> DType:
    if value.type == builtin.i1:
        return BOOL
    return np.dtype(f"{'f' if is_float(value.type) else 'i'}{bit_width(value.type) // 8}")


def _piece(op: MapOp) -> list[int | None] | None:
    """A tile's size along each core loop, if the batch loops alone do not divide the work well."""
    rows, length = product(op.batch.data), product(op.core.data)
    if not isinstance(rows, int) or rows == 0:
        return None
    split, loops, high = len(op.batch.data), loops_of(op)[1], ranges_at(op).high
    reach = [max((abs(high(s)) for s in x.strides[: len(op.ins)]), default=0) for x in loops]
    are_columns = 1 in reach[:split] and min(reach[split:]) > 1
    if not isinstance(length, int):
        is_worthwhile = are_columns or rows <= MOST_ROWS
    elif are_columns:
        is_narrow = rows <= MOST_COLUMNS and rows * length >= 4 * PIECE
        is_worthwhile = length > LONG_COLUMN or is_narrow
    else:
        is_worthwhile = rows <= MOST_ROWS and length >= 2 * PIECE
    budget = max(PIECE // rows, LEAST_PIECE_ROWS) if are_columns else PIECE
    sizes: list[int | None] = [None] * len(op.core.data)
    order = sorted(reversed(range(len(sizes))), key=lambda loop: reach[split + loop])
    for loop in order:
        extent = op.core.data[loop]
        size = high(extent)
        if size > budget or (loop == order[-1] and not isinstance(extent, int)):
            sizes[loop] = budget
        budget = max(budget // max(size, 1), 1)
    return sizes if is_worthwhile and any(sizes) else None


class _Split:
    """Each sweep becomes tiles that reduce their own pieces, and a kernel that combines those."""

    def __init__(self, op: MapOp, sizes: list[int | None], build: KernelBuilder) -> None:
        self.op, self.build, self.batch = op, build, op.batch.data
        self.grid, self.starts, self.lengths = cut(op.loops, [None] * len(self.batch) + sizes)
        self.core = {loop_name(loop) for loop in range(len(self.batch), len(op.loops))}
        self.varying = op.varying(self.core, through_reductions=False)
        self.stages: dict[SSAValue, int] = {}
        for nested in op.body.ops:
            stage = max((self.stages.get(operand, 0) for operand in nested.operands), default=0)
            stage += isinstance(nested, kernel.ReduceOp)
            self.stages.update(dict.fromkeys(nested.results, stage))
        self.stored: dict[SSAValue, Access] = {}

    def _new_buffer(self, value: SSAValue, outer: Shape, index: Shape) -> Access:
        buffer = self.build.alloc((*outer, *self.batch), _dtype(value))
        return Access(buffer, (*index, *loop_indices(len(self.batch))))

    def run(self) -> None:
        op, stage_of = self.op, lambda value: self.stages.get(value, 0)
        outs = list(zip(op.yielded, op.outs))
        swept = [(x, out) for x, out in outs if self.core & symbols_of(*out.position)]
        per_row = [pair for pair in outs if pair not in swept]
        checks = [o for o in op.body.ops if isinstance(o, kernel.CheckOp)]
        reductions = [o for o in op.body.ops if isinstance(o, kernel.ReduceOp)]
        # What is overwritten in place must stay until the last sweep.
        last = max(map(stage_of, (*(x for x, _ in swept), *(o.inputs[0] for o in reductions))))
        for stage in range(last + 1):
            current = [o for o in reductions if stage_of(o.inputs[0]) == stage]
            written, checked = (swept, checks) if stage == last else ([], [])
            if current:
                self._reduce(current, written, checked, per_row if stage == last else [])
                per_row = per_row if stage < last else []
            else:
                self.build.insert(extracted(op, op.loops, (), written, checked, self.stored, {}))
        if per_row:
            self.build.insert(extracted(op, self.batch, (), per_row, (), self.stored, {}))

    def _reduce(
        self,
        reductions: list[kernel.ReduceOp],
        written: _Stores,
        checks: list[kernel.CheckOp],
        per_row: _Stores,
    ) -> None:
        op, count, stage = self.op, len(self.grid), self.stages[reductions[0].result]
        tile = tuple(symbol(tile_name(axis)) for axis in range(count))
        pieces = [(o.result, self._new_buffer(o.result, self.grid, tile)) for o in reductions]
        piece = extracted(op, self.batch, op.core.data, written + pieces, checks, self.stored, {})
        narrow(piece, self.starts, self.lengths)
        self.build.insert(in_tiles(self.grid, [piece], op.location))

        rows, loops = loop_indices(len(self.batch)), loop_indices(len(self.batch) + count)
        partials: dict[Operation, Access] = {
            reduction: Access(access.buffer, (*loops[len(rows) :], *rows))
            for reduction, (_, access) in zip(reductions, pieces)
        }
        later = [
            (value, self._new_buffer(value, (), ()))
            for value, ready in self.stages.items()
            if ready == stage
            and value not in self.varying
            and self._is_needed_later(value, bool(per_row))
        ]
        if totals := per_row + later:
            combining = extracted(op, self.batch, self.grid, totals, (), self.stored, partials)
            self.build.insert(combining)
        self.stored.update(later)

    def _is_needed_later(self, value: SSAValue, is_last: bool) -> bool:
        return not is_last and any(
            not use.operation.results
            or use.operation.results[0] in self.varying
            or self.stages[use.operation.results[0]] > self.stages[value]
            for use in value.uses
        )


class SplitReduction(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MapOp) or is_in_tiles(op):
            return
        kinds = {type(nested) for nested in op.body.ops}
        if kernel.ReduceOp not in kinds or (sizes := _piece(op)) is None:
            return
        # A check of a reduced value would need a sweep of its own, and one buffer under two names
        # cannot be passed to tiles.
        roots = {root_of(buffer) for buffer in op.operands}
        split = _Split(op, sizes, KernelBuilder(rewriter, op.location))
        checked = (o.inputs[0] for o in op.body.ops if isinstance(o, kernel.CheckOp))
        if len(roots) == len({*op.operands}) and not any(map(split.stages.get, checked)):
            split.build.require(op.requirements())
            split.run()
            rewriter.erase(op)


class SplitProduct(RewritePattern):
    """Where the result is small, every panel of it would read both operands from memory again."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, MatmulOp) or is_in_tiles(op) or op.batch.data:
            return
        (m, n, k), (out,) = op.core.data, op.outs
        if not isinstance(m, int) or not isinstance(n, int) or not 0 < m * n <= MOST_RESULT:
            return
        # The partial results take at most an eighth of the operands' memory.
        depth = LEAST_DEPTH * -(-8 * m * n // ((m + n) * LEAST_DEPTH))
        # A sum down the rows of both operands is usually over a batch, which is long.
        if not (k >= LEAST_PIECES * depth if isinstance(k, int) else op.matrices()[0].transposed):
            return
        grid, starts, lengths = cut(op.loops, [None, None, depth])
        build = KernelBuilder(rewriter, op.location)
        build.require(op.requirements())
        row, column, piece = loop_indices(3)
        partial = build.alloc((*grid, m, n), dtype := dtype_of(out.buffer))
        part = op.clone()
        set_accesses(part, [*op.ins, Access(partial, (symbol(tile_name(0)), row, column))])
        narrow(part, starts, lengths)
        build.insert(in_tiles(grid, [part], op.location))
        pieces = [Access(partial, (piece, row, column))]
        build.map((m, n), grid, pieces, out, lambda emit, x: emit.reduce("sum", x[0], dtype))
        rewriter.erase(op)


@dataclass(frozen=True)
class SplitReductionsPass(ModulePass):
    """Cuts long reductions and matrix products with few results into tiles for the threads.

    Each tile reduces its own piece, and one more kernel combines the pieces. That reorders a sum.
    The cuts do not depend on the machine, so a result is the same on any number of threads.
    """

    name = "kernel-split-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in entry_functions(op):
            apply_patterns(function, SplitReduction(), SplitProduct())
