"""Writes formulas on scalars or vectors of one float type with Python's operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from ....dialects.simd.builder import ScalarBuilder, bit_width
from ....dialects.simd.ops import is_float


class Format:
    """A float type, and the builder of the function that is being written for it."""

    def __init__(self, emit: ScalarBuilder, type_: Attribute) -> None:
        self.emit, self.bits = emit, bit_width(type_)
        info = np.finfo(np.float32 if self.bits == 32 else np.float64)
        self.mantissa, self.least_exponent, self.exponents = info.nmant, info.minexp, info.maxexp
        self.epsilon, self.tiny, self.huge = map(float, (info.eps, info.tiny, info.max))
        self.rounded: Callable[[float], float] = lambda number: float(info.dtype.type(number))
        self._constants: dict[tuple[str, Attribute], SSAValue] = {}

    def constant(self, number: float, type_: Attribute) -> SSAValue:
        key = (repr(number), type_)
        if key not in self._constants:
            self._constants[key] = self.emit.constant(number, type_)
        return self._constants[key]

    def pieces(self, number: Fraction, count: int) -> list[float]:
        """Floats of falling size whose sum is the number."""
        first = self.rounded(float(number))
        return [first, *(self.pieces(number - Fraction(first), count - 1) if count > 1 else ())]

    def pattern(self, number: float) -> int:
        return int(np.array(number, f"f{self.bits // 8}").view(f"i{self.bits // 8}"))


def _arithmetic(on_floats: str, on_integers: str = "", flip: bool = False) -> Callable[..., Real]:
    def method(self: Real, other: Operand) -> Real:
        name = on_floats if is_float(self.value.type) else on_integers
        left, right = (self.like(other), self) if flip else (self, self.like(other))
        return left.apply(f"arith.{name}", right)

    return method


def _comparison(predicate: str) -> Callable[..., Real]:
    return lambda self, other: self.compare(predicate, other)


class Real:
    """Also holds the integers and masks that formulas need on the way."""

    def __init__(self, format_: Format, value: SSAValue) -> None:
        self.format, self.value = format_, value

    def like(self, other: Operand) -> Real:
        if isinstance(other, Real):
            return other
        return Real(self.format, self.format.constant(other, self.value.type))

    def apply(self, name: str, *others: Operand) -> Real:
        operands = (self.like(other).value for other in others)
        return Real(self.format, self.format.emit.apply(name, self.value, *operands))

    def compare(self, predicate: str, other: Operand) -> Real:
        mask = self.format.emit.compare(predicate, self.value, self.like(other).value)
        return Real(self.format, mask)

    __add__ = __radd__ = _arithmetic("addf", "addi")
    __mul__ = __rmul__ = _arithmetic("mulf", "muli")
    __sub__, __rsub__ = _arithmetic("subf", "subi"), _arithmetic("subf", "subi", flip=True)
    __truediv__, __rtruediv__ = _arithmetic("divf"), _arithmetic("divf", flip=True)
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("andi", "ori", "xori"))
    __lshift__, __rshift__ = _arithmetic("", "shli"), _arithmetic("", "shrsi")
    __lt__, __gt__, equals, differs = map(_comparison, ("olt", "ogt", "oeq", "une"))

    def __neg__(self) -> Real:
        return self.apply("arith.negf")

    def __abs__(self) -> Real:
        return self.apply("math.absf")

    def sqrt(self) -> Real:
        return self.apply("math.sqrt")

    def fma(self, factor: Operand, addend: Operand) -> Real:
        return self.apply("math.fma", factor, addend)

    def with_sign_of(self, other: Real) -> Real:
        return self.apply("math.copysign", other)

    def replaced(self, where: Real, by: Operand) -> Real:
        chosen = self.format.emit.select(where.value, self.like(by).value, self.value)
        return Real(self.format, chosen)

    def at_most(self, limit: float) -> Real:
        """Lets NaN through."""
        return self.replaced(self > limit, limit)

    def polynomial(self, coefficients: Sequence[float]) -> Real:
        """Horner's rule. The constant term comes first."""
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.fma(self, coefficient)
        return result

    def reinterpreted(self) -> Real:
        """The bits of a float, or the float of some bits."""
        bits = self.format.bits
        floats = builtin.f32 if bits == 32 else builtin.f64
        other = builtin.IntegerType(bits) if is_float(self.value.type) else floats
        return Real(self.format, self.format.emit.convert("bitcast", self.value, other))

    def nearest_multiple(self, scale: float) -> tuple[Real, Real]:
        """The product rounded to a whole number: as a float, and in the low bits of an integer."""
        shifter = math.ldexp(1.5, self.format.mantissa)
        shifted = self.fma(scale, shifter)
        return shifted - shifter, shifted.reinterpreted()


Operand = Real | float


class Partial(NamedTuple):
    """A result that holds except where the C library must be asked, which is rare."""

    value: Real
    exceptional: Real
