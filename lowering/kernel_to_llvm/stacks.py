"""The patterns for stacks.

A stack is the address of its top *record*, or null if it is empty. A record is the stack below it,
and then the element. Each family takes its records from a *pool* in the function's frame, which
`runtime/native/stacks.ll` supplies with memory.
"""

from functools import cached_property
from itertools import takewhile

from xdsl.dialects import builtin, llvm
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.stack.ops import EmptyOp, PopIntoOp, PushOp, family_of
from ...dialects.support.extents import ceildiv
from ...dialects.support.shaped import shaped
from ..llvm.builder import POINTER, WORD
from ..llvm.converter import Lowered, Patterns, Values
from .converter import BufferConverter

_POOL_WORDS = 3
_FREE, _ROOM = 0, 1
"""The words of a pool with the address of its next record, and with the bytes left from there."""
_FRAME = llvm.ConstantOp | llvm.AllocaOp
"""The ops that a function begins with."""

STACK_PATTERNS = Patterns()


class StackConverter(BufferConverter):
    @cached_property
    def pools(self) -> dict[Operation, SSAValue]:
        """By each `stack.empty`, and by the pushes of its family."""
        return {}

    def new_pool(self) -> SSAValue:
        """It is cleared on entry, as the function may return before it is first used."""
        pool, zero = self.stack_words(_POOL_WORDS), self.number(0)
        with self.appending_to(clearing := Block()):
            self.store_words(pool, [zero] * _POOL_WORDS)
        ops = [clearing.detach_op(op) for op in clearing.ops]
        *_, last = takewhile(lambda op: isinstance(op, _FRAME), self.entry.ops)
        self.entry.insert_ops_after(ops, last)
        return pool

    def leave(self, *results: SSAValue) -> None:
        for pool in dict.fromkeys(self.pools.values()):
            self.call("mw_empty_pool", pool)
        super().leave(*results)


@STACK_PATTERNS.add
def lower_empty(op: EmptyOp, operands: Values, build: StackConverter) -> Lowered:
    pool = build.new_pool()
    build.pools.update(dict.fromkeys((op, *family_of(op).pushes), pool))
    build.call("mw_empty_pool", pool)
    return build.value(llvm.ZeroOp, (), POINTER)


def _copy(build: StackConverter, source: SSAValue, target: SSAValue, size: SSAValue) -> None:
    build.intrinsic("memcpy.p0.p0.i64", [target, source, size, build.number(0, builtin.i1)])


@STACK_PATTERNS.add
def lower_push(op: PushOp, operands: Values, build: StackConverter) -> Lowered:
    if op not in build.pools:  # Its stack is a function's argument.
        return None
    (below, source), pool, size = operands, build.pools[op], shaped(op.element).bytes
    needed = build.extent(8 + 8 * ceildiv(size, 8))
    with build.when(build.compare("slt", build.word(pool, _ROOM), needed)):
        build.call_checked("mw_grow_pool", pool, needed)
    record = build.word(pool, _FREE, POINTER)
    room = build.binary(llvm.SubOp, build.word(pool, _ROOM), needed)
    build.store_words(pool, [build.address(record, needed, builtin.i8), room])
    build.store_words(record, [below])
    _copy(build, source, build.address(record, 1, WORD), build.extent(size))
    return record


@STACK_PATTERNS.add
def lower_pop(op: PopIntoOp, operands: Values, build: StackConverter) -> Lowered:
    (record, target), size = operands, build.extent(shaped(op.element).bytes)
    filled, empty, after = Block(), Block(), Block(arg_types=[POINTER])
    address = build.value(llvm.PtrToIntOp, (record,), WORD)
    build.branch(build.compare("ne", address, build.number(0)), filled, empty)
    build.enter(filled)
    _copy(build, build.address(record, 1, WORD), target, size)
    build.jump(after, [build.word(record, 0, POINTER)])
    build.enter(empty)
    zero, is_volatile = build.number(0, builtin.i8), build.number(0, builtin.i1)
    build.intrinsic("memset.p0.i64", [target, zero, size, is_volatile])
    build.jump(after, [record])
    build.enter(after)
    return after.args
