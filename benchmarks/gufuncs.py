"""`mw.vectorize` beside `numba.guvectorize` with the same cores, on one thread and on all.

Both allocate their results. They take turns in one process, which is new for each thread count.
"""

import math
import os
import statistics
import subprocess
import sys
import time

import numba
import numpy as np
from peers import PAUSE, shown, turn

import meshwright as mw
from meshwright.dialects.support.cores import parse_signature

ROUNDS = 5


def axpy(x, y, out):
    out[0] = 2 * x + y


def softplus(x, out):
    out[0] = x if x > 30 else math.log1p(math.exp(x))


def escape_time(x, y, out):
    a = b = 0.0
    steps = 0
    while steps < 50 and a * a + b * b < 4:
        a, b, steps = a * a - b * b + x, 2 * a * b + y, steps + 1
    out[0] = steps


def dot(x, y, out):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    out[0] = total


def matvec(a, x, out):
    for i in range(a.shape[0]):
        total = 0.0
        for j in range(a.shape[1]):
            total += a[i, j] * x[j]
        out[i] = total


def smooth(x, out):
    level = x[0]
    for i in range(len(x)):
        level += 0.1 * (x[i] - level)
        out[i] = level


CASES = {
    "axpy": (axpy, "(),()->()", [(2_000_000,)] * 2),
    "axpy, 64 elements": (axpy, "(),()->()", [(64,)] * 2),
    "softplus": (softplus, "()->()", [(1_000_000,)]),
    "escape_time": (escape_time, "(),()->()", [(400, 1), (400,)]),
    "dot": (dot, "(n),(n)->()", [(4000, 256)] * 2),
    "matvec": (matvec, "(m,n),(n)->(m)", [(100_000, 4, 4), (100_000, 4)]),
    "smooth": (smooth, "(n)->(n)", [(2000, 1000)]),
}


def numba_types(signature):
    """Contiguous, which is numba's fastest."""
    inputs, outputs = parse_signature(signature)
    ranks = [*map(len, inputs), *(max(len(dims), 1) for dims in outputs)]
    return tuple(numba.types.Array(numba.float64, n, "C") if n else numba.float64 for n in ranks)


def measure(target):
    for name, (core, signature, shapes) in CASES.items():
        arguments = [np.random.default_rng(0).uniform(-1, 1, shape) for shape in shapes]
        theirs = numba.guvectorize([numba_types(signature)], signature, target=target)(core)
        calls = theirs, mw.vectorize(core, signature=signature)
        for _ in range(3):
            np.testing.assert_allclose(*(call(*arguments) for call in calls), rtol=1e-12)
        times = [], []
        for _ in range(ROUNDS):
            for call, taken in zip(calls, times):
                time.sleep(PAUSE)
                taken.append(turn(call, arguments))
        peer, ours = map(statistics.median, times)
        print(f"| `{name}` | {target} | {shown(peer)} | {shown(ours)} | {peer / ours:.2f}x |")


def main():
    if sys.argv[1:]:
        return measure(sys.argv[1])
    print("| Core | numba's target | numba | Meshwright | Speed against numba |")
    print("|---|---|---|---|---|", flush=True)
    for target, threads in (("cpu", "1"), ("parallel", "")):
        environment = {**os.environ, "MESHWRIGHT_NUM_THREADS": threads}
        subprocess.run([sys.executable, __file__, target], env=environment, check=True)


if __name__ == "__main__":
    main()
