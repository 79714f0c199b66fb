"""The operators, methods and attributes of a traced array that are made from tables."""

import operator
from collections.abc import Callable
from copy import copy
from functools import partial
from sys import _getframe
from typing import Any

import numpy as np

from ..locations import user_site
from ..recording.recorder import recorder_of
from .active import state
from .catalog import Lowering
from .dispatch import call_ufunc, dispatch, method_named, quickly
from .indexing import quick_write
from .values import Value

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
    "__contains__": ("`in` on an array", operator.contains),
    "__str__": ("printing an array", str),
    "__repr__": ("printing an array", repr),
    "__format__": ("printing an array", format),
    "__reduce_ex__": ("pickling an array", lambda a, protocol: copy(a).__reduce_ex__(protocol)),
    "__bytes__": ("bytes() of an array", bytes),
    "item": ("ndarray.item", lambda a, *args: a.item(*args)),
    "tolist": ("ndarray.tolist", lambda a, *args: a.tolist(*args)),
}
"""The members that need the elements, each with the reason for its graph break."""
_GIVING_THE_VALUE = """
    __float__ __complex__ __reduce_ex__ __bytes__ item tolist as_integer_ratio hex
""".split()
"""The others give text, or numbers that do not change when the value does by a little."""

LOWERING_OF_METHOD: dict[Any, Lowering] = {}


def _defers(other: Any) -> bool:
    """Whether the other operand wants to handle an operator itself, as sparse matrices do."""
    kind = type(other)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None
    return getattr(other, "__array_priority__", 0) > 0


def _binary(ufunc: np.ufunc, in_python: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: Value, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if (result := quickly(self, ufunc, operands, user_site(_getframe(1)))) is not None:
            return result
        return NotImplemented if _defers(other) else self._operate(ufunc, in_python, operands)

    return method


def _in_place(ufunc: np.ufunc, in_python: Callable[..., Any]) -> Any:
    def in_numpy(array: Any, other: Any, out: Any) -> Any:
        return in_python(array, other)

    def method(self: Value, other: Any) -> Any:
        recorder, site = self._recorder_now(), user_site(_getframe(1))
        result = quickly(self, ufunc, (self, other), site)
        if result is None or not quick_write(recorder, self, result, site):
            call_ufunc(recorder, ufunc, "__call__", in_numpy, (self, other), {"out": (self,)})
        return self

    return method


def _materializing(name: str, reason: str, function: Callable[..., Any]) -> Any:
    def method(self: Value, *args: Any) -> Any:
        if name in _GIVING_THE_VALUE:
            recorder_of(self).refuse_loss(reason, [self])
        return function(self._materialize(reason), *args)

    return method


def _method(name: str) -> Any:
    reason, lowering, in_numpy, is_pure = method_named(name)

    def method(*args: Any, **kwargs: Any) -> Any:
        recorder = state.recorder or args[0]._recorder_now()
        return dispatch(recorder, reason, lowering, in_numpy, args, kwargs, is_pure)

    if lowering is not None:
        LOWERING_OF_METHOD[method] = lowering
    return method


def _attribute(name: str) -> property:
    def access(function: Any, self: Value, *value: Any) -> Any:
        args = (self, name, *value)
        return dispatch(self._recorder_now(), f"ndarray.{name}", None, function, args, {}, False)

    return property(partial(access, getattr), partial(access, setattr))


def _of_some_scalars(name: str) -> property:
    def read(self: Value) -> Any:
        getattr(self.__class__, name)  # A scalar of another dtype raises before it is computed.
        if name in _GIVING_THE_VALUE:
            recorder_of(self).refuse_loss(name, [self])
        return getattr(self._materialize(f"a scalar's {name}"), name)

    return property(read)


OF_ARRAYS: dict[str, Any] = {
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
    OF_ARRAYS[f"__{_name}__"] = _binary(_ufunc, getattr(operator, f"__{_name}__"))
    if _name in ARITHMETIC:
        OF_ARRAYS[f"__r{_name}__"] = _binary(_ufunc, getattr(operator, f"__{_name}__"), True)
        OF_ARRAYS[f"__i{_name}__"] = _in_place(_ufunc, getattr(operator, f"__i{_name}__"))

OF_SCALARS: dict[str, Any] = {
    "__round__": _materializing("__round__", "round() of an array", round),
    "__trunc__": _materializing("__trunc__", "trunc() of an array", lambda a: a.__trunc__()),
}
for _name in "as_integer_ratio bit_count denominator fromhex hex is_integer numerator".split():
    OF_SCALARS[_name] = _of_some_scalars(_name)
