"""Whether NumPy must compute an op itself, because its floating-point errors are to be reported.

Two settings decide: `np.errstate` and the filters of `warnings`. Both are read at every op.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ...runtime.cpython.reads import dict_entry

_variable = getattr(import_module("numpy._core.umath"), "_extobj_contextvar", None)

errstate_token: Callable[[], object] = np.geterr if _variable is None else _variable.get
"""Gives the same object only while the state is the same."""

# From Python 3.14 each context may have filters of its own.
_filters_of_context = getattr(warnings, "_get_filters", None)
warning_filters: Callable[[], list[Any]] = _filters_of_context or partial(
    getattr, warnings, "filters"
)

StateRead = tuple[Any, Callable[[Any, Any], Any], Any]
"""An object, a function of it and a key, and that key."""


def errstate_read() -> StateRead:
    if _variable is None:
        return np, lambda module, _: module.geterr(), None
    return _variable, type(_variable).get, None


def filters_read() -> StateRead:
    if getattr(sys.flags, "context_aware_warnings", False):
        return warnings, lambda *_: warning_filters(), None
    return vars(warnings), dict_entry, "filters"


def _asks_for_warnings() -> bool:
    """Whether a filter may turn a RuntimeWarning into an error, or wants each one."""
    for action, message, category, module, line in warning_filters():
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always", "all"):
                return True
            if message is None and module is None and not line:
                break
    return False


def reports_errors(heeds_filters: bool = True) -> bool:
    """Whether the settings ask for more than NumPy's default warnings."""
    modes = np.geterr()
    if modes["under"] != "ignore" or not {*modes.values()} <= {"ignore", "warn"}:
        return True
    return heeds_filters and "warn" in modes.values() and _asks_for_warnings()


class QuietSettings:
    """`reports_errors` for a hot path: it remembers the last settings that did not."""

    def __init__(self, heeds_filters: bool = True) -> None:
        self._heeds_filters = heeds_filters
        self._known: tuple[object, list[Any]] = (None, [])

    def are_quiet(self) -> bool:
        token, filters = self._known
        if errstate_token() is not token or warning_filters() != filters:
            if reports_errors(self._heeds_filters):
                return False
            self._known = errstate_token(), list(warning_filters())
        return True
