"""The patterns for ops that only compute: those of `arith`, `math`, `vector` and `simd`."""

from xdsl.dialects import arith, builtin, llvm, math, vector
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ...dialects.simd import ops as simd
from ...dialects.simd.builder import CONVERSIONS, OPS, TRANSCENDENTAL_OPS, bit_width
from ...dialects.simd.ops import is_float, lanes_of, type_suffix
from .builder import WORD, FunctionBuilder
from .converter import Converter, Lowered, Patterns, Values, result_type

_INSTRUCTIONS: dict[type[Operation], type[Operation]] = {
    **{arith.AddiOp: llvm.AddOp, arith.SubiOp: llvm.SubOp, arith.MuliOp: llvm.MulOp},
    **{arith.DivUIOp: llvm.UDivOp, arith.RemUIOp: llvm.URemOp},
    **{arith.DivSIOp: llvm.SDivOp, arith.RemSIOp: llvm.SRemOp},
    **{arith.AndIOp: llvm.AndOp, arith.OrIOp: llvm.OrOp, arith.XOrIOp: llvm.XOrOp},
    **{arith.ShLIOp: llvm.ShlOp, arith.ShRSIOp: llvm.AShrOp, arith.ShRUIOp: llvm.LShrOp},
    **{arith.AddfOp: llvm.FAddOp, arith.SubfOp: llvm.FSubOp, arith.NegfOp: llvm.FNegOp},
    **{arith.MulfOp: llvm.FMulOp, arith.DivfOp: llvm.FDivOp, arith.SelectOp: llvm.SelectOp},
}
_INTRINSICS: dict[type[Operation], str] = {
    **{arith.MaxSIOp: "smax", arith.MinSIOp: "smin", arith.MaxUIOp: "umax", arith.MinUIOp: "umin"},
    **{arith.MaximumfOp: "maximum", arith.MinimumfOp: "minimum", math.AbsFOp: "fabs"},
    **{arith.MaxnumfOp: "maximumnum", arith.MinnumfOp: "minimumnum", math.RoundOp: "round"},
    **{OPS[f"math.{n}"]: n for n in "sqrt fma copysign floor ceil trunc roundeven ctpop".split()},
}
_LIBRARY_FUNCTIONS: dict[type[Operation], str] = {
    op: op.name.partition(".")[2].removesuffix("f")
    for op in (*TRANSCENDENTAL_OPS, math.IPowIOp, *simd.FUNCTION_OPS)
}
_REDUCTIONS = {
    **{"add": "add", "mul": "mul", "maximumf": "maximum", "minimumf": "minimum"},
    **{"maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin"},
}

SCALAR_PATTERNS, VECTOR_PATTERNS = Patterns(), Patterns()


@SCALAR_PATTERNS.add_family(_INSTRUCTIONS)
def lower_instruction(
    instruction: type[Operation], op: Operation, operands: Values, build: Converter
) -> Lowered:
    flags = op.properties.get("fastmath")
    fast = llvm.FastMathAttr(flags.data) if isinstance(flags, arith.FastMathFlagsAttr) else None
    return build.value(instruction, operands, result_type(op), fastmathFlags=fast)


@SCALAR_PATTERNS.add_family(_INTRINSICS)
def lower_intrinsic(name: str, op: Operation, operands: Values, build: Converter) -> Lowered:
    return build.overloaded(name, *operands)


@SCALAR_PATTERNS.add_family(_LIBRARY_FUNCTIONS)
def lower_library_call(name: str, op: Operation, operands: Values, build: Converter) -> Lowered:
    """Calls a function for each lane: the C library's on floats, and the runtime's on integers."""
    return _call_by_lane(build, name, operands, result_type(op))


def _call_by_lane(
    build: FunctionBuilder, name: str, operands: Values, type_: Attribute
) -> SSAValue:
    if (lanes := lanes_of(type_)) is not None:
        element = get_element_type_or_self(type_)

        def one_lane(lane: SSAValue, result: SSAValue) -> Values:
            scalars = [build.value(simd.LaneOp, (x, lane), element) for x in operands]
            placed = (result, _call_by_lane(build, name, scalars, element), lane)
            return [build.value(llvm.InsertElementOp, placed, type_)]

        low, high, step = map(build.number, (0, lanes, 1))
        return build.loop(low, high, step, [build.value(llvm.UndefOp, (), type_)], one_lane)[0]
    if is_float(type_):
        return build.compute(name + "f" * (type_ == builtin.f32), operands, type_)
    if type_ == WORD:
        return build.compute(f"mw_{name}", operands, WORD)
    words = [build.cast("zext", x, WORD) for x in operands]
    return build.cast("trunc", _call_by_lane(build, name, words, WORD), type_)


@SCALAR_PATTERNS.add_family({OPS[name]: cast for name, cast in CONVERSIONS.items()})
def lower_cast(name: str, op: Operation, operands: Values, build: Converter) -> Lowered:
    return build.cast(name, operands[0], result_type(op))


@VECTOR_PATTERNS.add
def lower_convert(op: simd.ConvertOp, operands: Values, build: Converter) -> Lowered:
    return build.cast(op.conversion.data, operands[0], result_type(op))


@SCALAR_PATTERNS.add
def lower_index_cast(op: arith.IndexCastOp, operands: Values, build: Converter) -> Lowered:
    (value,), type_ = operands, result_type(op)
    if value.type == type_:
        return value
    widens = bit_width(value.type) < bit_width(type_)
    return build.cast("sext" if widens else "trunc", value, type_)


@SCALAR_PATTERNS.add
def lower_constant(op: arith.ConstantOp, operands: Values, build: Converter) -> Lowered:
    if isinstance(op.value, builtin.IntegerAttr):
        return build.number(op.value.value.data, result_type(op))
    return build.attribute(op.value, result_type(op))


@SCALAR_PATTERNS.add
def lower_cmpi(op: arith.CmpiOp, operands: Values, build: Converter) -> Lowered:
    return build.compare(arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data], *operands)


@SCALAR_PATTERNS.add
def lower_cmpf(op: arith.CmpfOp, operands: Values, build: Converter) -> Lowered:
    if op.result.type != builtin.i1:
        return None
    predicate = arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data]
    if predicate in ("false", "true"):  # xDSL cannot translate an llvm.fcmp with these.
        return build.number(predicate == "true", builtin.i1)
    return build.insert(llvm.FCmpOp(operands[0], operands[1], predicate)).res


@VECTOR_PATTERNS.add
def lower_simd(
    op: simd.CompareOp | simd.SelectOp | simd.LaneOp, operands: Values, build: Converter
) -> Lowered:
    """xDSL's `llvm` dialect has only the comparison of integers. The others stay as they are."""
    if isinstance(op, simd.CompareOp) and not is_float(operands[0].type):
        return build.compare(op.predicate.data, *operands)
    return build.value(type(op), operands, result_type(op), **op.properties)


@VECTOR_PATTERNS.add
def lower_broadcast(op: vector.BroadcastOp, operands: Values, build: Converter) -> Lowered:
    is_scalar = lanes_of(operands[0].type) is None
    return build.splat(operands[0], result_type(op)) if is_scalar else None


@VECTOR_PATTERNS.add
def lower_shuffle(op: vector.ShuffleOp, operands: Values, build: Converter) -> Lowered:
    if operands[0].type != operands[1].type:
        return None
    mask = builtin.DenseArrayBase.from_list(builtin.i32, op.mask.get_values())
    return build.value(llvm.ShuffleVectorOp, operands, result_type(op), mask=mask)


@VECTOR_PATTERNS.add
def lower_create_mask(op: vector.CreateMaskOp, operands: Values, build: Converter) -> Lowered:
    """Compares the lanes' numbers with the count."""
    if len(operands) != 1:
        return None
    type_ = builtin.VectorType(builtin.i32, [lanes := lanes_of(result_type(op)) or 1])
    numbers = builtin.DenseIntOrFPElementsAttr.from_list(type_, range(lanes))
    ramp, count = build.attribute(numbers, type_), build.cast("trunc", operands[0], builtin.i32)
    return build.compare("slt", ramp, build.splat(count, type_))


@VECTOR_PATTERNS.add
def lower_reduction(op: vector.ReductionOp, operands: Values, build: Converter) -> Lowered:
    kind, type_ = _REDUCTIONS.get(op.kind.data), result_type(op)
    if kind is None or op.acc is not None:
        return None
    if is_float(type_) and kind in ("add", "mul"):
        operands = (build.number(-0.0 if kind == "add" else 1, type_), *operands)
    name = f"vector.reduce.{'f' * is_float(type_)}{kind}.{type_suffix(operands[-1].type)}"
    return build.intrinsic(name, operands, type_).results
