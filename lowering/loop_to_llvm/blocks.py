"""Which memrefs may point to the memory of each argument and each `loop.alloc`, and until when."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, func, scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue, Use

from ...dialects.loop.launches import enclosing_blocks
from ...dialects.loop.ops import AllocOp, KeepOp, KeptOp, LeaveOp, StateOp, ViewOp, is_memory_type
from ...dialects.simd.builder import bit_width
from ..loop.structure import constant_of

MOST_STACK_BYTES = 512
"""An array of 8 by 8 doubles. Larger ones would not get into registers anyway."""
LEAST_RELEASED_BYTES = 2**18
"""A smaller block stays with its op, as to free it and take it again costs more than it saves."""


class Allocation(NamedTuple):
    item_bytes: int
    stack_bytes: int | None
    """Its size, if it lies in the function's stack frame."""
    carriers: Sequence[SSAValue]
    """The arguments of the loops around it, through which its earlier blocks may be live."""


def _successors(use: Use) -> Sequence[SSAValue]:
    """The values that an operand may become."""
    op, number = use.operation, use.index
    if isinstance(op, arith.SelectOp):
        return op.results
    if isinstance(op, scf.ConditionOp):
        loop = op.parent_op()
        assert isinstance(loop, scf.WhileOp)
        return loop.after_region.block.args[number - 1], loop.results[number - 1]
    if isinstance(op, scf.YieldOp):
        op = op.parent_op()
    elif isinstance(op, scf.ForOp):
        number -= 3
    if isinstance(op, scf.ForOp):
        return op.body.block.args[1 + number], op.results[number]
    if isinstance(op, scf.WhileOp):
        return (op.before_region.block.args[number],)
    return (op.results[number],) if isinstance(op, scf.IfOp) else ()


def _aliases(root: SSAValue) -> list[SSAValue]:
    found, seen = [root], {root}
    for value in found:
        following = [x for use in value.uses for x in _successors(use) if x not in seen]
        seen.update(following)
        found += dict.fromkeys(following)
    return found


def _users(values: Sequence[SSAValue]) -> Iterator[Operation]:
    """With those that reach the memory through a view or a state."""
    for value in values:
        for use in value.uses:
            yield use.operation
            if isinstance(use.operation, ViewOp | StateOp):
                yield from _users(use.operation.results)


def _defining_op(value: SSAValue) -> Operation:
    op = value.block.parent_op() if isinstance(value, BlockArgument) else value.owner
    assert isinstance(op, Operation)
    return op


def _ancestor_in(block: Block | None, op: Operation) -> Operation:
    while op.parent is not block and (parent := op.parent_op()) is not None:
        op = parent
    return op


class MemoryPlan:
    """`loop.alloc` gives new memory each time, but most is soon dead and can be used again."""

    def __init__(self, function: func.FuncOp) -> None:
        self._positions = {op: position for position, op in enumerate(function.walk())}
        self.allocations: dict[Operation, Allocation] = {}
        self.sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        """For each memref, the arguments and the results of `alloc` and `kept` that it may be."""
        self.releases: dict[Operation, list[Operation]] = defaultdict(list)
        """The allocations that are dead after each op, where a later one may want the memory."""
        roots: list[SSAValue] = [value for value in function.args if is_memory_type(value.type)]
        roots += [op.results[0] for op in self._positions if isinstance(op, AllocOp | KeptOp)]
        aliases = {root: _aliases(root) for root in roots}
        for root, values in aliases.items():
            for value in values:
                self.sources[value].append(root)
            if isinstance(root.owner, AllocOp):
                self.allocations[root.owner] = _allocation(root.owner, values)
        self.reads_lists = any(isinstance(root.owner, KeptOp) for root in roots)
        self._classes = self._number_classes(aliases)
        large = [op for op in self.allocations if self._may_be_large(op)]
        for op in large:
            last = self._last_use(aliases[op.results[0]])
            is_wanted = self._positions[large[-1]] > self._end_of(last)
            if is_wanted and not isinstance(last, LeaveOp):
                self.releases[last].append(op)

    def alias_class(self, memory: SSAValue) -> int | None:
        """Memrefs with different numbers have no written element in common."""
        sources = self.sources[memory]
        is_unknown = not sources or any(isinstance(root.owner, KeptOp) for root in sources)
        return None if is_unknown else self._classes[sources[0]]

    def stack_bytes(self, memory: SSAValue) -> int | None:
        """Its size, if it lies on the stack."""
        op = memory.owner
        return self.allocations[op].stack_bytes if isinstance(op, AllocOp) else None

    def _number_classes(self, aliases: dict[SSAValue, list[SSAValue]]) -> dict[SSAValue, int]:
        classes: dict[SSAValue, int] = {}
        for number, first in enumerate(aliases):
            pending = [first]
            while pending:
                if (root := pending.pop()) not in classes:
                    classes[root] = number
                    pending += (other for value in aliases[root] for other in self.sources[value])
        return classes

    def _may_be_large(self, op: Operation) -> bool:
        count = constant_of(op.operands[1])
        return count is None or count * self.allocations[op].item_bytes >= LEAST_RELEASED_BYTES

    def _last_use(self, aliases: Sequence[SSAValue]) -> Operation:
        """In the outermost block that the memory reaches."""
        makers = [_defining_op(value) for value in aliases]
        home = min(makers, key=lambda op: len(list(enclosing_blocks(op)))).parent
        users = (_ancestor_in(home, op) for op in (*makers, *_users(aliases)))
        return max(users, key=self._positions.__getitem__)

    def _end_of(self, op: Operation) -> int:
        return self._positions[op.next_op] - 1 if op.next_op else len(self._positions)


def _allocation(op: AllocOp, aliases: Sequence[SSAValue]) -> Allocation:
    item_bytes, count = bit_width(op.result.type) // 8, constant_of(op.inputs[1])
    is_small = count is not None and 0 <= count * item_bytes <= MOST_STACK_BYTES
    escapes = len(aliases) > 1 or any(isinstance(user, KeepOp) for user in _users(aliases))
    if count is not None and is_small and not escapes:
        return Allocation(item_bytes, count * item_bytes, ())
    around = set(enclosing_blocks(op))
    return Allocation(item_bytes, None, [value for value in aliases[1:] if value.owner in around])
