"""The programs of `loop_programs.py` beside NumPy, and first calls for different numbers of trips.

Each measurement has a new process and an empty cache. "Warming up" is what all of a program's runs
take beyond their least time, and so includes importing the compiler.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from loop_programs import PROGRAMS
from peers import shown

import meshwright as mw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import heat

RUNS = 6
PAUSE = 0.15
"""OpenBLAS's threads spin for a while after a call."""
TRIPS = (100, 10_000)


def apart(function, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MESHWRIGHT_CACHE_DIR"] = cache
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(function, arguments)


def check(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            check(*pair)
    else:
        allowed = 1e-6 * np.abs(expected).mean() * (np.asarray(expected).dtype.kind == "f")
        np.testing.assert_allclose(found, expected, rtol=0, atol=allowed, strict=True)


def timed(call, *arguments):
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def in_turns(name):
    """NumPy's times and ours."""
    runs, times = [PROGRAMS[name](jit) for jit in (lambda function: function, mw.jit)], ([], [])
    for _ in range(RUNS):
        results = []
        for run, taken in zip(runs, times):
            time.sleep(PAUSE)
            seconds, result = timed(run)
            taken.append(seconds)
            results.append(result)
        check(results[1], results[0])
    return times


def compare(names):
    print("| Program | NumPy | Meshwright | Ratio | Warming up |\n" + "|---" * 5 + "|")
    ratios = []
    for name in names:
        plain, ours = apart(in_turns, name)
        ratios.append(min(plain) / min(ours))
        cells = [shown(min(plain)), shown(min(ours)), f"{ratios[-1]:.1f}x"]
        print(f"| `{name}` | {' | '.join(cells)} | {sum(ours) - RUNS * min(ours):.1f} s |")
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.1f}x | |\n")


def pendulums(angles, steps):
    speeds = np.zeros_like(angles)
    for _ in range(steps):
        speeds = speeds - 1e-3 * np.sin(angles)
        angles = angles + 1e-3 * speeds
    return (angles**2).sum()


def check_gradient(found, angles, steps):
    """Along one direction, against a central difference."""
    sides = [pendulums(angles + step, steps) for step in (1e-6, -1e-6)]
    np.testing.assert_allclose(found.sum(), (sides[0] - sides[1]) / 2e-6, rtol=1e-5)


def first_call(kind, steps):
    """What the first call takes beyond the second."""
    angles = np.linspace(0.1, 1, 8 if kind == "Small arrays" else 4096)
    jitted = mw.jit(mw.grad(pendulums) if kind == "Their gradient" else pendulums)
    (first, _), (second, found) = (timed(jitted, angles, steps) for _ in range(2))
    if kind == "Their gradient":
        check_gradient(found, angles, steps)
    else:
        check(found, pendulums(angles, steps))
    return first - second


def trip_counts():
    print(f"| First call | {' | '.join(f'{steps:,} steps' for steps in TRIPS)} |\n|---|---|---|")
    for kind in ("Small arrays", "Large arrays", "Their gradient"):
        times = (min(apart(first_call, kind, steps) for _ in range(3)) for steps in TRIPS)
        print(f"| {kind} | {' | '.join(f'{seconds:.2f} s' for seconds in times)} |")


def heat_solver(ranks):
    """NumPy's time, ours, and how often our later call has entered native code."""
    mesh, jitted = mw.Mesh(ranks) if ranks > 1 else None, mw.jit(heat.solve)
    plain, expected = timed(heat.solve, wanted := heat.plate(256))
    jitted(heat.plate(256, mesh))
    before = jitted.stats.hits + jitted.stats.compiles
    seconds, found = timed(jitted, plate := heat.plate(256, mesh))
    assert found[0] == expected[0] and not jitted.stats.interpreted
    np.testing.assert_array_equal(np.asarray(plate), wanted)
    return plain, seconds, jitted.stats.hits + jitted.stats.compiles - before


def heat_solvers():
    print("\n| Heat solver | NumPy | Meshwright | Ratio | Native calls |\n" + "|---" * 5 + "|")
    for ranks in (1, 2):
        plain, ours, calls = apart(heat_solver, ranks)
        cells = [shown(plain), shown(ours), f"{plain / ours:.1f}x", str(calls)]
        print(f"| {'Two ranks' if ranks > 1 else 'No mesh'} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", help=f"of {', '.join(PROGRAMS)}")
    names = parser.parse_args().programs
    if unknown := set(names) - PROGRAMS.keys():
        parser.error(f"there is no program {min(unknown)}")
    compare(names or PROGRAMS)
    if not names:
        trip_counts()
        heat_solvers()


if __name__ == "__main__":
    main()
