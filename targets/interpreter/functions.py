"""Runs a function of any level above task functions, on whole arrays."""

from collections.abc import Sequence

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation
from xdsl.passes import PassPipeline

from ...dialects.dist import ops as dist
from ...dialects.kernel.functions import KernelFuncOp
from ...dialects.kernel.ops import MapOp
from ...dialects.support.abi import Signature, TensorSpec
from ...dialects.support.building import refuse
from ...dialects.support.entry_points import tensor_spec
from ...dialects.support.extents import evaluate_all, symbols_of
from ...dialects.support.mesh import SINGLE, Mesh
from ...dialects.support.shaped import shaped, tensor_type
from ...dialects.support.symbols import find_symbol
from ...dialects.trace.gradients import GRADIENT_OPS
from ...dialects.verify import function_mesh, is_per_rank
from ...lowering.grad.differentiate import DifferentiatePass
from ...lowering.trace.inline import InlinePass
from ...lowering.trace.scalars import LegalizeScalarsPass, boxed_type
from ..shards import Array, Gather, among, assemble, held_by, split
from .kernels import Sizes
from .ranks import Ranks, Values, callee_of, has_meaning


def _reached_ops(root: Operation) -> list[Operation]:
    """The op, those inside it, and those of every function that they call."""
    ops, callees = [root], set[Operation]()
    for op in ops:
        if (callee := callee_of(op)) is not None and callee not in callees:
            callees.add(callee)
            ops.append(callee)
        if not isinstance(op, MapOp):
            ops += (x for region in op.regions for block in region.blocks for x in block.ops)
    return ops


def _is_known(op: Operation) -> bool:
    if isinstance(op, func.FuncOp | KernelFuncOp):
        return len(op.body.blocks) == 1
    return has_meaning(op) or isinstance(op, GRADIENT_OPS)


def can_run(op: Operation) -> bool:
    """Of an op, or of a function."""
    return all(map(_is_known, _reached_ops(op)))


def can_interpret(function: Operation) -> bool:
    return isinstance(function, func.FuncOp) and can_run(function)


def run_op(op: Operation, arrays: Sequence[Array], sizes: Sizes) -> list[Array]:
    """One op of a function in global view."""
    with np.errstate(all="ignore"):
        results = Ranks(SINGLE, sizes).run_op(op, [[array] for array in arrays])
    return [result for (result,) in results]


def run_on_shards(function: Operation, shards: Values, mesh: Mesh, sizes: Sizes) -> Values:
    with np.errstate(all="ignore"):
        return Ranks(mesh, sizes).call(function, shards)


def signature_of(function: func.FuncOp) -> Signature:
    """In global view the function runs once, on whole tensors; otherwise once for each rank."""
    found, per_rank = function_mesh(function), is_per_rank(function)
    mesh = found[1] if found is not None and per_rank else SINGLE
    types = dist.global_signature(function) or function.function_type

    def specs(listed: Sequence[Attribute]) -> tuple[TensorSpec, ...]:
        whole = [t if per_rank else tensor_type(*shaped(t)) for t in map(boxed_type, listed)]
        return tuple(tensor_spec(type_, function, mesh) for type_ in whole)

    inputs, outputs = specs(types.inputs.data), specs(types.outputs.data)
    names = symbols_of(*(extent for spec in (*inputs, *outputs) for extent in spec.shape))
    return Signature(function.sym_name.data, mesh, inputs, outputs, tuple(sorted(names)))


def interpret(
    module: ModuleOp,
    inputs: Sequence[Array],
    sizes: Sizes | None = None,
    name: str = "main",
    gather: Gather = assemble,
) -> list[Array]:
    """Run a function on whole arrays, and give its results as whole arrays."""
    if any(isinstance(op, GRADIENT_OPS) for op in module.walk()):
        passes = (InlinePass(), LegalizeScalarsPass(), DifferentiatePass())
        PassPipeline(passes).apply(Context(), module := module.clone())
    function = find_symbol(module, name)
    if not isinstance(function, func.FuncOp) or not _is_known(function):
        raise refuse(function or module, f"@{name} is not a function that the interpreter runs")
    for op in _reached_ops(function):
        if not _is_known(op):
            raise refuse(op, f"the interpreter cannot run {op.name}")
    signature = signature_of(function)
    mesh, sizes = signature.mesh, signature.bind([array.shape for array in inputs], sizes or {})
    shards = [
        among(split(array, spec.placement, spec.mesh), spec.mesh, mesh)
        for array, spec in zip(inputs, signature.inputs)
    ]
    # A function on buffers needs them dense, and may write to some.
    copies = [[np.array(shard, order="C") for shard in listed] for listed in shards]
    results = run_on_shards(function, copies, mesh, sizes)
    return [
        gather(
            held_by(result, spec.mesh, mesh),
            evaluate_all(spec.shape, sizes),
            spec.placement,
            spec.mesh,
        )
        for result, spec in zip(results, signature.outputs)
    ]
