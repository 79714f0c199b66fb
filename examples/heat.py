"""Heat spreading through a plate with one hot edge, stepped until it stops changing.

python examples/heat.py --size 256
"""

import argparse
import time

import numpy as np

import meshwright as mw


def plate(size):
    u = np.zeros((size, size))
    u[0] = 100.0
    return u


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=256)
    size = parser.parse_args().size

    jitted, plates = mw.jit(solve), []
    for name, solver in (("NumPy", solve), ("first call", jitted), ("second call", jitted)):
        plates.append(plate(size))
        started = time.perf_counter()
        steps, change = solver(plates[-1])
        print(f"{name}: {steps} steps to {change:.2e} in {time.perf_counter() - started:.2f} s")
    np.testing.assert_array_equal(plates[-1], plates[0])
    print(f"The plates are the same, bit for bit.\n{jitted.stats}")


if __name__ == "__main__":
    main()
