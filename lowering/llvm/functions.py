"""The patterns that only task functions need: failures, core functions and BLAS."""

from xdsl.dialects import builtin, func, llvm
from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.kernel.apply import InvokeOp
from ...dialects.kernel.ops import exception_name
from ...dialects.kernel.tasks import FailOp, GemmOp
from ...dialects.support.abi import FROM_CORE, FROM_NUMBA
from ...dialects.support.building import find_function
from ...dialects.support.cores import FROM_NUMBA_MARK, SOURCE
from .builder import WORD, Declarations
from .calls import FUNCTION_PATTERNS, callee_symbol
from .converter import Converter, Lowered, Patterns, Values, constant_of, convert_type
from .failures import status_of

_PATTERNS = Patterns(FUNCTION_PATTERNS)


def declare_core(core: func.FuncOp, declarations: Declarations) -> None:
    """For a core function whose body is LLVM IR, which is linked in later."""
    type_ = llvm.LLVMFunctionType([convert_type(t) for t in core.function_type.inputs], WORD)
    declared = llvm.FuncOp(callee_symbol(core), type_, llvm.LinkageAttr("external"))
    declared.location, declared.attributes[SOURCE] = core.location, core.attributes[SOURCE]
    declarations.add(declared)


@_PATTERNS.add
def lower_fail(op: FailOp, operands: Values, build: Converter) -> Lowered:
    return build.fail(status_of(build, op, op.message.data, exception_name(op.exception)))


@_PATTERNS.add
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
    status = status_of(build, op, f"the core {op.callee} failed", kind)
    with build.when(build.compare("eq", code, build.number(0)), holds=False):
        build.fail(status, code)
        build.leave()
    return ()


@_PATTERNS.add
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


class TaskConverter(Converter):
    patterns = _PATTERNS
