"""Reads `np.errstate`, quickly enough to do so at every op."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

_variable = getattr(import_module("numpy._core.umath"), "_extobj_contextvar", None)

errstate_token: Callable[[], object] = np.geterr if _variable is None else _variable.get
"""Gives the same object only while the state is the same."""


def errstate_read() -> tuple[Any, Callable[[Any, Any], Any], Any]:
    """The token as an object, a function of it and a key, and that key."""
    if _variable is None:
        return np, lambda module, _: module.geterr(), None
    return _variable, type(_variable).get, None


def reports_errors() -> bool:
    """Whether the state asks for more than NumPy's default warnings, so that NumPy must compute."""
    modes = np.geterr()
    return modes["under"] != "ignore" or not {*modes.values()} <= {"ignore", "warn"}
