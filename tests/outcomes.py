"""Compares all that a call does under `jit` with what it does without."""

import copy
import random
import types
import warnings
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

import meshwright as mw
from meshwright.frontend.loops import Loops
from meshwright.frontend.recording.traced import is_traced
from meshwright.frontend.rolling.roll import roll


@contextmanager
def without_staging(rolls=True):
    """Loops over the small arrays of tests are then rolled, as those over large ones are."""
    with (
        patch.object(Loops, "may_be_staged", False),
        patch.object(Loops, "enter", staticmethod(roll if rolls else lambda *_: None)),
    ):
        yield


def _leaves(value, path=""):
    assert not is_traced(value), f"a traced array has escaped at {path}"
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    elif isinstance(value, types.SimpleNamespace) or hasattr(value, "__dataclass_fields__"):
        items = vars(value).items()
    else:
        items = ()
    yield path, value
    for key, item in items:
        yield from _leaves(item, f"{path}[{key!r}]")


def outcome_of(function, args):
    """Its result or its exception, and its arguments afterwards, as pairs of paths and objects."""
    args = copy.deepcopy(args)
    with warnings.catch_warnings(action="ignore"):
        try:
            result = function(*args)
        except (ArithmeticError, IndexError, ValueError, TypeError, UnboundLocalError) as error:
            result = type(error).__name__
    return list(_leaves({"result": result, "args": args}))


def _identities(leaves):
    first = {}
    mutable = (x for x in leaves if isinstance(x[1], np.ndarray | list | dict))
    return {path: first.setdefault(id(value), path) for path, value in mutable}


def assert_same_outcome(found, expected, tolerance=0.0, on_mesh=False):
    assert [path for path, _ in found] == [path for path, _ in expected]
    for (path, ours), (_, theirs) in zip(found, expected):
        is_numpys = isinstance(theirs, np.ndarray | np.generic)
        if not (on_mesh and is_numpys):
            assert type(ours) is type(theirs), path
        if is_numpys or isinstance(theirs, float):
            ours, theirs = np.asarray(ours), np.asarray(theirs)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), path
            scale = np.abs(1.0 * theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, err_msg=path)
        elif isinstance(theirs, int | str | None):
            assert ours == theirs, path
    if not on_mesh:
        assert _identities(found) == _identities(expected)


def check_calls(function, *calls, tolerance=0.0, **options):
    """Each call is a tuple of arguments, and is made twice. Gives the jitted function."""
    jitted = mw.jit(function, **options)
    for args in calls:
        expected = outcome_of(function, args)
        for _ in range(2):
            found = outcome_of(jitted, args)
            assert_same_outcome(found, expected, tolerance, "mesh" in options)
    return jitted


def picture(value):
    """All that a program could tell of its contents, as plain data that compares exactly."""
    if isinstance(value, np.ndarray):
        contents = np.where(value != value, np.nan, value) if value.dtype.kind == "f" else value
        return "array", value.dtype.str, value.shape, contents.tobytes()
    if isinstance(value, list | tuple):
        return type(value).__name__, [picture(item) for item in value]
    if isinstance(value, dict | types.SimpleNamespace):
        return {key: picture(x) for key, x in getattr(value, "__dict__", value).items()}
    if isinstance(value, np.random.Generator):
        return picture(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return picture(value.get_state(legacy=False))
    if isinstance(value, random.Random):
        return value.getstate()
    return type(value).__name__, value if type(value) is int else repr(value)


def assert_rolled(jitted):
    stats = jitted.stats
    assert not (stats._loops or stats.flushes or stats.fallbacks), stats
    assert "scf." in jitted.passes()[0][1] or stats.compiles > 1
