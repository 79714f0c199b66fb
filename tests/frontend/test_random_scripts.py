"""Generated programs against NumPy: values, dtypes, aliasing, and the arguments afterwards."""

import numpy as np
import pytest
from checking import assert_same
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_scripts import random_script

import meshwright as mw

SCRIPTS = st.randoms(use_true_random=True).map(random_script)


def seeded(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def check_jit(script):
    function = script.function()
    jitted, theirs = mw.jit(function), script.arguments()
    with np.errstate(all="ignore"):
        expected = function(*theirs)
        for _ in range(2):  # The second call is a replay, if it can be.
            ours = script.arguments()
            found = jitted(*ours)
            assert list(map(type, found)) == list(map(type, expected))
            assert_same(found, expected)
            assert_same(ours, theirs)
            for result, model in zip(found, expected):
                assert [np.shares_memory(result, x) for x in ours] == [
                    np.shares_memory(model, x) for x in theirs
                ]
    return jitted


def check_lazy(script):
    function = script.function()
    ours, theirs = script.arguments(mw.lazy), script.arguments(lambda x: x.copy("K"))
    with np.errstate(all="ignore"):
        try:
            expected = function(*theirs)
        except (ValueError, IndexError):  # A copy has other strides, so other arrays may alias.
            return
        assert_same(function(*ours), expected)
    assert_same(ours, theirs)


@pytest.mark.parametrize("check", [check_jit, check_lazy])
@seeded(25)
@given(script=SCRIPTS)
def test_with_compilation_forced(check, script):
    with mw.tracing(engine="compiler"):
        check(script)


@pytest.mark.parametrize("check", [check_jit, check_lazy])
@seeded(25)
@given(script=SCRIPTS)
def test_with_compilation_left_to_choice(check, script):
    check(script)


@pytest.mark.parametrize("check", [check_jit, check_lazy])
@seeded(200)
@given(script=SCRIPTS, max_length=st.sampled_from([1, 7, 4096]))
def test_in_the_interpreter_and_broken_anywhere(check, script, max_length):
    with mw.tracing(engine="interpreter", max_length=max_length):
        check(script)
