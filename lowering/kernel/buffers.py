"""`kernel-assign-buffers`: lets buffers share memory, and removes the copies that regions end with.

A *slot* is an allocation of bytes at the start of a function. Every intermediate buffer becomes a
view of one.
"""

from collections import defaultdict
from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.coll import ops as coll
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import Access, possible_roots, root_of
from ...dialects.kernel.tiles import TilesOp
from ...dialects.support.building import find_function
from ...dialects.support.control_flow import inner_blocks, nested_blocks, nested_ops
from ...dialects.support.dtypes import BYTE
from ...dialects.support.extents import Extent, largest
from ...dialects.support.shaped import shaped
from ...dialects.support.sizes import ranges_at
from ..rewriting import builder_before, entry_functions, unexpected, with_nested
from .copies import Copy, as_copy, is_local
from .order import Order, carries_buffers, has_checks, lifetime_events, lifetimes
from .swaps import narrow_to_border, swap_buffers

MOST_WASTE = 8
"""A buffer takes no slot more than this many times its size: it could keep a large slot from its
next use for long."""
NEGLIGIBLE_BYTES = 4096
"""A slot of about a page may hold any buffer, so that tiny ones do not each get their own."""


def _may_overwrite(op: kernel.MapOp, old: Access, out: Access) -> bool:
    """Whether `out` could be the buffer of `old`, which the kernel only reads where it writes."""
    roots = set(possible_roots(old.buffer))
    aliases = {access for access in op.accesses if roots & {*possible_roots(access.buffer)}}
    is_alike = old.at == out.at and old.buffer.type == out.buffer.type
    return is_alike and aliases == {old} and old not in op.outs


def _update_in_place(block: Block) -> None:
    """Let a kernel write over an input that it is the last to read."""
    spans = lifetimes(block.ops)
    spans = {root: spans[root] for root in spans if isinstance(root.owner, kernel.AllocOp)}
    for op in list(block.ops):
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
                if root in spans and spans[root][1] is op and _may_overwrite(op, old, out):
                    spans[root] = (spans[root][0], spans.pop(out.buffer)[1])
                    out.buffer.replace_all_uses_with(old.buffer)
                    break


def _precedes(view: kernel.ViewOp, op: Operation) -> bool:
    """Whether a view lies between its buffer's allocation and `op`, which is usually next."""
    earlier = op.prev_op
    while earlier is not None and earlier is not view and earlier is not view.inputs[0].owner:
        earlier = earlier.prev_op
    return earlier is view


def _can_compute_in_target(copy: Copy, order: Order) -> bool:
    """Whether nothing needs what the target holds, from where its source is first written."""
    (first, *_), position = order.touches[copy.source], order.positions[copy.op]
    if order.next_touch(copy.source, copy.op) is not None:
        return False
    if order.next_touch(copy.target, writer := order.ops[first]) is not copy.op:
        return False
    if isinstance(copy.target.owner, Block) and any(map(has_checks, order.ops[first:position])):
        return False  # A call that fails must not leave half a result in an argument.
    if first not in order.touches[copy.target]:
        return True
    if not isinstance(writer, kernel.MapOp):
        return False
    out, *others = (access for access in writer.accesses if root_of(access.buffer) is copy.source)
    old = Access(copy.target, out.at)
    return not others and out.buffer is copy.source and _may_overwrite(writer, old, out)


def _compute_in_targets(block: Block) -> None:
    """Where a region copies a temporary to a buffer from outside, use that one from the start."""
    order = Order(block)
    for copy in map(as_copy, order.ops):
        if copy is None or copy.window is not None or is_local(copy.target, block):
            continue
        source, target, alloc = copy.source, copy.target, copy.source.owner
        if not isinstance(alloc, kernel.AllocOp) or alloc.parent is not block:
            continue
        if _can_compute_in_target(copy, order):
            build = builder_before(alloc, KernelBuilder)
            order.touches[target] = sorted({*order.touches[target], *order.touches[source]})
            Rewriter.erase_op(copy.op)
            source.replace_all_uses_with(build.view(target, *shaped(source)))


def _share_slots(block: Block, location: LocationAttr) -> None:
    sizes: dict[int, list[Extent]] = defaultdict(list)
    guesses: list[int] = []
    free: list[int] = []
    slots: dict[SSAValue, int] = {}
    for buffer, is_start in lifetime_events(block):
        if not is_start:
            free.append(slots[buffer])
            continue
        guess = ranges_at(buffer.owner).typical(size := shaped(buffer).bytes)
        most = MOST_WASTE * guess + NEGLIGIBLE_BYTES
        if not (fitting := [slot for slot in free if guesses[slot] <= most]):
            fitting = [len(guesses)]
            free.append(len(guesses))
            guesses.append(guess)
        # The smallest slot that fits, or else the one that must grow least.
        spare = {slot: guesses[slot] - guess for slot in fitting}
        slot = slots[buffer] = min(spare, key=lambda slot: (spare[slot] < 0, abs(spare[slot])))
        free.remove(slot)
        sizes[slot].append(size)
        guesses[slot] = max(guesses[slot], guess)

    # A negative size is no error in a region that does not run.
    least = [0] if any(map(inner_blocks, block.ops)) else []
    build = KernelBuilder(Builder(InsertPoint.at_start(block)), location)
    memory = [build.alloc((largest(held + least),), BYTE) for held in sizes.values()]
    for value in memory:
        value.name_hint = "slot"
    for buffer, slot in slots.items():
        alloc = buffer.owner
        assert isinstance(alloc, kernel.AllocOp)
        view = kernel.ViewOp.create(operands=[memory[slot]], result_types=[buffer.type])
        view.location = alloc.location
        Rewriter.replace_op(alloc, view)


def _drop_unused(block: Block) -> None:
    for op in reversed(list(nested_ops(block))):
        if isinstance(op, kernel.AllocOp | kernel.ViewOp) and op.result.first_use is None:
            Rewriter.erase_op(op)


@dataclass(frozen=True)
class AssignBuffersPass(ModulePass):
    """Computes intermediates in place, or lets them share slots of the arena.

    A kernel writes over an input that it is the last to read, if it indexes both alike. Afterwards
    each intermediate is a view of a slot, which it shares only with buffers that are alive at other
    times. Results keep allocations of their own. Collectives must be lowered first, by
    `convert-coll-to-chunk`.

    What a region would copy to a buffer from outside it, it computes there if it can. Otherwise a
    loop carries both buffers and swaps them, as a stencil needs; one copy follows the outermost
    loop. All trips use the same slots.
    """

    name = "kernel-assign-buffers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions, called = list(entry_functions(op)), set[Operation]()
        for nested in with_nested(*functions):
            if isinstance(nested, coll.CollectiveOp):
                raise unexpected(nested, self.name, "lower-to-chunk")
            if isinstance(nested, EnterOp) and nested.mesh is None:
                called.add(find_function(nested, nested.callee))
        for function in functions:
            body, *regions = nested_blocks(function.body.block)
            tiles = [nested for nested in nested_ops(body) if isinstance(nested, TilesOp)]
            for block in (body, *regions, *(nested.body.block for nested in tiles)):
                _update_in_place(block)
            if regions and not carries_buffers(function):
                for block in regions:
                    _compute_in_targets(block)
                swap_buffers(function)
            if function in called and not carries_buffers(function):
                order = Order(body)  # A callee that updates its argument starts with a copy of it.
                for copy in list(filter(None, map(as_copy, order.ops))):
                    narrow_to_border(copy, order)
            for scope in (function, *tiles):
                _share_slots(scope.body.block, scope.location)
                _drop_unused(scope.body.block)
