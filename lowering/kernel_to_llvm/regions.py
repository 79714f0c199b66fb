"""Converts what a function on buffers may hold but a tile may not: loops, branches and calls."""

from xdsl.dialects import builtin, llvm, scf
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.dist.ops import find_mesh
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import AllocOp, possible_roots, root_of
from ...dialects.kernel.tasks import CallOp
from ...dialects.support.abi import PREFIX
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import LoopOp, RegionOp, is_scalar_op
from ...dialects.support.extents import pick, substitute
from ...dialects.support.mesh import coordinate_values, coordinates_in, position_in_group
from ..llvm.arithmetic import SCALAR_PATTERNS
from ..llvm.builder import WORD, stem_for
from ..llvm.control_flow import CONTROL_FLOW_PATTERNS, lower_for
from ..llvm.converter import Converter, Lowered, Patterns, Values, constant_of
from ..llvm.failures import status_of
from .patterns import KERNEL_PATTERNS, lower_tiles
from .scalars import STEERING_PATTERNS
from .stacks import STACK_PATTERNS, StackConverter

TRIPS_PER_POLL = 256
"""A poll costs about 15 ns, many times a trip on scalars. Each kernel's launch polls by itself."""

_ENTRY_PATTERNS = Patterns(KERNEL_PATTERNS | CONTROL_FLOW_PATTERNS)
_ENTRY_PATTERNS.add(lower_tiles)


def call_symbol(name: str) -> str:
    """Of a function that takes the context, an arena, and its arguments' and results' addresses."""
    return f"{stem_for(name)}.call"


@_ENTRY_PATTERNS.add
def lower_checked_for(op: scf.ForOp, operands: Values, build: Converter) -> Lowered:
    """Bounds and steps come from the user, and may be any integers."""
    if (constant_of(op.step) or 0) <= 0 or op.step.type == builtin.i1:
        is_positive = build.compare("sgt", operands[2], build.number(0, operands[2].type))
        status = status_of(build, op, "the step of a loop must be positive")
        build.return_unless(is_positive, status)
    return lower_for(op, operands, build, may_wrap=True)


@_ENTRY_PATTERNS.add
def lower_collective(op: CallOp, operands: Values, build: "EntryConverter") -> Lowered:
    build.begin_step(op, "collective", op.callee.string_value())
    build.shared.update(*map(possible_roots, op.operands))
    build.poll_soon()
    return build.call_checked(op.callee.string_value(), *operands)


@_ENTRY_PATTERNS.add
def lower_enter(op: EnterOp, operands: Values, build: "EntryConverter") -> Lowered:
    """The callee's arena is the rest of this one, and is free again afterwards."""
    name, callee = op.callee.string_value(), build.summaries[op.callee.string_value()]
    build.shared.update(*(possible_roots(op.operands[number]) for number in callee.shared))
    build.poll_soon()
    if op.mesh is None:
        build.reserve(callee.arena_bytes)
        return build.call_checked(call_symbol(name), build.arena_top(), *operands)
    mesh, outer = find_mesh(op, op.mesh.string_value()), build.mesh
    sizes = (
        0 if rank is None else substitute(callee.arena_bytes, coordinate_values(rank))
        for rank in coordinates_in(mesh, outer)
    )
    build.reserve(pick(position_in_group(outer, range(len(outer.shape))), *sizes))
    build.store_words(table := build.stack_words(len(operands)), operands)
    entry = build.address_of(PREFIX + name)
    members = build.table(tuple(map(outer.devices.index, mesh.devices)), WORD)
    count = build.number(mesh.size)
    return build.call_checked("mw_enter", entry, members, count, table, build.arena_top())


class EntryConverter(StackConverter):
    patterns = SCALAR_PATTERNS | STEERING_PATTERNS | STACK_PATTERNS | _ENTRY_PATTERNS

    _countdown: SSAValue | None = None
    """Inside regions, the address of the number of trips until the next poll. Loops share it."""

    def convert_op(self, op: Operation, operands: Values) -> Lowered:
        if op.dialect_name() in ("arith", "math") and not is_scalar_op(op):
            return None
        if not isinstance(op, RegionOp) or self.preheader is not None:
            return super().convert_op(op, operands)
        self.end_step()
        self._countdown = self.stack_words(1)
        self.store_words(self._countdown, [self.number(TRIPS_PER_POLL)])
        self.preheader = preheader = self.block
        self.enter(first := Block())
        results = super().convert_op(op, operands)
        self.preheader = self._countdown = None
        with self.appending_to(preheader):
            self.jump(first)
        return results

    def convert_block(self, block: Block, arguments: Values = ()) -> Values:
        """A region's allocations are free again after it, and so the same on every trip."""
        owner, allocated = block.parent_op(), self.allocated
        if isinstance(owner, LoopOp) and block.parent is owner.regions[-1]:
            self._count_trip()
        passed = super().convert_block(block, arguments)
        if isinstance(owner, RegionOp) and (end := block.last_op) is not None:
            roots = (root_of(value).owner for value in end.operands)
            if any(isinstance(root, AllocOp) and root.parent is block for root in roots):
                raise refuse(end, "a buffer cannot leave the region that allocates it")
            self.reserve(0)
            self.allocated = allocated
        return passed

    def _count_trip(self) -> None:
        countdown = self._countdown
        assert countdown is not None
        left = self.binary(llvm.SubOp, self.word(countdown, 0), self.number(1))
        self.store_words(countdown, [left])
        with self.when(self.compare("sle", left, self.number(0))):
            self.store_words(countdown, [self.number(TRIPS_PER_POLL)])
            self.call_checked("mw_poll")

    def poll_soon(self) -> None:
        """Have the next trip poll, as this one does something that may take any time."""
        if self._countdown is not None:
            self.store_words(self._countdown, [self.number(0)])
