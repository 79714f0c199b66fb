"""`kernel-apply-to-loops`: loops around the calls of a core function, as in a gufunc."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from ...dialects.kernel.apply import ApplyOp, InvokeOp
from ...dialects.kernel.ops import possible_roots
from ...dialects.support.extents import ceildiv, product, total
from ...dialects.support.sizes import ranges_at
from .costs import Loop, loops_of, merged
from .loops import Number
from .tasks import LaunchSizes, OutlinePattern, Size, Stream, Task

CALL_COST = 256
ELEMENT_COST = 16
"""Guesses, in operations. A core function that no kernel's body has absorbed usually has loops."""
ITEM_COST = 2**17
"""Half of the least work that `mw_parallel` hands to another thread."""


class _Calls(NamedTuple):
    callee: SymbolRefAttr
    extents: tuple[Size, ...]
    grid: tuple[Size, ...]
    """How many items lie along each batch loop."""
    span: int
    """The iterations of the last batch loop in one item."""
    streams: tuple[Stream, ...]
    core_extents: tuple[Size, ...]


def _emit(calls: _Calls, task: Task) -> None:
    code, number = task.code, task.number
    with code.each(task.begin, task.end) as item, ExitStack() as loops:
        *index, last = code.unravel(item, list(map(number, calls.grid)))
        low = code.multiply(last, calls.span)
        high = code.block_end(low, calls.span, number(calls.extents[len(index)]))
        index.append(loops.enter_context(code.each(low, high)))
        for extent in calls.extents[len(index) :]:
            index.append(loops.enter_context(code.each(0, number(extent))))
        operands: list[Number] = []
        for memory, (offset, strides, _) in zip(task.memories, calls.streams):
            operands += [memory, code.moved(number(offset), index, map(number, strides))]
        operands += map(number, calls.core_extents)
        code.create(InvokeOp, list(map(code.index, operands)), callee=calls.callee)


class OutlineApply(OutlinePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ApplyOp, rewriter: PatternRewriter, /) -> None:
        (offsets, loops), split = loops_of(op), len(op.batch.data)
        batch = merged(loops[:split]) or [Loop(1, (0,) * len(offsets))]
        loops, sizes, shapes = batch + merged(loops[split:]), LaunchSizes(), op.core_shapes()
        cost = CALL_COST + ELEMENT_COST * total(map(product, shapes))
        span = max(ITEM_COST // max(ranges_at(op).typical(cost), 1), 1)
        grid = [*(loop.extent for loop in batch[:-1]), ceildiv(batch[-1].extent, span)]
        calls = _Calls(
            op.callee,
            tuple(sizes.of(loop.extent) for loop in loops),
            tuple(map(sizes.of, grid)),
            span,
            tuple(
                Stream.of(sizes, offset, (loop.strides[number] for loop in loops))
                for number, offset in enumerate(offsets)
            ),
            tuple(map(sizes.of, op.numbers())),
        )
        roots = list(map(possible_roots, op.operands))
        uses, written = Counter(chain(*roots)), set(chain(*roots[op.input_count.data :]))
        unaliased = [all(x not in written or uses[x] == 1 for x in choices) for choices in roots]
        work, emit = product(op.loops) * cost, partial(_emit, calls)
        self.outline(op, rewriter, calls, sizes, product(grid), work, emit, unaliased)


@dataclass(frozen=True)
class OutlineApplyPass(ModulePass):
    """Replaces each `kernel.apply` by the launch of loops that call its core function.

    The threads share the batch loops, and the other loops run in order. A buffer is marked
    `noalias` unless it is written and another operand may share its memory.
    """

    name = "kernel-apply-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        OutlineApply().apply(op)
