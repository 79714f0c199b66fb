"""What lies in the headers of objects: their classes, flags and counts of references."""

import ctypes
from abc import ABC

from ...targets.shards import Array

_SEQUENCE, _IMMUTABLE_TYPE = 1 << 5, 1 << 8
"""Flags of a type."""
CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400
"""Flags of an array."""
UNSHARED = 2
"""What `sys.getrefcount` gives for an attribute that nothing else refers to."""
set_class = vars(object)["__class__"].__set__
"""Changes the class of an object, even of one that has a property called `__class__`."""


def is_python_class(kind: type) -> bool:
    """Whether its attributes can be assigned."""
    return not kind.__flags__ & _IMMUTABLE_TYPE


class MatchesSequences(ABC):  # noqa: B024
    """A class that is registered here matches sequence patterns, but is no `abc.Sequence`."""

    __abc_tpflags__ = _SEQUENCE


def matches_sequences(kind: type) -> bool:
    return bool(kind.__flags__ & _SEQUENCE)


def keep_for_ever(value: object) -> None:
    """Arrays and threads use the native code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def let_go(value: object) -> None:
    """Undoes `keep_for_ever`."""
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(value))


def address_of(array: Array) -> int:
    return array.__array_interface__["data"][0]  # `ctypes.data` imports, which fails at the exit.
