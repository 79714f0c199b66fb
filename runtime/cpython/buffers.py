"""A base class that refuses Python's buffer protocol.

Without the protocol, `bytearray(x)` would iterate over `x` and take each element for a byte. To
support it is no better, as NumPy tries it before `__array__` and drops any error, even Ctrl-C.
"""

import ctypes
import sys
from typing import Any

import numpy as np

_GET_BUFFER, _BASE_TYPE = 1, 1 << 10


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("function", ctypes.c_void_p))


class _Spec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basic_size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


def _native_base() -> Any:
    """Before Python 3.12 only C can fill the slot. `PyBytes_Size` raises TypeError there."""
    refuse = ctypes.cast(ctypes.pythonapi.PyBytes_Size, ctypes.c_void_p)
    slots = (_Slot * 2)(_Slot(_GET_BUFFER, refuse), _Slot())
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Spec))
    spec = _Spec(b"meshwright.NoBuffer", 0, 0, _BASE_TYPE, slots)
    return make(("PyType_FromSpec", ctypes.pythonapi))(spec)


class NoBuffer(object if sys.version_info >= (3, 12) else _native_base()):
    # Some compiled code, as for `rng.random(out=x)`, reads any object's flags as if it were an
    # array. These empty fields make it find none set, and not whatever lies after the object.
    __slots__ = tuple(f"_unused_{n}" for n in range(np.ndarray.__basicsize__ // 8))

    def __buffer__(self, flags: int) -> memoryview:
        raise TypeError("a traced or lazy array has no buffer, but np.asarray() of it has")
