"""What the gradient rules of several ops share."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from ..interfaces import Live, Mask, TensorBuilder
from ..support.building import refuse
from ..support.dtypes import FLOAT32, DType, is_half
from ..support.extents import Shape, product
from ..support.shaped import dtype_of, shape_of
from .terms import Term


def no_gradient(op: Operation) -> Exception:
    advice = (
        "give the function around it one with mw.custom_vjp, or use mw.stop_gradient (trace.detach)"
    )
    callee = op.properties.get("callee")
    return refuse(op, f"{op.name}{f' {callee}' if callee else ''} has no gradient; {advice}")


def cotangent_dtype(value: SSAValue) -> DType:
    """That of a half is a float32, as counts and slopes easily leave the range of halves."""
    return FLOAT32 if is_half(dtype := dtype_of(value)) else dtype


def wide(build: TensorBuilder, x: SSAValue) -> Any:
    """A `Term` in the dtype of its cotangent. NumPy's annotations do not take it for an array."""
    return Term(build, x).astype(cotangent_dtype(x))


def wide_keepdims(build: TensorBuilder, x: SSAValue, axes: Sequence[int]) -> Any:
    return wide(build, build.keepdims(x, axes))


def flat_positions(build: TensorBuilder, shape: Shape) -> SSAValue:
    return build.reshape(build.iota(product(shape)), shape)


def unbroadcast(build: TensorBuilder, cotangent: SSAValue, shape: Shape) -> SSAValue:
    """Sum over the dimensions that a broadcast from `shape` added or stretched."""
    stretched = shape_of(cotangent)
    pairs = enumerate(zip(stretched, (*[None] * (len(stretched) - len(shape)), *shape)))
    if axes := [dim for dim, (extent, wanted) in pairs if extent != wanted]:
        cotangent = build.reduce("sum", cotangent, axes)
    return cotangent if shape_of(cotangent) == shape else build.reshape(cotangent, shape)


def coarse(mask: Mask) -> Live:
    """The operand's mask, for an op that discards no element but does not follow them either."""
    return Live.EVERYWHERE if mask is Live.EVERYWHERE else Live.WHERE_NONZERO


def mask_tensor(build: TensorBuilder, cotangent: SSAValue, mask: Mask) -> SSAValue:
    if isinstance(mask, SSAValue):
        return mask
    return build.apply("not_equal", cotangent, build.full((), dtype_of(cotangent), 0))


def any_along(build: TensorBuilder, mask: SSAValue, axes: Sequence[int]) -> SSAValue:
    """`mask.any(axes, keepdims=True)`."""
    axes = [axis for axis in axes if shape_of(mask)[axis] != 1]
    return build.keepdims(build.reduce("max", mask, axes), axes) if axes else mask


def unbroadcast_mask(build: TensorBuilder, mask: Mask, shape: Shape) -> Mask:
    if isinstance(mask, Live):
        return mask
    extra = len(shape_of(mask)) - len(shape)
    ones = [dim for dim, extent in enumerate(shape, extra) if extent == 1]
    mask = any_along(build, mask, [*range(extra), *ones])
    return build.reshape(mask, shape_of(mask)[extra:]) if extra else mask


def unreduced_mask(
    build: TensorBuilder, cotangent: SSAValue, mask: Mask, axes: Sequence[int]
) -> Mask:
    """All elements that are reduced to a live one are live."""
    if mask is Live.EVERYWHERE:
        return mask
    return build.keepdims(mask_tensor(build, cotangent, mask), axes)
