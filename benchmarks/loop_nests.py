"""Twenty classic loop nests, each in two spellings, beside `numba.njit` on the same source.

Each engine has a new process and an empty cache for each program, so its first call compiles. Then
they take turns. Every call gets fresh copies of the arguments, made before the clock runs.
Python's bytecode is cached, as it is in an installed package.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings

import nests_by_element
import nests_by_slice
import numpy as np
from peers import OURS, PAUSE, TURN, shown

SPELLINGS = {"element": nests_by_element, "slice": nests_by_slice}
TOLERANCES = {"float32": 1e-4, "float64": 1e-9}


def dominant(rng, n):
    """Symmetric and positive definite, and safe to factor without pivots."""
    a = rng.random((n, n))
    return a + a.T + 2 * n * np.eye(n)


def compressed_rows(rng, n, mean_length):
    starts = np.concatenate([[0], np.cumsum(rng.poisson(mean_length, n))]).astype(np.int32)
    columns = rng.integers(0, n, starts[-1], np.int32)
    return starts, columns, rng.random(starts[-1]) * 2 / mean_length


# At these sizes numba takes some 5 to 50 ms.
ARGUMENTS = {
    "lu": lambda rng: (dominant(rng, 400),),
    "cholesky": lambda rng: (dominant(rng, 500),),
    "triangular_solve": lambda rng: (np.tril(dominant(rng, 1000)), rng.random((1000, 24))),
    "triangular_product": lambda rng: (1.5, rng.random((300, 300)), rng.random((300, 340))),
    "symmetric_update": lambda rng: (1.5, 1.2, rng.random((280, 280)), *rng.random((2, 280, 240))),
    "covariance": lambda rng: (rng.random((500, 260)),),
    "gram_schmidt": lambda rng: (rng.random((300, 200)),),
    "levinson": lambda rng: (1 / (1 + np.arange(4000.0)),),
    "adi": lambda rng: (rng.random((200, 200)), 0.4, 25),
    "gauss_seidel": lambda rng: (*rng.random((2, 300, 300)), 40),
    "jacobi": lambda rng: (rng.random((400, 400)), 150),
    "convolution": lambda rng: (rng.random((700, 700), "f"), rng.random((5, 5), "f")),
    "knapsack": lambda rng: (*rng.integers(1, 200, (2, 600)), 10_000),
    "matrix_chain": lambda rng: (rng.integers(5, 100, 400),),
    "shortest_paths": lambda rng: (rng.random((280, 280)),),
    "sparse_rows": lambda rng: (*compressed_rows(rng, 20_000, 30), rng.random(20_000), 10),
    "checksum": lambda rng: (rng.integers(0, 256, 10_000_000, np.uint8),),
    "escape_times": lambda rng: (np.linspace(-2, 0.6, 360), np.linspace(-1.2, 1.2, 260), 100),
    "pair_histogram": lambda rng: (rng.random((2000, 3)), 100, 1.0),
    "n_body": lambda rng: (*rng.random((2, 500, 3)), rng.random(500) / 500, 0.01, 10),
}


def in_numba(function):
    import numba

    warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
    return numba.njit(function)


def in_meshwright(function):
    import meshwright as mw

    return mw.jit(function)


ENGINES = {"numba": in_numba, OURS: in_meshwright}


def timed(call, arguments):
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    started = time.perf_counter()
    result = call(*copies)
    return time.perf_counter() - started, result


def turn(call, arguments):
    times, end = [], time.perf_counter() + TURN
    while len(times) < 3 or time.perf_counter() < end:
        times.append(timed(call, arguments)[0])
    return statistics.median(times)


def serve(engine, name, spelling, cache, bytecode, pipe):
    """Send the first call's time and two calls' results, and then take a turn whenever asked."""
    os.environ["MESHWRIGHT_CACHE_DIR"] = cache
    sys.dont_write_bytecode, sys.pycache_prefix = False, bytecode
    arguments = ARGUMENTS[name](np.random.default_rng(0))
    call = ENGINES[engine](getattr(SPELLINGS[spelling], name))
    (seconds, first), _, (_, later) = (timed(call, arguments) for _ in range(3))
    results = [
        x for result in (first, later) for x in (result if type(result) is tuple else [result])
    ]
    pipe.send((seconds, list(map(np.asarray, results))))
    while pipe.recv():
        pipe.send(turn(call, arguments))


def check(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        allowed = TOLERANCES.get(theirs.dtype.name, 0) * np.abs(theirs).max()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed)


def measure(name, spelling, rounds, bytecode):
    """Each engine's time for a later call, and for its first."""
    spawn, pipes, processes, firsts, results = multiprocessing.get_context("spawn"), [], [], [], []
    cache = tempfile.TemporaryDirectory()
    for engine in ENGINES:
        pipe, theirs = spawn.Pipe()
        task = (engine, name, spelling, cache.name, bytecode, theirs)
        processes.append(spawn.Process(target=serve, args=task, daemon=True))
        processes[-1].start()
        theirs.close()
        seconds, result = pipe.recv()
        pipes.append(pipe)
        firsts.append(seconds)
        results.append(result)
    check(results[1], results[0])
    times = [[] for _ in ENGINES]
    for _ in range(rounds):
        for pipe, taken in zip(pipes, times):
            time.sleep(PAUSE)
            pipe.send(True)
            taken.append(pipe.recv())
    for pipe, process in zip(pipes, processes):
        pipe.send(False)
        process.join()
    cache.cleanup()
    return list(map(statistics.median, times)), firsts


def compare(programs, spellings, rounds, bytecode):
    print(f"| Program | Spelling | numba | {OURS} | Ratio | numba's first call | {OURS}'s |")
    print("|---" * 7 + "|")
    ratios, first_calls = {}, []
    for name, spelling in itertools.product(programs, spellings):
        times, firsts = measure(name, spelling, rounds, bytecode)
        ratio = ratios[f"`{name}` by {spelling}"] = times[0] / times[1]
        first_calls.append(firsts)
        cells = [*map(shown, times), f"{ratio:.2f}x", *(f"{t:.2f} s" for t in firsts)]
        print(f"| `{name}` | {spelling} | {' | '.join(cells)} |", flush=True)
    means = [f"{statistics.geometric_mean(firsts):.2f} s" for firsts in zip(*first_calls)]
    mean = statistics.geometric_mean(ratios.values())
    print(f"| Geometric mean | | | | {mean:.2f}x | {' | '.join(means)} |")
    worst, slower = min(ratios, key=ratios.get), sum(ours > theirs for theirs, ours in first_calls)
    print(f"\nThe worst is {worst}, at {ratios[worst]:.2f}x.")
    print(f"{slower} of {len(first_calls)} first calls take longer than numba's.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", nargs="*", help=f"of {', '.join(ARGUMENTS)}")
    parser.add_argument("--spellings", nargs="+", choices=SPELLINGS, default=list(SPELLINGS))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.programs) - ARGUMENTS.keys():
        parser.error(f"there is no program {min(unknown)}")
    programs = options.programs or list(ARGUMENTS)
    with tempfile.TemporaryDirectory() as bytecode:
        measure(programs[0], options.spellings[-1], 1, bytecode)  # It compiles the bytecode.
        compare(programs, options.spellings, options.rounds, bytecode)


if __name__ == "__main__":
    main()
