"""Random loops must give under `jit` the results, types, memory and exceptions of plain Python."""

import random
import re
import sys
import textwrap
import types
import warnings
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest
from outcomes import picture
from random_loops import PARAMETERS, PRELUDE, random_arguments, random_program

import meshwright as mw
from meshwright.frontend import loops
from meshwright.frontend.staging import native
from meshwright.lowering.loop import threads, undo
from meshwright.lowering.loop_to_llvm import launches

NAME = "random_loop"
SIZES = {1: 300, 2: 70, 3: 19}
"""The greatest `n`, by how deeply the loops nest."""
THRESHOLDS = [
    (loops, "FEW_TRIPS"),
    *((native, x) for x in ("MOST_UNROLLED_INSTRUCTIONS", "LEAST_INSTRUCTIONS", "WORTH_COMPILING")),
]
"""At zero, even a short loop is staged."""
SHARING = [
    *((threads, "LEAST_SHARED_WORK", 8), (launches, "LEAST_SHARED_WORK", 8)),
    *((threads, "HEAVY_TRIP", 0), (threads, "FEWEST_STRIP_TRIPS", 5), (threads, "STRIP_SLOTS", 16)),
    (undo, "LEAST_COST", 0),
]
"""With these, even a short loop runs on threads."""


def depth_of(source):
    indents, most = [], 1
    for line in source[source.index("def f(") :].splitlines():
        indent = len(line) - len(line.lstrip())
        indents = [x for x in indents if x < indent]
        indents += [indent] * bool(re.match(r" *(for|while) ", line))
        most = max(most, len(indents))
    return min(most, 3)


def history_of(source, seeds, wrap):
    """What each call gives and leaves behind, and the function that was called."""
    world = vars(sys.modules.setdefault(NAME, types.ModuleType(NAME)))
    exec(source, world)
    function, history = wrap(world["f"]), []
    for seed in seeds:
        arguments, memory = random_arguments(seed, SIZES[depth_of(source)])
        try:
            result = function(*arguments)
        except (
            ArithmeticError,
            LookupError,
            ValueError,
            TypeError,
            NameError,
            AssertionError,
        ) as error:
            result = type(error).__name__, repr(error.args) if type(error) is KeyError else ""
        arrays = [x for x in (*result, arguments[-3].data) if type(x) is np.ndarray]
        sharing = [[np.shares_memory(x, y) for y in (*arrays, *memory)] for x in arrays]
        state = {"result": result, "arguments": arguments, "memory": memory, "sharing": sharing}
        history.append(state | {"globals": (world["count"], list(world["seen"]))})
    return history, function


def differences(found, expected, path=""):
    """Sums may be reordered, and so differ in their last bits."""
    if isinstance(expected, types.SimpleNamespace):
        found, expected = vars(found), vars(expected)
    if type(found) is not type(expected):
        yield f"{path}: {found!r} and {expected!r}"
    elif isinstance(expected, dict | list | tuple) and len(found) == len(expected):
        for key in expected if isinstance(expected, dict) else range(len(expected)):
            yield from differences(found[key], expected[key], f"{path}[{key!r}]")
    elif picture(found) != picture(expected) and not is_close(found, expected):
        yield f"{path}: {found!r} and {expected!r}"


def is_close(found, expected):
    if not isinstance(expected, float | np.ndarray | np.floating):
        return False
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape) or found.dtype.kind != "f":
        return False
    return np.allclose(found, expected, 1e-9, 1e-12, equal_nan=True)


def check_program(source, seed):
    """Gives the statistics."""
    rng = random.Random(seed)
    seeds = [seed, seed, *(rng.randrange(10**9) for _ in range(rng.choice([1, 1, 2])))]
    with warnings.catch_warnings(action="ignore"), ExitStack() as patches:
        expected, _ = history_of(source, seeds, lambda function: function)
        for module, name in THRESHOLDS if rng.random() < 0.8 else ():
            patches.enter_context(patch.object(module, name, 0))
        for setting in SHARING if rng.random() < 0.5 else ():
            patches.enter_context(patch.object(*setting))
        patches.enter_context(mw.tracing(engine=rng.choice(["compiler", "auto", "auto"])))
        found, jitted = history_of(source, seeds, mw.jit)
    fault = next(differences(found, expected), None)
    assert fault is None, f"{fault[:600]}\n{source[source.index('def f(') :]}"
    assert "internal error" not in repr(jitted.stats) and not jitted.stats._refused, jitted.stats
    return jitted.stats


def check_seed(seed):
    return check_program(random_program(random.Random(seed)), seed)


FOUND = """
for j in range(n):
    if a[j] > -9: return out
return settings

for j in range(n): (out if a[j] > 0 else rows).append(j)
return out, rows

for j in range(n): out.append((a[j] if j % 2 else 0.5).conjugate())
return out

x = 1 / (p[0].item() % 2)
for j in range(n): given.append(j)
return (x,)

note(n)
for j in (0, 2, 1):
    x = w[j, j] + sum(y for y in range(j % 4)) if np.int32(j) % 2 == 0 else x
return (x,)
""".strip().split("\n\n")
"""Bodies that have gone wrong."""


@pytest.mark.parametrize("body", FOUND, ids=range(len(FOUND)))
def test_a_program_that_has_gone_wrong(body):
    body = textwrap.indent(f"out, rows, settings = [], [], {{'gain': 2}}\n{body}", "    ")
    source = f"{PRELUDE}\ndef f({PARAMETERS}):\n{body}"
    assert check_program(source, 1).compiles + check_program(source, 3).compiles


def test_a_few_programs():
    assert sum(bool(check_seed(seed).compiles) for seed in range(12)) > 8


@pytest.mark.slow
@pytest.mark.parametrize("first", range(100, 500, 100))
def test_many_programs(first):
    assert sum(bool(check_seed(seed).compiles) for seed in range(first, first + 100)) > 60
