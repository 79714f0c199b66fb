"""Cuts a function and its gradient into a forward and a backward function."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.dist import ops as dist
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import is_scalar_op, used_values
from ...dialects.support.dtypes import is_inexact
from ...dialects.support.shaped import dtype_of, shaped, tensor_type
from ...dialects.support.sizes import SIZES_SEEN
from ...dialects.support.symbols import find_symbol
from ...dialects.trace import ops as trace
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.gradients import MarkerOp
from ...dialects.trace.scalars import ItemOp
from ..rewriting import tensor_functions
from ..trace.scalars import LegalizeScalarsPass
from .differentiate import erase_markers, expand_pullbacks
from .sweep import Sweep, Twins

_FREE = (
    trace.ConstantOp
    | trace.IotaOp
    | trace.BroadcastOp
    | trace.ReshapeOp
    | trace.TransposeOp
    | dist.AnnotateOp
    | MarkerOp
    | ItemOp
)
"""The ops that cost nothing to repeat."""


def _is_free(op: Operation) -> bool:
    return isinstance(op, _FREE) or is_scalar_op(op)


def _needed(results: list[SSAValue], saved: set[Operation]) -> set[SSAValue]:
    """The values that the results are computed from, as far back as those of the saved ops."""
    needed, waiting = set(results), list(results)
    for value in waiting:
        if isinstance(value.owner, Operation) and value.owner not in saved:
            used = used_values(value.owner)
            waiting += (x for x in used if x not in needed)
            needed.update(used)
    return needed


def _function(name: str, block: Block, like: func.FuncOp) -> func.FuncOp:
    assert block.last_op is not None
    function = func.FuncOp(name, (block.arg_types, block.last_op.operand_types), Region(block))
    function.location = like.location
    function.attributes |= {k: v for k, v in like.attributes.items() if k == SIZES_SEEN}
    return function


def _split(function: func.FuncOp, twins: Twins, recompute: bool) -> list[func.FuncOp]:
    block, joint = function.body.block, Block()
    *ops, returned = block.ops
    build = TraceBuilder(joint, returned.location)
    pairs = [
        (value, joint.insert_arg(tensor_type(*shaped(value)), len(joint.args)))
        for value in returned.operands
        if is_inexact(dtype_of(value))
    ]
    if not (variables := [x for x in block.args if is_inexact(dtype_of(x))]) or not pairs:
        raise refuse(function, "a gradient needs an argument and a result that are not integers")
    function.body.add_block(joint)  # The rules find meshes through the module.
    gradients = Sweep(build, twins).gradients(ops, pairs, variables)
    gradients = [dist.placed_like(build, g, x.type) for g, x in zip(gradients, variables)]
    function.body.detach_block(joint)

    saved = set() if recompute else {op for op in ops if not _is_free(op)}
    needed = _needed(gradients, saved)
    computed = (value for op in ops if op in saved for value in op.results)
    residuals = [value for value in (*block.args, *computed) if value in needed]
    inputs = [*residuals, *joint.args]
    backward = Block(arg_types=[value.type for value in inputs])
    values = dict[SSAValue, SSAValue](zip(inputs, backward.args))
    for old, new in values.items():
        new.name_hint = old.name_hint or ("cotangent" if old in joint.args else "residual")
    repeated = (op for op in (*ops, *joint.ops) if op not in saved)
    backward.add_ops(op.clone(values) for op in repeated if not needed.isdisjoint(op.results))
    TraceBuilder(backward, returned.location).create(func.ReturnOp, [values[g] for g in gradients])
    joint.erase(safe_erase=False)

    forward = Block(arg_types=block.arg_types)
    values = dict[SSAValue, SSAValue](zip(block.args, forward.args))
    for old, new in values.items():
        new.name_hint = old.name_hint
    forward.add_ops(op.clone(values) for op in ops)
    results = [values[value] for value in (*returned.operands, *residuals)]
    TraceBuilder(forward, returned.location).create(func.ReturnOp, results)
    return [
        _function(twins.names.fresh(f"{function.sym_name.data}.{name}"), body, function)
        for name, body in (("forward", forward), ("backward", backward))
    ]


@dataclass(frozen=True)
class VjpPass(ModulePass):
    """Replaces a function by a forward and a backward function, which residuals join.

    `@main` becomes `@main.forward`, which gives the results and then the residuals, and
    `@main.backward`, which takes the residuals and then a cotangent for each result, and gives a
    gradient for each argument. Integers and booleans have neither. The function must be on tensors,
    and not yet partitioned.

    `function` names the function to replace, by default `main`. With `recompute=true` the only
    residuals are arguments, and the backward function computes the rest again. It always runs a
    loop again, to fill the stacks that the way back through it needs.
    """

    name = "trace-vjp"
    function: str = "main"
    recompute: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        found = find_symbol(op, self.function)
        if not isinstance(found, func.FuncOp) or found not in tensor_functions(op):
            raise refuse(op, f"there is no function @{self.function} on tensors")
        if dist.global_signature(found) is not None:
            raise refuse(found, f"@{self.function} is partitioned; run {self.name} before that")
        expand_pullbacks(op, twins := Twins(op))
        halves = _split(found, twins, self.recompute)
        Rewriter.insert_op(halves, InsertPoint.before(found))
        Rewriter.erase_op(found)
        LegalizeScalarsPass().apply(ctx, op)  # A loop's scalar result may be a residual.
        erase_markers(op)
