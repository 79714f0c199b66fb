"""Heat spreading through a plate with one hot edge, stepped until it stops changing.

python examples/heat.py --size 256
mpiexec -n 2 python examples/heat.py --mpi
"""

import argparse
import time

import numpy as np

import meshwright as mw


def plate(size, mesh=None):
    """On a mesh, each rank makes only its own rows."""

    def rows(index):
        is_hot = np.arange(size)[index[0], None] == 0
        return np.where(is_hot, 100.0, np.zeros(size)[index[1]])

    if mesh is None:
        return rows(np.s_[:, :])
    return mw.distribute(rows, mesh, "S[0]", shape=(size, size))


def solve(u, alpha=0.2, tolerance=1e-2, max_steps=100_000):
    """Updates `u` in place, and gives the number of steps and the last one's largest change."""
    steps, change = 0, np.inf
    while steps < max_steps and change > tolerance:
        old = u.copy()
        u[1:-1, 1:-1] += alpha * (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - 4 * old[1:-1, 1:-1]
        )
        u[:, -1] = u[:, -2]  # The right edge is insulated.
        change = np.abs(u - old).max()
        steps += 1
    return steps, change


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=100_000, help="the most to take")
    parser.add_argument("--mpi", action="store_true", help="run on the ranks of mpiexec")
    options, mesh, say = parser.parse_args(arguments), None, print
    if options.mpi:
        from mpi4py.MPI import COMM_WORLD

        mesh = mw.Mesh(COMM_WORLD.size, comm=COMM_WORLD)
        say = print if COMM_WORLD.rank == 0 else str

    jitted, plates = mw.jit(solve), []
    for name, solver in (("NumPy", solve), ("first call", jitted), ("second call", jitted)):
        plates.append(plate(options.size, mesh if solver is jitted else None))
        started = time.perf_counter()
        steps, change = solver(plates[-1], max_steps=options.steps)
        say(
            f"{name}: {steps} steps to {float(change):.2e} in {time.perf_counter() - started:.2f} s"
        )
    np.testing.assert_array_equal(np.asarray(plates[-1]), plates[0])
    say(f"The plates are the same, bit for bit.\n{jitted.stats}")


if __name__ == "__main__":
    main()
