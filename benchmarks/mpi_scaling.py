"""GPT-2's forward pass and the heat stencil on two one-thread MPI ranks, beside one.

mpiexec -n 2 python benchmarks/mpi_scaling.py

They take turns, and the second rank sleeps while the first runs alone. Arguments and results stay
on their ranks.
"""

import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from mpi4py import MPI

import meshwright as mw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import gpt2
import heat

ROUNDS, TOKENS, SIZE, STEPS = 15, 128, 2048, 20

os.environ["MESHWRIGHT_NUM_THREADS"] = "1"
comm = MPI.COMM_WORLD


def forward(mesh):
    params, heads, _ = gpt2.load()
    tokens = np.random.default_rng(0).integers(0, len(params["tokens"]), TOKENS)
    weights = gpt2.distribute(params, mesh) if mesh else params
    return partial(mw.jit(gpt2.gpt2, mesh=mesh, strict=True), weights, tokens, heads)


def stencil(mesh):
    u, solve = heat.plate(SIZE, mesh), mw.jit(heat.solve)
    return lambda: solve(u, max_steps=STEPS, tolerance=0)[1]


def main():
    mesh = mw.Mesh(comm.size, comm=comm)
    barrier = mw.Collectives(mesh).barrier

    def seconds(call):
        barrier()
        started = time.perf_counter()
        call()
        elapsed = time.perf_counter() - started
        barrier()
        return elapsed

    lines = [f"| Program | One rank | {comm.size} ranks | Speed-up |", "|---" * 4 + "|"]
    for make in (forward, stencil):
        spread, alone = make(mesh), make(None) if comm.rank == 0 else lambda: None
        found = np.asarray(spread())
        if (expected := alone()) is not None:
            np.testing.assert_allclose(found, expected, atol=1e-3)
        rounds = [(seconds(alone), seconds(spread)) for _ in range(ROUNDS + 2)][2:]
        one, all_ = map(statistics.median, zip(*rounds))
        lines.append(f"| {make.__name__} | {one * 1e3:.0f} ms | {all_ * 1e3:.0f} ms | {one / all_:.2f}x |")
    if comm.rank == 0:
        print("\n".join(lines))


if __name__ == "__main__":
    main()
