"""The properties of the commonest `llvm` ops, each set made once.

xDSL's constructors make and verify them anew for each op, which takes most of a conversion's time.
"""

from collections.abc import Mapping
from functools import cache

from xdsl.dialects import builtin, llvm
from xdsl.ir import Attribute

Properties = Mapping[str, Attribute]

_ONE_INDEX = builtin.DenseArrayBase.from_list(builtin.i32, [llvm.GEP_USE_SSA_VAL])


@cache
def integer_attr(value: int, bits: int = 64) -> Attribute:
    return builtin.IntegerAttr(value, bits)


@cache
def segments(*counts: int) -> Properties:
    """How many operands belong to each group."""
    return {"operandSegmentSizes": builtin.DenseArrayBase.from_list(builtin.i32, counts)}


@cache
def access(alignment: int | None) -> Properties:
    """Of a load or a store that is not atomic."""
    return {"ordering": integer_attr(0)} | (
        {"alignment": integer_attr(alignment)} if alignment else {}
    )


@cache
def comparison(predicate: str) -> Properties:
    return {"predicate": integer_attr(llvm.ICmpPredicateFlag(predicate).to_int())}


@cache
def indexing(element: Attribute, is_inbounds: bool) -> Properties:
    plain = {
        "rawConstantIndices": _ONE_INDEX,
        "elem_type": element,
        "noWrapFlags": integer_attr(0, 32),
    }
    return plain | ({"inbounds": builtin.UnitAttr()} if is_inbounds else {})


@cache
def calling(arguments: int) -> Properties:
    """What the calls of functions and of intrinsics share."""
    no_bundles = builtin.DenseArrayBase.from_list(builtin.i32, ())
    flags = {"fastmathFlags": llvm.FastMathAttr(None), "op_bundle_sizes": no_bundles}
    return {**flags, **segments(arguments, 0)}


C_CONVENTION: Properties = {
    "CConv": llvm.CallingConventionAttr("ccc"),
    "TailCallKind": llvm.TailCallKindAttr(llvm.TailCallKind.NONE),
}
