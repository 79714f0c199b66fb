"""The models of NumPy's functions, and of the methods and attributes of arrays."""

from functools import partial
from typing import Any

import numpy as np

from ..scalars.casts import cast, integer_of, is_unsigned_word
from ..stage import Model, Stage
from ..values import Array, Constant, Expression, Number, Staged, Tuple, int_number
from . import composites, creation, joins, products, selections, shapes, solves, sorting, statistics
from .conversion import operand
from .extents import size_of
from .memory import as_result
from .operators import only_element
from .ufuncs import applied


def _shape(stage: Stage, a: Staged) -> Staged:
    return Tuple(tuple([int_number(stage, extent) for extent in operand(stage, a).shape]))


def _size(stage: Stage, a: Staged) -> Staged:
    return int_number(stage, size_of(stage, operand(stage, a).shape))


def _ndim(stage: Stage, a: Staged) -> Staged:
    return int_number(stage, len(operand(stage, a).shape))


def _item(stage: Stage, a: Array | Expression) -> Number:
    number = only_element(stage, a)
    if is_unsigned_word(number):
        stage.require(0, integer_of(stage, number), "an int of more than 64 bits")
    return cast(stage, number, type(a.dtype.type().item()))


def _conjugate(stage: Stage, a: Array | Expression) -> Staged:
    """That of a real array is the array itself."""
    return as_result(stage, applied(stage, np.conjugate, [a])) if a.dtype.kind == "c" else a


_BOTH: dict[str, Model] = {
    "sum": partial(statistics.reduce, np.add),
    "prod": partial(statistics.reduce, np.multiply),
    "max": partial(statistics.extreme, np.maximum),
    "min": partial(statistics.extreme, np.minimum),
    "any": partial(statistics.reduce_alike, np.logical_or),
    "all": partial(statistics.reduce_alike, np.logical_and),
    "argmax": partial(statistics.arg_extreme, np.greater),
    "argmin": partial(statistics.arg_extreme, np.less),
    "cumsum": partial(statistics.accumulate, np.add),
    "cumprod": partial(statistics.accumulate, np.multiply),
    "mean": statistics.mean,
    "var": statistics.var,
    "std": statistics.std,
    "dot": products.dot,
    "trace": products.trace,
    "swapaxes": shapes.swapaxes,
    "squeeze": shapes.squeeze,
    "ravel": shapes.ravel,
    "diagonal": shapes.diagonal,
    "repeat": joins.repeat,
    "nonzero": selections.nonzero,
    "take": selections.take,
    "round": selections.round_,
    "argsort": sorting.argsort,
    "searchsorted": sorting.searchsorted,
}
"""Functions that are also methods, with the same arguments."""

FUNCTIONS: dict[Any, Model] = {
    **{getattr(np, name): model for name, model in _BOTH.items()},
    np.amax: _BOTH["max"],
    np.amin: _BOTH["min"],
    np.around: _BOTH["round"],
    np.ptp: statistics.ptp,
    np.count_nonzero: statistics.count_nonzero,
    np.linalg.norm: statistics.norm,
    np.linalg.solve: solves.solve,
    np.linalg.inv: solves.inv,
    np.linalg.det: solves.det,
    np.sort: sorting.sort,
    np.median: sorting.median,
    np.bincount: sorting.bincount,
    np.einsum: products.einsum,
    np.inner: products.inner,
    np.vdot: products.vdot,
    np.outer: products.outer,
    np.cross: products.cross,
    np.empty: creation.empty,
    np.ndarray: creation.ndarray,
    np.zeros: partial(creation.constant, 0),
    np.ones: partial(creation.constant, 1),
    np.full: creation.full,
    np.empty_like: creation.empty_like,
    np.zeros_like: partial(creation.constant_like, 0),
    np.ones_like: partial(creation.constant_like, 1),
    np.full_like: creation.full_like,
    np.eye: creation.eye,
    np.identity: creation.identity,
    np.tril: partial(creation.triangle, "sle"),
    np.triu: partial(creation.triangle, "sge"),
    np.diag: creation.diag,
    np.fill_diagonal: creation.fill_diagonal,
    np.arange: creation.arange,
    np.linspace: creation.linspace,
    np.array: creation.array,
    np.asarray: creation.asarray,
    np.asanyarray: creation.asarray,
    np.ascontiguousarray: creation.ascontiguousarray,
    np.copy: creation.copy,
    np.copyto: creation.copyto,
    np.shape: _shape,
    np.size: _size,
    np.ndim: _ndim,
    np.transpose: shapes.transpose,
    np.moveaxis: shapes.moveaxis,
    np.flip: shapes.flip,
    np.flipud: partial(shapes.flip_along, 0),
    np.fliplr: partial(shapes.flip_along, 1),
    np.expand_dims: shapes.expand_dims,
    np.broadcast_to: shapes.broadcast_to,
    np.reshape: shapes.reshape,
    np.real: partial(shapes.part, 0),
    np.imag: partial(shapes.part, 1),
    np.concatenate: joins.concatenate,
    np.append: joins.append,
    np.stack: joins.stack,
    np.vstack: joins.vstack,
    np.hstack: joins.hstack,
    np.column_stack: joins.column_stack,
    np.roll: joins.roll,
    np.diff: joins.diff,
    np.tile: joins.tile,
    np.pad: composites.pad,
    np.atleast_1d: partial(composites.at_least, 1),
    np.atleast_2d: partial(composites.at_least, 2),
    np.angle: composites.angle,
    np.nansum: composites.nansum,
    np.nanmean: composites.nanmean,
    np.average: composites.average,
    np.cov: composites.cov,
    np.corrcoef: composites.corrcoef,
    np.polyval: composites.polyval,
    np.interp: composites.interp,
    np.convolve: composites.convolve,
    np.unravel_index: composites.unravel_index,
    np.argwhere: selections.argwhere,
    np.where: selections.where,
    np.flatnonzero: selections.flatnonzero,
    np.clip: selections.clip,
    np.isclose: selections.isclose,
    np.allclose: selections.allclose,
    np.array_equal: selections.array_equal,
}

METHODS: dict[str, Model] = {
    **_BOTH,
    "copy": creation.copy_method,
    "astype": creation.astype,
    "fill": creation.fill,
    "transpose": shapes.transpose_method,
    "reshape": shapes.reshape_method,
    "flatten": shapes.flatten,
    "clip": selections.clip_method,
    "conj": _conjugate,
    "conjugate": _conjugate,
    "item": _item,
    "sort": sorting.sort_method,
}

ATTRIBUTES: dict[str, Model] = {
    "shape": _shape,
    "size": _size,
    "ndim": _ndim,
    "dtype": lambda stage, a: Constant(a.dtype),
    "itemsize": lambda stage, a: int_number(stage, a.dtype.itemsize),
    "T": shapes.transpose,
    "mT": lambda stage, a: shapes.swapaxes(stage, a, -1, -2),
    "real": partial(shapes.part, 0),
    "imag": partial(shapes.part, 1),
}
