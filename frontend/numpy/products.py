"""Records matrix products and other contractions."""

import string
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...dialects.support import factors
from ..execution.steps import Shape, Unsupported
from ..recording.traced import is_traced
from .catalog import lowers
from .layouts import order_given_by, stored_in
from .ufuncs import loop_of
from .values import Value, as_scalar, cast, common_dtype, copied, deliver, lift, record, reshaped


@lru_cache(maxsize=1024)
def _result_shape(subscripts: str, *shapes: Shape) -> Any:
    return factors.matmul(subscripts).result_shape(shapes)


def _contract(subscripts: str, left: Value, right: Value, spell: bool = True) -> Value:
    if left.dtype != right.dtype:
        dtype = loop_of(np.multiply, (left.dtype, right.dtype, None))[-1]
        left, right = cast(left, dtype), cast(right, dtype)
    shape = _result_shape(subscripts, left.shape, right.shape)
    properties = {"subscripts": subscripts} if spell else {}
    return as_scalar(record("matmul", [left, right], shape, left.dtype, **properties))


@lru_cache(maxsize=1024)
def _without_stretched(subscripts: str, *shapes: Shape) -> tuple[str, list[Shape]]:
    """Drop each dimension of 1 that is broadcast against the other operand's."""
    given, _, result = subscripts.partition("->")
    left, right = (dict(zip(term, shape)) for term, shape in zip(given.split(","), shapes))
    kept = [
        {c: n for c, n in extents.items() if n != 1 or other.get(c, 1) == 1 or c not in result}
        for extents, other in ((left, right), (right, left))
    ]
    terms = ",".join("".join(extents) for extents in kept)
    return f"{terms}->{result}", [tuple(extents.values()) for extents in kept]


def broadcast_product(subscripts: str, left: Value, right: Value, usual: bool = False) -> Value:
    spelled, shapes = _without_stretched(subscripts, left.shape, right.shape)
    left, right = map(reshaped, (left, right), shapes)
    return _contract(spelled, left, right, spell=not usual or spelled != subscripts)


_usual_subscripts = lru_cache(maxsize=1024)(factors.matmul_subscripts)


@lowers(np.linalg.matmul)
def matmul(left: Any, right: Any, /) -> Value:
    left, right = lift(left), lift(right)
    dtype = loop_of(np.matmul, (left.dtype, right.dtype, None))[-1]
    subscripts = _usual_subscripts(left.shape, right.shape)
    product = broadcast_product(subscripts, cast(left, dtype), cast(right, dtype), usual=True)
    return _stored_by(np.matmul, product, left, right)


def _stored_by(gufunc: Any, product: Value, *operands: Value) -> Value:
    """Its batch dimensions lie as those of the operands do."""
    least_ndim = 4 if gufunc is np.matmul else 2  # With fewer, their order changes nothing.
    if not any(x._is_permuted and x.ndim >= least_ndim for x in operands):
        return product
    return stored_in(product, order_given_by(gufunc, operands))


def vecdot(a: Any, b: Any, axis: int = -1) -> Value:
    a, b = (np.moveaxis(lift(x), axis, -1) for x in (a, b))
    product = matmul(a.conj()[..., None, :], b[..., None])[..., 0, 0]
    return as_scalar(_stored_by(np.vecdot, copied(product), a, b))


def _times_vector(a: Value, b: Value) -> Value:
    if a.ndim < 2:
        raise Unsupported
    return copied(matmul(a, b[..., :, None])[..., 0])


def matvec(a: Any, b: Any) -> Value:
    a, b = lift(a), lift(b)
    return _stored_by(np.matvec, _times_vector(a, b), a, b)


def vecmat(a: Any, b: Any) -> Value:
    a, b = lift(a), lift(b)
    return _stored_by(np.vecmat, _times_vector(b.mT, a.conj()), a, b)


def _summed_over(a: Value, b: Value, pairs: Any) -> Value:
    summed = [normalize_axis_tuple(axes, x.ndim) for axes, x in zip(pairs, (a, b), strict=True)]
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    if len(summed[0]) != len(summed[1]) or max(a.ndim, b.ndim) > len(string.ascii_lowercase):
        raise Unsupported
    for axis, other in zip(*summed):
        right[other] = left[axis]
    result = [c for c in (*left, *right) if (c in left) != (c in right)]
    return _contract(f"{left},{''.join(right)}->{''.join(result)}", a, b)


@lowers(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    product = _summed_over(lift(a), lift(b), pairs)
    product._is_scalar = False
    return product


@lowers(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    if any(np.isscalar(x) and not is_traced(x) and x == 0 for x in (a, b)):
        raise Unsupported  # BLAS gives zeros, even for an infinity.
    a, b = lift(a), lift(b)
    dtype = common_dtype((a, b))
    if out is not None and not (out.flags.c_contiguous and a.ndim and b.ndim):
        raise Unsupported
    if not a.ndim or not b.ndim:
        is_for_blas = dtype.char in "fdFD" and a.ndim + b.ndim <= 2
        return as_scalar(copied(a * b)) if is_for_blas else a * b
    product = matmul(a, b) if b.ndim <= 2 else _summed_over(a, b, (-1, -2))
    return deliver(as_scalar(copied(cast(product, dtype))), out)


@lowers(np.inner)
def inner(a: Any, b: Any, /) -> Value:
    a, b = lift(a), lift(b)
    if not a.ndim or not b.ndim:
        raise Unsupported
    return _summed_over(a, b, (-1, -1))


@lowers(np.vdot)
def vdot(a: Any, b: Any, /) -> Value:
    return dot(*(reshaped(x, (x.size,)) for x in (lift(a).conj(), lift(b))))


@lowers(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = lift(a), lift(b)
    return np.multiply(reshaped(a, (a.size, 1)), reshaped(b, (b.size,)), out=out)
