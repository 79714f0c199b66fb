"""The patterns for checks, elements, calls and counted loops."""

import math
import sys

from xdsl.dialects import arith, builtin, llvm, memref, scf, vector
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ...dialects.loop import ops as loop
from ...dialects.simd.builder import bit_width
from ...dialects.simd.ops import is_float, lanes_of
from ..llvm.arithmetic import SCALAR_PATTERNS
from ..llvm.builder import POINTER, STATUS, WORD
from ..llvm.calls import FUNCTION_PATTERNS
from ..llvm.converter import Lowered, Pattern, Patterns, Values, result_type
from ..llvm.marks import LOOP_HINTS
from ..llvm.memory import MEMORY_PATTERNS
from ..llvm.total import TOTAL_PATTERNS
from ..loop.forms import predicate_of
from ..loop.structure import constant_of, maker_of
from .converter import LoopConverter, record_type
from .hints import loop_hints

LOOP_PATTERNS = Patterns(FUNCTION_PATTERNS)
del LOOP_PATTERNS[memref.AllocaOp]

_NO_SIGNED_WRAP = builtin.IntegerAttr(1, builtin.i32)
_GREATEST: dict[Attribute, float] = {
    builtin.f32: (2 - 2**-23) * 2**127,
    builtin.f64: sys.float_info.max,
}
_BESIDE_INFINITY = {"oeq": "ogt", "one": "ole", "olt": "ole", "ueq": "ugt", "une": "ule"}
"""For a comparison with infinity, the same as one with the greatest finite number."""


@LOOP_PATTERNS.add_family(TOTAL_PATTERNS)
def lower_total(total: Pattern, op: Operation, operands: Values, build: LoopConverter) -> Lowered:
    """Where a check has seen to the operands, LLVM removes what makes the op total."""
    pattern = total if lanes_of(result_type(op)) is None else SCALAR_PATTERNS.get(type(op))
    return None if pattern is None else pattern(op, operands, build)


@LOOP_PATTERNS.add
def lower_cmpf(op: arith.CmpfOp, operands: Values, build: LoopConverter) -> Lowered:
    """LLVM would test for infinity in integer registers, and spill the float on the way."""
    bound, type_ = maker_of(op.rhs, "arith.constant"), op.rhs.type
    number = None if bound is None else bound.properties["value"]
    is_infinite = isinstance(number, builtin.FloatAttr) and number.value.data == math.inf
    if not is_infinite or type_ not in _GREATEST or predicate_of(op) not in _BESIDE_INFINITY:
        return SCALAR_PATTERNS[type(op)](op, operands, build)
    greatest = build.number(_GREATEST[type_], type_)
    return build.insert(llvm.FCmpOp(operands[0], greatest, _BESIDE_INFINITY[predicate_of(op)])).res


def _step(counter: SSAValue, step: SSAValue, build: LoopConverter) -> SSAValue:
    return build.value(llvm.AddOp, (counter, step), counter.type, overflowFlags=_NO_SIGNED_WRAP)


@LOOP_PATTERNS.add
def lower_for(op: scf.ForOp, operands: Values, build: LoopConverter) -> Lowered:
    """The test is at the bottom, and no step is taken that could wrap around."""
    low, high, step, *initial = operands
    types = [value.type for value in initial]
    body, after = Block(arg_types=[low.type, *types]), Block(arg_types=types)
    is_unit = constant_of(op.step) == 1
    last = high if is_unit else build.overloaded("ssub.sat", high, step)
    has_trips = build.compare("slt", low, high)
    build.branch(has_trips, body, after, (low, *initial), initial)
    build.enter(body)
    updated = build.convert_block(op.body.block, body.args)
    following = _step(body.args[0], step, build)
    goes_on = build.compare("slt", following if is_unit else body.args[0], last)
    latch = build.branch(goes_on, body, after, (following, *updated), updated)
    if (hints := loop_hints(op)) is not None:
        latch.attributes[LOOP_HINTS] = hints
    build.enter(after)
    return after.args


@LOOP_PATTERNS.add
def lower_state(op: loop.StateOp | loop.ViewOp, operands: Values, build: LoopConverter) -> Lowered:
    """Their users look at their operands."""
    return build.null


@LOOP_PATTERNS.add
def lower_leave(op: loop.LeaveOp, operands: Values, build: LoopConverter) -> Lowered:
    build.jump(build.exit_for(op.state), [build.number(op.reason.data)])
    build.enter(Block())
    return ()


@LOOP_PATTERNS.add
def lower_check(op: loop.CheckOp, operands: Values, build: LoopConverter) -> Lowered:
    build.require(operands[1], op.state, op.reason.data)
    return ()


@LOOP_PATTERNS.add
def lower_exact(op: loop.ExactOp, operands: Values, build: LoopConverter) -> Lowered:
    name = f"s{op.operation.data}.with.overflow.i64"
    (pair,) = build.intrinsic(name, operands[1:], record_type(WORD, builtin.i1)).results
    fits = build.binary(llvm.XOrOp, build.field(pair, 1, builtin.i1), build.number(1, builtin.i1))
    build.require(fits, op.state, op.reason.data)
    return build.field(pair, 0, WORD)


@LOOP_PATTERNS.add
def lower_assume(op: loop.AssumeOp, operands: Values, build: LoopConverter) -> Lowered:
    for predicate, bound in zip(("sge", "sle"), op.bounds.data):
        build.intrinsic("assume", [build.compare(predicate, operands[0], build.number(bound))])
    return ()


@LOOP_PATTERNS.add
def lower_same(op: loop.SameOp, operands: Values, build: LoopConverter) -> Lowered:
    return build.compare("eq", *map(build.integer_of, operands))


def _element(view: loop.ViewOp, subscripts: Values, build: LoopConverter) -> SSAValue:
    """The address of an element that exists, so that nothing on the way to it overflows."""
    offset = None if constant_of(view.offset) == 0 else build.values[view.offset]
    for subscript, stride in zip(subscripts, view.strides):
        if constant_of(stride) != 1:
            factors = (subscript, build.values[stride])
            subscript = build.value(llvm.MulOp, factors, WORD, overflowFlags=_NO_SIGNED_WRAP)
        offset = subscript if offset is None else _step(offset, subscript, build)
    memory, element = build.values[view.memory], view.result.type.element
    return build.address(memory, offset or 0, element, is_inbounds=True)


@LOOP_PATTERNS.add
def lower_load(op: loop.LoadOp, operands: Values, build: LoopConverter) -> Lowered:
    view, type_ = op.view, op.result.type
    value = build.load(_element(view, operands[1:], build), type_, bit_width(type_) // 8)
    build.classify_last(view.memory)
    return value


@LOOP_PATTERNS.add
def lower_store(op: loop.StoreOp, operands: Values, build: LoopConverter) -> Lowered:
    view, value = op.view, operands[-1]
    build.store(_element(view, operands[1:-1], build), value, bit_width(value.type) // 8)
    build.classify_last(view.memory)
    return ()


@LOOP_PATTERNS.add_family(
    {memref.LoadOp: 0, memref.StoreOp: 1, vector.LoadOp: 0, vector.StoreOp: 1}
)
def lower_access(position: int, op: Operation, operands: Values, build: LoopConverter) -> Lowered:
    lowered = MEMORY_PATTERNS[type(op)](op, operands, build)
    build.classify_last(op.operands[position])
    return lowered


@LOOP_PATTERNS.add
def lower_matmul(op: loop.MatmulOp, operands: Values, build: LoopConverter) -> Lowered:
    """Calls BLAS, through `runtime/native/blas.ll`."""
    views = [loop.view_of(value) for value in op.inputs[:3]]
    matrices: list[SSAValue] = []
    for view in views:
        matrices += (_element(view, (), build), *(build.values[x] for x in view.strides))
    size = build.number(bit_width(views[0].result.type.element) // 8)
    arguments = (build.context, size, *operands[3:], *matrices)
    (status,) = build.call("mw_cblas_shared", *arguments, result=STATUS).results
    is_whole = build.compare("eq", status, build.number(0, STATUS))
    build.store(build.budget, build.select(is_whole, build.load(build.budget), build.number(0)))
    return ()


def _c_argument(value: SSAValue, build: LoopConverter) -> SSAValue:
    """C passes narrow integers as 32 bits. Those that NumPy's generators take are unsigned."""
    is_narrow = not is_float(value.type) and bit_width(value.type) < 32
    return build.cast("zext", value, STATUS) if is_narrow else value


@LOOP_PATTERNS.add
def lower_draw(op: loop.DrawOp, operands: Values, build: LoopConverter) -> Lowered:
    function = build.cast("inttoptr", operands[0], POINTER)
    arguments = [_c_argument(value, build) for value in operands[1:]]
    return build.call_at(function, *arguments, result=op.result.type)


@LOOP_PATTERNS.add
def lower_external(op: loop.ExternalOp, operands: Values, build: LoopConverter) -> Lowered:
    return build.compute(op.function.data, operands, op.result.type)
