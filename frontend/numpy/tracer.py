"""The array that recorded code sees, which meets NumPy through its dispatch protocols."""

import operator
from collections.abc import Callable, Iterator
from sys import _getframe
from types import MethodType
from typing import Any

import numpy as np

from ...runtime.cpython.buffers import NoBuffer
from ...runtime.cpython.headers import MatchesSequences, matches_sequences, set_class
from ...targets.shards import Array
from ..flow.iterators import Rows
from ..locations import user_site
from ..recording.recorder import Recorder, recorder_of
from ..recording.traced import Traced, become_view, is_traced
from . import elements, indexing, python_complex, rebinding, storage
from .active import state
from .dispatch import (
    assign_item,
    call_function,
    call_ufunc,
    dispatch,
    hollow,
    quickly,
)
from .members import OF_ARRAYS, OF_SCALARS
from .selections import SELECTION_TYPES, Selection
from .templates import ORDINARY_TYPES
from .ufuncs import scalar_root


class TracedValue(Traced, NoBuffer):
    """What traced arrays and traced scalars have in common."""

    def _recorder_now(self) -> Recorder | None:
        return state.recorder or self._root()._recorder.array_type._default_recorder()  # pyright: ignore

    def _operate(self, ufunc: np.ufunc, in_python: Any, operands: tuple[Any, Any]) -> Any:
        """A binary operator that has no fast path. This is one of the operands."""
        return call_ufunc(self._recorder_now(), ufunc, "__call__", in_python, operands, {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **named: Any) -> Any:
        if method == "__call__" and not named:
            if (result := quickly(self, ufunc, operands, user_site(_getframe(1)))) is not None:
                return result
        in_numpy = getattr(ufunc, method)
        return call_ufunc(self._recorder_now(), ufunc, method, in_numpy, operands, named)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(self._recorder_now(), function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        reason, recorder = "conversion to a plain array", recorder_of(self)
        recorder.refuse_loss(reason, [self])
        if copy or self._is_scalar:
            return np.array(recorder.materialize(self, reason), dtype)
        return np.array(recorder.hand_over(self, reason), dtype, copy=copy)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return hollow(self).__array_namespace__(api_version=api_version)

    def __getitem__(self, index: Any) -> Any:
        recorder = state.recorder or self._recorder_now()
        if recorder is not None:
            if elements.is_element(self, index):
                if (memory := elements.memory_for(recorder, self, False)) is not None:
                    return memory[index]
            elif (view := indexing.quick_view(recorder, self, index)) is not None:
                return view
        return dispatch(recorder, "indexing", indexing.getitem, operator.getitem, (self, index), {})

    def __bool__(self) -> bool:
        if (trip := recorder_of(self).trip) is not None:
            if (known := recorder_of(self).static_elements(self)) is None:
                return trip.decide(self)
            return bool(known)
        return OF_ARRAYS["__bool__"](self)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(self._materialize("use of an array as a Python integer"))

    def _materialize(self, reason: str) -> Any:
        return self._as_numpy_gives(recorder_of(self).materialize(self, reason))

    def __copy__(self) -> Any:
        return OF_ARRAYS["copy"](self, "K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    __array_struct__ = property(storage.array_struct)
    __array_interface__ = property(storage.array_interface)
    itemsize = property(lambda self: self.dtype.itemsize)
    nbytes = property(lambda self: self.size * self.dtype.itemsize)
    T = property(np.transpose)
    real = property(np.real, lambda self, value: np.real(self).__setitem__(..., value))
    imag = property(np.imag, lambda self, value: np.imag(self).__setitem__(..., value))


def _quick_power(array: Traced, exponent: Any) -> np.ufunc | None:
    """What NumPy's `**` calls in the place of `np.power`."""
    if type(exponent) is int and exponent == 2:
        return np.square
    if array.dtype.kind not in "fc":
        return None
    if type(exponent) is int and exponent == -1:
        return np.reciprocal
    return np.sqrt if type(exponent) is float and exponent == 0.5 else None


def _rebound(name: str, read: Callable[[Traced], Any]) -> Any:
    return property(read, lambda self, value: rebinding.set_attribute(self, name, value))


def _of_the_file(name: str) -> property:
    return property(lambda self: getattr(storage.mapped_file(self, name), name))


class Tracer(TracedValue):
    """Stands for an `np.ndarray`. One that outlives its call goes on working as one."""

    def __init_subclass__(cls) -> None:
        if not issubclass(cls, Selection):
            _register(cls)

    @staticmethod
    def _default_recorder() -> Recorder | None:
        """Outside a jitted call."""
        return None

    def _recorder_now(self) -> Recorder | None:
        return state.recorder or self._default_recorder()

    @property
    def _is_scalar(self) -> bool:
        return False

    @_is_scalar.setter
    def _is_scalar(self, is_scalar: bool) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        if is_scalar:
            set_class(self, TracedScalar)

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Code that asks `isinstance` must take the branch that it takes without `jit`."""
        value: Traced = self
        while value._original is None and value._base is not None:
            value = value._base
        return np.memmap if type(value._original) is np.memmap else np.ndarray

    def __setitem__(self, index: Any, value: Any) -> None:
        recorder = state.recorder or self._recorder_now()
        if recorder is not None and not is_traced(value) and elements.is_element(self, index):
            if (memory := elements.memory_for(recorder, self, True)) is not None:
                memory[index] = value
                return
        elif recorder is not None and type(value) in ORDINARY_TYPES:
            if (view := indexing.quick_view(recorder, self, index)) is not None:
                if indexing.quick_write(recorder, view, value, user_site(_getframe(1))):
                    return
        assign_item(recorder, self, index, value)

    def __delitem__(self, index: Any) -> None:
        raise ValueError("cannot delete array elements")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return Rows(self, operator.getitem).starting_at(0)

    def __pow__(self, other: Any) -> Any:
        ufunc = _quick_power(self, other)
        return OF_ARRAYS["__pow__"](self, other) if ufunc is None else ufunc(self)

    def __ipow__(self, other: Any) -> Any:
        ufunc = _quick_power(self, other)
        return OF_ARRAYS["__ipow__"](self, other) if ufunc is None else ufunc(self, out=self)

    def setflags(self, *args: Any, **kwargs: Any) -> None:
        storage.set_flags(self, lambda plain: plain.setflags(*args, **kwargs))

    @property
    def flush(self) -> Any:
        storage.mapped_file(self, "flush")
        return MethodType(storage.flush_file, self)

    __hash__: Any = None
    shape = _rebound("shape", lambda self: self._type.shape)  # pyright: ignore
    dtype = _rebound("dtype", lambda self: self._type.dtype)  # pyright: ignore
    strides = _rebound("strides", storage.strides_of)
    resize = rebinding.resize
    flags = property(storage.Flags)
    base = property(storage.base_of)
    mT = property(np.matrix_transpose)
    filename, mode, offset, _mmap = map(_of_the_file, ("filename", "mode", "offset", "_mmap"))


class TracedScalar(TracedValue):
    """Stands for an `np.generic`. A new 0-d array becomes one when its `_is_scalar` is set."""

    @property
    def _is_scalar(self) -> bool:
        return True

    @_is_scalar.setter
    def _is_scalar(self, is_scalar: bool) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        if not is_scalar:
            set_class(self, self._root()._recorder.array_type)

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.dtype.type

    def _operate(self, ufunc: np.ufunc, in_python: Any, operands: tuple[Any, Any]) -> Any:
        if python_complex.takes(*operands):
            return _as_python(self, ufunc, in_python, operands)
        is_sequence = any(type(x) in (list, tuple, str) for x in operands)  # As in `[0] * n`.
        method = "as an operator" if is_sequence else "__call__"
        return call_ufunc(self._recorder_now(), ufunc, method, in_python, operands, {})

    def __hash__(self) -> int:
        return hash(self._materialize("hash() of a scalar"))

    def __pow__(self, other: Any) -> Any:
        if self.dtype.kind == "f" and issubclass(type(other), float | np.floating) and other == 0.5:
            return dispatch(self._recorder_now(), "np.power", scalar_root, pow, (self, other), {})
        return OF_ARRAYS["__pow__"](self, other)

    __iter__: Any = None
    strides = ()
    base = None


class TracedComplex(TracedScalar):
    """Stands for Python's `complex`."""

    _is_weak = True

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return complex

    def _as_numpy_gives(self, array: Any) -> Any:
        return complex(array)

    def _located(self, memory: Array) -> Array:
        assert self._base is not None
        return self._base._located(memory)

    def __neg__(self) -> Any:
        return _as_python(self, np.negative, operator.neg, (self,))

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> float:
        return _as_python(self, np.absolute, abs, (self,))

    def conjugate(self) -> Any:
        return _python_complex(np.conjugate(self))

    __copy__ = __pos__
    real = property(lambda self: complex(self).real)
    imag = property(lambda self: complex(self).imag)


def _python_complex(scalar: Traced) -> Traced:
    value = object.__new__(TracedComplex)
    become_view(value, scalar, python_complex.AsNumber(scalar._type, ()), ())
    return value


def _as_python(value: TracedValue, ufunc: np.ufunc, function: Any, operands: Any) -> Any:
    """An operator of Python's `complex`. The value is one of the operands."""
    recorded = python_complex.is_recorded(function, operands)
    if recorded and is_traced(result := ufunc(*operands)):
        return _python_complex(result)
    recorder_of(value).refuse_loss("an operator of Python's complex", operands)
    return function(*(x._materialize("Python's complex") if is_traced(x) else x for x in operands))


def _register(kind: type[Tracer]) -> None:
    SELECTION_TYPES[kind] = type(kind.__name__, (Selection, kind), {})
    ORDINARY_TYPES.add(kind)


# A member goes to arrays, scalars or both, as in NumPy, unless one of the classes defines it.
for _name, _member in OF_ARRAYS.items():
    _kind = TracedValue if hasattr(np.float64, _name) or _name == "__complex__" else Tracer
    if not any(_name in vars(base) for base in (_kind, TracedValue, Traced)):
        setattr(_kind, _name, _member)
for _name, _member in OF_SCALARS.items():
    setattr(TracedScalar, _name, _member)
if matches_sequences(np.ndarray):  # From NumPy 2.5 on.
    MatchesSequences.register(Tracer)
_register(Tracer)
ORDINARY_TYPES.add(TracedScalar)
