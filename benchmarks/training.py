"""Times a training step of `examples/train_gpt.py` beside `jax.jit` of the same step.

It also counts the bytes that a data-parallel step receives.
"""

import argparse
import itertools
import statistics
import sys
import time
from pathlib import Path
from types import FunctionType

import numpy as np

import meshwright as mw
from meshwright.runtime.thread_pool import thread_pool_for

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import train_gpt as gpt

MODELS = {
    "tiny": gpt.ModelSizes(layers=2, width=64, context=32, batch=8),
    "example": gpt.ModelSizes(),
    "larger": gpt.ModelSizes(layers=4, width=256, context=128, batch=16),
}
LETTERS = 96
ROUNDS, ROUND_SECONDS, PAUSE = 9, 0.4, 0.05


def start(sizes):
    rng = np.random.default_rng(0)
    params = gpt.initial_parameters(LETTERS, sizes, rng)
    batch = next(gpt.batches(rng.integers(LETTERS, size=10_000), sizes, rng))
    return params, gpt.initial_moments(params), batch


def ours(sizes, **options):
    step, (params, moments, batch) = mw.jit(gpt.train_step, strict=True, **options), start(sizes)
    state = step.distribute(params, moments)
    return lambda: float(step(*state, *batch))


def theirs(sizes):
    """The model's own code on `jax.numpy`, and Adam with donated buffers."""
    import jax
    import jax.numpy as jnp

    names = vars(gpt) | {"np": jnp}
    for name, function in vars(gpt).items():
        if isinstance(function, FunctionType):
            names[name] = FunctionType(function.__code__, names)

    def step(params, moments, *batch):
        loss, gradients = jax.value_and_grad(names["loss_of"])(params, *batch)
        steps, a, b = moments["steps"] + 1, gpt.FIRST_DECAY, gpt.SECOND_DECAY
        rate = gpt.RATE * jnp.sqrt(1 - b**steps) / (1 - a**steps)
        first = gpt.each(lambda m, g: m + (1 - a) * (g - m), moments["first"], gradients)
        second = gpt.each(lambda v, g: v + (1 - b) * (g * g - v), moments["second"], gradients)
        moved = lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-8)  # noqa: E731
        params = gpt.each(moved, params, first, second)
        return loss, (params, {"first": first, "second": second, "steps": steps})

    jitted = jax.jit(step, donate_argnums=(0, 1))
    *state, batch = jax.tree.map(jnp.asarray, start(sizes))

    def call():
        loss, state[:] = jax.block_until_ready(jitted(*state, *batch))
        return float(loss)

    return call


def one_round(call):
    time.sleep(PAUSE)  # The other's threads go to sleep.
    started = time.perf_counter()
    for count in itertools.count(1):
        call()
        if (seconds := time.perf_counter() - started) > ROUND_SECONDS:
            return seconds / count


def compare(name, sizes):
    two = {"mesh": mw.Mesh(2), "strategy": mw.data_parallel(gpt.BATCH)}
    calls = {"JAX": theirs(sizes), "Meshwright": ours(sizes), "on two ranks": ours(sizes, **two)}
    firsts, curves = {}, []
    for who, call in calls.items():
        started = time.perf_counter()
        curves.append([call()])
        firsts[who] = time.perf_counter() - started
        curves[-1] += [call() for _ in range(4)]
    np.testing.assert_allclose(curves[1:], [curves[0]] * 2, atol=1e-3)
    rounds = [{who: one_round(call) for who, call in calls.items()} for _ in range(ROUNDS)]
    print(f"{name}: {sizes}")
    for who in calls:
        seconds = statistics.median(times[who] for times in rounds)
        ratio = statistics.median(times["JAX"] / times[who] for times in rounds)
        print(f"  {who:14}{seconds * 1e3:9.2f} ms{ratio:7.2f}x   first call {firsts[who]:.1f} s")


def count_bytes(ranks):
    sizes, arrays = gpt.ModelSizes(), []
    gpt.each(arrays.append, start(sizes)[0])
    call = ours(sizes, mesh=mw.Mesh(ranks), strategy=mw.data_parallel(gpt.BATCH))
    before = thread_pool_for(ranks).bytes_received()
    call()
    received = (thread_pool_for(ranks).bytes_received() - before).mean()
    bound = 2 * (ranks - 1) / ranks * (sum(array.nbytes for array in arrays) + 4)
    print(
        f"data-parallel on {ranks} ranks: each receives {received:,.0f} bytes, "
        f"{received / bound:.4f} of one all-reduce of the gradients and the loss"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS))
    parser.add_argument("--ranks", nargs="*", type=int, default=[2, 4])
    options = parser.parse_args()
    for name in options.models:
        compare(name, MODELS[name])
    for ranks in options.ranks:
        count_bytes(ranks)


if __name__ == "__main__":
    main()
