"""Bodies that attract each other, moved by leapfrog steps.

python examples/nbody.py --bodies 1000 --steps 20
"""

import argparse
import time

import numpy as np

import meshwright as mw

G = 1.0
SOFTENING = 0.1


def cloud(count, seed=0):
    """Positions, velocities and masses."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, 3)), rng.normal(size=(count, 3)), np.full(count, 20 / count)


def accelerations(positions, masses):
    offsets = positions[None, :, :] - positions[:, None, :]
    inverse_cubes = ((offsets**2).sum(axis=-1) + SOFTENING**2) ** -1.5
    return G * (offsets * (inverse_cubes * masses)[:, :, None]).sum(axis=1)


def step(positions, velocities, masses, dt):
    positions += velocities * (dt / 2)
    velocities += accelerations(positions, masses) * dt
    positions += velocities * (dt / 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--bodies", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()

    jitted, clouds = mw.jit(step), []
    for name, move in (("NumPy", step), ("first run", jitted), ("second run", jitted)):
        clouds.append(cloud(options.bodies))
        started = time.perf_counter()
        for _ in range(options.steps):
            move(*clouds[-1], 0.01)
        print(f"{name}: {time.perf_counter() - started:.2f} s")
    difference = np.abs(clouds[-1][0] - clouds[0][0]).max()
    print(f"The positions differ by at most {difference:.1e}\n{jitted.stats}")


if __name__ == "__main__":
    main()
