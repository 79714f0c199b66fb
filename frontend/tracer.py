"""The array that a jitted function sees, which meets NumPy through its dispatch protocols."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..dialects.errors import describe, located_cause
from ..targets.shards import Array
from . import indexing, reductions, shapes, ufuncs
from .fallback import run_in_numpy
from .locations import user_location
from .recorder import Recorder, active_recorder
from .traced import Traced, Unsupported, call_lowering

Lowering = Callable[..., Any]


def _named(module: Any, names: str) -> dict[Any, Lowering]:
    return {getattr(np, name.rstrip("_")): getattr(module, name) for name in names.split()}


FUNCTIONS: dict[Any, Lowering] = {
    **_named(ufuncs, "where clip astype"),
    **_named(indexing, "take"),
    **_named(
        shapes, "reshape ravel expand_dims squeeze transpose swapaxes matrix_transpose moveaxis"
    ),
    **_named(shapes, "broadcast_to split array_split concatenate stack hstack vstack"),
    **_named(shapes, "copy repeat full_like zeros_like ones_like tril triu"),
    **_named(reductions, "sum_ prod max_ min_ any_ all_ argmax argmin mean var std"),
    **_named(reductions, "dot tensordot outer einsum"),
    np.amax: reductions.max_,
    np.amin: reductions.min_,
}

_METADATA = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)

_REDUCING_UFUNCS = {
    np.add: reductions.sum_,
    np.multiply: reductions.prod,
    np.maximum: lambda r, a, axis, keepdims=False: reductions.max_(r, a, axis, None, keepdims),
    np.minimum: lambda r, a, axis, keepdims=False: reductions.min_(r, a, axis, None, keepdims),
}


def _dispatch(
    name: str, lowering: Lowering | None, in_numpy: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    if lowering is None or (recorder := active_recorder()) is None:
        return run_in_numpy(name, in_numpy, *args, **kwargs)
    place = recorder.location = user_location()
    try:
        return call_lowering(lowering, recorder, args, kwargs)
    except Unsupported:
        refusal = None
    except (ValueError, IndexError) as error:
        if located_cause(error) is not None:
            raise  # An earlier op of the segment failed.
        refusal = error
    if refusal is None:
        return run_in_numpy(name, in_numpy, *args, **kwargs)
    # NumPy has the last word on what is an error, unless the call may not be cut to ask it.
    if recorder.forbids_cuts is None:
        recorder.flush(name)  # Outside the try: a fault of an earlier op keeps its own place.
        try:
            return run_in_numpy(name, in_numpy, *args, **kwargs)
        except (ValueError, IndexError) as error:
            refusal = error
    raise type(refusal)(describe(f"{name}: {refusal}", place)) from None


def _assign(recorder: Recorder, target: Any, result: Traced) -> Traced:
    if not isinstance(target, Traced) or target._recorder is not recorder:
        raise Unsupported
    if target.shape != result.shape or not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise Unsupported
    recorder.assign(target, ufuncs.cast(recorder, result, target.dtype))
    return target


@lru_cache(maxsize=256)
def _ufunc_lowering(ufunc: np.ufunc, method: str) -> tuple[str, Lowering | None]:
    if method != "__call__":
        lowering = _REDUCING_UFUNCS.get(ufunc) if method == "reduce" else None
        return f"np.{ufunc.__name__}.{method}", lowering

    def call(recorder: Recorder, *operands: Any, out: Any = None) -> Traced:
        if ufunc is np.matmul:
            result = reductions.matmul(recorder, *operands)
        else:
            result = ufuncs.apply_ufunc(recorder, ufunc, *operands)
        return result if out is None else _assign(recorder, out[0], result)

    return f"np.{ufunc.__name__}", call


def _method(name: str, lowering: Lowering, packs_shape: bool = False) -> Callable[..., Any]:
    def in_numpy(array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    def method(self: "Tracer", *args: Any, **kwargs: Any) -> Any:
        args = (args,) if packs_shape and len(args) > 1 else args
        return _dispatch(f"ndarray.{name}", lowering, in_numpy, (self, *args), kwargs)

    return method


def _looking(reason: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: "Tracer", *args: Any) -> Any:
        array = self._recorder.look(self, reason)
        return function(array[()] if self._is_scalar else array, *args)

    return method


def _copy(recorder: Recorder, a: Traced) -> Traced:
    return ufuncs.astype(recorder, a, a.dtype)


class Tracer(Traced, NDArrayOperatorsMixin):
    """Stands for an `np.ndarray`. One that outlives its call goes on working as one."""

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Code that asks `isinstance` must take the branch that it takes without `jit`."""
        return self.dtype.type if self._is_scalar else np.ndarray

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **kwargs: Any) -> Any:
        name, lowering = _ufunc_lowering(ufunc, method)
        if method == "reduce":
            kwargs.setdefault("axis", 0)
        elif "out" in kwargs:
            if isinstance(target := kwargs["out"][0], Traced) and target._is_scalar:
                del kwargs["out"]  # `s += 1` rebinds a scalar.
            else:
                name += " in place"
        return _dispatch(name, lowering, getattr(ufunc, method), operands, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _METADATA:
            hollow = [
                np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Traced) else x
                for x in args
            ]
            return function(*hollow, **kwargs)
        return _dispatch(f"np.{function.__name__}", FUNCTIONS.get(function), function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        reason, recorder = "conversion to a plain array", self._recorder
        (array,) = recorder.hand_over([self], reason)
        if active_recorder() is recorder:
            recorder.count_fallback(reason)
        result = np.array(array, dtype, copy=True if self._is_scalar else copy)
        if result is array:
            recorder.expose(array)
        return result

    def __getitem__(self, index: Any) -> Any:
        return _dispatch("indexing", indexing.getitem, operator.getitem, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        run_in_numpy("item assignment", operator.setitem, self, index, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(
                f"'numpy.{self.__class__.__name__}' object has no attribute {name!r}"
            )
        reason = f"ndarray.{name}"
        if not callable(getattr(self.__class__, name)):
            return run_in_numpy(reason, getattr, self, name)
        return partial(run_in_numpy, reason, getattr(self.__class__, name), self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(self._recorder.look(self, "use of an array as a Python integer"))

    def __hash__(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        if not self._is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self.item())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    __bool__ = _looking("a branch on an array's value", bool)
    __int__ = _looking("int() of an array", int)
    __float__ = _looking("float() of an array", float)
    __complex__ = _looking("complex() of an array", complex)
    __round__ = _looking("round() of an array", round)
    __contains__ = _looking("`in` on an array", operator.contains)
    __str__ = _looking("printing an array", str)
    __repr__ = _looking("printing an array", repr)
    __format__ = _looking("printing an array", format)
    __reduce_ex__ = _looking("pickling an array", lambda a, protocol: a.__reduce_ex__(protocol))
    item = _looking("ndarray.item", lambda a, *index: a.item(*index))
    tolist = _looking("ndarray.tolist", lambda a: a.tolist())

    reshape = _method("reshape", shapes.reshape, packs_shape=True)
    transpose = _method("transpose", shapes.transpose, packs_shape=True)
    swapaxes = _method("swapaxes", shapes.swapaxes)
    squeeze = _method("squeeze", shapes.squeeze)
    ravel = _method("ravel", shapes.ravel)
    flatten = _method("flatten", lambda r, a: shapes.copy(r, shapes.ravel(r, a)))
    copy = __copy__ = _method("copy", _copy)
    astype = _method("astype", ufuncs.astype)
    clip = _method("clip", ufuncs.clip)
    repeat = _method("repeat", shapes.repeat)
    take = _method("take", indexing.take)
    dot = _method("dot", reductions.dot)
    sum = _method("sum", reductions.sum_)
    prod = _method("prod", reductions.prod)
    max = _method("max", reductions.max_)
    min = _method("min", reductions.min_)
    any = _method("any", reductions.any_)
    all = _method("all", reductions.all_)
    argmax = _method("argmax", reductions.argmax)
    argmin = _method("argmin", reductions.argmin)
    mean = _method("mean", reductions.mean)
    var = _method("var", reductions.var)
    std = _method("std", reductions.std)
