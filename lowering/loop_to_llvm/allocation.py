"""The patterns for `loop.alloc` and `loop.keep`, on the heap of `runtime/native/blocks.ll`.

An op has a slot for each block that may be live, and one more. It takes a slot whose block is dead,
and calls the runtime only if that block is too small.
"""

from functools import partial, reduce

from xdsl.dialects import builtin, llvm
from xdsl.ir import Operation, SSAValue

from ...dialects.loop import frames
from ...dialects.loop.exits import OUT_OF_MEMORY
from ...dialects.loop.ops import AllocOp, KeepOp, KeptOp
from ..llvm.builder import POINTER, WORD
from ..llvm.converter import Lowered, Patterns, Values
from ..llvm.marks import ALIAS_CLASS
from .blocks import LEAST_RELEASED_BYTES
from .converter import LoopConverter, Slot, record_type

ALLOCATION_PATTERNS = Patterns()

_HEADERS = builtin.IntegerAttr(-1, WORD)
"""The alias class of the words before a block."""


def _slots_of(op: Operation, build: LoopConverter) -> list[Slot]:
    if op not in build.slots:
        build.slots[op] = [
            Slot(build.variable(build.null), build.variable(build.number(0)))
            for _ in range(1 + len(build.plan.allocations[op].carriers))
        ]
    return build.slots[op]


def _holds(slot: Slot, pointer: SSAValue, build: LoopConverter) -> SSAValue:
    return build.compare("eq", build.load(slot.block), build.integer_of(pointer))


def _free_slot(op: AllocOp, build: LoopConverter) -> Slot:
    """Swaps the first slot with each other one in turn, for as long as its block is live."""
    first, *others = _slots_of(op, build)
    carried = [build.values[value] for value in build.plan.allocations[op].carriers]
    for other in others:
        matches = (_holds(first, pointer, build) for pointer in carried)
        is_carried = reduce(partial(build.binary, llvm.OrOp), matches)
        is_filled = build.compare("ne", build.load(first.limit), build.number(0))
        is_live = build.binary(llvm.AndOp, is_carried, is_filled)
        for left, right, type_ in zip(first, other, (POINTER, WORD)):
            was_left, was_right = build.load(left, type_), build.load(right, type_)
            build.store(left, build.select(is_live, was_right, was_left))
            build.store(right, build.select(is_live, was_left, was_right))
    return first


@ALLOCATION_PATTERNS.add
def lower_alloc(op: AllocOp, operands: Values, build: LoopConverter) -> Lowered:
    item_bytes, stack_bytes, _ = build.plan.allocations[op]
    if stack_bytes is not None:
        return build.stack_words(stack_bytes // 8 + 1)
    slot, count, size = _free_slot(op, build), operands[1], build.number(item_bytes)
    limit = build.load(slot.limit)
    with build.rarely_unless(build.compare("ult", count, limit)):
        arguments = (build.heap(), build.load(slot.block, POINTER), limit, count, size)
        (grown,) = build.call(
            "mw_grow_block", *arguments, result=record_type(POINTER, WORD)
        ).results
        build.store(slot.block, build.field(grown, 0, POINTER))
        build.store(slot.limit, limit := build.field(grown, 1, WORD))
        build.require(build.compare("ne", limit, build.number(0)), op.state, OUT_OF_MEMORY)
    block = build.load(slot.block, POINTER)
    header = build.address(block, frames.SIZE, WORD)
    build.store(header, build.binary(llvm.MulOp, count, size)).attributes[ALIAS_CLASS] = _HEADERS
    return block


def release(op: Operation, build: LoopConverter) -> None:
    """Give back the large blocks of an allocation, of which none is live."""
    least = build.number(LEAST_RELEASED_BYTES // build.plan.allocations[op].item_bytes)
    for slot in _slots_of(op, build):
        with build.rarely_unless(build.compare("ult", build.load(slot.limit), least)):
            build.call("mw_free_block", build.load(slot.block, POINTER))
            build.store(slot.limit, build.number(0))


@ALLOCATION_PATTERNS.add
def lower_keep(op: KeepOp, operands: Values, build: LoopConverter) -> Lowered:
    """The block leaves its slot, and stays in the heap."""
    for source in build.plan.sources[op.inputs[0]]:
        for slot in _slots_of(source.owner, build) if isinstance(source.owner, AllocOp) else ():
            is_kept = _holds(slot, operands[0], build)
            build.store(slot.limit, build.select(is_kept, build.number(0), build.load(slot.limit)))
    return build.integer_of(operands[0])


@ALLOCATION_PATTERNS.add
def lower_kept(op: KeptOp, operands: Values, build: LoopConverter) -> Lowered:
    return build.cast("inttoptr", operands[0], POINTER)
