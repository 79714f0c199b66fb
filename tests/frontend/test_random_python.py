"""Random Python programs must do under `jit`, call after call, just what they do without."""

import builtins
import collections
import enum
import random
import re
import sys
import types
import warnings

import numpy as np
import pytest
from random_python import random_program

import meshwright as mw
from meshwright.frontend.recording.traced import is_traced

NAME = "random_program"
OBSERVED = ("X", "Y", "KEPT", "WEIGHTS", "LOG", "SPACE", "THING")


def picture(value, on_mesh):
    """All that a program could tell of it, found without running any method of its own."""
    kind = type(value)
    assert not is_traced(value), "a traced array has escaped"
    if isinstance(value, np.ndarray | np.generic | mw.ShardedArray):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return "objects", array.shape
        form = None if on_mesh else kind.__name__
        return form, array.dtype.str, array.shape, repr(array.tolist())
    if kind is types.SimpleNamespace:
        return picture(vars(value), on_mesh)
    if issubclass(kind, dict):
        return kind.__name__, [picture(item, on_mesh) for item in dict.items(value)]
    for base in (list, tuple, collections.deque):
        if issubclass(kind, base):
            return kind.__name__, [picture(item, on_mesh) for item in base.__iter__(value)]
    if kind.__module__ == NAME:
        return kind.__name__, value._name_ if isinstance(value, enum.Enum) else None
    return re.sub(r"0x\w+", "", repr(value))


def history_of(program, jit):
    """What each call gives and leaves behind, and the function that was called."""
    mesh = mw.Mesh(program.ranks) if program.ranks and jit else None
    nested = {"mesh": mesh, "in_placements": ["S[0]", None]} if mesh else {}
    module = sys.modules[NAME] = types.ModuleType(NAME)
    world = vars(module)
    world.update(__builtins__=dict(vars(builtins)), shard=lambda x: mw.shard(x, "S[0]"))
    world["placed"] = mw.jit(**nested) if jit else lambda function: function
    world["compiled"] = mw.jit(mesh=mesh) if jit else lambda function: function
    world["spread"] = (lambda x: mw.distribute(x, mesh, "S[0]")) if mesh else np.array
    with np.printoptions(), warnings.catch_warnings(action="ignore"):
        try:
            exec(program.source, world)
        except Exception:  # Python refuses some of the classes.
            return [], None
        world["call"], history = world["compiled"](world["f"]), []
        for change in program.changes:
            try:
                result = eval(f"call({program.arguments})", world)
            except Exception as error:
                result = type(error).__name__, error.args if type(error) is AssertionError else ()
            shares = [
                np.shares_memory(x, world["X"])
                for x in (result if not program.ranks else ())
                if type(x) is np.ndarray
            ]
            state = [world[name] for name in OBSERVED]
            history.append((picture([result, state], program.ranks), shares))
            del result, state
            exec(change, world)
    return history, world["call"]


def check_seed(seed):
    """Gives how often the program was replayed."""
    rng = random.Random(seed)
    program = random_program(rng)
    expected, _ = history_of(program, jit=False)
    with mw.tracing(engine=rng.choice(["interpreter"] * 18 + ["auto", "compiler"])):
        found, jitted = history_of(program, jit=True)
    text = program.source[program.source.index("class Thing") :]
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        assert ours == theirs, f"call {number} of {program.changes}:\n{text}\n{ours}\n{theirs}"
    return jitted.stats.replays if jitted else 0


@pytest.mark.parametrize("first", range(0, 3000, 500))
def test_a_program_does_what_it_does_without_jit(first):
    replays = [check_seed(seed) for seed in range(first, first + 500)]
    assert np.count_nonzero(replays) > 100
