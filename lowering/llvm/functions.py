"""Converts the functions on scalars, vectors and memrefs: task functions, and those they call."""

from xdsl.dialects import builtin, func, llvm
from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.kernel.apply import InvokeOp
from ...dialects.kernel.ops import exception_name
from ...dialects.kernel.tasks import FailOp, GemmOp
from ...dialects.support.abi import FROM_CORE, FROM_NUMBA
from ...dialects.support.building import find_function, refuse
from ...dialects.support.cores import FROM_NUMBA_MARK, SOURCE
from .arithmetic import SCALAR_PATTERNS, VECTOR_PATTERNS
from .builder import WORD, Declarations, FunctionBuilder, stem_for
from .control_flow import CONTROL_FLOW_PATTERNS
from .converter import Converter, Lowered, Patterns, Values, constant_of, convert_type
from .memory import MEMORY_PATTERNS

_CALL_PATTERNS = Patterns()


def callee_symbol(function: func.FuncOp) -> str:
    """Of a function that is called and not launched. Only an external one keeps its name."""
    is_external = function.is_declaration and SOURCE not in function.attributes
    return function.sym_name.data if is_external else f"{stem_for(function.sym_name.data)}.core"


def declare_core(core: func.FuncOp, declarations: Declarations) -> None:
    """For a core function whose body is LLVM IR, which is linked in later."""
    type_ = llvm.LLVMFunctionType([convert_type(t) for t in core.function_type.inputs], WORD)
    declared = llvm.FuncOp(callee_symbol(core), type_, llvm.LinkageAttr("external"))
    declared.location, declared.attributes[SOURCE] = core.location, core.attributes[SOURCE]
    declarations.add(declared)


@_CALL_PATTERNS.add
def lower_call(op: func.CallOp, operands: Values, build: Converter) -> Lowered:
    result = next(map(convert_type, op.result_types), None)
    name = callee_symbol(find_function(op, op.callee))
    return build.call(name, build.context, *operands, result=result).results


@_CALL_PATTERNS.add
def lower_fail(op: FailOp, operands: Values, build: Converter) -> Lowered:
    return build.fail(build.status(op, op.message.data, exception_name(op.exception)))


@_CALL_PATTERNS.add
def lower_invoke(op: InvokeOp, operands: Values, build: Converter) -> Lowered:
    """Calls a core function, and ends the task if that returns anything but zero."""
    core, given = find_function(op, op.callee), iter(operands)
    arguments: list[SSAValue] = [] if core.is_declaration else [build.context]
    for type_ in core.function_type.inputs:
        arguments.append(next(given))
        if isinstance(type_, builtin.MemRefType):
            arguments[-1] = build.address(arguments[-1], next(given), type_.element_type)
    (code,) = build.call(callee_symbol(core), *arguments, result=WORD).results
    kind = FROM_NUMBA if FROM_NUMBA_MARK in core.attributes else FROM_CORE
    status = build.status(op, f"the core {op.callee} failed", kind)
    with build.when(build.compare("eq", code, build.number(0)), holds=False):
        build.fail(status, code)
        build.leave()
    return ()


@_CALL_PATTERNS.add
def lower_gemm(op: GemmOp, operands: Values, build: Converter) -> Lowered:
    """Calls BLAS, through `runtime/native/blas.ll`."""
    element = get_element_type_or_self(op.inputs[0].type)
    matrices: list[SSAValue] = []
    for first in (0, 3, 6):
        memory, offset, leading = operands[first : first + 3]
        matrices += (build.address(memory, offset, element), leading)
    # Only a constant 1 counts, so that the routine does not depend on how threads share rows.
    rows, columns = map(constant_of, op.inputs[9:11])
    vector = 1 if rows == 1 else 2 if columns == 1 else 0
    flip_a, flip_b = map(bool, op.transposed.data)
    forms = (build.number(vector), build.number(flip_a + 2 * flip_b))
    name = "mw_cblas_sgemm" if element == builtin.f32 else "mw_cblas_dgemm"
    return build.call(name, *forms, *operands[9:], *matrices).results


class _TaskConverter(Converter):
    patterns = (
        SCALAR_PATTERNS | VECTOR_PATTERNS | MEMORY_PATTERNS | CONTROL_FLOW_PATTERNS | _CALL_PATTERNS
    )


def convert_function(
    function: func.FuncOp, declarations: Declarations, name: str
) -> FunctionBuilder:
    """Add an `llvm.func` that takes the context and then the function's own arguments."""
    inputs, outputs = function.function_type.inputs.data, function.function_type.outputs.data
    if len(outputs) > 1 or len(function.body.blocks) != 1:
        raise refuse(function, "a function of scalars needs one block and at most one result")
    types, output = list(map(convert_type, inputs)), next(map(convert_type, outputs), None)
    build = _TaskConverter(declarations, name, types, output, function.location)
    if function.arg_attrs is not None:
        marks = [builtin.DictionaryAttr({}), *function.arg_attrs]
        build.function.arg_attrs = builtin.ArrayAttr(marks)
    build.leave(*build.convert_block(function.body.block, build.arguments))
    return build
