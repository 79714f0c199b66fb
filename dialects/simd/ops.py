"""The `simd` dialect: the vector ops that xDSL's `arith`, `vector` and `llvm` dialects lack.

`compare`, `select`, `convert` and `lane` are single LLVM instructions, and stay to the end.
"""

from abc import ABC
from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import irdl_op_definition, prop_def, result_def, traits_def
from xdsl.traits import MemoryReadEffect, Pure
from xdsl.utils.type import get_element_type_or_self

from ..support.syntax import INPUTS, RESULT, InputsOp, WordAttr

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
CONVERSIONS = (
    *("trunc", "zext", "sext", "fpext", "fptrunc", "bitcast", "inttoptr"),
    *("sitofp", "uitofp", "fptosi", "fptoui"),
)


def lanes_of(type_: Attribute) -> int | None:
    return type_.get_shape()[0] if isinstance(type_, builtin.VectorType) else None


def with_lanes(element: Attribute, lanes: int | None) -> Attribute:
    return element if lanes is None else builtin.VectorType(element, [lanes])


def is_float(type_: Attribute) -> bool:
    return isinstance(get_element_type_or_self(type_), builtin.Float32Type | builtin.Float64Type)


def type_suffix(type_: Attribute) -> str:
    """The type as LLVM's intrinsics spell it: `f32`, `v8f32`."""
    lanes = lanes_of(type_)
    return ("" if lanes is None else f"v{lanes}") + str(get_element_type_or_self(type_))


def _mask_type(type_: Attribute) -> Attribute:
    return with_lanes(builtin.i1, lanes_of(type_))


class _PureOp(InputsOp, ABC):
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = f"{INPUTS} {RESULT}"


@irdl_op_definition
class CompareOp(_PureOp):
    """`icmp` or `fcmp`, lane by lane."""

    name = "simd.compare"
    predicate = prop_def(WordAttr)
    assembly_format = f"$predicate {INPUTS} {RESULT}"

    def validate(self) -> None:
        types = self.operand_types
        if len(types) != 2 or types[0] != types[1] or self.result.type != _mask_type(types[0]):
            raise ValueError("expected two operands of one type, and an i1 for each lane")
        known = FLOAT_PREDICATES if is_float(types[0]) else INTEGER_PREDICATES
        if self.predicate.data not in known:
            raise ValueError(f"'{self.predicate.data}' is not one of {', '.join(known)}")


@irdl_op_definition
class SelectOp(_PureOp):
    """`select`, lane by lane."""

    name = "simd.select"

    def validate(self) -> None:
        type_ = self.result.type
        if list(self.operand_types) != [_mask_type(type_), type_, type_]:
            raise ValueError("expected a mask and two values of the result's type")


@irdl_op_definition
class ConvertOp(_PureOp):
    """An LLVM cast. A float outside an integer's range gives some integer, never poison."""

    name = "simd.convert"
    conversion = prop_def(WordAttr)
    assembly_format = f"$conversion {INPUTS} {RESULT}"

    def validate(self) -> None:
        if self.conversion.data not in CONVERSIONS:
            raise ValueError(f"'{self.conversion.data}' is not one of {', '.join(CONVERSIONS)}")
        if len(self.inputs) != 1 or lanes_of(self.inputs[0].type) != lanes_of(self.result.type):
            raise ValueError("expected one operand with as many lanes as the result")


@irdl_op_definition
class LaneOp(_PureOp):
    """`%vector, %position`: `extractelement`."""

    name = "simd.lane"

    def validate(self) -> None:
        lanes = lanes_of(self.inputs[0].type) if self.inputs else None
        expected = [with_lanes(self.result.type, lanes), builtin.i64]
        if lanes is None or list(self.operand_types) != expected:
            raise ValueError("expected a vector of the result's type, and an i64")


class FunctionOp(_PureOp, ABC):
    """A function of two scalars or vectors that the `math` dialect lacks."""

    def validate(self) -> None:
        on_floats = self.name != "simd.gcd"
        if list(self.operand_types) != [self.result.type] * 2:
            raise ValueError("expected two operands of the result's type")
        if is_float(self.result.type) != on_floats:
            raise ValueError("expected floats" if on_floats else "expected integers")


def _define(name: str, doc: str) -> type[FunctionOp]:
    namespace = {"name": f"simd.{name}", "__doc__": f"{doc}, lane by lane."}
    return irdl_op_definition(type(f"{name.title()}Op", (FunctionOp,), namespace))


FUNCTION_OPS = [
    *(_define(name, f"C's `{name}`") for name in ("fmod", "hypot", "nextafter")),
    _define("gcd", "The greatest common divisor of unsigned integers"),
]


def _check_scattered(op: InputsOp) -> Attribute:
    types = list(op.operand_types)
    if len(types) == 4 and isinstance(types[0], builtin.MemRefType):
        elements = (builtin.i64, builtin.i1, get_element_type_or_self(types[0]))
        lanes = lanes_of(types[1])
        if lanes is not None and types[1:] == [with_lanes(e, lanes) for e in elements]:
            return types[3]
    raise ValueError("expected a memref and vectors of i64 offsets, mask bits and elements")


@irdl_op_definition
class GatherOp(InputsOp):
    """`%memref, %offsets, %mask, %fill`: reads an element for each lane of the mask."""

    name = "simd.gather"
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        if _check_scattered(self) != self.result.type:
            raise ValueError("the result has the type of the fill value")


@irdl_op_definition
class ScatterOp(InputsOp):
    """`%memref, %offsets, %mask, %values`: writes an element for each lane of the mask."""

    name = "simd.scatter"
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        _check_scattered(self)


def _check_places(types: Sequence[Attribute], vector: Attribute) -> None:
    lanes, element = lanes_of(vector), get_element_type_or_self(vector)
    is_memory = bool(types) and isinstance(types[0], builtin.MemRefType)
    if lanes is None or not is_memory or get_element_type_or_self(types[0]) != element:
        raise ValueError("expected a memref and a vector of its elements")
    if list(types[1:]) not in ([builtin.IndexType()] * 2, [with_lanes(builtin.i64, lanes)]):
        raise ValueError("expected an offset and a stride, or an i64 offset for each lane")


@irdl_op_definition
class LoadEachOp(InputsOp):
    """`%memref, %offset, %stride` or `%memref, %offsets`: a scalar load for each lane.

    On many CPUs that is several times as quick as their instruction for a gather.
    """

    name = "simd.load_each"
    result = result_def()
    traits = traits_def(MemoryReadEffect())
    assembly_format = f"{INPUTS} {RESULT}"

    def validate(self) -> None:
        _check_places(self.operand_types, self.result.type)


@irdl_op_definition
class StoreEachOp(InputsOp):
    """The operands of `simd.load_each`, then `%values`: a scalar store for each lane, in order."""

    name = "simd.store_each"
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        self.expect_inputs(3, 4)
        _check_places(self.operand_types[:-1], self.operand_types[-1])


@irdl_op_definition
class PrefetchOp(InputsOp):
    """`%memref, %offset`: asks for a cache line. The offset need not lie within the memref."""

    name = "simd.prefetch"
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        if [type(type_) for type_ in self.operand_types] != [builtin.MemRefType, builtin.IndexType]:
            raise ValueError("expected a memref and an index")


Simd = Dialect(
    "simd",
    [
        *(CompareOp, SelectOp, ConvertOp, LaneOp, *FUNCTION_OPS),
        *(GatherOp, ScatterOp, LoadEachOp, StoreEachOp, PrefetchOp),
    ],
    [],
)
