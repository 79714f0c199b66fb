"""The element types that compile, and the reductions over them."""

from typing import Any

import numpy as np

DType = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
BYTE = np.dtype(np.uint8)

IR_NAMES: dict[DType, str] = {
    BOOL: "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    np.dtype(np.float32): "f32",
    np.dtype(np.float64): "f64",
}
BY_IR_NAME = {name: dtype for dtype, name in IR_NAMES.items()}

REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def neutral(reduction: str, dtype: DType) -> Any:
    """The value that leaves every other unchanged: for a float sum that is -0.0, not 0.0."""
    if reduction in ("sum", "prod"):
        return dtype.type(1 if reduction == "prod" else -0.0)
    if dtype.kind == "f":
        lowest, highest = -np.inf, np.inf
    elif dtype.kind == "b":
        lowest, highest = False, True
    else:
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    return dtype.type(lowest if reduction == "max" else highest)
