"""`kernel-fuse`: merges kernels, so that the values between them stay in registers.

A *producer* is a kernel whose output another reads. *Siblings* are kernels that read the same
input. The planner walks a block backwards, and adds each kernel to the group of its first reader or
of a later sibling. No kernel leaves its block.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.common_subexpression_elimination import cse

from ...dialects.coll.exchange import ExchangeOp
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.matmul import MatmulOp
from ...dialects.kernel.ops import Access, MapOp, root_of
from ...dialects.support.control_flow import nested_blocks
from ...dialects.support.extents import Extent, Shape, loop_indices, loop_name, symbols_of
from ...dialects.support.shaped import shape_of
from ..rewriting import entry_functions
from .copies import as_copy, is_in_loop, is_local
from .order import Order, carries_buffers, has_checks
from .parts import moved, reindex

MOST_MEMBERS = 128
"""Bounds the size of one loop body, and so LLVM's time and the registers it spills."""

MOST_OUTPUTS = 8
"""Siblings merge up to this many outputs: each is one more stream of stores for the loop."""

NEAREST_SIBLINGS = 4
"""How many later readers of an input are tried, which keeps planning linear in the kernels."""

_CHEAP_MATH = {
    f"math.{name}" for name in ("absf", "copysign", "floor", "ceil", "trunc", "roundeven", "fma")
}


def is_costly(op: Operation) -> bool:
    """Whether an op of a body takes much longer than a load, on any target: a division, say."""
    costly = op.name.startswith(("arith.div", "arith.rem", "math.", "simd."))
    return costly and op.name not in _CHEAP_MATH


@dataclass(eq=False)
class _Group:
    """Kernels that will run as one, in the place of the last of them."""

    position: int
    batch: Shape
    core_loops: Shape
    members: dict[MapOp, Shape]
    """From last to first, each with its own loops as indices in the group's."""
    stored: set[MapOp] = field(default_factory=set[MapOp])
    """The members whose outputs still go to memory."""

    def writes_any(self, accesses: Sequence[Access]) -> bool:
        written = {root_of(out.buffer) for out in next(iter(self.members)).outs}
        return any(root_of(access.buffer) in written for access in accesses)

    def admit(self, producer: MapOp, index: Shape, needed_later: bool) -> bool:
        """Take in a producer whose batch loops the members read at `index`, if that pays.

        The group repeats the producer's work along each of its loops that `index` does not use,
        unless those are the innermost. One that is `needed_later` is stored as well.
        """
        batch, core_loops, reduced = self.batch, self.core_loops, producer.core.data
        loops, names = batch + core_loops, symbols_of(*index)
        used = [loop for loop in range(len(loops)) if loop_name(loop) in names]
        outermost = used == list(range(len(used)))
        if reduced:
            # The loops along which the reduced value is broadcast become core loops, if any.
            batch, core_loops = loops[: len(used)], loops[len(used) :] or reduced
            if not outermost or core_loops != reduced or (self.core_loops and batch != self.batch):
                return False
        elif not outermost and any(map(is_costly, producer.body.ops)):
            return False
        extents, count = dict(zip(loop_indices(len(loops)), loops)), len(batch + core_loops)
        visits_all = all(extents.get(i) == n for i, n in zip(index, producer.batch.data))
        if has_checks(producer) and (not visits_all or len(used) != len(index) or 0 in loops):
            return False
        each_once = len(used) == len(index) and len(used) in (len(batch), count)
        if needed_later and not (visits_all and each_once and outermost):
            return False
        core_index = loop_indices(count)[len(batch) :] if reduced else ()
        for out in next(iter(self.members)).outs:
            shared = (a for a in producer.ins if root_of(a.buffer) is root_of(out.buffer))
            if any(moved(access, index + core_index) != out for access in shared):
                return False
        if needed_later:
            self.stored.add(producer)
        self.batch, self.core_loops = batch, core_loops
        self.members[producer] = index + core_index
        return True


def _loops_from_elements(producer: MapOp, at: Shape) -> Shape | None:
    """The producer's iteration that writes element `at`, if it writes each element once."""
    out, batch = producer.outs[0], producer.batch.data
    loops = loop_indices(len(batch))
    found: dict[Extent, Extent] = {}
    for entry, extent, wanted in zip(out.position, shape_of(out.buffer), at):
        if entry in loops and entry not in found and batch[loops.index(entry)] == extent:
            found[entry] = wanted
        elif (entry, extent) != (0, 1):
            return None
    return tuple(found.get(loop, 0) for loop in loops)


class _Planner:
    def __init__(self, block: Block, arguments: Sequence[SSAValue]) -> None:
        self.order, self.groups = Order(block), dict[Operation, _Group]()
        self.positions = self.order.positions
        self._products = list(accumulate(int(isinstance(op, MatmulOp)) for op in self.positions))
        """How many matrix products there are up to each position."""
        self.written_arguments = [arg for arg in arguments if arg in self.order.writes]
        self.readers: dict[SSAValue, list[_Group]] = defaultdict(list)
        """The groups that read each buffer, from last to first."""

    def plan(self, joins_readers: bool, may_fuse: Callable[[MapOp], bool]) -> list[_Group]:
        for op, position in reversed(self.positions.items()):
            if isinstance(op, MapOp) and may_fuse(op):
                group = (joins_readers and self._join_readers(op)) or self._join_sibling(op)
                self.groups[op] = group or _Group(
                    position, op.batch.data, op.core.data, {op: loop_indices(len(op.loops))}, {op}
                )
                for access in op.ins:
                    self.readers[access.buffer].append(self.groups[op])
        return list(dict.fromkeys(self.groups.values()))

    def _runs_at(self, op: Operation) -> int:
        return self.groups[op].position if op in self.groups else self.positions[op]

    def _is_allocated_here(self, buffer: SSAValue) -> bool:
        """What a region writes to a buffer from outside it, later trips and ops may read."""
        return isinstance(buffer.owner, kernel.AllocOp) and buffer.owner in self.positions

    def _users(self, buffer: SSAValue) -> set[Operation]:
        """A loop or a branch stands for the ops inside it."""
        ancestors = (
            self.order.block.find_ancestor_op_in_block(use.operation) for use in buffer.uses
        )
        return {op for op in ancestors if op is not None}

    def _join_readers(self, producer: MapOp) -> _Group | None:
        buffer, position = producer.outs[0].buffer, self.positions[producer]
        if len(producer.outs) > 1 or not self._is_allocated_here(buffer):
            return None
        if not (readers := self._users(buffer) - {producer}):
            return None
        if buffer in producer.operands[:-1] or any(self.positions[r] < position for r in readers):
            return None
        group = self.groups.get(min(readers, key=self._runs_at))
        if group is None or len(group.members) >= MOST_MEMBERS:
            return None
        if self._overtakes_a_write(producer, group) or self._prolongs_inputs(producer, group):
            return None
        inside = [reader for reader in group.members if reader in readers]
        reads = {
            moved(access, group.members[reader])
            for reader in inside
            for access in reader.ins
            if access.buffer is buffer
        }
        read = reads.pop()
        index = None if reads or None in read.at else _loops_from_elements(producer, read.position)
        if index is not None and group.admit(producer, index, len(inside) < len(readers)):
            return group
        return None

    def _join_sibling(self, op: MapOp) -> _Group | None:
        """A later group with the same loops that reads the same elements, before any reads ours."""
        buffers, index = [out.buffer for out in op.outs], loop_indices(len(op.loops))
        are_new = all(self._is_allocated_here(x) and op.operands.count(x) == 1 for x in buffers)
        if not are_new or has_checks(op):
            return None
        if not (users := {user for buffer in buffers for user in self._users(buffer)} - {op}):
            return None
        deadline = min(map(self._runs_at, users))
        for access in op.ins:
            if len(symbols_of(*access.position) & {*map(str, index)}) < len(index):
                continue
            for group in self.readers[access.buffer][: -NEAREST_SIBLINGS - 1 : -1]:
                members = group.members
                if (
                    (group.batch, group.core_loops) == (op.batch.data, op.core.data)
                    and group.position < deadline
                    and sum(len(m.body.ops) for m in (op, *members)) < 2 * MOST_MEMBERS
                    and sum(len(m.outs) for m in (op, *group.stored)) <= MOST_OUTPUTS
                    and not self._overtakes_a_write(op, group)
                    and not group.writes_any(op.ins)
                    and any(access == moved(a, at) for m, at in members.items() for a in m.ins)
                ):
                    members[op] = index
                    group.stored.add(op)
                    return group
        return None

    def _prolongs_inputs(self, producer: MapOp, group: _Group) -> bool:
        """A reduction that waited for a distant reader would keep its large inputs alive."""
        products = self._products[group.position] - self._products[self.positions[producer]]
        return bool(producer.core.data) and products > 0

    def _overtakes_a_write(self, producer: MapOp, group: _Group) -> bool:
        """Whether the producer, in moving to the group, would pass a write to one of its buffers.

        The group itself may write to the producer's inputs; `admit` checks where.
        """
        position, end = self.positions[producer], group.position
        guarded = [root_of(out.buffer) for out in producer.outs]
        if has_checks(producer):
            guarded += self.written_arguments  # A call that fails must not have changed them.
        return any(self.order.is_written(root, position, end + 1) for root in guarded) or any(
            self.order.is_written(root_of(access.buffer), position, end) for access in producer.ins
        )


def _merge(group: _Group) -> None:
    block = Block()
    ins: list[Access] = []
    outs: list[Access] = []
    yielded: list[SSAValue] = []
    elements: dict[Access, SSAValue] = {}
    produced: dict[SSAValue, SSAValue] = {}
    for member, loops in reversed(group.members.items()):
        values: dict[SSAValue, SSAValue] = {}
        for argument, access in zip(member.body.block.args, member.ins):
            access = moved(access, loops)
            if access.buffer not in produced and access not in elements:
                ins.append(access)
                elements[access] = block.insert_arg(argument.type, len(block.args))
            values[argument] = produced.get(access.buffer) or elements[access]
        for op in list(member.body.ops)[:-1]:
            block.add_op(clone := op.clone(values))
            reindex(clone, loops)
        results = [values[value] for value in member.yielded]
        produced[member.outs[0].buffer] = results[0]
        if member in group.stored:
            outs += [moved(access, loops) for access in member.outs]
            yielded += results
    root = next(iter(group.members))
    block.add_op(kernel.YieldOp.create(operands=yielded, location=root.location))
    fused = MapOp.of(group.batch, group.core_loops, ins, outs, Region(block))
    fused.location = root.location
    Rewriter.insert_op(fused, InsertPoint.before(root))
    cse(fused)
    _erase(list(group.members))


def _erase(members: Sequence[MapOp]) -> None:
    buffers = [member.outs[0].buffer for member in members]
    for member in members:
        Rewriter.erase_op(member)
    for buffer in buffers:
        if isinstance(buffer.owner, kernel.AllocOp) and buffer.first_use is None:
            Rewriter.erase_op(buffer.owner)


def _fuse_block(block: Block, arguments: Sequence[SSAValue]) -> None:
    """In a loop, a copy to or from a carried buffer takes in all of its producer or nothing.

    With all of it, the buffer is updated in place. With nothing, `kernel-assign-buffers` can swap
    buffers in the copy's place. With a part, every trip would pass over the memory twice.
    """

    def fuse(joins_readers: bool, may_fuse: Callable[[MapOp], bool]) -> None:
        for group in _Planner(block, arguments).plan(joins_readers, may_fuse):
            if len(group.members) > 1:
                _merge(group)

    copies = {
        copy.op: copy
        for copy in map(as_copy, block.ops if is_in_loop(block) else ())
        if copy is not None and not (is_local(copy.source, block) and is_local(copy.target, block))
    }
    # Some kernels get the same loops only once they have absorbed their producers.
    for joins_readers in (True, False):
        fuse(joins_readers, lambda op: op not in copies)
    if copies:
        order, pairs = Order(block), set[Operation]()
        last_moved = {copy.source: order.positions[copy.op] for copy in copies.values()}
        for copy in copies.values():
            producer = order.only_writer(copy.source)
            if producer is None or _reads_halos(producer):
                continue
            # If the producer reads what is also copied away, two swaps beat an update in place.
            is_moved = last_moved.get(copy.target, -1) > order.positions[producer]
            if not (is_moved and copy.target in map(root_of, producer.operands)):
                pairs |= {producer, copy.op}
        fuse(True, pairs.__contains__)


def _reads_halos(op: Operation) -> bool:
    """`convert-coll-to-chunk` spares an exchange its copy only if the operand stays intact."""
    return any(isinstance(root_of(buffer).owner, ExchangeOp) for buffer in op.operands)


@dataclass(frozen=True)
class FusePass(ModulePass):
    """Merges each `kernel.map` into the first kernel that reads its output, where that pays.

    A reduction joins readers that broadcast it along the same rows. A value that is also needed
    later becomes one more output. Kernels with the same loops that sweep the same input merge too.
    Costly work is never repeated along a broadcast, and no reduction joins a reader beyond a matrix
    product. Kernels merge within each region, and none enters or leaves a loop or a branch.
    """

    name = "kernel-fuse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in entry_functions(op):
            for block in () if carries_buffers(function) else nested_blocks(function.body.block):
                _fuse_block(block, function.args)
