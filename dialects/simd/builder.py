"""Builds arithmetic that reads the same for scalars and for vectors."""

from xdsl.dialects import arith, builtin, math, vector
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.type import get_element_type_or_self

from ..support.building import OpBuilder
from ..support.syntax import WordAttr
from . import ops as simd
from .ops import is_float, lanes_of, with_lanes

INDEX = builtin.IndexType()
OPS = {op.name: op for op in (*arith.Arith.operations, *math.Math.operations, *simd.FUNCTION_OPS)}
TRANSCENDENTAL_OPS = frozenset(
    OPS[f"math.{name}"]
    for name in """exp exp2 expm1 log log2 log10 log1p cbrt powf sin cos tan asin acos atan atan2
    sinh cosh tanh asinh acosh atanh""".split()
) | {OPS["simd.hypot"]}

CONVERSIONS = {
    "arith.trunci": "trunc",
    "arith.extui": "zext",
    "arith.extsi": "sext",
    "arith.extf": "fpext",
    "arith.truncf": "fptrunc",
    "arith.bitcast": "bitcast",
    "arith.sitofp": "sitofp",
    "arith.uitofp": "uitofp",
    "arith.fptosi": "fptosi",
    "arith.fptoui": "fptoui",
}
_CONVERSION_OPS = {conversion: OPS[name] for name, conversion in CONVERSIONS.items()}


def bit_width(type_: Attribute) -> int:
    element = get_element_type_or_self(type_)
    return element.bitwidth if isinstance(element, builtin.FixedBitwidthType) else 64


def number_attr(value: float, element: Attribute) -> builtin.FloatAttr | builtin.IntegerAttr:
    if isinstance(element, builtin.Float32Type | builtin.Float64Type):
        return builtin.FloatAttr(float(value), element)
    assert isinstance(element, builtin.IntegerType | builtin.IndexType)
    return builtin.IntegerAttr(int(value), element, truncate_bits=True)


class ScalarBuilder(OpBuilder):
    def apply(self, name: str, *operands: SSAValue, **properties: Attribute | None) -> SSAValue:
        """An `arith` or `math` op whose result has the type of its operands."""
        return self.value(OPS[name], operands, operands[0].type, **properties)

    def constant(self, value: float, type_: Attribute) -> SSAValue:
        element = get_element_type_or_self(type_)
        scalar = self.value(arith.ConstantOp, (), element, value=number_attr(value, element))
        return self.splat(scalar, lanes_of(type_))

    def constant_like(self, value: float, like: SSAValue) -> SSAValue:
        return self.constant(value, like.type)

    def splat(self, value: SSAValue, lanes: int | None) -> SSAValue:
        if lanes is None or lanes_of(value.type) is not None:
            return value
        return self.value(vector.BroadcastOp, (value,), with_lanes(value.type, lanes))

    def compare(self, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        if (lanes := lanes_of(left.type)) is not None:
            mask = with_lanes(builtin.i1, lanes)
            return self.value(simd.CompareOp, (left, right), mask, predicate=WordAttr(predicate))
        op_type = arith.CmpfOp if is_float(left.type) else arith.CmpiOp
        return self.insert(op_type(left, right, predicate)).result

    def select(self, condition: SSAValue, chosen: SSAValue, other: SSAValue) -> SSAValue:
        op_type = arith.SelectOp if lanes_of(condition.type) is None else simd.SelectOp
        return self.value(op_type, (condition, chosen, other), chosen.type)

    def convert(self, conversion: str, value: SSAValue, element: Attribute) -> SSAValue:
        if (lanes := lanes_of(value.type)) is None:
            return self.value(_CONVERSION_OPS[conversion], (value,), element)
        type_ = with_lanes(element, lanes)
        return self.value(simd.ConvertOp, (value,), type_, conversion=WordAttr(conversion))

    def cast_index(self, value: SSAValue, type_: Attribute) -> SSAValue:
        return self.value(arith.IndexCastOp, (value,), type_)

    def combine(self, reduction: str, left: SSAValue, right: SSAValue) -> SSAValue:
        """One step of a `kernel.reduce`."""
        if not is_float(left.type):
            return self.apply(_INTEGER_STEPS[reduction], left, right)
        if reduction in ("sum", "prod"):
            return self.apply("arith.addf" if reduction == "sum" else "arith.mulf", left, right)
        # This form is the hardware's own max or min and one blend, unlike arith.maximumf.
        wins = self.compare("ogt" if reduction == "max" else "olt", right, left)
        return self.select(self.compare("uno", right, right), right, self.select(wins, right, left))

    def identity(self, reduction: str, type_: Attribute) -> SSAValue:
        half = float("inf") if is_float(type_) else 1 << (bit_width(type_) - 1)
        values = {"sum": 0, "prod": 1, "max": -half, "min": half - 1, "umax": 0, "umin": -1}
        return self.constant(values[reduction], type_)


_INTEGER_STEPS = {
    "sum": "arith.addi",
    "prod": "arith.muli",
    "max": "arith.maxsi",
    "min": "arith.minsi",
    "umax": "arith.maxui",
    "umin": "arith.minui",
}
