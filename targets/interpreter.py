"""Runs `trace`, `dist` and `coll` IR in NumPy."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, InterpreterFunctions, PythonValues, impl, register_impls
from xdsl.interpreters.func import FuncFunctions
from xdsl.ir import Attribute, Data, Operation
from xdsl.traits import SymbolTable

from ..dialects import coll, dist, trace
from ..dialects.abi import Signature, TensorSpec
from ..dialects.building import location_of, refuse
from ..dialects.dtypes import REDUCTIONS
from ..dialects.entry_points import tensor_spec
from ..dialects.errors import fault
from ..dialects.extents import evaluate, evaluate_all, symbols_of
from ..dialects.mesh import SINGLE, Box, Mesh, coordinate_values, group_members
from ..dialects.shaped import BufferType, dtype_of, shape_of, shaped, tensor_type
from ..dialects.syntax import ExtentAttr, ExtentsAttr
from ..dialects.trace import PRIMITIVE_OPS
from ..dialects.trace_composites import COMPOSITE_OPS
from ..dialects.verify import function_mesh
from .numpy_ops import MEANINGS
from .shards import Array, assemble, split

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


_OPS = [*PRIMITIVE_OPS, *COMPOSITE_OPS, *coll.Coll.operations, dist.AnnotateOp, dist.RedistributeOp]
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
