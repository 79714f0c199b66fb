"""Converts float16 and bfloat16, which kernels hold as 16-bit integers, to and from float32.

Integer arithmetic needs neither a CPU extension nor the compiler's run-time library.
"""

from xdsl.dialects.builtin import f32, f64, i16, i32
from xdsl.ir import SSAValue
from xdsl.utils.type import get_element_type_or_self

from ..support.dtypes import DType, is_bfloat16
from .builder import ScalarBuilder

_REBIAS = (127 - 15) << 23
_HALF_INFINITY = 0x7C00


def _with(emit: ScalarBuilder, name: str, x: SSAValue, number: int) -> SSAValue:
    return emit.apply(f"arith.{name}", x, emit.constant_like(number, x))


def _below(emit: ScalarBuilder, x: SSAValue, number: int) -> SSAValue:
    return emit.compare("slt", x, emit.constant_like(number, x))


def widen(emit: ScalarBuilder, stored: SSAValue, dtype: DType) -> SSAValue:
    bits = emit.convert("zext", stored, i32)
    if is_bfloat16(dtype):
        return emit.convert("bitcast", _with(emit, "shli", bits, 16), f32)
    size = _with(emit, "andi", bits, 0x7FFF)
    normal = _with(emit, "addi", _with(emit, "shli", size, 13), _REBIAS)
    large = emit.select(
        _below(emit, size, _HALF_INFINITY), normal, _with(emit, "addi", normal, _REBIAS)
    )
    count = emit.convert("sitofp", size, f32)
    subnormal = emit.apply("arith.mulf", count, emit.constant_like(2.0**-24, count))
    result = emit.select(
        _below(emit, size, 1 << 10), emit.convert("bitcast", subnormal, i32), large
    )
    sign = _with(emit, "shli", _with(emit, "andi", bits, 0x8000), 16)
    return emit.convert("bitcast", emit.apply("arith.ori", result, sign), f32)


def _rounded_to_odd(emit: ScalarBuilder, x: SSAValue) -> SSAValue:
    """A float32 that rounds to the same float16 as this float64 does."""
    nearest = emit.convert("fptrunc", x, f32)
    back, bits = emit.convert("fpext", nearest, f64), emit.convert("bitcast", nearest, i32)
    grew = emit.compare("ogt", emit.apply("math.absf", back), emit.apply("math.absf", x))
    odd = _with(emit, "ori", emit.select(grew, _with(emit, "subi", bits, 1), bits), 1)
    return emit.convert("bitcast", emit.select(emit.compare("one", back, x), odd, bits), f32)


def _shifted_to_even(emit: ScalarBuilder, bits: SSAValue, count: int) -> SSAValue:
    odd = _with(emit, "andi", _with(emit, "shrui", bits, count), 1)
    biased = emit.apply("arith.addi", _with(emit, "addi", bits, (1 << count - 1) - 1), odd)
    return _with(emit, "shrui", biased, count)


def narrow(emit: ScalarBuilder, x: SSAValue, dtype: DType) -> SSAValue:
    if get_element_type_or_self(x.type) == f64:
        # ml_dtypes rounds twice, and NumPy once.
        x = emit.convert("fptrunc", x, f32) if is_bfloat16(dtype) else _rounded_to_odd(emit, x)
    size = emit.apply("math.absf", x)
    bits = emit.convert("bitcast", size, i32)
    if is_bfloat16(dtype):
        result, nan = _shifted_to_even(emit, bits, 16), 0x7FC0
    else:
        normal = _shifted_to_even(emit, _with(emit, "subi", bits, _REBIAS), 13)
        # Floats from 0.5 up are as far apart as subnormal halves, so this addition rounds.
        raised = emit.apply("arith.addf", size, emit.constant_like(0.5, size))
        subnormal = _with(emit, "subi", emit.convert("bitcast", raised, i32), 126 << 23)
        large = _with(emit, "minui", normal, _HALF_INFINITY)
        result, nan = emit.select(_below(emit, bits, 113 << 23), subnormal, large), 0x7E00
    result = emit.select(emit.compare("uno", x, x), emit.constant_like(nan, bits), result)
    sign = _with(emit, "andi", _with(emit, "shrui", emit.convert("bitcast", x, i32), 16), 0x8000)
    return emit.convert("trunc", emit.apply("arith.ori", result, sign), i16)
