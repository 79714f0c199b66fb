"""Finds which elements of an in-place argument a function writes, so that it stores no others.

Tensor ops are pure, so a write to part of an argument gives a whole new tensor. Storing all of that
would undo what other threads have written meanwhile to the other elements.

The *chain* of a result is the ops through which it inherits elements of its argument: updates,
scatters, the last operand of a `where`, reshapes, transposes and casts. Updates, scatters and
reshapes can work in the argument's own memory. A *run* of other ops cannot: it is computed aside,
and a masked update stores the elements that it has written. So `where(mask, new, x)` stores only
where `mask` is true. The tensors that lie in the argument, one after another, are its *states*.

A loop or a branch links chains: one leads to a carried tensor, and another from there to the yield.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def
from xdsl.rewriter import Rewriter

from ...dialects.interfaces import Bufferizable, Buffers
from ...dialects.kernel.memory import carrier_of
from ...dialects.kernel.views import View, add_map, as_floats, loops_for
from ...dialects.support.control_flow import Operand, data_flow_edges
from ...dialects.support.dtypes import BOOL
from ...dialects.support.extents import Shape
from ...dialects.support.in_place import in_place_pairs
from ...dialects.support.mesh import Box
from ...dialects.support.shaped import dtype_of, shape_of
from ...dialects.support.syntax import ExtentsAttr, NumberAttr, WordAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ..rewriting import builder_after


@irdl_op_definition
class MaskedUpdateOp(trace.WindowOp, Bufferizable):
    """`base, value, mask`: an update of the elements that the mask chooses, or of one `part` each.

    It exists only while `convert-coll-to-kernel` runs.
    """

    name = "trace.masked_update"
    ARITY: ClassVar[int | None] = 3
    part = opt_prop_def(NumberAttr)

    def counts(self) -> Shape:
        return self.shapes[1]

    def has_legal_dtypes(self) -> bool:
        return True

    def bufferize(self, buffers: Buffers) -> View:
        out, (loops, index) = buffers.writable(self), loops_for(self.counts())
        at = self.window_index() + (() if self.part is None else (self.part.data,))
        target = View(as_floats(buffers.build, out), at).indexed(index)
        value, mask = (buffers.view(operand).indexed(index) for operand in self.inputs[1:])
        operands = [mask, value, target]
        add_map(buffers.build, loops, (), operands, target.access(), lambda e, x: e.select(*x))
        return View.of(out)


_Move = trace.ReshapeOp | trace.TransposeOp | trace.CastOp
_Moves = tuple[tuple[type, Any, Any], ...]
"""The reshapes, transposes and casts that have not been undone: a kind, from what, and to what."""


def _inherited(op: Operation | Block) -> SSAValue | None:
    """The operand whose elements the op passes on, apart from those that it writes."""
    if isinstance(op, trace.WhereOp):
        return op.inputs[2] if op.inputs[2].type == op.result.type else None
    return op.inputs[0] if isinstance(op, trace.UpdateOp | trace.ScatterOp | _Move) else None


def _moves_after(moves: _Moves, op: trace.TraceOp) -> _Moves:
    """The op merges with the last move if that is of its kind, and may undo it."""
    kind = type(op)
    last = moves[-1] if moves and moves[-1][0] is kind else None
    match op:
        case trace.ReshapeOp():
            old, new = last[1] if last else op.shapes[0], shape_of(op.result)
        case trace.TransposeOp():
            old = tuple(range(op.ndim))
            new = tuple((last[2] if last else old)[dim] for dim in op.permutation.data)
        case trace.CastOp():
            last = last if last and np.can_cast(last[1], last[2]) else None
            old, new = last[1] if last else dtype_of(op.inputs[0]), dtype_of(op.result)
        case _:
            return moves
    return (moves[:-1] if last else moves) + (() if old == new else ((kind, old, new),))


def _chain(value: SSAValue) -> tuple[SSAValue, list[trace.TraceOp]] | None:
    """The tensor where the value's chain starts, and its ops. None if they move the elements."""
    ops: list[Any] = []
    while (source := _inherited(value.owner)) is not None:
        ops.append(value.owner)
        value = source
    moves: _Moves = ()
    for op in reversed(ops):
        moves = _moves_after(moves, op)
    return None if moves else (value, ops[::-1])


def _either(build: TraceBuilder, mask: SSAValue, other: SSAValue) -> SSAValue:
    is_empty = (splat := trace.splat_of(mask)) is not None and not splat
    if not is_empty:
        return build.apply("bitwise_or", mask, other)
    return other if other.type == mask.type else build.broadcast(other, shape_of(mask))


def _written(build: TraceBuilder, ops: Sequence[trace.TraceOp], shape: Shape) -> SSAValue:
    """Which elements a run of a chain's ops writes. `shape` is that before the first."""
    mask = build.full(shape, BOOL, 0)
    for op in ops:
        match op:
            case trace.WhereOp():
                mask = _either(build, mask, op.inputs[0])
            case trace.UpdateOp():
                starts, steps = op.starts.data, () if op.steps is None else op.steps.data
                if (inner := _written_in_window(build, op)) is None:
                    inner = build.full(op.counts(), BOOL, 1)
                else:
                    before = build.slice(mask, Box(starts, op.counts()), steps)
                    inner = _either(build, before, inner)
                mask = build.update(mask, inner, starts, steps)
            case trace.ScatterOp():
                properties = op.properties | {"reduction": WordAttr(trace.OVERWRITE)}
                flags = build.full(op.shapes[2], BOOL, 1)
                mask = build.infer(trace.ScatterOp, mask, op.inputs[1], flags, **properties)
            case trace.ReshapeOp():
                mask = build.reshape(mask, shape_of(op.result))
            case trace.TransposeOp():
                mask = build.transpose(mask, op.permutation.data)
    return mask


def _written_in_window(build: TraceBuilder, op: trace.UpdateOp) -> SSAValue | None:
    """A write through a view changes a slice and puts it back. None if all of it is written."""
    source, ops = _chain(op.inputs[1]) or (None, [])
    read = None if source is None else source.owner
    if not ops or not isinstance(read, trace.SliceOp) or read.inputs[0] is not op.inputs[0]:
        return None
    shifts = [old - new for old, new in zip(read.starts.data, op.starts.data) if old != new]
    if read.steps != op.steps or any(isinstance(shift, int) for shift in shifts):
        return None
    mask = _written(build, ops, op.counts())
    for shift in shifts:  # Two symbols may stand for one offset.
        is_elsewhere = build.apply("not_equal", build.extent(shift), build.extent(0))
        mask = _either(build, mask, is_elsewhere)
    return mask


def _masked(
    build: TraceBuilder, base: SSAValue, value: SSAValue, mask: SSAValue, **properties: Any
) -> SSAValue:
    whole = {"starts": ExtentsAttr((0,) * len(shape_of(base)))}
    return build.value(MaskedUpdateOp, [base, value, mask], base.type, **whole | properties)


def _in_place_chain(argument: SSAValue, ops: list[trace.TraceOp]) -> list[SSAValue]:
    """Ends each run of the chain with a masked update, and gives the states."""
    states, run, moves = [argument], list[trace.TraceOp](), _Moves()
    for op, following in zip(ops, [*ops[1:], None]):
        moves, build = _moves_after(moves, op), builder_after(op, TraceBuilder)
        if not run and isinstance(op, trace.ReshapeOp | trace.ScatterOp):
            states.append(op.result)
        elif not run and isinstance(op, trace.UpdateOp):
            states.append(op.result)
            if (mask := _written_in_window(build, op)) is not None:
                states[-1] = _masked(build, op.inputs[0], op.inputs[1], mask, **op.properties)
                Rewriter.replace_op(op, (), states[-1:])
        else:
            run.append(op)
            is_in_order = [kind for kind, *_ in moves] in ([], [trace.ReshapeOp])
            if is_in_order and not isinstance(following, trace.WhereOp):
                uses, shape = list(op.result.uses), shape_of(op.result)
                mask = _written(build, run, shape_of(states[-1]))
                states.append(build.reshape(states[-1], shape))
                states.append(_masked(build, states[-1], op.result, mask))
                for use in uses:
                    use.operation.operands[use.index] = states[-1]
                run = []
    return states


def _part_chains(op: trace.ComplexOp) -> dict[int, tuple[SSAValue, list[trace.TraceOp]]]:
    """For each part that inherits from that part of a complex tensor: the tensor, and the ops."""
    is_whole = all(shape == shape_of(op.result) for shape in op.shapes)
    chains = enumerate(map(_chain, op.inputs) if is_whole else ())
    return {
        part: (read.inputs[0], chain[1])
        for part, chain in chains
        if chain and isinstance(read := chain[0].owner, (trace.RealOp, trace.ImagOp)[part])
    }


def _in_place_parts(argument: SSAValue, op: trace.ComplexOp) -> list[SSAValue]:
    """Complex numbers are written part by part, so each part has a chain of its own."""
    build, states, uses = builder_after(op, TraceBuilder), [argument], list(op.result.uses)
    runs = {part: ops for part, (start, ops) in _part_chains(op).items() if start is argument}
    for part, value in enumerate(op.inputs):
        shape = shape_of(argument)
        mask = _written(build, runs[part], shape) if part in runs else build.full(shape, BOOL, 1)
        states.append(_masked(build, states[-1], value, mask, part=NumberAttr(part)))
    for use in uses:
        use.operation.operands[use.index] = states[-1]
    return states


def _chain_starts(value: SSAValue) -> list[SSAValue]:
    """The tensors that the value's unwritten elements come from."""
    op = value.owner
    chains = _part_chains(op).values() if isinstance(op, trace.ComplexOp) else [_chain(value)]
    return [chain[0] for chain in chains if chain is not None]


def _keep_chain_in_place(start: SSAValue, value: SSAValue) -> list[SSAValue]:
    if isinstance(value.owner, trace.ComplexOp):
        return _in_place_parts(start, value.owner)
    chain = _chain(value)  # If it shares ops with one that is rewritten, it now starts after those.
    return [] if chain is None else _in_place_chain(*chain)


_Chains = dict[SSAValue, list[tuple[Operand, Sequence[SSAValue]]]]
"""By the tensor where they start: the operand where each ends, and what that operand becomes."""


def _chains_to(returned: Operand) -> _Chains:
    """The operand's chain, and those that lead to its start through loops and branches."""
    chains: _Chains = defaultdict(list)
    ends, seen = [(returned, tuple[SSAValue, ...]())], set[SSAValue]()
    for end, targets in ends:
        for start in dict.fromkeys(_chain_starts(end.value)):
            chains[start].append((end, targets))
            if start not in seen and (carrier := carrier_of(start)) is not None:
                edge = next(edge for edge in data_flow_edges(carrier) if start in edge.targets)
                seen.update(edge.targets)
                ends += [(source, edge.targets) for source in edge.sources]
    return chains


def keep_writes_in_place(function: func.FuncOp) -> set[SSAValue]:
    """Gives the arguments that are only partly written, and the values that must lie in them."""
    returned, states = function.body.block.last_op, set[SSAValue]()
    assert returned is not None
    for result, number in in_place_pairs(function).items():
        chains = _chains_to(Operand(returned, result))
        reached: list[SSAValue] = [function.args[number]]
        for start in reached:
            for end, targets in chains.pop(start, ()):
                states.update((start, *_keep_chain_in_place(start, end.value), *targets))
                reached += targets
    return states
