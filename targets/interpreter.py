"""Runs `trace`, `dist` and `coll` IR in NumPy. It shares no code with the kernels it checks."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls
from xdsl.interpreters.func import FuncFunctions
from xdsl.ir import Attribute, Operation
from xdsl.traits import SymbolTable

from ..dialects import coll, dist, trace
from ..dialects.abi import Signature, TensorSpec
from ..dialects.building import location_of, refuse
from ..dialects.dtypes import REDUCTIONS, neutral
from ..dialects.entry_points import tensor_spec
from ..dialects.errors import fault
from ..dialects.extents import evaluate, evaluate_all, symbols_of
from ..dialects.mesh import SINGLE, Box, Mesh, coordinate_values, group_members
from ..dialects.shaped import BufferType, dtype_of, shape_of, shaped, tensor_type
from ..dialects.verify import function_mesh
from .shards import Array, assemble, split

Values = Mapping[str, int]


def _take(op: trace.TakeOp, table: Array, indices: Array, values: Values) -> Array:
    axis, (first, count) = op.axis.data, evaluate_all(op.window(), values)
    if ((indices < -count) | (indices >= count)).any():
        raise fault(IndexError, f"an index is out of bounds for axis {axis}", location_of(op))
    held = table.shape[axis]
    rows = np.where(indices < 0, indices + count, indices) - first
    absent = np.full(
        (*table.shape[:axis], 1, *table.shape[axis + 1 :]), neutral("sum", table.dtype)
    )
    rows = np.where((rows >= 0) & (rows < held), rows, held)
    return np.take(np.concatenate([table, absent], axis), rows, axis)


def _slice(op: trace.SliceOp, x: Array, values: Values) -> Array:
    for axis, (start, step, count, _) in enumerate(op.dimensions()):
        x = np.take(x, evaluate(start, values) + step * np.arange(evaluate(count, values)), axis)
    return x


def _evaluate(op: trace.TraceOp, args: Sequence[Array], values: Values) -> Any:
    shape, dtype = evaluate_all(shape_of(op.result), values), dtype_of(op.result)
    match op:
        case trace.FunctionOp():
            return getattr(np, op.FUNCTION.name)(*args)
        case trace.ConstantOp():
            return np.broadcast_to(op.array(), shape)
        case trace.IotaOp():
            return evaluate(op.start.data, values) + (np.arange(*shape) if shape else np.int64(0))
        case trace.CastOp():
            return args[0].astype(dtype)
        case trace.WhereOp():
            return np.where(*args)
        case trace.BroadcastOp():
            return np.broadcast_to(args[0], shape)
        case trace.ReshapeOp():
            return args[0].reshape(shape)
        case trace.TransposeOp():
            return args[0].transpose(op.permutation.data)
        case trace.SliceOp():
            return _slice(op, args[0], values)
        case trace.ConcatenateOp():
            return np.concatenate(args, op.axis.data)
        case trace.TakeOp():
            return _take(op, args[0], args[1], values)
        case trace.ReduceOp():
            name = op.reduction.data
            initial = dtype.type(0) if name == "sum" else neutral(name, dtype)
            return REDUCTIONS[name].reduce(args[0], op.axes.data, dtype, initial=initial)
        case trace.MatmulOp():
            return np.einsum(
                op.spelled_out(), *args, optimize=dtype.kind == "f" and args[0].size > 256
            )
        case trace.MeanOp():
            return args[0].mean(op.axes.data)
        case trace.VarOp():
            return args[0].var(op.axes.data, ddof=0 if op.ddof is None else op.ddof.data)
        case trace.SoftmaxOp():
            weights = np.exp(args[0] - args[0].max(op.axes.data, keepdims=True, initial=-np.inf))
            return weights / weights.sum(op.axes.data, keepdims=True)
        case trace.ArgReduceOp():
            return getattr(np, f"arg{op.reduction.data}")(args[0], op.axes.data[0])
        case _:
            raise refuse(op, f"the interpreter has no meaning for {op.name}")


def _slices(box: Box, values: Values) -> tuple[slice, ...]:
    return Box(evaluate_all(box.starts, values), evaluate_all(box.shape, values)).slices()


def _receive(
    op: coll.CollectiveOp, operands: list[Array], mesh: Mesh, rank: tuple[int, ...], values: Values
) -> Array:
    """What one rank gets from the operands of its group."""
    if isinstance(op, coll.ExchangeOp):
        source, target = op.source.data, op.target.data
        whole = np.empty(evaluate_all(source.tensor.tensor.shape, values), operands[0].dtype)
        origin = tuple(-offset for offset in source.offsets)

        def within_source(box: Box) -> tuple[slice, ...]:
            return _slices(Box(tuple(a + b for a, b in zip(box.starts, origin)), box.shape), values)

        for member, operand in zip(group_members(mesh, op.group_axes(), rank), operands):
            whole[within_source(source.box(mesh, member))] = operand
        return whole[within_source(target.box(mesh, rank))]
    if (reduction := op.reduction_name()) is not None:
        whole = reduce(REDUCTIONS[reduction], operands)
    elif (root := op.optional("root")) is not None:
        whole = operands[root]
    else:
        whole = np.concatenate(operands, op.optional("join"))
    if (dim := op.optional("split")) is None:
        return whole
    return whole[Box.whole(whole.shape).cut(dim, op.group_axes(), mesh, rank).slices()]


class _Ranks(InterpreterFunctions):
    """Every value is a list with one array per rank, and the ranks move in step."""

    def __init__(self, mesh: Mesh, sizes: Values) -> None:
        self.mesh = mesh
        self.ranks = {rank: {**sizes, **coordinate_values(rank)} for rank in mesh.coordinates()}

    def run(self, _: Interpreter, op: Operation, operands: PythonValues) -> PythonValues:
        if isinstance(op, dist.PlacingOp):
            return operands
        results: list[Array] = []
        held = dict(zip(self.ranks, operands[0])) if operands else {}
        for number, (rank, values) in enumerate(self.ranks.items()):
            if isinstance(op, coll.CollectiveOp):
                members = group_members(self.mesh, op.group_axes(), rank)
                group = [held[evaluate_all(member, {})] for member in members]
                result = _receive(op, group, self.mesh, rank, values)
            else:
                assert isinstance(op, trace.TraceOp)
                for slack, message in op.requirements():
                    if evaluate(slack, values) < 0:
                        raise fault(ValueError, message, location_of(op))
                result = _evaluate(op, [operand[number] for operand in operands], values)
            results.append(np.asarray(result))
        return (results,)


_OPS = [*trace.Trace.operations, *coll.Coll.operations, dist.AnnotateOp, dist.RedistributeOp]
_Functions: Callable[[Mesh, Values], InterpreterFunctions] = register_impls(
    type("NumPyFunctions", (_Ranks,), {op.name: impl(op)(_Ranks.run) for op in _OPS})
)


def can_interpret(function: Operation) -> bool:
    return (
        isinstance(function, func.FuncOp)
        and not function.is_declaration
        and all(isinstance(op, (*_OPS, func.ReturnOp)) for op in function.body.ops)
        and not any(isinstance(arg.type, BufferType) for arg in function.args)
    )


def signature_of(function: func.FuncOp) -> Signature:
    """In global view the function runs once, on whole tensors; otherwise once for each rank."""
    types = dist.global_signature(function)
    ops, found = list(function.body.ops), function_mesh(function)
    per_rank = types is not None or any(isinstance(op, coll.CollectiveOp) for op in ops)
    mesh = found[1] if found is not None and per_rank else SINGLE
    types = function.function_type if types is None else types

    def specs(listed: Sequence[Attribute]) -> tuple[TensorSpec, ...]:
        whole = [tensor_type(*shaped(t)) if not per_rank else t for t in listed]
        return tuple(tensor_spec(type_, mesh) for type_ in whole)

    inputs, outputs = specs(types.inputs.data), specs(types.outputs.data)
    names = symbols_of(*(extent for spec in (*inputs, *outputs) for extent in spec.shape))
    return Signature(function.sym_name.data, mesh, inputs, outputs, tuple(sorted(names)))


def interpret(
    module: ModuleOp, inputs: Sequence[Array], sizes: Values | None = None, name: str = "main"
) -> list[Array]:
    """Run a function on whole arrays, and give its results as whole arrays."""
    function = SymbolTable.lookup_symbol(module, name)
    if not isinstance(function, func.FuncOp) or not can_interpret(function):
        raise refuse(function or module, f"@{name} is not a function of trace, dist and coll ops")
    signature = signature_of(function)
    mesh, sizes = signature.mesh, signature.bind([array.shape for array in inputs], sizes or {})
    interpreter = Interpreter(module)
    interpreter.register_implementations(FuncFunctions())
    interpreter.register_implementations(_Functions(mesh, sizes))
    shards = [split(array, spec.placement, mesh) for array, spec in zip(inputs, signature.inputs)]
    with np.errstate(all="ignore"):
        results = interpreter.call_op(function, tuple(shards))
    return [
        assemble(result, evaluate_all(spec.shape, sizes), spec.placement, mesh)
        for result, spec in zip(results, signature.outputs)
    ]
