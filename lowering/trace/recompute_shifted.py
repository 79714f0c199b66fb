"""`trace-recompute-shifted`: spares a stencil in a loop the array of a cheap function.

In `flux = 0.5 * u * u` and `flux[1:] - flux[:-1]`, each element of `flux` is read at two places. So
it does not fuse, and costs a pass over memory. `0.5 * u[1:] * u[1:]` costs two multiplications.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.support.control_flow import nested_blocks
from ...dialects.support.shaped import DistTensorType, dtype_of, shape_of, tensor_type
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ..kernel.copies import is_in_loop
from ..rewriting import builder_before, tensor_functions
from .costs import is_cheap
from .redundancy import drop_unused_ops, share_equal_ops

MOST_REPEATED_OPS = 12
"""For each element, in all shifts together. A pass through the cache takes about as long."""


class _Formula(NamedTuple):
    """Cheap ops, in their order, on one array and on tensors without dimensions."""

    array: SSAValue
    ops: tuple[Operation, ...]


def _formulas(block: Block) -> dict[SSAValue, _Formula]:
    formulas: dict[SSAValue, _Formula] = {}
    for op in filter(is_cheap, block.ops):
        parts = [formulas.get(x, _Formula(x, ())) for x in op.operands if shape_of(x)]
        ops = tuple(dict.fromkeys(earlier for part in parts for earlier in part.ops))
        is_placed = any(isinstance(x.type, DistTensorType) for x in (*op.operands, *op.results))
        if len({part.array for part in parts}) == 1 and not is_placed:
            formulas[op.results[0]] = _Formula(parts[0].array, (*ops, op))
    return formulas


def _shifts_of(value: SSAValue) -> list[Operation]:
    """The concatenations of its slices alone, as for `np.roll`, and then its other slices."""
    shifts: dict[Operation, None] = {}
    slices = dict.fromkeys(
        x.operation for x in value.uses if isinstance(x.operation, trace.SliceOp)
    )
    for piece in slices:
        for user in (use.operation for use in piece.result.uses):
            is_roll = isinstance(user, trace.ConcatenateOp)
            shifts[user if is_roll and all(x.owner in slices for x in user.operands) else piece] = (
                None
            )
    return sorted(shifts, key=lambda shift: isinstance(shift, trace.SliceOp))


def _is_worth_repeating(value: SSAValue, formula: _Formula, shifts: list[Operation]) -> bool:
    """Its array must be in memory anyway, and the value must not be."""
    users = {use.operation for use in value.uses}
    is_stored = not all(isinstance(x, trace.SliceOp | trace.ElementwiseOp) for x in users)
    owner = formula.array.owner
    is_array_stored = not isinstance(owner, trace.ElementwiseOp) or any(
        use.operation not in formula.ops for use in formula.array.uses
    )
    reads = len(shifts) + any(not isinstance(user, trace.SliceOp) for user in users)
    is_cheaper = reads > 1 and len(shifts) * len(formula.ops) <= MOST_REPEATED_OPS
    return is_cheaper and is_array_stored and not is_stored


def _like(build: TraceBuilder, op: Operation, operands: list[SSAValue]) -> SSAValue:
    """A slice or a concatenation, of operands that may have another dtype."""
    type_ = tensor_type(shape_of(op.results[0]), dtype_of(operands[0]))
    return build.value(type(op), operands, type_, **op.properties)


def _repeat(formula: _Formula, shift: Operation) -> None:
    build = builder_before(shift, TraceBuilder)
    if isinstance(shift, trace.SliceOp):
        shifted = _like(build, shift, [formula.array])
    else:
        pieces = (x.owner for x in shift.operands if isinstance(x.owner, Operation))
        shifted = _like(build, shift, [_like(build, piece, [formula.array]) for piece in pieces])
    values = {formula.array: shifted}
    for op in formula.ops:
        build.location, type_ = op.location, tensor_type(shape_of(shifted), dtype_of(op.results[0]))
        operands = [values.get(operand, operand) for operand in op.operands]
        values[op.results[0]] = build.value(type(op), operands, type_)
    Rewriter.replace_op(shift, (), [values[formula.ops[-1].results[0]]])


@dataclass(frozen=True)
class RecomputeShiftedPass(ModulePass):
    """In loops, turns slices and rolls of `f(u)` into `f` of those of `u`, if `f` is cheap.

    The results are the same bit for bit. On a mesh, only the halo of `u` is then exchanged.
    """

    name = "trace-recompute-shifted"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in tensor_functions(op):
            blocks = list(filter(is_in_loop, nested_blocks(function.body.block)))
            for block in blocks:
                for value, formula in reversed(_formulas(block).items()):
                    shifts = _shifts_of(value)
                    are_plain = not any(
                        isinstance(x.results[0].type, DistTensorType) for x in shifts
                    )
                    if shifts and are_plain and _is_worth_repeating(value, formula, shifts):
                        for shift in shifts:
                            _repeat(formula, shift)
            if blocks:
                share_equal_ops(function.body.block, {})
                drop_unused_ops(function.body.block)
