from collections import defaultdict
from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.coll import ops as coll
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import root_of
from ...dialects.kernel.tiles import TilesOp
from ...dialects.support.dtypes import BYTE
from ...dialects.support.extents import Extent, estimate, largest
from ...dialects.support.shaped import shaped
from ..rewriting import entry_functions, unexpected
from .order import lifetimes

Scope = func.FuncOp | TilesOp

MOST_WASTE = 8
"""A much smaller buffer could keep a large slot from its next use for long."""
NEGLIGIBLE_BYTES = 4096


def _lifetimes(scope: Scope) -> dict[SSAValue, tuple[Operation, Operation]]:
    """Of the allocated buffers. A constant cannot be overwritten or moved."""
    spans = lifetimes(scope.body.ops)
    return {root: span for root, span in spans.items() if isinstance(root.owner, kernel.AllocOp)}


def _update_in_place(scope: Scope) -> None:
    """Let a kernel write over an input that it is the last to read."""
    spans = _lifetimes(scope)
    for op in list(scope.body.ops):
        if not isinstance(op, kernel.MapOp):
            continue
        for out in op.outs:
            if out.buffer not in spans or spans[out.buffer][0] is not op:
                continue
            views = (use.operation for use in out.buffer.uses)
            if any(isinstance(view, kernel.ViewOp) and _precedes(view, op) for view in views):
                continue
            for old in op.ins:
                root = root_of(old.buffer)
                dies = root in spans and spans[root][1] is op
                alike = old.at == out.at and old.buffer.type == out.buffer.type
                others = {access for access in op.accesses if root_of(access.buffer) is root}
                if dies and alike and others == {old} and old not in op.outs:
                    spans[root] = (spans[root][0], spans.pop(out.buffer)[1])
                    out.buffer.replace_all_uses_with(old.buffer)
                    break


def _precedes(view: kernel.ViewOp, op: Operation) -> bool:
    """Whether a view lies between its buffer's allocation and `op`, which is usually next."""
    earlier = op.prev_op
    while earlier is not None and earlier is not view and earlier is not view.inputs[0].owner:
        earlier = earlier.prev_op
    return earlier is view


def _share_slots(scope: Scope) -> None:
    starts: dict[Operation, list[SSAValue]] = defaultdict(list)
    ends: dict[Operation, list[SSAValue]] = defaultdict(list)
    for buffer, (first, last) in _lifetimes(scope).items():
        starts[first].append(buffer)
        ends[last].append(buffer)
    sizes: list[list[Extent]] = []
    guesses: list[int] = []
    free: list[int] = []
    slots: dict[SSAValue, int] = {}
    for op in scope.body.ops:
        for buffer in starts[op]:
            guess = estimate(size := shaped(buffer).bytes)
            most = MOST_WASTE * guess + NEGLIGIBLE_BYTES
            if not (fitting := [slot for slot in free if guesses[slot] <= most]):
                fitting = [len(sizes)]
                free.append(len(sizes))
                sizes.append([])
                guesses.append(guess)
            # The smallest slot that fits, or else the one that must grow least.
            spare = {slot: guesses[slot] - guess for slot in fitting}
            slot = slots[buffer] = min(spare, key=lambda slot: (spare[slot] < 0, abs(spare[slot])))
            free.remove(slot)
            sizes[slot].append(size)
            guesses[slot] = max(guesses[slot], guess)
        free += [slots[buffer] for buffer in ends[op]]

    if (first := scope.body.block.first_op) is None:
        return
    build = KernelBuilder(Builder(InsertPoint.before(first)), scope.location)
    memory = [build.alloc((largest(own),), BYTE) for own in sizes]
    for value in memory:
        value.name_hint = "slot"
    for buffer, slot in slots.items():
        alloc = buffer.owner
        assert isinstance(alloc, kernel.AllocOp)
        view = kernel.ViewOp.create(
            operands=[memory[slot]], result_types=[buffer.type], location=alloc.location
        )
        Rewriter.replace_op(alloc, view)


def _drop_unused(scope: Scope) -> None:
    for op in reversed(list(scope.body.ops)):
        if isinstance(op, kernel.AllocOp | kernel.ViewOp) and op.result.first_use is None:
            Rewriter.erase_op(op)


@dataclass(frozen=True)
class AssignBuffersPass(ModulePass):
    """Computes intermediates in place, or lets them share slots of the arena.

    A kernel writes over an input that it is the last to read, if it indexes both alike. Afterwards
    each intermediate is a view of a slot, which it shares only with buffers that are alive at other
    times. Results keep allocations of their own. Collectives must be lowered first, by
    `convert-coll-to-chunk`.
    """

    name = "kernel-assign-buffers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in entry_functions(op):
            for nested in function.body.ops:
                if isinstance(nested, coll.CollectiveOp):
                    raise unexpected(nested, self.name, "lower-to-chunk")
            for scope in (function, *(o for o in function.body.ops if isinstance(o, TilesOp))):
                _update_in_place(scope)
                _share_slots(scope)
                _drop_unused(scope)
