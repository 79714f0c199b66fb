"""The workloads beside NumPy, `jax.jit` and `torch.compile`, at default numerics.

Each engine has a process of its own for each program. They take turns, so that noise falls on all
alike, with a pause in which the previous engine's threads stop spinning.
"""

import argparse
import multiprocessing
import statistics
import time
import types
from pathlib import Path

import numpy as np
from chart import draw
from workloads import WORKLOADS

OURS = "Meshwright"
PAUSE = 0.15
TURN = 0.15
TOLERANCES = {"float32": 1e-4, "float64": 1e-11}


def with_numpy_as(function, module):
    """The function and those that it calls, with another module in the place of `np`."""
    namespace = {**function.__globals__, "np": module}
    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType):
            namespace[name] = types.FunctionType(
                value.__code__, namespace, name, value.__defaults__
            )
    return types.FunctionType(function.__code__, namespace, None, function.__defaults__)


def in_meshwright(function, arguments):
    import meshwright as mw

    return mw.jit(function), arguments


def in_jax(function, arguments):
    import jax

    jax.config.update("jax_enable_x64", True)
    jitted = jax.jit(with_numpy_as(function, jax.numpy))
    return lambda *args: jax.block_until_ready(jitted(*args)), jax.device_put(arguments)


def in_torch(function, arguments):
    import torch

    return torch.compile(function, fullgraph=True, dynamic=False), arguments


ENGINES = {
    "NumPy": lambda function, arguments: (function, arguments),
    "JAX": in_jax,
    "PyTorch": in_torch,
    OURS: in_meshwright,
}


def turn(call, arguments):
    """Seconds per call. Quick calls are timed in batches, so that the clock does not count."""
    times, batch, end = [], 1, time.perf_counter() + TURN
    while len(times) < 3 or time.perf_counter() < end:
        started = time.perf_counter()
        for _ in range(batch):
            call(*arguments)
        taken = time.perf_counter() - started
        times.append(taken / batch)
        batch *= 2 if taken < 1e-4 else 1
    return statistics.median(times)


def serve(engine, workload, pipe):
    """Send the result, and then take a turn whenever asked."""
    call, arguments = ENGINES[engine](workload.function, workload.arguments())
    for _ in range(3):
        result = call(*arguments)
    pipe.send([np.asarray(x) for x in (result if isinstance(result, tuple) else [result])])
    del result
    while pipe.recv():
        pipe.send(turn(call, arguments))


def check(engine, found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), engine
        allowed = TOLERANCES.get(theirs.dtype.name, 0) * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed, err_msg=engine)


def measure(workload, engines, rounds):
    spawn, pipes, processes, expected = multiprocessing.get_context("spawn"), {}, [], None
    for engine in engines:
        pipes[engine], theirs = spawn.Pipe()
        processes.append(spawn.Process(target=serve, args=(engine, workload, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        found = pipes[engine].recv()
        check(engine, found, expected := expected or found)
    times = {engine: [] for engine in engines}
    for _ in range(rounds):
        for engine, pipe in pipes.items():
            time.sleep(PAUSE)
            pipe.send(True)
            times[engine].append(pipe.recv())
    for pipe, process in zip(pipes.values(), processes):
        pipe.send(False)
        process.join()
    return {engine: statistics.median(taken) for engine, taken in times.items()}


def shown(seconds):
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-4 else f"{seconds * 1e3:.3g} ms"


def compare(workloads, engines, rounds):
    """Print a table, and give each program's times."""
    print(f"| Program | {' | '.join(engines)} | Against the fastest peer |")
    print("|---" * (len(engines) + 2) + "|")
    results, ratios = {}, []
    for name, workload in workloads.items():
        times = results[name] = measure(workload, engines, rounds)
        ratios.append(min(t for engine, t in times.items() if engine != OURS) / times[OURS])
        cells = " | ".join(map(shown, times.values()))
        print(f"| `{name}` | {cells} | {ratios[-1]:.2f}x |", flush=True)
    print(f"| Geometric mean {'| ' * len(engines)}| {statistics.geometric_mean(ratios):.2f}x |")
    return results


def main(workloads=WORKLOADS):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", help=f"of {', '.join(workloads)}")
    parser.add_argument(
        "--peers", nargs="*", choices=["JAX", "PyTorch"], default=["JAX", "PyTorch"]
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    if unknown := set(options.programs) - workloads.keys():
        parser.error(f"there is no program {min(unknown)}")
    chosen = {name: workloads[name] for name in options.programs or workloads}
    results = compare(chosen, ["NumPy", *options.peers, OURS], options.rounds)
    if options.chart:
        options.chart.write_text(draw(results, OURS))


if __name__ == "__main__":
    main()
