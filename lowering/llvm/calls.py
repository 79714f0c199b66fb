"""Converts functions on scalars, vectors and memrefs, and the calls of them."""

from xdsl.dialects import builtin, func

from ...dialects.support.building import find_function, refuse
from ...dialects.support.cores import SOURCE
from .arithmetic import SCALAR_PATTERNS, VECTOR_PATTERNS
from .builder import Declarations, FunctionBuilder, stem_for
from .control_flow import CONTROL_FLOW_PATTERNS
from .converter import Converter, Lowered, Patterns, Values, convert_type
from .memory import MEMORY_PATTERNS

FUNCTION_PATTERNS = Patterns(
    SCALAR_PATTERNS | VECTOR_PATTERNS | MEMORY_PATTERNS | CONTROL_FLOW_PATTERNS
)


def callee_symbol(function: func.FuncOp) -> str:
    """Of a function that is called and not launched. Only an external one keeps its name."""
    is_external = function.is_declaration and SOURCE not in function.attributes
    return function.sym_name.data if is_external else f"{stem_for(function.sym_name.data)}.core"


@FUNCTION_PATTERNS.add
def lower_call(op: func.CallOp, operands: Values, build: Converter) -> Lowered:
    result = next(map(convert_type, op.result_types), None)
    name = callee_symbol(find_function(op, op.callee))
    return build.call(name, build.context, *operands, result=result).results


class FunctionConverter(Converter):
    patterns = FUNCTION_PATTERNS


def convert_function(
    function: func.FuncOp,
    declarations: Declarations,
    name: str,
    kind: type[Converter] = FunctionConverter,
) -> FunctionBuilder:
    """Add an `llvm.func` that takes the context and then the function's own arguments."""
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    if len(outputs) > 1 or len(function.body.blocks) != 1:
        raise refuse(function, "a function of scalars needs one block and at most one result")
    types, output = list(map(convert_type, inputs)), next(map(convert_type, outputs), None)
    build = kind(declarations, name, types, output, function.location)
    if function.arg_attrs is not None:
        marks = [builtin.DictionaryAttr({}), *function.arg_attrs]
        build.function.arg_attrs = builtin.ArrayAttr(marks)
    build.leave(*build.convert_block(function.body.block, build.arguments))
    return build
