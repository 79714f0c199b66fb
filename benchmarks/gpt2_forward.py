"""The forward pass of distilgpt2 on 128 tokens, beside NumPy on the same cores.

Rounds alternate between the engines, so that noise falls on all alike. A pause before each turn
lets the previous engine's threads stop spinning. Every first call starts from an empty cache, in
a process of its own, and includes importing the compiler.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import meshwright as mw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import gpt2

PAUSE = 0.3
CALLS_PER_TURN = 3


def engine(ranks, params, tokens, heads):
    """A call that gives the whole logits, gathered from the ranks if there are any."""
    mesh = mw.Mesh((ranks,)) if ranks else None
    model = mw.jit(gpt2.gpt2, mesh=mesh, strict=True)
    weights = gpt2.distribute(params, mesh) if mesh else params
    return lambda: np.asarray(model(weights, tokens, heads))


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def first_call(ranks, length):
    command = [sys.executable, __file__, "--first-call", str(ranks), "--length", str(length)]
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "MESHWRIGHT_CACHE_DIR": empty}
        return float(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--first-call", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()

    params, heads, _ = gpt2.load()
    tokens = np.random.default_rng(0).integers(0, len(params["tokens"]), options.length)
    if options.first_call is not None:
        print(seconds(engine(options.first_call, params, tokens, heads)))
        return

    meshes = {"no mesh": 0, "two ranks": 2}
    engines = {"NumPy": partial(gpt2.gpt2, params, tokens, heads)}
    engines |= {name: engine(ranks, params, tokens, heads) for name, ranks in meshes.items()}
    expected = engines["NumPy"]()
    errors = {name: np.abs(call() - expected).max() for name, call in engines.items()}
    assert max(errors.values()) < 1e-3, errors
    times = {name: [] for name in engines}
    for _ in range(options.rounds):
        for name, call in engines.items():
            time.sleep(PAUSE)
            times[name] += [seconds(call) for _ in range(CALLS_PER_TURN)]

    print("| engine | median | fastest | speed against NumPy | first call | largest error |")
    print("|---|---|---|---|---|---|")
    for name, taken in times.items():
        median = statistics.median(taken)
        ratio = statistics.median(times["NumPy"]) / median
        first = f"{first_call(meshes[name], options.length):.1f} s" if name in meshes else ""
        error = f"{errors[name]:.0e}" if name in meshes else ""
        cells = (name, f"{median * 1e3:.0f} ms", f"{min(taken) * 1e3:.0f} ms", f"{ratio:.2f}x")
        print("|", " | ".join((*cells, first, error)), "|")


if __name__ == "__main__":
    main()
