"""The array that recorded code sees, which meets NumPy through its dispatch protocols."""

import operator
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, lru_cache, partial
from sys import _getframe
from types import MethodType
from typing import Any

import numpy as np

from ...runtime.cpython.buffers import NoBuffer
from ...runtime.cpython.headers import MatchesSequences, matches_sequences, set_class
from ...runtime.sharded import METADATA
from ...targets.shards import Array
from ..execution.steps import Unsupported
from ..locations import CallSite, user_site
from ..recording.fast_path import take_fast_path
from ..recording.recorder import Recorder, recorder_of
from ..recording.traced import Traced, become_view, is_traced, layout_of
from ..trees import map_leaves
from . import (  # noqa: F401  Importing a module registers its lowerings.
    composites,
    creation,
    einsum,
    elements,
    indexing,
    python_complex,
    rebinding,
    shapes,
    storage,
)
from .active import state
from .catalog import FUNCTIONS, METHODS, Lowering
from .dispatch import dispatch
from .purity import PURE_METHODS, is_pure_numpy
from .selections import SELECTION_TYPES, Selection
from .templates import ORDINARY_TYPES
from .ufunc_methods import lowering_of
from .ufuncs import fast_path_for, scalar_root
from .values import as_scalar, copied

LOWERING_OF_METHOD: dict[Any, Lowering] = {}

_fast_path_for = lru_cache(maxsize=1024)(fast_path_for)


def _hollow(x: Any) -> Any:
    if not is_traced(x):
        return x
    zero = np.zeros((), x.dtype)
    return x._as_numpy_gives(zero) if x._is_scalar else np.broadcast_to(zero, x.shape)


@lru_cache(maxsize=1024)
def _name_and_purity(function: Any) -> tuple[str, bool]:
    module = getattr(function, "__module__", None) or "numpy"
    name = f"{module}.{function.__name__}".replace("numpy", "np", 1)
    return name, is_pure_numpy(function)


def call_function(recorder: Recorder | None, function: Any, args: Any, kwargs: Any) -> Any:
    if function in METADATA:
        return function(*map_leaves(_hollow, args), **map_leaves(_hollow, kwargs))
    name, is_pure = _name_and_purity(function)
    return dispatch(recorder, name, FUNCTIONS.get(function), function, args, kwargs, is_pure)


def _defers(other: Any) -> bool:
    """Whether the other operand wants to handle an operator itself, as sparse matrices do."""
    kind = type(other)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > 0


class TracedValue(Traced, NoBuffer):
    """What traced arrays and traced scalars have in common."""

    def _recorder_now(self) -> Recorder | None:
        return state.recorder or self._root()._recorder.array_type._default_recorder()  # pyright: ignore

    def _apply(
        self, ufunc: np.ufunc, in_numpy: Any, operands: Any, method: str = "__call__", **named: Any
    ) -> Any:
        name, lowering = lowering_of(ufunc, method)
        is_pure = method != "at"  # It writes even to an array that is read-only.
        return dispatch(self._recorder_now(), name, lowering, in_numpy, operands, named, is_pure)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **named: Any) -> Any:
        if method == "__call__" and not named:
            if (result := quickly(self, ufunc, operands, user_site(_getframe(1)))) is not None:
                return result
        return self._apply(ufunc, getattr(ufunc, method), operands, method, **named)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(self._recorder_now(), function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        reason, recorder = "conversion to a plain array", recorder_of(self)
        recorder.refuse_loss(reason, [self])
        if copy or self._is_scalar:
            return np.array(recorder.materialize(self, reason), dtype)
        return np.array(recorder.hand_over(self, reason), dtype, copy=copy)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return _hollow(self).__array_namespace__(api_version=api_version)

    def __getitem__(self, index: Any) -> Any:
        recorder = state.recorder or self._recorder_now()
        if recorder is not None:
            if elements.is_element(self, index):
                if (memory := elements.memory_for(recorder, self, False)) is not None:
                    return memory[index]
            elif (view := indexing.quick_view(recorder, self, index)) is not None:
                return view
        return dispatch(recorder, "indexing", indexing.getitem, operator.getitem, (self, index), {})

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(self._materialize("use of an array as a Python integer"))

    def _materialize(self, reason: str) -> Any:
        return self._as_numpy_gives(recorder_of(self).materialize(self, reason))

    def __copy__(self) -> Any:
        return _METHODS["copy"](self, "K")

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
            view = indexing.quick_view(recorder, self, index)
            if view is not None and indexing.quick_write(
                recorder, view, value, user_site(_getframe(1))
            ):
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
        return map(self.__getitem__, range(len(self)))

    def __pow__(self, other: Any) -> Any:
        ufunc = _quick_power(self, other)
        return _METHODS["__pow__"](self, other) if ufunc is None else ufunc(self)

    def __ipow__(self, other: Any) -> Any:
        ufunc = _quick_power(self, other)
        return _METHODS["__ipow__"](self, other) if ufunc is None else ufunc(self, out=self)

    def setflags(self, *args: Any, **kwargs: Any) -> None:
        storage.set_flags(self, lambda plain: plain.setflags(*args, **kwargs))

    @property
    def flush(self) -> Any:
        storage.mapped_file(self, "flush")
        return MethodType(storage.flush_file, self)

    __hash__: Any = None
    shape = _rebound("shape", lambda self: self._type.shape)  # pyright: ignore
    dtype = _rebound("dtype", lambda self: self._type.dtype)  # pyright: ignore
    strides = _rebound("strides", lambda self: layout_of(self).strides)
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

    def __hash__(self) -> int:
        return hash(self._materialize("hash() of a scalar"))

    def __pow__(self, other: Any) -> Any:
        if self.dtype.kind == "f" and issubclass(type(other), float | np.floating) and other == 0.5:
            return dispatch(self._recorder_now(), "np.power", scalar_root, pow, (self, other), {})
        return _METHODS["__pow__"](self, other)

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
    become_view(value, scalar, python_complex.AsNumber(scalar._type, scalar._type), ())
    return value


def _as_python(value: TracedValue, ufunc: np.ufunc, function: Any, operands: Any) -> Any:
    """An operator of Python's `complex`. The value is one of the operands."""
    recorded = python_complex.is_recorded(function, operands)
    if recorded and is_traced(result := ufunc(*operands)):
        return _python_complex(result)
    recorder_of(value).refuse_loss("an operator of Python's complex", operands)
    return function(*(x._materialize("Python's complex") if is_traced(x) else x for x in operands))


def quickly(array: TracedValue, ufunc: np.ufunc, operands: tuple[Any, ...], site: CallSite) -> Any:
    """Record a ufunc of one or two operands by its fast path, or give None. One is `array`."""
    first, last = operands[0], operands[-1]
    kind = first._type if type(first) in ORDINARY_TYPES else type(first)
    if len(operands) == 2:
        path = _fast_path_for(
            ufunc, kind, last._type if type(last) in ORDINARY_TYPES else type(last)
        )
    else:
        path = _fast_path_for(ufunc, kind) if len(operands) == 1 else None
    if path is None or (recorder := state.recorder or array._recorder_now()) is None:
        return None
    if recorder.touches_elements and not path.type.shape:
        if (scalars := elements.known_scalars(recorder, operands)) is not None:
            return ufunc(*scalars)
    return take_fast_path(recorder, path, first, last, recorder.site or site)


def assign_item(recorder: Recorder | None, array: Any, index: Any, value: Any) -> None:
    dispatch(
        recorder, "item assignment", indexing.setitem, operator.setitem, (array, index, value), {}
    )


def _register(kind: type[Tracer]) -> None:
    SELECTION_TYPES[kind] = type(kind.__name__, (Selection, kind), {})
    ORDINARY_TYPES.add(kind)


def _binary(ufunc: np.ufunc, in_python: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: TracedValue, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if (result := quickly(self, ufunc, operands, user_site(_getframe(1)))) is not None:
            return result
        if _defers(other):
            return NotImplemented
        if self._is_scalar and python_complex.takes(*operands):
            return _as_python(self, ufunc, in_python, operands)
        if self._is_scalar and type(other) in (list, tuple, str):  # As in `[0] * n`.
            return self._apply(ufunc, in_python, operands, "as an operator")
        return self._apply(ufunc, in_python, operands)

    return method


def _in_place(ufunc: np.ufunc, in_python: Callable[..., Any]) -> Any:
    def method(self: Tracer, other: Any) -> Any:
        recorder, site = self._recorder_now(), user_site(_getframe(1))
        if (
            recorder is not None
            and (result := quickly(self, ufunc, (self, other), site)) is not None
        ):
            if indexing.quick_write(recorder, self, result, site):
                return self
        self._apply(ufunc, lambda a, b, out: in_python(a, b), (self, other), out=(self,))
        return self

    return method


def _materializing(name: str, reason: str, function: Callable[..., Any]) -> Any:
    def method(self: TracedValue, *args: Any) -> Any:
        if name in _GIVING_THE_VALUE:
            recorder_of(self).refuse_loss(reason, [self])
        return function(self._materialize(reason), *args)

    return method


@cache
def _method_named(name: str) -> tuple[str, Lowering | None, Callable[..., Any]]:
    def in_numpy(array: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, name)(*args, **kwargs)

    return f"ndarray.{name}", METHODS.get(name), in_numpy


def call_method(recorder: Recorder | None, name: str, args: Any, kwargs: Any) -> Any:
    return dispatch(recorder, *_method_named(name), args, kwargs, name in PURE_METHODS)


def giving_arrays(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a ufunc or its method with `out=...`, which NumPy does not pass on to its operands."""

    def as_array(result: Any) -> Any:
        return result[...] if issubclass(result.__class__, np.generic) else result

    return map_leaves(as_array, function(*args, **kwargs))


def _converted_to(kind: type, x: Any) -> Any:
    if is_traced(x) and x._is_weak and not issubclass(kind, np.complexfloating):
        raise Unsupported
    converted = shapes.array(x, kind, copy=None)  # An array of that dtype is given back.
    return converted if converted.ndim else as_scalar(copied(converted))


def to_scalar_type(recorder: Recorder, kind: type, *args: Any, **kwargs: Any) -> Any:
    """As in `np.float32(x)`."""
    return dispatch(
        recorder, f"np.{kind.__name__}", _converted_to, operator.call, (kind, *args), kwargs
    )


def _method(name: str) -> Any:
    reason, lowering, in_numpy = _method_named(name)
    is_pure = name in PURE_METHODS

    def method(*args: Any, **kwargs: Any) -> Any:
        recorder = state.recorder or args[0]._recorder_now()
        return dispatch(recorder, reason, lowering, in_numpy, args, kwargs, is_pure)

    if lowering is not None:
        LOWERING_OF_METHOD[method] = lowering
    return method


def _attribute(name: str) -> property:
    def access(function: Any, self: TracedValue, *value: Any) -> Any:
        args = (self, name, *value)
        return dispatch(self._recorder_now(), f"ndarray.{name}", None, function, args, {}, False)

    return property(partial(access, getattr), partial(access, setattr))


def _of_some_scalars(name: str) -> property:
    def read(self: TracedScalar) -> Any:
        getattr(self.__class__, name)
        if name in _GIVING_THE_VALUE:
            recorder_of(self).refuse_loss(name, [self])
        return getattr(self._materialize(f"a scalar's {name}"), name)

    return property(read)


ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_MATERIALIZING: dict[str, tuple[str, Callable[..., Any]]] = {
    "__bool__": ("a branch on an array's value", bool),
    "__int__": ("int() of an array", int),
    "__float__": ("float() of an array", float),
    "__complex__": ("complex() of an array", complex),
    "__round__": ("round() of an array", round),
    "__trunc__": ("trunc() of an array", lambda a: a.__trunc__()),
    "__contains__": ("`in` on an array", operator.contains),
    "__str__": ("printing an array", str),
    "__repr__": ("printing an array", repr),
    "__format__": ("printing an array", format),
    "__reduce_ex__": ("pickling an array", lambda a, protocol: copy(a).__reduce_ex__(protocol)),
    "__bytes__": ("bytes() of an array", bytes),
    **{
        name: (f"ndarray.{name}", lambda a, *args, name=name: getattr(a, name)(*args))
        for name in ("item", "tolist")
    },
}
_GIVING_THE_VALUE = """
    __float__ __complex__ __reduce_ex__ __bytes__ item tolist as_integer_ratio hex
""".split()
"""The others give text, or numbers that do not change when the value does by a little."""

_METHODS: dict[str, Any] = {
    **{
        name: _method(name) if callable(getattr(np.ndarray, name, None)) else _attribute(name)
        for name in (*dir(np.ndarray), "__dlpack__", "__dlpack_device__")
        if not name.startswith("_") or name.startswith("__dlpack")
    },
    **{name: _materializing(name, *row) for name, row in _MATERIALIZING.items()},
    **{f"__{name}__": lambda self, ufunc=ufunc: ufunc(self) for name, ufunc in _UNARY.items()},
    "__divmod__": _binary(np.divmod, divmod),
    "__rdivmod__": _binary(np.divmod, divmod, is_reflected=True),
}
for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    _METHODS[f"__{_name}__"] = _binary(_ufunc, getattr(operator, f"__{_name}__"))
    if _name in ARITHMETIC:
        _METHODS[f"__r{_name}__"] = _binary(_ufunc, getattr(operator, f"__{_name}__"), True)
        _METHODS[f"__i{_name}__"] = _in_place(_ufunc, getattr(operator, f"__i{_name}__"))
_OF_SCALARS = ("__round__", "__trunc__")
for _name, _member in _METHODS.items():
    _is_common = hasattr(np.float64, _name) or _name == "__complex__"
    _kind = TracedScalar if _name in _OF_SCALARS else TracedValue if _is_common else Tracer
    if not any(_name in vars(base) for base in (_kind, TracedValue, Traced)):
        setattr(_kind, _name, _member)
for _name in "as_integer_ratio bit_count denominator fromhex hex is_integer numerator".split():
    setattr(TracedScalar, _name, _of_some_scalars(_name))
if matches_sequences(np.ndarray):  # From NumPy 2.5 on.
    MatchesSequences.register(Tracer)
_register(Tracer)
ORDINARY_TYPES.add(TracedScalar)
