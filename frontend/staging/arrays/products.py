"""Products of vectors and matrices: sums of an elementwise product, or BLAS for large ones."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....dialects.support.dtypes import FLOAT32, FLOAT64
from ....dialects.support.linear import Integer
from ..builder import AlwaysLeaves, Unstageable, Values
from ..scalars.ufuncs import element_function
from ..stage import UNKNOWN, Stage
from ..values import NONE, Array, Expression, Number, Staged, Storage
from .assignment import assign
from .broadcasting import broadcast, common_shape
from .conversion import elements, operand, setting, stored
from .extents import Index, estimated_size, is_ordered, require_equal
from .layouts import asking_numpy, c_order, moving, order_found, stand_in
from .memory import as_result, computed, converted, derived, empty, in_memory, reading, reusable
from .nests import fold, for_each
from .reductions import reduced
from .shapes import diagonal_of, flatten, is_contiguous
from .statistics import reduce
from .ufuncs import applied, common_dtype, output
from .views import picked, rearranged

LEAST_FOR_BLAS = 16**3
"""Multiplications. Fewer take less time than a call of BLAS takes to pack its operands."""
MOST_COMPLEX = 48**3
"""Beyond so many, NumPy's call of BLAS is quicker than loops, with Python's time counted in."""

_MISALIGNED = "a product of arrays whose shapes do not match"

Factor = Array | Expression


def _spread(value: Expression, dims: list[int], shape: Index) -> Expression:
    """As a function of all the loops of a product, of which its own dimensions are these."""

    def element(index: Index) -> Number:
        return value.element([index[dim] for dim in dims])

    return derived(value.dtype, shape, element, [value])


def _runs_along_last(value: Expression) -> bool:
    return moving(value.shape, value.order)[-1:] == [len(value.shape) - 1]


def _by_loops(stage: Stage, left: Expression, right: Expression) -> Expression:
    """The loops are those of the batch, then `m` and `n` unless a factor is a vector, then `k`."""
    batch = common_shape(stage, [left.shape[:-2], right.shape[:-2]])
    rows, columns = left.shape[-2:-1], right.shape[-1:] if len(right.shape) > 1 else ()
    shape = (*batch, *rows, *columns, left.shape[-1])
    outer, k = list(range(len(batch))), len(shape) - 1
    m, n = [len(batch)] * len(rows), [k - 1] * len(columns)
    if moving(columns):
        left = reusable(stage, left)
    if moving(rows):
        right = reusable(stage, right)
    if n and _runs_along_last(right):
        order = (*outer, *m, k, *n)
    elif m and not moving(columns) and not _runs_along_last(left):
        order = (*outer, *n, k, *m)
    else:
        order = c_order(len(shape))
    factors = [
        _spread(broadcast(stage, x, (*batch, *x.shape[-2:])), outer + dims, shape)
        for x, dims in ((left, [*m, k]), (right, [k, *n]))
    ]
    terms = replace(applied(stage, np.multiply, factors), order=order)
    result = reduced(stage, np.add, terms, [k], is_pairwise=False)
    return replace(result, order=c_order(len(result.shape)))


def _for_blas(stage: Stage, matrix: Array) -> Storage:
    """With strides that BLAS takes, which may need a copy."""
    storage = stage.flattened(matrix)
    for fast, slow in ((1, 0), (0, 1)):
        if storage.strides[fast] == 1:
            extent, stride = matrix.shape[fast], storage.strides[slow]
            if is_ordered(stage, extent, stride, "a matrix whose rows run backwards"):
                return storage
    return computed(stage, replace(reading(stage, matrix), order=(0, 1))).storage


def _by_blas(stage: Stage, left: Factor, right: Factor) -> Array:
    """One call for each pair of matrices."""
    factors = [in_memory(stage, left), in_memory(stage, right)]
    batch = common_shape(stage, [x.shape[:-2] for x in factors])
    sizes = left.shape[-2], right.shape[-1], left.shape[-1]
    result = empty(stage, left.dtype, (*batch, *sizes[:2]))

    def matrix(array: Array, index: Index) -> Array:
        extents = array.shape[:-2]
        places = index[len(index) - len(extents) :]
        return picked(stage, array, [stage.minimum(at, n - 1) for at, n in zip(places, extents)])

    def multiply(index: Index, _: Values) -> Values:
        storages = [_for_blas(stage, matrix(x, index)) for x in factors]
        storages.append(stage.flattened(picked(stage, result, index)))
        views = [stage.view(storage, result.dtype) for storage in storages]
        stage.emit("loop.matmul", [*views, *map(stage.value_of, sizes)])
        return ()

    stage.note_array_work((*batch, *sizes))
    fold(stage, batch, c_order(len(batch)), (), multiply)
    return result


def _product(stage: Stage, left: Factor, right: Factor) -> Factor:
    if not (left.shape and right.shape):
        raise AlwaysLeaves("a matrix product with a scalar")
    require_equal(stage, left.shape[-1], right.shape[-min(len(right.shape), 2)], _MISALIGNED)
    dtype = np.promote_types(left.dtype, right.dtype)
    left, right = (
        x if x.dtype == dtype else converted(stage, reading(stage, x), dtype) for x in (left, right)
    )
    sizes = (*left.shape[-2:], *right.shape[-2:])
    if len(sizes) == 4 and 1 not in sizes:
        work = estimated_size(stage, (*sizes[:2], sizes[3]))
        if dtype in (FLOAT32, FLOAT64) and work >= LEAST_FOR_BLAS:
            return _by_blas(stage, left, right)
        if dtype.kind == "c" and MOST_COMPLEX < work < UNKNOWN:
            raise Unstageable("a product of large complex matrices")
    return _by_loops(stage, reading(stage, left), reading(stage, right))


def matmul(stage: Stage, a: Staged, b: Staged, /, out: Staged = NONE) -> Staged:
    result = _product(stage, operand(stage, a), operand(stage, b))
    if (target := output(stage, out)) is None:
        return as_result(stage, result)
    if target.dtype != result.dtype or len(target.shape) != len(result.shape):
        raise Unstageable("a matrix product into an array of another dtype or rank")
    for pair in zip(target.shape, result.shape):
        require_equal(stage, *pair, _MISALIGNED)
    assign(stage, target, result)
    return target


def dot(stage: Stage, a: Staged, b: Staged, out: Staged = NONE) -> Staged:
    left, right = operand(stage, a), operand(stage, b)
    if (target := output(stage, out)) is not None:
        if not (left.shape and right.shape and target.shape and is_contiguous(stage, target)):
            raise Unstageable("np.dot into a scalar, or into an array that is not contiguous")
    if not (left.shape and right.shape):
        return as_result(stage, applied(stage, np.multiply, [left, right]))
    if len(right.shape) > 2 and len(left.shape) > 1:
        raise Unstageable("np.dot with more than two dimensions on its right")
    return matmul(stage, left, right, target or NONE)


def inner(stage: Stage, a: Staged, b: Staged, /) -> Staged:
    right = operand(stage, b)
    if len(right.shape) > 2:
        raise Unstageable("np.inner with more than two dimensions on its right")
    left = operand(stage, a)
    if len(right.shape) == 2 and left.shape:
        right = rearranged(in_memory(stage, right), (1, 0))
    return dot(stage, left, right)


def vdot(stage: Stage, a: Staged, b: Staged, /) -> Staged:
    left, right = flatten(stage, a), flatten(stage, b)
    if left.dtype.kind == "c":
        left = applied(stage, np.conjugate, [left])
    return matmul(stage, left, right)


def outer_by(stage: Stage, ufunc: np.ufunc, left: Expression, right: Expression) -> Expression:
    rank = len(left.shape)
    order = (*left.order, *range(rank, rank + len(right.shape)))
    rows = _spread(left, list(range(rank)), (*left.shape, *[1] * len(right.shape)))
    return applied(stage, ufunc, [replace(rows, order=order), right])


def outer(stage: Stage, a: Staged, b: Staged) -> Expression:
    left, right = (reading(stage, flatten(stage, x)) for x in (a, b))
    return outer_by(stage, np.multiply, left, right)


def _terms(subscripts: Any, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand of `np.einsum`, and those of its result."""
    if not isinstance(subscripts, str) or "." in subscripts:
        raise Unstageable("np.einsum with an ellipsis, or with lists of axes")
    with asking_numpy():
        np.einsum(subscripts, *[np.ones((1,) * rank) for rank in ranks])
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        result = "".join(sorted(x for x in given if x != "," and given.count(x) == 1))
    return given.split(","), result


def einsum(stage: Stage, subscripts: Staged, *operands: Staged) -> Staged:
    values, text = [elements(stage, x) for x in operands], setting(stage, subscripts)
    terms, kept = _terms(text, [len(value.shape) for value in values])
    extents: dict[str, Integer] = {}
    for letter, extent in (pair for x, term in zip(values, terms) for pair in zip(term, x.shape)):
        extents[letter] = require_equal(stage, extents.get(letter, extent), extent, _MISALIGNED)
    letters = [*kept, *(letter for letter in extents if letter not in kept)]
    if len(values) == 1 and len(letters) == len(kept):
        raise Unstageable("np.einsum that gives a view")
    shape, dtype = [extents[letter] for letter in letters], common_dtype(values)
    factors = [
        _spread(converted(stage, reusable(stage, x), dtype), [*map(letters.index, term)], shape)
        for x, term in zip(values, terms)
    ]
    product = factors[0]
    for factor in factors[1:]:
        product = applied(stage, np.multiply, [product, factor])
    result = reduced(stage, np.add, product, range(len(kept), len(letters)), is_pairwise=False)
    with asking_numpy():
        order = order_found(np.asarray(np.einsum(text, *map(stand_in, values))))
    return as_result(stage, replace(result, order=order))


def trace(stage: Stage, a: Staged, offset: Staged | int = 0) -> Staged:
    return reduce(np.add, stage, diagonal_of(stage, stored(stage, a), offset))


def cross(stage: Stage, a: Staged, b: Staged) -> Array:
    factors = [reusable(stage, elements(stage, x)) for x in (a, b)]
    dtype = np.promote_types(*(x.dtype for x in factors))
    if dtype.kind == "b" or not all(x.shape for x in factors):
        raise Unstageable("np.cross of booleans or scalars")
    for x in factors:
        require_equal(stage, x.shape[-1], 3, "np.cross of vectors without three components")
    batch = common_shape(stage, [x.shape[:-1] for x in factors])
    factors = [broadcast(stage, converted(stage, x, dtype), (*batch, x.shape[-1])) for x in factors]
    multiply, subtract = (
        element_function(f, [dtype] * 2, dtype) for f in (np.multiply, np.subtract)
    )
    result = empty(stage, dtype, (*batch, 3))

    def components(index: Index) -> None:
        u, v = ([x.element((*index, n)) for n in range(3)] for x in factors)
        for n in range(3):
            i, j = (n + 1) % 3, (n + 2) % 3
            terms = multiply(stage, u[i], v[j]), multiply(stage, u[j], v[i])
            stage.store(result, (*index, n), subtract(stage, *terms))

    for_each(stage, batch, c_order(len(batch)), components)
    return result
