"""Records `reduce`, `accumulate`, `outer` and `at` of ufuncs, and NumPy's generalised ufuncs."""

import sys
from functools import cache, partial
from typing import Any

import numpy as np

from ...dialects.support.dtypes import BOOL, REDUCTIONS
from ..execution.steps import Unsupported
from . import gathers, indexing, products, reductions, selections, ufuncs
from .catalog import Lowering
from .values import cast, deliver, lift, writable

LOGICAL = {np.logical_or: "sum", np.logical_and: "prod"}
REDUCING = {ufunc: name for name, ufunc in REDUCTIONS.items()} | LOGICAL
GUFUNCS = {
    getattr(np, name): getattr(products, name)
    for name in ("matmul", "vecdot", "matvec", "vecmat")
    if hasattr(np, name)
}


def _reduce(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = (None,), **named: Any
) -> Any:
    x = reductions.widened(ufunc, array, dtype)
    return deliver(reductions.fold(REDUCING[ufunc], x, axis, **named), out[0])


def _accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = (None,)
) -> Any:
    x = reductions.widened(ufunc, array, dtype)
    return deliver(reductions.scan(REDUCING[ufunc], x, axis), out[0])


def _outer(ufunc: np.ufunc, a: Any, b: Any, **named: Any) -> Any:
    a, b = lift(a), lift(b)
    return ufuncs.call(ufunc, a[(..., *[None] * b.ndim)], b, **named)


def _at(ufunc: np.ufunc, a: Any, index: Any, b: Any) -> None:
    target, values = writable(a), lift(b)
    loop = ufuncs.loop_of(ufunc, (target.dtype, values.dtype, None))
    # Each step is computed in the loop's dtype, which only wrapping integers can do without.
    are_integers = target.dtype.kind in "iu" and loop[-1].kind in "iu"
    wraps = are_integers and ufunc not in (np.maximum, np.minimum)
    if loop[-1] != target.dtype and not wraps:
        raise Unsupported
    values = cast(values, target.dtype)
    if ufunc is np.subtract and target.dtype != BOOL:
        ufunc, values = np.add, -values
    items = gathers.items_of(index)
    if indexing.basic_key(items) is not None:
        view = target[items if any(item is ... for item in items) else (*items, ...)]
        ufuncs.call(ufunc, view, values, out=(view,), casting="unsafe")
    elif ufunc in LOGICAL and target.dtype != BOOL:
        raise Unsupported
    else:
        gathers.scatter(target, index, values, REDUCING[ufunc])


def _gufunc(ufunc: np.ufunc, a: Any, b: Any, out: Any = (None,), **named: Any) -> Any:
    return deliver(GUFUNCS[ufunc](a, b, **named), out[0])


@cache
def lowering_of(ufunc: np.ufunc, method: str) -> tuple[str, Lowering | None]:
    """With the name under which it is reported."""
    is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    name = f"{'scipy.special' if is_scipys else 'np'}.{ufunc.__name__}" + (
        "" if method == "__call__" else f".{method}"
    )
    lowering = None
    if method == "__call__":
        lowering = _gufunc if ufunc in GUFUNCS else selections.call
    elif method == "outer":
        lowering = _outer
    elif ufunc in REDUCING or (ufunc, method) == (np.subtract, "at"):
        lowering = {"reduce": _reduce, "accumulate": _accumulate, "at": _at}.get(method)
    return name, lowering and partial(lowering, ufunc)
