"""`kernel-peel-edges`: frees the interior of a kernel from tests that only its edges need.

This is index set splitting. A periodic stencil reads `u[i + 1]`, or `u[0]` at the last `i`, so its
body holds a `kernel.load` of each. Away from the ends the first is a plain access, and the second
finds nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from ...dialects.kernel.ops import Access, IndexOp, LoadOp, MapOp
from ...dialects.support.extents import Extent, linear_form, minimum, product
from ...dialects.support.shaped import dtype_of
from ...dialects.support.sizes import ranges_at
from ...dialects.support.syntax import NumberAttr
from ..kernel.copies import is_in_loop
from ..kernel.parts import peel_edges, set_accesses
from ..llvm.converter import constant_of
from ..rewriting import entry_functions, with_nested
from .machine import LINE_BYTES

ITERATIONS_PER_EDGE = 4
"""With fewer iterations of a loop for each one in an edge, the interior is too small to gain."""
LEAST_ITERATIONS = 1024
"""In a smaller kernel the tests cost less than the edges' launches would."""


class _Threshold(NamedTuple):
    """Where a test of a batch loop's index changes its answer: at `width` from one of the ends."""

    loop: int
    is_near_end: bool
    width: int


def _threshold(op: MapOp, index: SSAValue, bound: Extent) -> _Threshold | None:
    """Of `index < bound`, if the index is that of one batch loop plus an offset."""
    if not isinstance(index.owner, IndexOp):
        return None
    offset, strides = linear_form(index.owner.index.data, len(op.loops))
    moving = [loop for loop, stride in enumerate(strides) if stride != 0]
    if len(moving) != 1 or strides[loop := moving[0]] != 1 or loop >= len(op.batch.data):
        return None
    extent = op.loops[loop]
    most = ranges_at(op).typical(extent) // (2 * ITERATIONS_PER_EDGE)
    for is_near_end, width in ((False, bound - offset), (True, extent - bound + offset)):
        if isinstance(width, int) and width <= most:
            return _Threshold(loop, is_near_end, max(width, 0))
    return None


def _column(op: MapOp, load: LoadOp) -> Access:
    argument = load.inputs[0]
    assert isinstance(argument, BlockArgument)
    return op.ins[argument.index]


def _tests(op: MapOp) -> Iterator[tuple[Operation, list[_Threshold]]]:
    """The lookups and choices that go one way in all of the interior."""
    for nested in op.body.ops:
        found: list[_Threshold | None] = []
        if isinstance(nested, LoadOp) and (column := _column(op, nested).column()) is not None:
            found = [_threshold(op, nested.inputs[1], bound) for bound in (0, column[0])]
        elif isinstance(nested, arith.SelectOp) and _is_less(test := nested.cond.owner):
            index, limit = test.operands
            stated = limit.owner
            bound = stated.index.data if isinstance(stated, IndexOp) else constant_of(limit)
            if bound is not None and all(x == 0 for x in linear_form(bound, len(op.loops))[1]):
                found = [_threshold(op, index, bound)]
        if found and None not in found:
            yield nested, [threshold for threshold in found if threshold is not None]


def _is_less(op: object) -> TypeGuard[arith.CmpiOp]:
    if not isinstance(op, arith.CmpiOp):
        return False
    return arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data] == "slt"


def _margins(op: MapOp, thresholds: list[_Threshold]) -> dict[int, tuple[Extent, Extent]]:
    """Along the contiguous loop an edge is whole cache lines, so that it needs no gathers."""
    margins: dict[int, tuple[Extent, Extent]] = {}
    strides = op.outs[0].strided(len(op.loops))[1]
    for loop in sorted({threshold.loop for threshold in thresholds}):
        unit = LINE_BYTES // dtype_of(op.outs[0].buffer).itemsize if strides[loop] == 1 else 1
        first, last = (
            max((t.width for t in thresholds if t[:2] == (loop, is_near_end)), default=0)
            for is_near_end in (False, True)
        )
        first, last, extent = first + -first % unit, last + -last % unit, op.loops[loop]
        if ITERATIONS_PER_EDGE * (first + last) > ranges_at(op).typical(extent):
            return {}
        margins[loop] = minimum(first, extent), minimum(last, extent - minimum(first, extent))
    return margins


def _decide(op: MapOp, test: Operation, thresholds: list[_Threshold]) -> None:
    """In the interior an index is below the thresholds near the end, and below no others."""
    is_below = [threshold.is_near_end for threshold in thresholds]
    if not isinstance(test, LoadOp):
        value = test.operands[1 if is_below[0] else 2]
    elif is_below != [False, True]:
        value = test.inputs[2]
    else:
        (buffer, at), index = _column(op, test), test.inputs[1].owner
        assert isinstance(index, IndexOp)
        access = Access(buffer, tuple(index.index.data if entry is None else entry for entry in at))
        value = op.body.block.insert_arg(test.result.type, len(op.ins))
        _set_inputs(op, [*op.ins, access])
    Rewriter.replace_op(test, (), [value])


def _set_inputs(op: MapOp, ins: list[Access]) -> None:
    set_accesses(op, [*ins, *op.outs])
    op.input_count = NumberAttr(len(ins))


def _drop_unused(op: MapOp) -> None:
    block = op.body.block
    for nested in reversed(list(block.ops)):
        if is_trivially_dead(nested):
            block.erase_op(nested)
    _set_inputs(op, [x for x, argument in zip(op.ins, block.args) if argument.first_use])
    for argument in [argument for argument in block.args if argument.first_use is None]:
        block.erase_arg(argument)


def _peel(op: MapOp) -> None:
    tests = dict(_tests(op))
    is_large = ranges_at(op).typical(product(op.loops)) >= LEAST_ITERATIONS
    if not is_large or not any(isinstance(test, LoadOp) for test in tests):
        return
    if margins := _margins(op, [x for thresholds in tests.values() for x in thresholds]):
        peel_edges(op, margins)
        for test, thresholds in tests.items():
            _decide(op, test, thresholds)
        _drop_unused(op)


@dataclass(frozen=True)
class PeelEdgesPass(ModulePass):
    """Cuts a kernel that joins shifted arrays, as for `np.roll`, into an interior and thin edges.

    The interior reads plain accesses in the place of each `kernel.load`. The edges keep the body.
    That is more to compile, so the pass takes only kernels in loops.
    """

    name = "kernel-peel-edges"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in list(with_nested(*entry_functions(op))):
            if isinstance(kernel, MapOp) and kernel.parent and is_in_loop(kernel.parent):
                _peel(kernel)
