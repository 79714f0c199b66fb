"""Ordinary NumPy programs under `mw.jit` and `mw.lazy`, beside NumPy on the same cores.

Both sides are warmed up and checked against each other. Rounds then alternate between them, so
that noise falls on both alike, and the medians are compared. Each program has a process of its
own, because what one leaves in `malloc` changes how many page faults NumPy takes in the next.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import meshwright as mw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import heat
import nbody

WARM_UPS = 5
CALLS_PER_TURN = 5
RECORDED_OPS = 128


def solver(size, steps):
    def run(solve):
        u = heat.plate(size)
        solve(u, tolerance=0, max_steps=steps)
        return u

    jitted = mw.jit(heat.solve)
    return lambda: run(heat.solve), lambda: run(jitted)


def bodies(count):
    def run(step, cloud):
        step(*cloud, 0.01)
        return cloud[0]

    jitted, ours, theirs = mw.jit(nbody.step), nbody.cloud(count), nbody.cloud(count)
    return lambda: run(nbody.step, theirs), lambda: run(jitted, ours)


def unrolled(trips):
    """A loop over a range would be recorded only once."""
    return itertools.repeat(None, trips)


def chain(x, y, ops=RECORDED_OPS):
    for _ in unrolled(ops // 4):
        x = (x * y + 0.5) * 0.25 - y
    return x


def lazy_chain(size):
    x, y = np.random.default_rng(0).random((2, size, size))
    lazy_x, lazy_y = mw.lazy(x), mw.lazy(y)
    return lambda: chain(x, y, 32), lambda: np.asarray(chain(lazy_x, lazy_y, 32))


def smooth(x):
    for i in range(1, len(x)):
        x[i] = 0.5 * (x[i] + x[i - 1])
    return x


def element_loop(count):
    x, jitted = np.random.default_rng(0).random(count), mw.jit(smooth)
    return lambda: smooth(x.copy()), lambda: jitted(x.copy())


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def compare(name, theirs, ours, rounds):
    for _ in range(WARM_UPS):
        np.testing.assert_allclose(ours(), theirs(), atol=1e-9)
    times = []
    for _ in range(rounds):
        times += zip(*([seconds(call) for _ in range(CALLS_PER_TURN)] for call in (theirs, ours)))
    numpy, meshwright = map(statistics.median, zip(*times))
    print(
        f"| {name} | {numpy * 1e3:.2f} ms | {meshwright * 1e3:.2f} ms | {numpy / meshwright:.2f}x |"
    )


def stencil(u, _):
    """Half of its ops are slices."""
    for _ in unrolled(RECORDED_OPS // 8):
        total = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        total * 0.25


def mixed(x, w):
    """Reductions, a product and a write, which go the general way."""
    for _ in unrolled(RECORDED_OPS // 8):
        scores = (x - x.mean(-1, keepdims=True)) @ w
        weights = np.exp(scores)
        weights /= weights.sum(-1, keepdims=True)
        scores[1:] = weights[1:]


def recording(rounds):
    """The time of ops that are recorded and then dropped, so that nothing is computed."""
    x, y = np.ones((2, 1000, 1000))
    small = np.ones((3, 3))
    for function in (chain, stencil, mixed):
        numpy, lazy, jit = [], [], []

        def timed(x, y, times, function=function):
            started = time.perf_counter()
            function(x, y)
            times.append((time.perf_counter() - started) / RECORDED_OPS)

        jitted, lazy_x, lazy_y = mw.jit(timed), mw.lazy(x), mw.lazy(y)
        for _ in range(20 * rounds):
            timed(small, small, numpy)
            timed(lazy_x, lazy_y, lazy)
            float(mw.lazy(0) + 1)  # Ends the trace, which would be run once it grew long.
            jitted(x, y, jit)
        cells = (f"{statistics.median(times) * 1e6:.1f} µs" for times in (numpy, lazy, jit))
        print(f"| {function.__name__} |", " | ".join(cells), "|")


PROGRAMS = {
    "heat solver, 512 x 512, 100 steps": lambda: solver(512, 100),
    "heat solver, 1024 x 1024, 50 steps": lambda: solver(1024, 50),
    "n-body step, 1,000 bodies": lambda: bodies(1000),
    "lazy chain of 32 ops, 1000 x 1000": lambda: lazy_chain(1000),
    "loop over 10,000 elements": lambda: element_loop(10_000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=PROGRAMS, help="one program, in this process")
    options = parser.parse_args()
    if options.only:
        compare(options.only, *PROGRAMS[options.only](), options.rounds)
        return

    print("| program | NumPy | Meshwright | speed against NumPy |\n|---|---|---|---|", flush=True)
    for name in PROGRAMS:
        subprocess.check_call(
            [sys.executable, __file__, f"--rounds={options.rounds}", f"--only={name}"]
        )
    print("\n| time per op | NumPy on 3 x 3 | recording, lazy | recording, jit |")
    print("|---|---|---|---|")
    recording(options.rounds)


if __name__ == "__main__":
    main()
