import math
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects import builtin, func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.utils.type import get_element_type_or_self

from ...dialects import kernel
from ...dialects.scalar_builder import ScalarBuilder, bit_width
from ...dialects.simd import type_suffix
from ..rewriting import SymbolNames, apply_patterns


class _Format(NamedTuple):
    info: np.finfo
    degree: int
    """Of the Taylor polynomial whose error on |r| <= ln(2)/2 is below half an ULP."""


_FORMATS: dict[Attribute, _Format] = {
    builtin.f32: _Format(np.finfo(np.float32), 7),
    builtin.f64: _Format(np.finfo(np.float64), 13),
}


class _Reduced(NamedTuple):
    """`x = n*ln(2) + r`, with `n` an integer and `expm1(r)` evaluated."""

    n: SSAValue
    expm1: SSAValue


def _format(x: SSAValue) -> _Format:
    return _FORMATS[get_element_type_or_self(x.type)]


def _reduce(emit: ScalarBuilder, x: SSAValue) -> _Reduced:
    info, degree = _format(x)
    integer = builtin.IntegerType(bit_width(x.type))
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    shifter = emit.constant_like(1.5 * 2.0**info.nmant, x)
    shifted = emit.apply("math.fma", x, emit.constant_like(1 / math.log(2), x), shifter)
    n = emit.apply("arith.subf", shifted, shifter)
    ln2_high = float(info.dtype.type(math.log(2)))
    ln2_low = float(Decimal(2).ln() - Decimal(ln2_high))
    r = x
    for piece in (ln2_high, ln2_low):
        r = emit.apply("math.fma", n, emit.constant_like(-piece, x), r)
    rest = emit.polynomial(r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    bits = (emit.convert("bitcast", value, integer) for value in (shifted, shifter))
    expm1 = emit.apply("math.fma", emit.apply("arith.mulf", r, r), rest, r)
    return _Reduced(emit.apply("arith.subi", *bits), expm1)


def _power_of_two(emit: ScalarBuilder, n: SSAValue, like: SSAValue) -> SSAValue:
    info = _format(like).info
    biased = emit.apply("arith.addi", n, emit.constant_like(info.maxexp - 1, n))
    bits = emit.apply("arith.shli", biased, emit.constant_like(info.nmant, n))
    return emit.convert("bitcast", bits, get_element_type_or_self(like.type))


def _at_most(emit: ScalarBuilder, x: SSAValue, limit: float) -> SSAValue:
    """Clamps from above, and lets NaN through."""
    bound = emit.constant_like(limit, x)
    return emit.select(emit.compare("ogt", x, bound), bound, x)


def _exp(emit: ScalarBuilder, x: SSAValue) -> SSAValue:
    info, zero = _format(x).info, emit.constant_like(0, x)
    # Lanes that underflow, as masked scores do, compute exp(0): subnormal products are slow.
    lowest = emit.constant_like((info.minexp - info.nmant - 1) * math.log(2), x)
    underflows = emit.compare("olt", x, lowest)
    clamped = _at_most(emit, x, (info.maxexp + 1) * math.log(2))
    n, expm1 = _reduce(emit, emit.select(underflows, zero, clamped))
    # Scaling in two halves reaches subnormal and infinite results with one rounding.
    half = emit.apply("arith.shrsi", n, emit.constant_like(1, n))
    first = _power_of_two(emit, half, x)
    second = _power_of_two(emit, emit.apply("arith.subi", n, half), x)
    result = emit.apply("arith.mulf", emit.apply("math.fma", expm1, first, first), second)
    return emit.select(underflows, zero, result)


def _tanh(emit: ScalarBuilder, x: SSAValue) -> SSAValue:
    """`t / (t + 2)` with `t = expm1(2|x|)`, which does not cancel near zero."""
    magnitude = _at_most(emit, emit.apply("math.absf", x), 20)
    n, expm1 = _reduce(emit, emit.apply("arith.addf", magnitude, magnitude))
    scale = _power_of_two(emit, n, x)
    t = emit.apply(
        "math.fma", scale, expm1, emit.apply("arith.subf", scale, emit.constant_like(1, x))
    )
    ratio = emit.apply("arith.divf", t, emit.apply("arith.addf", t, emit.constant_like(2, x)))
    return emit.apply("math.copysign", ratio, x)


_EXPANSIONS: dict[str, Callable[[ScalarBuilder, SSAValue], SSAValue]] = {
    "math.exp": _exp,
    "math.tanh": _tanh,
}


@dataclass
class CallExpansion(RewritePattern):
    names: SymbolNames
    functions: dict[tuple[str, Attribute], func.FuncOp] = field(default_factory=dict)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if op.name not in _EXPANSIONS or isinstance(op.parent_op(), kernel.MapOp):
            return
        type_ = op.results[0].type
        if get_element_type_or_self(type_) not in _FORMATS:
            return
        if (op.name, type_) not in self.functions:
            block = Block(arg_types=[type_])
            emit = ScalarBuilder(block, op.location)
            emit.create(func.ReturnOp, [_EXPANSIONS[op.name](emit, block.args[0])])
            name = self.names.fresh(f"{op.name.removeprefix('math.')}_{type_suffix(type_)}")
            function = func.FuncOp(name, ([type_], [type_]), Region(block), "private")
            function.location = op.location
            self.functions[op.name, type_] = function
        call = func.CallOp(self.functions[op.name, type_].sym_name.data, op.operands, [type_])
        call.location = op.location
        rewriter.replace(op, call)


@dataclass(frozen=True)
class ExpandMathPass(ModulePass):
    """Replaces exp and tanh in vector code by calls of branch-free functions, one per type."""

    name = "kernel-expand-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pattern = CallExpansion(SymbolNames(op.ops))
        apply_patterns(op, pattern)
        op.body.block.add_ops(pattern.functions.values())
