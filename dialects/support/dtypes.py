"""The element types that compile, and the reductions over them."""

from typing import Any

import numpy as np

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
BYTE = np.dtype(np.uint8)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

NUMPY_DTYPES: dict[DType, str] = {
    BOOL: "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    FLOAT16: "f16",
    FLOAT32: "f32",
    FLOAT64: "f64",
    np.dtype(np.complex64): "complex<f32>",
    np.dtype(np.complex128): "complex<f64>",
}
"""With their names in the IR. bfloat16 compiles too, but is not NumPy's own."""

REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


COMBINERS = {name: ufunc.__name__ for name, ufunc in REDUCTIONS.items()}
"""The elementwise function of each reduction."""


def bfloat16() -> DType:
    import ml_dtypes  # Only on demand, as some releases take seconds to import.

    return np.dtype(ml_dtypes.bfloat16)


def dtype_named(name: str) -> DType:
    known = {dtype.name: dtype for dtype in NUMPY_DTYPES}
    if name != "bfloat16" and name not in known:
        raise ValueError(f"{name!r} is not one of the dtypes {', '.join(known)}, bfloat16")
    return known[name] if name in known else bfloat16()


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16" and dtype.isnative


def is_half(dtype: DType) -> bool:
    """Stored in 16 bits, and computed in float32."""
    return dtype == FLOAT16 or is_bfloat16(dtype)


def check_unmasked(array: object, taker: str) -> None:
    """`np.asarray` would drop the mask, and leave what it hid."""
    if type(array) is not np.ndarray and any(
        kind.__name__ == "MaskedArray" for kind in type(array).__mro__
    ):
        raise TypeError(f"{taker} cannot keep a masked array's mask; pass its .filled(value)")


def compiles(dtype: DType) -> bool:
    return dtype in NUMPY_DTYPES or is_bfloat16(dtype)


def kind_of(dtype: DType) -> str:
    """`dtype.kind`, except that bfloat16 is a float."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_inexact(dtype: DType) -> bool:
    """Whether its values can have gradients."""
    return kind_of(dtype) in "fc"


def is_ordered(reduction: str | None, dtype: DType) -> bool:
    """Whether the elements must be combined one after another, as NumPy combines them.

    A part of a product of floats may overflow or underflow although no running product does.
    """
    return reduction == "prod" and is_inexact(dtype)


def part_dtype(dtype: DType) -> DType:
    """The dtype of the real part."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def neutral(reduction: str, dtype: DType) -> Any:
    """The value that leaves every other unchanged: for a float sum that is -0.0, not 0.0."""
    if reduction == "prod":
        return dtype.type(1)
    if reduction == "sum":
        return dtype.type(complex(-0.0, -0.0) if dtype.kind == "c" else -0.0)
    if kind_of(dtype) in "fc":
        lowest, highest = -np.inf, np.inf
    elif dtype.kind == "b":
        lowest, highest = False, True
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return dtype.type(lowest if reduction == "max" else highest)


OVERWRITE = "set"
"""In the place of a scatter's reduction."""


def check_reduction(reduction: str) -> None:
    if reduction not in REDUCTIONS:
        raise ValueError(f"'{reduction}' is not one of the reductions {', '.join(REDUCTIONS)}")
