"""Runs `trace`, `dist` and `coll` IR in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    ReturnedValues,
    impl,
    impl_callable,
    impl_terminator,
    register_impls,
)
from xdsl.ir import Attribute, Data, Operation

from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp
from ...dialects.dist import ops as dist
from ...dialects.dist.calls import (
    CallLocalOp,
    CallOp,
    bindings,
    find_callee,
    is_per_shard,
    sizes_of,
)
from ...dialects.kernel.functions import KernelFuncOp
from ...dialects.kernel.ops import RequireOp
from ...dialects.registry import Coll
from ...dialects.support.abi import Signature, TensorSpec
from ...dialects.support.building import find_function, location_of, refuse
from ...dialects.support.dtypes import REDUCTIONS
from ...dialects.support.entry_points import tensor_spec
from ...dialects.support.errors import fault
from ...dialects.support.extents import evaluate, evaluate_all, symbols_of
from ...dialects.support.mesh import SINGLE, Box, Mesh, coordinate_values, group_members
from ...dialects.support.shaped import (
    BufferType,
    DistTensorType,
    Shaped,
    dtype_of,
    held_as,
    is_shaped,
    shape_of,
    shaped,
    tensor_type,
)
from ...dialects.support.symbols import find_symbol
from ...dialects.support.syntax import ExtentAttr, ExtentsAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.composites import COMPOSITE_OPS
from ...dialects.trace.gradients import GRADIENT_OPS
from ...dialects.trace.meanings import MEANINGS
from ...dialects.trace.ops import PRIMITIVE_OPS
from ...dialects.verify import function_mesh, is_per_rank
from ...lowering.grad.differentiate import DifferentiatePass
from ..shards import Array, Gather, among, assemble, held_by, split
from .exchanges import evaluated_box, exchanged
from .kernels import can_run_kernels, require, run_kernels

Values = Mapping[str, int]


def _setting(attribute: Attribute, op: trace.TraceOp, values: Values) -> Any:
    if isinstance(op, trace.ConstantOp):
        return op.array()
    if isinstance(attribute, ExtentsAttr):
        return evaluate_all(attribute.data, values)
    assert isinstance(attribute, Data)
    return evaluate(attribute.data, values) if isinstance(attribute, ExtentAttr) else attribute.data


def _evaluate(op: trace.TraceOp, args: Sequence[Array], values: Values) -> Any:
    shape, dtype = evaluate_all(shape_of(op.result), values), dtype_of(op.result)
    settings = {name: _setting(stated, op, values) for name, stated in op.properties.items()}
    try:
        return MEANINGS[op.name.removeprefix("trace.")](shape, dtype, *args, **settings)
    except (IndexError, ValueError) as error:
        raise fault(type(error), str(error), location_of(op)) from None


def _receive(op: coll.GroupOp, operands: list[Array], mesh: Mesh, rank: tuple[int, ...]) -> Array:
    """What one rank gets from the operands of its group."""
    if (reduction := op.reduction_name()) is not None:
        whole = reduce(REDUCTIONS[reduction], operands)
    elif (root := op.optional("root")) is not None:
        whole = operands[root]
    else:
        whole = np.concatenate(operands, op.optional("join"))
    if (dim := op.optional("split")) is None:
        return whole
    return whole[Box.whole(whole.shape).cut(dim, op.group_axes(), mesh, rank).slices()]


@register_impls
class _Calls(InterpreterFunctions):
    """Importing xDSL's own would load the interpreters of all its dialects."""

    @impl_terminator(func.ReturnOp)
    def give(self, _: Interpreter, op: func.ReturnOp, values: PythonValues) -> Any:
        return ReturnedValues(values), ()

    @impl_callable(func.FuncOp)
    def enter(self, interpreter: Interpreter, op: func.FuncOp, values: PythonValues) -> Any:
        return interpreter.run_ssacfg_region(op.body, values, op.sym_name.data)


class _Ranks(InterpreterFunctions):
    """Every value is a list with one array per rank, and the ranks move in step."""

    def __init__(self, mesh: Mesh, sizes: Values) -> None:
        self.mesh, self.sizes = mesh, sizes
        self.ranks = {rank: {**sizes, **coordinate_values(rank)} for rank in mesh.coordinates()}

    def run(self, _: Interpreter | None, op: Operation, operands: PythonValues) -> PythonValues:
        match op:
            case dist.ReplicaToShardOp() if not isinstance(op.result.type, DistTensorType):
                boxes = (evaluated_box(op.piece(), values) for values in self.ranks.values())
                return ([x[box.slices()] for x, box in zip(operands[0], boxes)],)
            case dist.PlacingOp() | dist.ReplicaToShardOp():
                return operands
            case coll.GroupOp():
                held, axes = dict(zip(self.ranks, operands[0])), op.group_axes()
                groups = {r: [held[m] for m in group_members(self.mesh, axes, r)] for r in held}
                return ([np.asarray(_receive(op, groups[r], self.mesh, r)) for r in held],)
            case ExchangeOp():
                return (exchanged(op, operands, self.mesh, self.sizes),)
            case coll.RunOp():
                return self._run_stage(op, operands)
            case CallLocalOp():
                return self._call_local(op, operands)
            case _:
                columns = enumerate(self.ranks.values())
                done = [_on_one_rank(op, [x[n] for x in operands], values) for n, values in columns]
                return tuple(map(list, zip(*done)))

    def _run_stage(self, op: coll.RunOp, operands: PythonValues) -> PythonValues:
        mesh = dist.find_mesh(op, op.mesh.string_value())
        positions = list(map(self.mesh.devices.index, mesh.devices))
        own = [[operand[position] for position in positions] for operand in operands]
        results = _call(find_function(op, op.callee), own, mesh, self.sizes)
        return tuple(among(shards, mesh, self.mesh) for shards in results)

    def _call_local(self, op: CallLocalOp, operands: PythonValues) -> PythonValues:
        """In global view, where each value is one whole array."""
        mesh, callee = dist.find_mesh(op, held_as(op.results[0]).mesh), find_callee(op)
        specs = [tensor_spec(value.type, op, mesh) for value in (*op.operands, *op.results)]
        shards = [split(whole, spec.placement, mesh) for (whole,), spec in zip(operands, specs)]
        if is_per_shard(callee):
            results = _call(callee, shards, mesh, self.sizes)
        else:
            given = [dist.local_shaped(x.type, op, mesh) for x in (*op.operands, *op.results)]
            ranks = enumerate(_Ranks(mesh, self.sizes).ranks.values())
            done = [_call_kernel(op, given, [x[n] for x in shards], values) for n, values in ranks]
            results = list(zip(*done))
        return tuple(
            [assemble(own, evaluate_all(spec.shape, self.sizes), spec.placement, mesh)]
            for own, spec in zip(results, specs[len(operands) :])
        )


def _call_kernel(
    op: CallOp | CallLocalOp, given: Sequence[Shaped], args: Sequence[Array], values: Values
) -> list[Array]:
    callee = find_callee(op)
    assert isinstance(callee, KernelFuncOp)
    own = {name: evaluate(n, values) for name, n in bindings(callee, given, sizes_of(op)).items()}
    return run_kernels(callee, args, {**values, **own})


def _on_one_rank(op: Operation, args: Sequence[Array], values: Values) -> list[Array]:
    if isinstance(op, CallOp):
        return _call_kernel(op, list(map(shaped, (*op.operands, *op.results))), args, values)
    assert isinstance(op, trace.TraceOp | RequireOp)
    require(op, values)
    return [np.asarray(_evaluate(op, args, values))] if isinstance(op, trace.TraceOp) else []


_OPS = [*PRIMITIVE_OPS, *COMPOSITE_OPS, *Coll.operations, *dist.PLACING_OPS]
_OPS += [CallOp, CallLocalOp, RequireOp]
_Functions: Callable[[Mesh, Values], InterpreterFunctions] = register_impls(
    type("NumPyFunctions", (_Ranks,), {op.name: impl(op)(_Ranks.run) for op in _OPS})
)


def _call(function: Operation, shards: Sequence[Any], mesh: Mesh, sizes: Values) -> PythonValues:
    return _interpreted(function, shards, _Functions(mesh, sizes))


def _interpreted(
    function: Operation, inputs: Sequence[Any], meanings: InterpreterFunctions
) -> PythonValues:
    module = function.parent_op()
    assert isinstance(module, ModuleOp)
    interpreter = Interpreter(module)
    interpreter.register_implementations(_Calls())
    interpreter.register_implementations(meanings)
    return interpreter.call_op(function, tuple(inputs))


def can_run(op: Operation) -> bool:
    if isinstance(op, CallOp | CallLocalOp):
        return can_interpret(find_callee(op))
    if isinstance(op, coll.RunOp):
        return can_interpret(find_function(op, op.callee))
    return isinstance(op, (*_OPS, *GRADIENT_OPS, func.ReturnOp))


def run_op(op: Operation, arrays: Sequence[Array], sizes: Values) -> list[Array]:
    """One op of a function in global view."""
    with np.errstate(all="ignore"):
        results = _Ranks(SINGLE, sizes).run(None, op, tuple([array] for array in arrays))
    return [result for (result,) in results]


def step_through(
    function: func.FuncOp, inputs: Sequence[Any], step: Callable[[Operation, Any], Sequence[Any]]
) -> PythonValues:
    """Run a function, with `step` in the place of every op's meaning."""

    def run(_: Any, __: Interpreter, op: Operation, operands: PythonValues) -> PythonValues:
        return tuple(step(op, operands))

    kinds = {type(op) for op in function.body.ops} - {func.ReturnOp}
    steps = type("Steps", (InterpreterFunctions,), {op.name: impl(op)(run) for op in kinds})
    return _interpreted(function, inputs, register_impls(steps)())


def can_interpret(function: Operation) -> bool:
    if isinstance(function, KernelFuncOp):
        return can_run_kernels(function)
    if not isinstance(function, func.FuncOp) or function.is_declaration:
        return False
    return all(map(can_run, function.body.ops)) and all(
        is_shaped(x.type) and not isinstance(x.type, BufferType) for x in function.args
    )


def signature_of(function: func.FuncOp) -> Signature:
    """In global view the function runs once, on whole tensors; otherwise once for each rank."""
    found, per_rank = function_mesh(function), is_per_rank(function)
    mesh = found[1] if found is not None and per_rank else SINGLE
    types = dist.global_signature(function) or function.function_type

    def specs(listed: Sequence[Attribute]) -> tuple[TensorSpec, ...]:
        whole = [tensor_type(*shaped(t)) if not per_rank else t for t in listed]
        return tuple(tensor_spec(type_, function, mesh) for type_ in whole)

    inputs, outputs = specs(types.inputs.data), specs(types.outputs.data)
    names = symbols_of(*(extent for spec in (*inputs, *outputs) for extent in spec.shape))
    return Signature(function.sym_name.data, mesh, inputs, outputs, tuple(sorted(names)))


def interpret(
    module: ModuleOp,
    inputs: Sequence[Array],
    sizes: Values | None = None,
    name: str = "main",
    gather: Gather = assemble,
) -> list[Array]:
    """Run a function on whole arrays, and give its results as whole arrays."""
    if any(isinstance(op, GRADIENT_OPS) for op in module.walk()):
        DifferentiatePass().apply(Context(), module := module.clone())
    function = find_symbol(module, name)
    if not isinstance(function, func.FuncOp) or not can_interpret(function):
        raise refuse(function or module, f"@{name} is not a function of trace, dist and coll ops")
    signature = signature_of(function)
    mesh, sizes = signature.mesh, signature.bind([array.shape for array in inputs], sizes or {})
    shards = [
        among(split(array, spec.placement, spec.mesh), spec.mesh, mesh)
        for array, spec in zip(inputs, signature.inputs)
    ]
    with np.errstate(all="ignore"):
        results = _call(function, shards, mesh, sizes)
    return [
        gather(
            held_by(own, spec.mesh, mesh),
            evaluate_all(spec.shape, sizes),
            spec.placement,
            spec.mesh,
        )
        for own, spec in zip(results, signature.outputs)
    ]
