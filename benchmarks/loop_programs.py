"""Whole programs as scientists write them, with loops, branches and state.

Each takes `jit`, which is the identity for plain NumPy, and gives a function without arguments that
does the work. Every run starts from the same state.
"""

import math

import numpy as np

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def random():
    return np.random.default_rng(0)


@program
def small_derivative(jit):
    """A solver that we do not control calls a small function, with a new time at each call."""

    @jit
    def slope(t, y):
        prey, hunters, grass = y
        return np.array(
            [
                prey * (grass - 0.4 * hunters),
                hunters * (0.2 * prey - 0.5),
                0.3 * (1 + 0.2 * np.sin(t) - grass) - 0.1 * prey * grass,
            ]
        )

    def run():
        y = np.array([1.0, 0.5, 1.0])
        for step in range(3000):
            y = y + 0.01 * slope(0.01 * step, y)
        return y

    return run


@program
def adaptive_flow(jit):
    @jit
    def solve(u, end):
        t, steps = 0.0, 0
        while t < end:
            dt = 0.2 / np.abs(u).max()
            if t + dt > end:
                dt = end - t
            for axis in (0, 1):
                flux = 0.5 * u * u
                right = 0.5 * (flux + np.roll(flux, -1, axis)) - 0.6 * (np.roll(u, -1, axis) - u)
                u = u - dt * (right - np.roll(right, 1, axis))
            t += dt
            steps += 1
        return u, steps

    u = random().random((96, 96))
    return lambda: solve(u, 200.0)


@program
def hidden_markov(jit):
    @jit
    def forward(moves, emits, seen):
        belief, history, total = np.full(len(moves), 1 / len(moves)), [], 0.0
        for symbol in seen:
            belief = (belief @ moves) * emits[:, symbol]
            total += np.log(belief.sum())
            belief = belief / belief.sum()
            history.append(belief)
        return np.array(history), total

    rng = random()
    moves, emits = rng.dirichlet(np.ones(8), 8), rng.dirichlet(np.ones(20), 8)
    seen = rng.integers(0, 20, 20_000)
    return lambda: forward(moves, emits, seen)


@program
def edit_distance(jit):
    @jit
    def distance(a, b):
        table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
        table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
        for i, x in enumerate(a, 1):
            for j, y in enumerate(b, 1):
                change = 0 if x == y else 1
                table[i, j] = min(
                    table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + change
                )
        return table[-1, -1]

    a, b = random().integers(0, 4, (2, 500))
    return lambda: distance(a, b)


@program
def relaxation(jit):
    @jit
    def relax(u, tolerance):
        for sweep in range(1000):  # noqa: B007
            worst = 0.0
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    step = 1.8 * (
                        0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) - u[i, j]
                    )
                    u[i, j] += step
                    worst = max(worst, abs(step))
            if worst < tolerance:
                break
        return u, sweep

    u = random().random((50, 50))
    return lambda: relax(u.copy(), 1e-5)


@program
def pair_forces(jit):
    def strength(r2):
        return 24 * (2 * r2**-7 - r2**-4) if r2 > 0.8 else 50 / math.sqrt(r2)

    @jit
    def forces(positions, box):
        total = np.zeros_like(positions)
        for i in range(len(positions)):
            for j in range(i):
                gap = positions[i] - positions[j]
                gap -= box * np.round(gap / box)
                r2 = np.dot(gap, gap)
                if r2 > 9:
                    continue
                total[i] += strength(r2) * gap
                total[j] -= strength(r2) * gap
        return total

    positions = random().random((250, 3)) * 8
    return lambda: forces(positions, 8.0)


@program
def ising(jit):
    """The draws must be the generator's own, in NumPy's order."""

    @jit
    def sweep(spins, beta, rng):
        n = len(spins)
        for _ in range(10 * n * n):
            i, j = rng.integers(n), rng.integers(n)
            around = (
                spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
            )
            cost = 2 * spins[i, j] * around
            if cost <= 0 or rng.random() < np.exp(-beta * cost):
                spins[i, j] *= -1
        return spins

    return lambda: sweep(np.ones((48, 48), np.int64), 0.4, random())


@program
def tridiagonal(jit):
    @jit
    def solve(lower, diagonal, upper, right):
        diagonal, right = diagonal.copy(), right.copy()
        for k in range(1, len(right)):
            ratio = lower[k] / diagonal[k - 1]
            diagonal[k] -= ratio * upper[k - 1]
            right[k] -= ratio * right[k - 1]
        right[-1] /= diagonal[-1]
        for k in reversed(range(len(right) - 1)):
            right[k] = (right[k] - upper[k] * right[k + 1]) / diagonal[k]
        return right

    lower, diagonal, upper, right = random().random((4, 10_000, 32))
    return lambda: solve(lower, diagonal + 3, upper, right)


@program
def stateful_training(jit):
    """A counter, state that is None at first, and arrays that are kept on objects."""

    class Layer:
        def __init__(self, weights):
            self.weights, self.input, self.mean, self.square = weights, None, None, None

    class Trainer:
        def __init__(self, weights):
            self.layers, self.count = [Layer(w.copy()) for w in weights], 0

    @jit
    def step(trainer, x, y):
        trainer.count += 1
        for layer in trainer.layers:
            layer.input, x = x, np.tanh(x @ layer.weights)
        back, loss = x - y, ((x - y) ** 2).mean()
        for layer in reversed(trainer.layers):
            back = back * (1 - x * x)
            slope, back, x = layer.input.T @ back, back @ layer.weights.T, layer.input
            if layer.mean is None:
                layer.mean, layer.square = np.zeros_like(slope), np.zeros_like(slope)
            layer.mean = 0.9 * layer.mean + 0.1 * slope
            layer.square = 0.99 * layer.square + 0.01 * slope**2
            rate = 1e-4 * math.sqrt(1 - 0.99**trainer.count) / (1 - 0.9**trainer.count)
            layer.weights -= rate * layer.mean / (np.sqrt(layer.square) + 1e-3)
        return loss

    rng = random()
    weights, (x, y) = rng.normal(0, 0.2, (3, 32, 32)), rng.normal(0, 0.5, (2, 16, 32))

    def run():
        trainer = Trainer(weights)
        return [step(trainer, x, y) for _ in range(500)][-1]

    return run
