"""The `trace` ops for NumPy's ufuncs, one for each row of the table in `functions.py`."""

import math
from abc import ABC
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import Pure

from ..dist.ops import PlacingOp
from ..interfaces import (
    Buffers,
    Decomposable,
    Fallible,
    Live,
    Mask,
    PartialOperands,
    SplitsComplex,
    TensorBuilder,
)
from ..kernel.views import View
from ..support.dtypes import COMBINERS, DType, is_half, is_inexact, is_ordered
from ..support.shaped import Shaped, dtype_of, shape_of
from .base import TraceOp, all_partial, common_dtype, has_complex, map_over_factors
from .complex_formulas import FORMULAS, MOST_WHOLE_POWER, whole_power
from .cotangents import cotangent_dtype, no_gradient, wide
from .creation import ConstantOp, is_constant_within, splat_of
from .derivatives import (
    CHOICES,
    DERIVATIVES,
    FLATTENING,
    OF_COMPLEX,
    OF_STRONG_ZEROS,
    power_vjp,
    times,
)
from .elementwise import ComplexOp, ElementwiseOp
from .functions import FUNCTIONS, GRADIENT_FUNCTIONS, STRONG_ZEROS, Formula, Function
from .meanings import MEANINGS
from .shapes import BroadcastOp, ReshapeOp, TransposeOp
from .terms import Term
from .windows import SliceOp

# Adding 0.0 would turn -0.0 into 0.0.
_RIGHT_IDENTITIES = {"add": -0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0, "power": 1.0}


class FunctionOp(ElementwiseOp, Decomposable, SplitsComplex, ABC):
    """A row of the elementwise table."""

    FUNCTION: ClassVar[Function]

    def infer_dtype(self) -> DType:
        dtype = super().infer_dtype()
        assert dtype is not None
        if self.FUNCTION.definition(dtype) is None:
            raise ValueError(f"{self.FUNCTION.name} is not defined for {dtype}; use trace.cast")
        return self.FUNCTION.result_dtype(dtype)

    def promoted(self, old: Sequence[Shaped], new: Sequence[Shaped]) -> list[DType]:
        common = common_dtype(old, new)
        if self.FUNCTION.definition(common) is None:
            common = self.FUNCTION.ufunc.resolve_dtypes((*[common] * len(new), None))[0]
        return [common] * len(new)

    def fold(self) -> SSAValue | None:
        identity = _RIGHT_IDENTITIES.get(self.FUNCTION.name)
        if identity is None or has_complex(self):
            return None
        left, right = self.inputs
        if _is_exactly(right, identity):
            return left
        commutes = self.FUNCTION.name in ("add", "multiply")
        return right if commutes and _is_exactly(left, identity) else None

    def is_composite(self) -> bool:
        dtype = dtype_of(self.inputs[0])
        return dtype.kind != "c" and isinstance(self.FUNCTION.definition(dtype), Formula)

    def decompose(self, build: TensorBuilder) -> SSAValue:
        formula = self.FUNCTION.definition(dtype_of(self.inputs[0]))
        assert isinstance(formula, Formula)
        return formula.expand(*(Term(build, x) for x in self.inputs)).spread(shape_of(self.result))

    def split_complex(self, build: TensorBuilder, operands: Sequence[Any]) -> Any:
        exponent = _whole_number(self.inputs[1]) if self.FUNCTION.name == "power" else None
        if exponent is not None:
            return whole_power(operands[0], exponent)
        return FORMULAS[self.FUNCTION.name](*operands)

    def partial_operands(self, reduction: str, fastmath: bool) -> list[PartialOperands]:
        name, dtype = self.FUNCTION.name, dtype_of(self.result)
        if name == COMBINERS[reduction]:
            if reduction in ("max", "min"):  # It does no harm to count an operand on every rank.
                return [(True, True), (True, False), (False, True)]
            return all_partial(self, fastmath or not is_ordered(reduction, dtype))
        if reduction != "sum":
            return []
        if name in ("multiply", "divide"):
            return _scaled_partial_sums(self, fastmath, divides=name == "divide")
        may_negate = name == "negative" and (fastmath or not is_inexact(dtype))
        return all_partial(self, may_negate or name in ("subtract", "positive"))

    def elementwise_vjp(
        self, build: TensorBuilder, cotangent: SSAValue, number: int
    ) -> SSAValue | None:
        name, first = self.FUNCTION.name, self.inputs[0]
        is_complex = dtype_of(first).kind == "c"
        row = OF_COMPLEX.get(name) if is_complex else None
        if (row := row or DERIVATIVES.get(name) or OF_STRONG_ZEROS.get(name)) is None:
            raise no_gradient(self)
        if (rule := row[number]) is None:
            return None
        g, operands = wide(build, cotangent), [wide(build, x) for x in self.inputs]
        if (name, number) == ("power", 0):
            return power_vjp(g, operands[0], operands[1], minus(build, self.inputs[1], 1)).value
        if name in FLATTENING and not is_complex and _is_computed(first):
            overflow = np.where(operands[0] == np.inf, operands[0], 0)
            g = times(g, overflow * 0 + 1)  # A NaN says that the slope is lost.
        result = self.result
        if is_half(dtype_of(result)):  # As it was before it was rounded.
            result = build.apply(name, *(x.value for x in operands))
        return rule(g, Term(build, result), *operands).value

    def operand_mask(self, build: TensorBuilder, g: SSAValue, number: int, mask: Mask) -> Mask:
        if self.FUNCTION.name in CHOICES:
            return Live.WHERE_NONZERO
        return super().operand_mask(build, g, number, mask)

    def bufferize(self, buffers: Buffers) -> View:
        body = self.FUNCTION.scalar_body(dtype_of(self.inputs[0]))
        return map_over_factors(self, buffers, lambda emit, elements: body(emit, *elements))


@irdl_op_definition
class _PureFunctionOp(FunctionOp):
    name = "trace.function"
    traits = traits_def(Pure())


@irdl_op_definition
class _PowerOp(FunctionOp, Fallible):
    name = "trace.power"

    def runtime_check(self) -> Hashable:
        """An integer's exponent must not be negative."""
        if dtype_of(self.result).kind != "i" or is_constant_within(self.inputs[1], 0, math.inf):
            return None
        return self.name, self.inputs[1], self.result.type


def is_function(op: object, *names: str) -> bool:
    return isinstance(op, FunctionOp) and op.FUNCTION.name in names


def minus(build: TensorBuilder, x: SSAValue, number: int) -> Any:
    """`x - number` for a gradient. A constant stays one, so that small powers become products."""
    if (splat := splat_of(x)) is None:
        return wide(build, x) - number
    return Term(build, build.constant(splat.astype(cotangent_dtype(x)) - number))


def _scaled_partial_sums(op: FunctionOp, fastmath: bool, divides: bool) -> list[PartialOperands]:
    """A partial sum may be scaled by a replicated operand, if that only shrinks it.

    Terms that cancel may overflow if they grow, and add up to the wrong zero if they change sign.
    """

    def shrinks(scale: SSAValue) -> bool:
        while isinstance(owner := scale.owner, PlacingOp | BroadcastOp):
            scale = owner.operands[0]
        if not isinstance(owner, ConstantOp):
            return False
        x = owner.array()
        return bool(((x >= 1) & (x < np.inf) if divides else (x > 0) & (x <= 1)).all())

    is_exact = fastmath or not is_inexact(dtype_of(op.operands[0]))
    scales = (n for n in ((1,) if divides else (1, 0)) if is_exact or shrinks(op.operands[n]))
    return [(scale == 1, scale == 0) for scale in scales]


def _is_exactly(value: SSAValue, number: float) -> bool:
    splat = splat_of(value)
    return splat is not None and splat.tobytes() == np.asarray(number).astype(splat.dtype).tobytes()


def _whole_number(value: SSAValue) -> int | None:
    """The value of a complex constant that is a small integer."""
    if not isinstance(value.owner, ComplexOp):
        return None
    real, imag = map(splat_of, value.owner.inputs)
    if real is None or imag is None or imag != 0 or not abs(real) <= MOST_WHOLE_POWER or real % 1:
        return None
    return int(real)


def _is_computed(value: SSAValue) -> bool:
    """Whether an infinity in it may be an overflow, and not one that the caller passed."""
    while isinstance(op := value.owner, ReshapeOp | TransposeOp | SliceOp):
        value = op.inputs[0]
    return isinstance(op, TraceOp) and op.computes()


def _define(function: Function) -> type[FunctionOp]:
    """It inherits its IRDL definition, as deriving one for each function would slow start-up."""
    base = _PowerOp if function.name == "power" else _PureFunctionOp
    definition = replace(base.get_irdl_definition(), name=f"trace.{function.name}")
    summary = f"`np.{function.ufunc.__name__}` on operands of one dtype"
    if function.name in STRONG_ZEROS:
        which = "the first" if STRONG_ZEROS[function.name][1] == 1 else "either"
        summary += f", but zero wherever {which} is zero. Gradients use it"
    namespace = {
        "name": definition.name,
        "get_irdl_definition": staticmethod(lambda: definition),
        "meaning": staticmethod(MEANINGS[function.name]),
        "ARITY": function.arity,
        "FUNCTION": function,
        "__doc__": f"{summary}.",
    }
    op_type: Any = type(function.name.title().replace("_", "") + "Op", (base,), namespace)
    return op_type


FUNCTION_OPS = {
    name: _define(function) for name, function in (FUNCTIONS | GRADIENT_FUNCTIONS).items()
}
