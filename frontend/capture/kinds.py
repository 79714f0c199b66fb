"""Sorts Python's objects by what can be known of them."""

import collections
import enum
import inspect
import itertools
import operator
import os
import site
import sysconfig
import types
from functools import partial
from typing import Any

import numpy as np

from ...runtime.cpython.reads import MISSING, class_attribute
from ...runtime.meshes import Mesh
from ..locations import FRONTEND

PYTHON_ATOMS = frozenset({type(None), type(...), bool, int, float, complex, str, bytes})
ATOMS = frozenset(
    {*PYTHON_ATOMS, range, type(NotImplemented), Mesh, *np.sctypeDict.values()}
    - {np.void, np.object_}
)
"""Immutable, and with no other object inside."""

SEQUENCES = (list, tuple, collections.deque)
CONTAINERS = (*SEQUENCES, dict, set, frozenset)
BUILTIN_CONTAINERS = frozenset({*CONTAINERS, collections.OrderedDict, collections.defaultdict})

ITERATORS = frozenset(
    {
        *(zip, map, filter, enumerate, reversed, np.ndindex),
        *(
            getattr(itertools, name)
            for name in """accumulate chain combinations count cycle islice pairwise permutations
            product repeat starmap zip_longest""".split()
        ),
        *(
            type(made)
            for table in ({}, collections.OrderedDict())
            for view in (table.keys(), table.values(), table.items())
            for made in (view, iter(view), reversed(view))
        ),
        *(type(iter(x)) for x in ([], (), "", "é", b"", set(), range(0), collections.deque())),
        *(type(reversed(x)) for x in ([], collections.deque())),
    }
)
"""If the call made one, it runs no code that is not watched: `standard` has seen to that."""

GETTERS = (operator.itemgetter, operator.attrgetter)
_FIXED = (np.dtype, np.finfo, np.iinfo, np.ufunc)


def is_fixed(kind: type) -> bool:
    """Whether its instances are known by their identity, and their attributes do not change."""
    return issubclass(kind, _FIXED)


def builtin_base(kind: type) -> Any:
    """The container of Python's own from which the class derives, or None."""
    return next((base for base in kind.__mro__ if base in BUILTIN_CONTAINERS), None)


_NEVER_IMPLICIT = frozenset(
    f"__{name}__"
    for name in """new init post_init init_subclass class_getitem call dict weakref doc annotate
    annotate_func annotations_cache orig_bases replace""".split()
)
"""Special names that no operation on an existing instance calls by itself."""

_OF_NAMED_TUPLES = ("__repr__", "__getnewargs__")


def _is_modelled_method(name: str, method: Any) -> bool:
    """Those of enums and named tuples read only the member's name and value, or the items."""
    if type(method) is types.FunctionType:
        file = method.__code__.co_filename
        return file == enum.__file__ or (file == collections.__file__ and name in _OF_NAMED_TUPLES)
    return getattr(method, "__objclass__", None) in (object, *PYTHON_ATOMS)


def adds_special_methods(kind: type, _: Any = None) -> bool:
    """Whether code in C that is given an instance could end up in code of the class's own."""
    for base in kind.__mro__:
        if base in ATOMS or base in BUILTIN_CONTAINERS or base is object:
            continue
        if base.__module__ in ("enum", "typing"):
            continue
        for name, value in vars(base).items():
            if name[:2] != "__" or name[-2:] != "__" or name in _NEVER_IMPLICIT:
                continue
            is_active = callable(value) or hasattr(value, "__get__") or name.startswith("__array")
            if is_active and not _is_modelled_method(name, value):
                return True
    return False


_LIBRARIES = tuple(
    os.path.join(path, "")
    for path in (
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
_PLAIN_PYTHON = frozenset({"collections", "contextlib", "dataclasses", "enum", "typing"})
"""Standard modules that mostly pass the user's objects around."""


def package_of(function: types.FunctionType) -> str:
    return str(function.__globals__.get("__name__", "")).partition(".")[0]


class Callee:
    """An object of ours that watched code calls as it is.

    A call goes straight to `_entry`, which an instance may replace by a built-in function: a
    method in Python would take as long as a small program.
    """

    _inlined: Any = None
    """A plain function that does the same, if there is one."""
    __call__: Any = property(operator.attrgetter("_entry"))
    _takes_symbols = False
    """Whether its arguments may be symbolic numbers, or have symbolic extents."""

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


def home_package(function: Any) -> str:
    """Its package, whose code is watched even if it is installed."""
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, types.MethodType):
        function = function.__func__
    if inspect.isfunction(function := inspect.unwrap(function)):
        return package_of(function)
    return type(function).__module__.partition(".")[0]


def name_of(function: Any) -> str:
    if class_attribute(type(function), "__getattr__") is not MISSING:
        return type(function).__name__  # Asking it would run its code.
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if type(name) is str else type(function).__name__
