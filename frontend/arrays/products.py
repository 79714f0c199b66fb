"""Records matrix products and other contractions."""

import string
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...dialects import factors
from ..recording.segment import Shape, Unsupported
from ..recording.traced import permute
from .catalog import lowers
from .reductions import fold
from .shapes import diagonal_of
from .ufuncs import loop_of
from .values import Value, as_scalar, cast, common_dtype, deliver, lift, record, reshaped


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
        {c: n for c, n in own.items() if n != 1 or other.get(c, 1) == 1 or c not in result}
        for own, other in ((left, right), (right, left))
    ]
    return f"{','.join(map(''.join, kept))}->{result}", [tuple(own.values()) for own in kept]


def _broadcasting(subscripts: str, left: Value, right: Value, usual: bool) -> Value:
    spelled, shapes = _without_stretched(subscripts, left.shape, right.shape)
    left, right = map(reshaped, (left, right), shapes)
    return _contract(spelled, left, right, spell=not usual or spelled != subscripts)


_usual_subscripts = lru_cache(maxsize=1024)(factors.matmul_subscripts)


@lowers(np.linalg.matmul)
def matmul(left: Any, right: Any, /) -> Value:
    left, right = lift(left), lift(right)
    dtype = loop_of(np.matmul, (left.dtype, right.dtype, None))[-1]
    subscripts = _usual_subscripts(left.shape, right.shape)
    return _broadcasting(subscripts, cast(left, dtype), cast(right, dtype), usual=True)


def _conjugated(a: Any) -> Value:
    x = lift(a)
    return np.conjugate(x) if x.dtype.kind == "c" else x


def vecdot(a: Any, b: Any, axis: int = -1) -> Value:
    a, b = (np.moveaxis(x, axis, -1) for x in (_conjugated(a), lift(b)))
    return matmul(a[..., None, :], b[..., None])[..., 0, 0][()]


def matvec(a: Any, b: Any) -> Value:
    if (a := lift(a)).ndim < 2:
        raise Unsupported
    return matmul(a, lift(b)[..., :, None])[..., 0].copy()


def vecmat(a: Any, b: Any) -> Value:
    return matvec(lift(b).mT, _conjugated(a))


def _summed_over(a: Value, b: Value, pairs: Any) -> Value:
    summed = [normalize_axis_tuple(own, x.ndim) for own, x in zip(pairs, (a, b), strict=True)]
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    if len(summed[0]) != len(summed[1]) or max(a.ndim, b.ndim) > len(string.ascii_lowercase):
        raise Unsupported
    for own, other in zip(*summed):
        right[other] = left[own]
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
    a, b = lift(a), lift(b)
    dtype = common_dtype((a, b))
    if not a.ndim or not b.ndim:
        return deliver(a * b, out)
    product = matmul(a, b) if b.ndim <= 2 else _summed_over(a, b, (-1, -2))
    return deliver(as_scalar(cast(product, dtype)), out)


@lowers(np.inner)
def inner(a: Any, b: Any, /) -> Value:
    a, b = lift(a), lift(b)
    if not a.ndim or not b.ndim:
        raise Unsupported
    return _summed_over(a, b, (-1, -1))


@lowers(np.vdot)
def vdot(a: Any, b: Any, /) -> Value:
    return dot(*(reshaped(x, (x.size,)) for x in (_conjugated(a), lift(b))))


@lowers(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = lift(a), lift(b)
    return np.multiply(reshaped(a, (a.size, 1)), reshaped(b, (b.size,)), out=out)


def _spelled_out(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The terms and the result, with letters for `...`."""
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    hidden = [n - len(t) + 3 if "..." in t else 0 for t, n in zip(terms, ranks, strict=True)]
    batch = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    if (batch and "..." not in result) or min(hidden) < 0:
        raise Unsupported
    terms = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden)]
    result, letters = result.replace("...", batch), set("".join(terms))
    is_sound = len(set(result)) == len(result) and set(result) <= letters <= set(
        string.ascii_letters
    )
    if not is_sound or list(map(len, terms)) != ranks:
        raise Unsupported
    return terms, result


def _tidied(term: str, x: Value, needed: str) -> tuple[str, Value]:
    """With no letter twice, and none that nothing else needs."""
    while repeated := next((c for c in term if term.count(c) > 1), ""):
        first, second = term.index(repeated), term.rindex(repeated)
        if x.shape[first] != x.shape[second]:
            raise Unsupported
        x = diagonal_of(x, 0, first, second)
        term = term[:first] + term[first + 1 : second] + term[second + 1 :] + repeated
    if lone := tuple([dim for dim, c in enumerate(term) if c not in needed]):
        x = fold("sum", x, lone)
    return "".join(c for c in term if c in needed), x


@lowers(np.einsum)
def einsum(subscripts: Any, *arrays: Any, out: Any = None, optimize: Any = False) -> Any:
    if type(subscripts) is not str:
        raise Unsupported
    operands = list(map(lift, arrays))
    terms, result = _spelled_out(subscripts, [x.ndim for x in operands])
    dtype = common_dtype(operands)
    if len(operands) == 1 and set(terms[0]) == set(result):
        # NumPy gives a view.
        if len(terms[0]) != len(result) or not result or arrays[0] is not operands[0]:
            raise Unsupported
        return deliver(permute(operands[0], list(map(terms[0].index, result))), out)
    term, x = _tidied(terms[0], cast(operands[0], dtype), "".join(terms[1:]) + result)
    for position, operand in enumerate(operands[1:], 1):
        later = "".join(terms[position + 1 :]) + result
        own, y = _tidied(terms[position], cast(operand, dtype), term + later)
        kept = "".join(c for c in dict.fromkeys(term + own) if c in later)
        kept = result if position == len(operands) - 1 else kept
        try:
            term, x = kept, _broadcasting(f"{term},{own}->{kept}", x, y, usual=False)
        except ValueError:  # A summed dimension of 1 may be broadcast too.
            raise Unsupported from None
    return deliver(x if term == result else permute(x, list(map(term.index, result))), out)
