"""Gives a backward block the values that it needs of a forward block, which are its *residuals*.

The forward block has run many times by then. So it saves some values on stacks, and the backward
block pops those and computes the rest again. What it saves is a minimum cut, in bytes, between what
cannot be computed again and what is needed. For `sin(u) * cos(u)` that is `u`, and for `y[t] ** 2`
it is the row, not the table.
"""

from xdsl.builder import Builder
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects.simd.builder import ScalarBuilder
from ...dialects.stack.ops import STACK, EmptyOp, PopOp, PushOp
from ...dialects.support.control_flow import RegionOp, nested_ops
from ...dialects.support.shaped import is_shaped, shaped
from ...dialects.support.sizes import ranges_at
from ...dialects.trace.ops import SliceOp, TakeOp
from ..dist.control_flow import defining_block
from ..rewriting import builder_before
from ..trace.carrying import carry_through
from ..trace.redundancy import has_at_most
from ..trace.scalars import BoxingBuilder, boxed_type
from .min_cut import min_cut

BYTES_PER_PUSH = 64
"""A push and a pop take about as long as moving this much more, so few values beat many."""
LEAST_TABLE_RATIO = 4
"""A table is this many times as large as what is read of it. Slices of a stencil are not."""


def _bytes(value: SSAValue) -> int:
    return ranges_at(value.owner).typical(shaped(boxed_type(value.type)).bytes)


class Residuals:
    """For a loop or a branch, the op that goes back through it, and all that they hold."""

    def __init__(self, forward: Operation, backward: Operation) -> None:
        self.forward, self.backward = forward, backward

    def supply(self, forward: Block, backward: Block, counters: SSAValue | None) -> None:
        """Until now `backward` has used the values of `forward` directly.

        `counters` is the sum of their first arguments, if they are the bodies of `scf.for` loops.
        Inner blocks must come first, as they may need values of the blocks around them.
        """
        users, known = list(nested_ops(backward)), dict[SSAValue, SSAValue]()
        first = users[0]
        if counters is not None:
            build = builder_before(first, ScalarBuilder)
            known[forward.args[0]] = build.apply("arith.subi", counters, backward.args[0])
        used = dict.fromkeys(x for op in users for x in op.operands)
        needed = [x for x in used if defining_block(x) is forward and x not in known]
        values = dict(known)
        for value in self._worth_saving(forward, needed, known):
            values[value] = self._restored(value, forward, first)
        for op in _recomputed(forward, needed, values):
            backward.insert_op_before(op.clone(values), first)
        for op in users:
            op.operands = [values.get(operand, operand) for operand in op.operands]

    def _reads_outer_table(self, op: Operation) -> bool:
        """A block around this one would have to save all of that table on each of its trips."""
        if not isinstance(op, TakeOp | SliceOp):
            return False
        table = op.inputs[0]
        is_small = LEAST_TABLE_RATIO * _bytes(op.result) <= _bytes(table)
        return is_small and self.forward.is_ancestor(table.owner)

    def _worth_saving(
        self, block: Block, needed: list[SSAValue], known: dict[SSAValue, SSAValue]
    ) -> list[SSAValue]:
        """Of equal choices it takes the latest, which leaves the least to compute again."""
        origins: list[SSAValue] = [argument for argument in block.args if argument not in known]
        lost, edges = dict.fromkeys(origins), list[tuple[SSAValue, SSAValue]]()
        for op in block.ops:
            is_outer = bool(op.operands) and op.operands[0] not in lost
            is_repeatable = has_at_most(op) and not isinstance(op, RegionOp | PopOp)
            if not is_repeatable or (is_outer and self._reads_outer_table(op)):
                origins += op.results
            elif operands := [operand for operand in op.operands if operand in lost]:
                edges += ((result, operand) for result in op.results for operand in operands)
            else:
                continue
            lost |= dict.fromkeys(op.results)
        costs = {x: _bytes(x) + BYTES_PER_PUSH for x in lost if is_shaped(boxed_type(x.type))}
        return min_cut(costs, edges, [value for value in needed if value in lost], origins)

    def _restored(self, value: SSAValue, forward: Block, user: Operation) -> SSAValue:
        """The value is pushed as soon as it exists, so that its memory may be overwritten."""
        owner = value.owner
        point = InsertPoint.after(owner) if isinstance(owner, Operation) else None
        location = owner.location if isinstance(owner, Operation) else self.forward.location
        saving = BoxingBuilder(Builder(point or InsertPoint.at_start(forward)), location)
        restoring = BoxingBuilder(Builder(InsertPoint.before(user)), location)
        tops: list[SSAValue] = []

        def push(stack: SSAValue) -> SSAValue:
            return saving.value(PushOp, [stack, saving.box(value)], STACK)

        def pop(stack: SSAValue) -> SSAValue:
            types = [STACK, boxed_type(value.type)]
            rest, top = restoring.insert(PopOp.create(operands=[stack], result_types=types)).results
            tops.append(top if top.type == value.type else restoring.unbox(top, value.type))
            return rest

        empty = builder_before(self.forward, BoxingBuilder).value(EmptyOp, (), STACK)
        empty.name_hint = "saved"
        assert user.parent is not None
        carry_through(
            self.backward, carry_through(self.forward, empty, forward, push), user.parent, pop
        )
        tops[0].name_hint = value.name_hint
        return tops[0]


def _recomputed(
    block: Block, needed: list[SSAValue], available: dict[SSAValue, SSAValue]
) -> list[Operation]:
    """The block's ops that lead from the available values to the needed ones, in their order."""
    missing, ops = {value for value in needed if value not in available}, list[Operation]()
    for op in reversed(block.ops):
        if not missing.isdisjoint(op.results):
            ops.append(op)
            missing.update(operand for operand in op.operands if operand not in available)
    return ops[::-1]
