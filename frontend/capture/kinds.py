"""Sorts Python's objects by what can be known of them."""

import collections
import enum
import itertools
import operator
import os
import site
import sysconfig
import types
from functools import lru_cache
from typing import Any

import numpy as np

from ...runtime.meshes import Mesh
from ...runtime.reads import MISSING
from ..recording.locations import FRONTEND

PYTHON_ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
ATOMS = frozenset(
    {*PYTHON_ATOMS, range, type(NotImplemented), Mesh, *np.sctypeDict.values()}
    - {np.void, np.object_}
)
"""Immutable, and with no other object inside."""

SEQUENCES = (list, tuple, collections.deque)
CONTAINERS = (*SEQUENCES, dict, set, frozenset)

ITERATORS = frozenset(
    {
        *(zip, map, filter, enumerate, reversed, np.ndindex),
        *(kind for kind in vars(itertools).values() if isinstance(kind, type)),
        *(
            type(made)
            for table in ({}, collections.OrderedDict())
            for view in (table.keys(), table.values(), table.items())
            for made in (view, iter(view), reversed(view))
        ),
        *(type(iter(x)) for x in ([], (), "", "é", b"", set(), range(0), collections.deque())),
        type(reversed([])),
    }
)
"""If the call made one, it runs no code that is not watched."""

_HEAP_TYPE = 1 << 9


def is_python_class(kind: type) -> bool:
    return bool(kind.__flags__ & _HEAP_TYPE)


@lru_cache(maxsize=1024)
def is_fixed(kind: type) -> bool:
    """Whether its instances are known by their identity, and their attributes do not change."""
    return issubclass(kind, np.dtype | np.finfo | np.iinfo | np.ufunc | enum.Enum)


def class_attribute(kind: type, name: str, after: type | None = None) -> Any:
    """As it is stored, with no descriptor applied."""
    order = kind.__mro__
    for base in order if after is None else order[order.index(after) + 1 :]:
        if (value := base.__dict__.get(name, MISSING)) is not MISSING:
            return value
    return MISSING


_LIBRARIES = tuple(
    os.path.join(path, "")
    for path in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
_PLAIN_PYTHON = frozenset({"collections", "contextlib", "dataclasses", "typing"})
"""Standard modules that mostly pass the user's objects around."""


def package_of(function: types.FunctionType) -> str:
    return str(function.__globals__.get("__name__", "")).partition(".")[0]


class Callee:
    """An object of ours that watched code calls as it is.

    A call goes straight to `_entry`, which an instance may replace by a built-in function: a
    method in Python would take as long as a small program.
    """

    __call__: Any = property(operator.attrgetter("_entry"))

    def _entry(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Handle:
    """An object of ours whose methods record steps, and that watched code calls as they are."""


def is_ours(function: types.FunctionType) -> bool:
    return function.__code__.co_filename.startswith(FRONTEND)


def is_users(function: types.FunctionType, home: str) -> bool:
    """Installed libraries are not watched, apart from the jitted function's `home` package."""
    package = package_of(function)
    if package in ("numpy", "meshwright"):
        return False
    is_installed = function.__code__.co_filename.startswith((*_LIBRARIES, "<frozen"))
    return not is_installed or package == home or package in _PLAIN_PYTHON
