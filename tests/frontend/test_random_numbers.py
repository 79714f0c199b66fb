"""Sequences of calls with changing numbers, state and sizes give what plain Python gives."""

import random
import warnings

import numpy as np
import pytest
from random_numbers import random_program

import meshwright as mw

CALLS = 14


def assert_alike(ours, theirs, where):
    assert type(ours) is type(theirs), where
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        for mine, other in zip(ours, theirs, strict=True):
            assert_alike(mine, other, where)
    elif isinstance(theirs, np.ndarray | np.generic | float):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        scale = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, 1e-4 * scale, err_msg=where)
    else:
        assert ours == theirs, where


class Side:
    """One copy of the program, with all that it reads."""

    def __init__(self, text, wrap):
        exec(text, namespace := {})
        self.namespace, self.function = namespace, wrap(namespace["f"])
        self.state, self.row = namespace["State"](), [0.5, 1.5, 2]
        self.table = {"rate": 0.1, "count": 0}
        self.state.cache += np.arange(120).reshape(40, 3) % 7 - 3

    def call(self, t, n, changes):
        for name, value in changes.items():
            holder = {"GAIN": self.namespace, "rate": self.table, "last": vars(self.state)}
            if name == "PAIR":
                self.namespace[name] = self.namespace[name]._replace(high=value)
                type(self.state).scale = value + 1
            else:
                holder.get(name, self.row)[name] = value
        x, state = np.array([1.0, -2.0, 0.5]), self.state
        try:
            result = self.function(x, t, n, state, self.table, self.row)
        except Exception as error:
            result = type(error)
        arrays = [v for v in (*vars(state).values(), x) if type(v) is np.ndarray]
        shared = [(a is b, np.shares_memory(a, b)) for a in arrays for b in arrays]
        return result, x, vars(state), self.table, self.row, self.namespace["world"](), shared


def check_seed(seed, engine=None):
    """Gives the number of replays."""
    rng = random.Random(seed)
    text, engine = random_program(rng), engine or rng.choice(["auto", "interpreter"])
    ours, theirs = Side(text, mw.jit), Side(text, lambda function: function)
    names = rng.sample(["GAIN", "rate", "last", "PAIR", 0, 1], rng.randint(0, 4))
    kind = rng.choice([float, float, np.float32, np.float64])
    with mw.tracing(engine=engine), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for call in range(CALLS):
            t = kind(rng.choice([0.0, -1.0, 2.0]) if rng.random() < 0.15 else rng.uniform(0, 3))
            n = rng.choice([0, -1, 200]) if rng.random() < 0.1 else call + 2
            changes = {name: rng.uniform(0, 2) for name in names}
            where = f"call {call} of\n{text[text.index('def f(') :]}"
            assert_alike(ours.call(t, n, changes), theirs.call(t, n, changes), where)
    return ours.function.stats.replays


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_interpreted(first):
    replays = sum(check_seed(seed, "interpreter") for seed in range(first, first + 30))
    assert replays > 30 * CALLS // 5


@pytest.mark.parametrize("seed", range(1000, 1008))
def test_compiled(seed):
    check_seed(seed, "auto")
