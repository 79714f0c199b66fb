"""Keeps types consistent where a pass replaces a value by one with another stated placement.

Before `dist-propagate`, only some values state a placement. Ops on tensors take either kind of
type, but loops, branches and calls need exactly the types that they declare.
"""

from collections.abc import Iterator

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from ...dialects.dist.ops import AnnotateOp
from ...dialects.support.building import find_function
from ...dialects.support.control_flow import Operand, RegionOp, data_flow_edges, nested_ops
from ...dialects.support.shaped import DistTensorType
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.ops import CastOp
from ..rewriting import builder_before, called_symbols, tensor_functions


def keep_placement(build: TraceBuilder, new: SSAValue, old: SSAValue) -> SSAValue:
    """`new`, with the placement that `old` states, if it states one."""
    if isinstance(old.type, DistTensorType) and new.type != old.type:
        return build.value(AnnotateOp, (new,), old.type)
    return new


def _declared_types(function: func.FuncOp, is_called: bool) -> Iterator[tuple[Operand, Attribute]]:
    for op in list(nested_ops(function.body.block)):
        if isinstance(op, RegionOp):
            for sources, targets in data_flow_edges(op):
                yield from ((source, targets[0].type) for source in sources)
        elif isinstance(op, func.CallOp):
            types = find_function(op, op.callee).function_type.inputs
            yield from ((Operand(op, n), type_) for n, type_ in enumerate(types))
        elif is_called and isinstance(op, func.ReturnOp):
            types = function.function_type.outputs
            yield from ((Operand(op, n), type_) for n, type_ in enumerate(types))


def reconcile_types(module: ModuleOp) -> None:
    """Convert operands back to their declared types. An uncalled function's type just follows."""
    called = set(called_symbols(module))
    for function in tensor_functions(module):
        for operand, type_ in _declared_types(function, function.sym_name.data in called):
            if operand.value.type != type_:
                kind = AnnotateOp if isinstance(type_, DistTensorType) else CastOp
                build = builder_before(operand.op, TraceBuilder)
                operand.op.operands[operand.number] = build.value(kind, (operand.value,), type_)
        function.update_function_type()
