"""GPT-2's forward pass and stencils on two one-thread MPI ranks, beside one.

mpiexec -n 2 python benchmarks/mpi_scaling.py

They take turns, and the second rank sleeps while the first runs alone. The times are the best
rounds', as a pause of either core stalls both ranks. Arguments and results stay on their ranks. The
last column is the most that the machine allows: each rank solves a problem of its own, the size of
its share.
"""

import os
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

ROUNDS, TOKENS, STEPS = 15, 128, 40

os.environ["MESHWRIGHT_NUM_THREADS"] = "1"
comm = MPI.COMM_WORLD


def forward(mesh):
    params, heads, _ = gpt2.load()
    tokens = np.random.default_rng(0).integers(0, len(params["tokens"]), TOKENS)
    weights = gpt2.distribute(params, mesh) if mesh else params
    return partial(mw.jit(gpt2.gpt2, mesh=mesh, strict=True), weights, tokens, heads)


def jacobi(u):
    for _ in range(STEPS):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u[1].sum()


def periodic(u):
    for _ in range(STEPS):
        u = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1))
    return u[1].sum()


def converging(u):
    return heat.solve(u, max_steps=STEPS, tolerance=0)[1]


def stencil(function, size, mesh, share=1):
    u = heat.plate(size, mesh)
    return partial(mw.jit(function), u if mesh else u[: size // share].copy())


PROGRAMS = {
    "GPT-2's forward pass": forward,
    "Jacobi, 768 x 768": partial(stencil, jacobi, 768),
    "Jacobi, 2048 x 2048": partial(stencil, jacobi, 2048),
    "Jacobi by np.roll, 1024 x 1024": partial(stencil, periodic, 1024),
    "Heat solver, 1024 x 1024": partial(stencil, converging, 1024),
    "Heat solver, 2048 x 2048": partial(stencil, converging, 2048),
}


def main():
    mesh = mw.Mesh(comm.size, comm=comm)
    barrier, say = mw.Collectives(mesh).barrier, print if comm.rank == 0 else str

    def seconds(call):
        call()  # It brings its data back into the caches.
        barrier()
        started = time.perf_counter()
        call()
        barrier()
        return time.perf_counter() - started

    say(f"| Program | One rank | {comm.size} ranks | Speed-up | With no communication |")
    say("|---" * 5 + "|")
    for name, make in PROGRAMS.items():
        calls = [make(None) if comm.rank == 0 else lambda: None, make(mesh)]
        calls += [] if make is forward else [make(None, comm.size)]
        expected, found = calls[0](), np.asarray(calls[1]())
        if expected is not None:
            np.testing.assert_allclose(found, expected, atol=1e-3)
        rounds = [list(map(seconds, calls)) for _ in range(ROUNDS + 2)][2:]
        one, spread, *apart = map(min, zip(*rounds))
        cells = (f"{one * 1e3:.1f} ms", f"{spread * 1e3:.1f} ms", f"{one / spread:.2f}x")
        say(f"| {name} | {' | '.join(cells)} | {f'{one / apart[0]:.2f}x' if apart else ''} |")


if __name__ == "__main__":
    main()
