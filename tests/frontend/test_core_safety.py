"""A core of `mw.vectorize` sees present values, and stays within its arrays."""

import sys
import types

import numba
import numpy as np
import pytest
from checking import assert_same

import meshwright as mw

SCALE = 2.0
settings = types.ModuleType("settings")
settings.shift = 0.0


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mw.jit(lambda x: f(x))])
def test_a_core_follows_globals_attributes_and_its_closure(wrap, monkeypatch):
    table = np.zeros(2)

    def core(x):
        return x * SCALE + settings.shift + table[1]

    f, x = wrap(mw.vectorize(core)), np.arange(3.0)
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "SCALE", 3.0),
        lambda: monkeypatch.setattr(settings, "shift", 1.0),
        lambda: table.fill(5),
    ):
        change()
        for _ in range(4):
            assert_same(f(x), core(x))


def test_a_core_sees_a_write_earlier_in_the_call():
    table = np.zeros(2)
    lookup = mw.vectorize(lambda x: x + table[0])

    @mw.jit
    def f(x):
        table[:] = x
        return lookup(x)

    for value in (1.0, 4.0):
        assert f(np.full(2, value)).tolist() == [2 * value] * 2


def test_a_bad_index_in_a_core_raises():
    pick = mw.vectorize(lambda x, at: x[at], signature="(n),()->()")
    assert pick(np.arange(4.0), [-1, 2]).tolist() == [3, 2]
    with pytest.raises(IndexError):
        pick(np.arange(4.0), [0, 4])


def test_numbas_switch_is_named(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
        mw.vectorize(lambda x: x + 1)(np.ones(2))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_cores_annotations_are_not_evaluated():
    def double(x: Undefined):  # noqa: F821
        return 2 * x

    assert mw.vectorize(double)(np.ones(2)).tolist() == [2, 2]
