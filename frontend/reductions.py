"""Records reductions and matrix products."""

import math
import string
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..dialects import factors
from ..dialects.dtypes import BOOL, INT64, DType
from .recorder import Recorder
from .shapes import ravel, reshape
from .traced import Traced, Unsupported, call_lowering
from .ufuncs import Shape, apply_ufunc, cast, inferred, promoted, scalar_if_0d

Lowering = Callable[..., Traced]


def _reduce(
    recorder: Recorder, name: str, x: Traced, axis: Any, out: Any, keepdims: Any, **properties: Any
) -> Traced:
    if out is not None or (axis not in (None, ()) and not x.ndim):
        raise Unsupported
    axes = tuple(sorted(range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)))
    if properties.get("reduction") in ("max", "min") and not math.prod(x.shape[a] for a in axes):
        raise ValueError(f"a zero-size axis has no {properties['reduction']}imum")
    shape = inferred(factors.reduce, (x.ndim, axes, None), x.shape)
    dtype = INT64 if name == "argreduce" else x.dtype
    result = recorder.record(name, [x], shape, dtype, axes=axes, **properties)
    if keepdims and x.ndim:
        kept = tuple([1 if d in axes else n for d, n in enumerate(x.shape)])
        return recorder.record("reshape", [result], kept, dtype)
    return scalar_if_0d(result)


def _accumulating(reduction: str) -> Lowering:
    def lower(
        recorder: Recorder,
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
    ) -> Traced:
        x = recorder.lift(a)
        if x.dtype.kind not in "biuf":
            raise Unsupported
        x = cast(recorder, x, np.empty(0, x.dtype).sum(dtype=dtype).dtype)
        return _reduce(recorder, "reduce", x, axis, out, keepdims, reduction=reduction)

    return lower


def _selecting(name: str, reduction: str, dtype: DType | None = None) -> Lowering:
    def lower(
        recorder: Recorder, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False
    ) -> Traced:
        x = recorder.lift(a) if dtype is None else cast(recorder, a, dtype)
        if name == "argreduce" and isinstance(axis, tuple | list):
            raise Unsupported
        if name == "argreduce" and axis is None:
            if keepdims:
                raise Unsupported
            x = ravel(recorder, x)
        return _reduce(recorder, name, x, axis, out, keepdims, reduction=reduction)

    return lower


sum_, prod = _accumulating("sum"), _accumulating("prod")
max_, min_ = _selecting("reduce", "max"), _selecting("reduce", "min")
any_, all_ = _selecting("reduce", "sum", BOOL), _selecting("reduce", "prod", BOOL)
argmax, argmin = _selecting("argreduce", "max"), _selecting("argreduce", "min")


def _real(recorder: Recorder, a: Any, dtype: Any) -> Traced:
    x = recorder.lift(a)
    dtype = np.dtype((x.dtype if x.dtype.kind == "f" else float) if dtype is None else dtype)
    if dtype.kind != "f" or not np.can_cast(x.dtype, dtype):
        raise Unsupported
    return cast(recorder, x, dtype)


def mean(
    recorder: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
) -> Traced:
    return _reduce(recorder, "mean", _real(recorder, a, dtype), axis, out, keepdims)


def var(
    recorder: Recorder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Traced:
    if type(ddof) is not int:
        raise Unsupported
    properties = {"ddof": ddof} if ddof else {}
    return _reduce(recorder, "var", _real(recorder, a, dtype), axis, out, keepdims, **properties)


def std(recorder: Recorder, *args: Any, **kwargs: Any) -> Traced:
    return apply_ufunc(recorder, np.sqrt, call_lowering(var, recorder, args, kwargs))


def _contract(
    recorder: Recorder, subscripts: str, left: Traced, right: Traced, spell: bool = True
) -> Traced:
    if left.dtype != right.dtype:
        left, right = promoted(recorder, np.multiply, [left, right])
    shape = inferred(factors.matmul, (subscripts,), left.shape, right.shape)
    properties = {"subscripts": subscripts} if spell else {}
    return scalar_if_0d(recorder.record("matmul", [left, right], shape, left.dtype, **properties))


@lru_cache(maxsize=1024)
def _without_stretched(subscripts: str, *shapes: Shape) -> tuple[str, list[Shape]]:
    """Drop each dimension of 1 that is broadcast against the other operand's."""
    given, _, result = subscripts.partition("->")
    left, right = (dict(zip(term, shape)) for term, shape in zip(given.split(","), shapes))
    kept = [
        {c: n for c, n in own.items() if n != 1 or other.get(c, 1) == 1 or c not in result}
        for own, other in ((left, right), (right, left))
    ]
    return f"{','.join(map(''.join, kept))}->{result}", [tuple(own.values()) for own in kept]


def _broadcasting(
    recorder: Recorder, subscripts: str, left: Traced, right: Traced, usual: bool
) -> Traced:
    spelled, shapes = _without_stretched(subscripts, left.shape, right.shape)
    if spelled != subscripts:
        left, right = (reshape(recorder, x, shape) for x, shape in zip((left, right), shapes))
    return _contract(recorder, spelled, left, right, spell=not usual or spelled != subscripts)


_usual_subscripts = lru_cache(maxsize=1024)(factors.matmul_subscripts)


def matmul(recorder: Recorder, left: Any, right: Any, /) -> Traced:
    left, right = recorder.lift(left), recorder.lift(right)
    return _broadcasting(
        recorder, _usual_subscripts(left.shape, right.shape), left, right, usual=True
    )


def tensordot(recorder: Recorder, a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = recorder.lift(a), recorder.lift(b)
    pairs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    summed = [normalize_axis_tuple(own, x.ndim) for own, x in zip(pairs, (a, b), strict=True)]
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    if len(summed[0]) != len(summed[1]) or max(a.ndim, b.ndim) > len(string.ascii_lowercase):
        raise Unsupported
    for own, other in zip(*summed):
        right[other] = left[own]
    result = [c for c in (*left, *right) if (c in left) != (c in right)]
    product = _contract(recorder, f"{left},{''.join(right)}->{''.join(result)}", a, b)
    product._is_scalar = False
    return product


def dot(recorder: Recorder, a: Any, b: Any) -> Traced:
    a, b = recorder.lift(a), recorder.lift(b)
    if not a.ndim or not b.ndim:
        return apply_ufunc(recorder, np.multiply, a, b)
    if b.ndim <= 2:
        return matmul(recorder, a, b)
    return tensordot(recorder, a, b, (-1, -2))


def outer(recorder: Recorder, a: Any, b: Any) -> Traced:
    a, b = (ravel(recorder, recorder.lift(x)) for x in (a, b))
    return apply_ufunc(recorder, np.multiply, reshape(recorder, a, (*a.shape, 1)), b)


def einsum(
    recorder: Recorder, subscripts: Any, left: Any, right: Any, /, *, optimize: Any = False
) -> Traced:
    if not isinstance(subscripts, str):
        raise Unsupported
    operands = [recorder.lift(left), recorder.lift(right)]
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    hidden = [x.ndim - len(t) + 3 if "..." in t else 0 for t, x in zip(terms, operands)]
    batch = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    if batch and "..." not in result:
        raise Unsupported
    terms = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden)]
    result = result.replace("...", batch)
    try:
        if given.count(",") != 1 or [len(set(t)) for t in terms] != [x.ndim for x in operands]:
            raise Unsupported
        return _broadcasting(recorder, f"{','.join(terms)}->{result}", *operands, usual=False)
    except (ValueError, KeyError):  # Diagonals and lone sums are valid, and NumPy words the rest.
        raise Unsupported from None
