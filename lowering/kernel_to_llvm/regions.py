"""Converts what a function on buffers may hold but a tile may not: loops, branches and calls."""

from xdsl.dialects import builtin, scf
from xdsl.ir import Block, Operation

from ...dialects.dist.ops import find_mesh
from ...dialects.kernel.apply import InvokeOp
from ...dialects.kernel.functions import EnterOp
from ...dialects.kernel.ops import AllocOp, possible_roots, root_of
from ...dialects.kernel.tasks import CallOp, GemmOp, LaunchOp
from ...dialects.kernel.tiles import TilesOp
from ...dialects.support.abi import PREFIX, ContextWord
from ...dialects.support.building import find_function, refuse
from ...dialects.support.control_flow import LoopOp, RegionOp, is_scalar_op
from ...dialects.support.extents import pick, substitute
from ...dialects.support.mesh import coordinate_values, coordinates_in, position_in_group
from ..kernel.copies import is_in_loop
from ..llvm.arithmetic import SCALAR_PATTERNS
from ..llvm.builder import POINTER, STATUS, WORD, stem_for
from ..llvm.control_flow import CONTROL_FLOW_PATTERNS
from ..llvm.converter import Lowered, Patterns, Values, constant_of
from ..llvm.failures import status_of
from ..rewriting import with_nested
from .patterns import KERNEL_PATTERNS, lower_launch, lower_tiles
from .polling import PollingConverter
from .scalars import STEERING_PATTERNS
from .stacks import STACK_PATTERNS, StackConverter

MOST_INLINE_WORK = 2**13
"""A launch costs about 20 ns, and hides from LLVM what a kernel does. Up to this much work, which
takes about ten times as long, that matters."""

_ENTRY_PATTERNS = Patterns(KERNEL_PATTERNS | CONTROL_FLOW_PATTERNS)


def call_symbol(name: str) -> str:
    """Of a function that takes the context, an arena, and its arguments' and results' addresses."""
    return f"{stem_for(name)}.call"


@_ENTRY_PATTERNS.add
def lower_checked_for(op: scf.ForOp, operands: Values, build: "EntryConverter") -> Lowered:
    """Bounds and steps come from the user, and may be any integers."""
    if (constant_of(op.step) or 0) <= 0 or op.step.type == builtin.i1:
        is_positive = build.compare("sgt", operands[2], build.number(0, operands[2].type))
        status = status_of(build, op, "the step of a loop must be positive")
        build.return_unless(is_positive, status)
    low, high, step, *carried = operands
    header, inside, after = Block(arg_types=[x.type for x in (low, *carried)]), Block(), Block()
    build.jump(header, (low, *carried))
    build.enter(header)
    counter = header.args[0]
    build.branch(build.goes_on(op, build.compare("slt", counter, high)), inside, after)
    build.enter(inside)
    updated = build.convert_block(op.body.block, header.args)
    build.jump(header, (build.overloaded("sadd.sat", counter, step), *updated))
    build.enter(after)
    return header.args[1:]


def _runs_inline(op: LaunchOp) -> bool:
    """The work of a core function or of BLAS is only a guess."""
    work, items = op.work.data, op.items.data
    if not (isinstance(work, int) and isinstance(items, int) and items > 0 and op.parent):
        return False
    if not is_in_loop(op.parent) or not 0 < work <= MOST_INLINE_WORK:
        return False
    return not any(isinstance(x, InvokeOp | GemmOp) for x in find_function(op, op.callee).walk())


@_ENTRY_PATTERNS.add
def lower_launch_or_inline(op: LaunchOp, operands: Values, build: "EntryConverter") -> Lowered:
    """A tiny kernel becomes part of its loop's code. One on scalars is then plain arithmetic."""
    if not _runs_inline(op):
        build.poll_soon()
        return lower_launch(op, operands, build)
    sizes = map(build.extent, (*op.sizes.data, 0, op.items.data))
    build.call(f"{stem_for(op.callee.string_value())}.body", build.context, *operands, *sizes)
    flag = build.word(build.context, ContextWord.ABORT_FLAG, POINTER)
    status = build.cast("trunc", build.word(flag, 0), STATUS)
    build.return_unless(build.compare("eq", status, build.number(0, STATUS)), status)
    return ()


@_ENTRY_PATTERNS.add
def lower_entry_tiles(op: TilesOp, operands: Values, build: "EntryConverter") -> Lowered:
    build.poll_soon()
    return lower_tiles(op, operands, build)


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


class EntryConverter(StackConverter, PollingConverter):
    patterns = SCALAR_PATTERNS | STEERING_PATTERNS | STACK_PATTERNS | _ENTRY_PATTERNS

    def convert_op(self, op: Operation, operands: Values) -> Lowered:
        if op.dialect_name() in ("arith", "math") and not is_scalar_op(op):
            return None
        self.poll_before(op)
        if not isinstance(op, RegionOp) or self.preheader is not None:
            return super().convert_op(op, operands)
        self.end_step()
        if any(_runs_inline(inner) for inner in with_nested(op) if isinstance(inner, LaunchOp)):
            self.begin_step(op, "kernel", "loop")
        self.start_countdown()
        self.preheader = preheader = self.block
        self.enter(first := Block())
        results = super().convert_op(op, operands)
        self.preheader = None
        with self.appending_to(preheader):
            self.jump(first)
        return results

    def convert_block(self, block: Block, arguments: Values = ()) -> Values:
        """A region's allocations are free again after it, and so the same on every trip."""
        owner, allocated = block.parent_op(), self.allocated
        if isinstance(owner, LoopOp) and block.parent is owner.regions[-1]:
            self.count_trip(owner)
        passed = super().convert_block(block, arguments)
        if isinstance(owner, RegionOp) and (end := block.last_op) is not None:
            self.poll_before(end)
            roots = (root_of(value).owner for value in end.operands)
            if any(isinstance(root, AllocOp) and root.parent is block for root in roots):
                raise refuse(end, "a buffer cannot leave the region that allocates it")
            self.reserve(0)
            self.allocated = allocated
            if isinstance(end, scf.ConditionOp):
                return [self.goes_on(owner, passed[0]), *passed[1:]]
        return passed
