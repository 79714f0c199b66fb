"""Converts loops and branches, so that they carry only scalars and capture buffers.

A carried tensor gets one buffer, from outside the loop, which is donated to the body. So an update
of it works in place, and a tensor that is passed on as it is costs nothing. Any other is copied
there at the end of the trip; `kernel-fuse` and `kernel-assign-buffers` remove that copy.

    %y = scf.for ... iter_args(%a = %x) {        copy %x to %y, unless the loop may overwrite %x
      %b = trace.exp %a                          scf.for ... {
      scf.yield %b                                 %b = kernel.alloc; exp of %y to %b; copy %b to %y
    }                                            }

The results of a branch, and what an `scf.condition` passes on, stay in a donated buffer if they lie
in one. Otherwise they too are copied to a buffer from outside.
"""

from collections.abc import Iterable, Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.kernel.ops import root_of
from ...dialects.kernel.views import View
from ...dialects.support.control_flow import LoopOp, RegionOp, inner_blocks, used_values
from ...dialects.support.shaped import shaped
from ..rewriting import rebuilt
from .bufferization import Bufferization
from .state import ConversionState, Views, is_tensor


def _tensors(values: Iterable[SSAValue]) -> list[SSAValue]:
    return list(filter(is_tensor, values))


def _scalars(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in values if not is_tensor(value)]


def _captured(op: RegionOp, outer: Bufferization) -> dict[SSAValue, View]:
    return {value: outer.view(value) for value in _tensors(used_values(op)[len(op.operands) :])}


def _holder(terminator: Operation) -> RegionOp:
    holder = terminator.parent_op()
    assert isinstance(holder, RegionOp)
    return holder


def _arguments(block: Block, buffers: Sequence[SSAValue]) -> dict[SSAValue, View]:
    return dict(zip(_tensors(block.args), map(View.of, buffers), strict=True))


def _leave(state: ConversionState, op: RegionOp, results: Sequence[SSAValue]) -> None:
    """Move the converted regions to an op without tensors. `results` has the tensors' buffers."""
    for block in inner_blocks(op):
        assert block.last_op is not None
        state.close(block.last_op, _scalars(block.last_op.operands))
    new = rebuilt(op, _scalars(op.operands), [result.type for result in _scalars(op.results)])
    state.blocks[op.parent].build.insert(new)
    for old, result in zip(_scalars(op.results), new.results):
        result.name_hint = old.name_hint
        old.replace_all_uses_with(result)
    state.replace(op, list(map(View.of, results)))


def _buffer_for(outer: Bufferization, result: SSAValue, root: SSAValue | None) -> SSAValue:
    """Before the op that has this result: a view of the root, or else new memory."""
    if root is not None:
        return outer.build.view(root, *shaped(result))
    buffer = outer.build.alloc(*shaped(result))
    buffer.name_hint = result.name_hint
    return buffer


def _claim(
    outer: Bufferization, result: SSAValue, wanted: Iterable[SSAValue | None], free: list[SSAValue]
) -> SSAValue | None:
    """Take the first of the wanted roots that is free, and that this result may overwrite."""
    for root in filter(None, wanted):
        if root in free and (root not in outer.in_place or result in outer.in_place):
            free.remove(root)
            return root
    return None


def enter_loop(op: LoopOp, state: ConversionState) -> Views:
    """Gives each carried tensor a buffer that holds its first value, and that no other lies in."""
    buffers, block = state.buffers, op.regions[0].block
    firsts, captured = _tensors(op.operands), _captured(op, buffers)
    carried = state.donated[op] = list[SSAValue]()
    for number, (first, argument) in enumerate(zip(firsts, _tensors(block.args))):
        still_read = {*firsts[number + 1 :], *captured}
        carried.append(buffer := buffers.take_over(op, first, argument, still_read))
        buffer.name_hint = buffer.name_hint or argument.name_hint
    state.open(block, _captured(op, buffers) | _arguments(block, carried), carried)
    return []


def convert_condition(op: scf.ConditionOp, state: ConversionState) -> Views:
    """Chooses the buffers that the second region of an `scf.while` starts with, and its results.

    A tensor stays in the carried buffer that it lies in, or else goes to a free one of its type.
    """
    loop, buffers = _holder(op), state.buffers
    outer, carried = state.blocks[loop.parent], state.donated[loop]
    values, results = _tensors(op.operands), _tensors(loop.results)
    free = list(map(root_of, carried))
    roots = [_claim(outer, r, [buffers.filled_root(x)], free) for r, x in zip(results, values)]
    passed: list[SSAValue] = []
    for result, root in zip(results, roots):
        alike = (root_of(buffer) for buffer in carried if shaped(buffer) == shaped(result))
        passed.append(_buffer_for(outer, result, root or _claim(outer, result, alike, free)))
    buffers.store(dict(zip(passed, values)))
    state.passed[loop], after = passed, loop.regions[1].block
    views = _captured(loop, outer) | _arguments(after, passed)
    state.open(after, views, [*carried, *passed])
    return []


def convert_loop_yield(op: scf.YieldOp, state: ConversionState) -> Views | None:
    """Stores the next trip's tensors in the carried buffers."""
    if not isinstance(loop := _holder(op), LoopOp):
        return None
    carried = state.donated[loop]
    state.buffers.store(dict(zip(carried, _tensors(op.operands))))
    _leave(state, loop, state.passed.get(loop, carried))
    return []


def enter_if(op: scf.IfOp, state: ConversionState) -> Views:
    """Donates to both branches the buffers of those captured tensors that could be a result."""
    buffers = state.buffers
    results, captured = _tensors(op.results), _captured(op, buffers)
    sizes = {shaped(result).bytes for result in results}
    is_in_place = any(result in buffers.in_place for result in results)
    donated = state.donated[op] = list[SSAValue]()
    for value in captured:
        root, stays = buffers.filled_root(value), is_in_place and value in buffers.in_place
        if root is None or root in donated or shaped(value).bytes not in sizes:
            continue
        if (stays or buffers.is_last_use(value, op)) and buffers.vacate(root, op, stays, ()):
            donated.append(root)
    for block in inner_blocks(op):
        state.open(block, captured, donated)
    return []


def convert_if_yield(op: scf.YieldOp, state: ConversionState) -> Views:
    """Once both branches are converted, has each store its tensors in the results' buffers.

    A result takes a donated buffer in which either branch has left it, so that one copies nothing.
    """
    blocks = inner_blocks(branch := _holder(op))
    if op.parent is not blocks[-1]:
        return []
    outer, free = state.blocks[branch.parent], state.donated[branch]
    arms = {state.blocks[b]: _tensors(b.last_op.operands) for b in blocks if b.last_op}
    results: list[SSAValue] = []
    for number, result in enumerate(_tensors(branch.results)):
        roots = (arm.filled_root(values[number]) for arm, values in arms.items())
        results.append(_buffer_for(outer, result, _claim(outer, result, roots, free)))
    for arm, values in arms.items():
        arm.store(dict(zip(results, values)))
    _leave(state, branch, results)
    return []


REGION_PATTERNS = (enter_loop, convert_condition, convert_loop_yield, enter_if, convert_if_yield)
