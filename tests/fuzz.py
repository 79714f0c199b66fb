"""Runs the tests' generators on fresh seeds, for as long as it is given.

make fuzz ARGS="--minutes 20 jit lazy"
make fuzz ARGS="gradients --seed 1234" runs one case again, with its traceback.
"""

import argparse
import faulthandler
import itertools
import os
import random
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import damage
from random_scripts import random_script

import meshwright as mw
from frontend import test_random_numbers, test_random_python, test_random_scripts
from frontend.rolling import test_random_time_steps
from frontend.staging import test_random_loops
from lowering import test_random_ir
from lowering.dist import test_sharding, test_stencils
from lowering.grad import test_gradient_rules
from lowering.kernel import test_random_kernels

BATCH_SECONDS = 10
MOST_CASE_SECONDS = 90


def script_check(check):
    def run(seed, _):
        rng = random.Random(seed)
        engine, length = rng.choice(["compiler", "auto"]), rng.choice([7, 4096, 4096])
        with mw.tracing(engine=engine, max_length=length):
            check(random_script(rng))

    return run


CHECKS = {
    "jit": script_check(test_random_scripts.check_jit),
    "lazy": script_check(test_random_scripts.check_lazy),
    "python": lambda seed, _: test_random_python.check_seed(seed),
    "numbers": lambda seed, _: test_random_numbers.check_seed(seed),
    "time-steps": lambda seed, _: test_random_time_steps.check_seed(seed, ranks=seed % 4),
    "loops": lambda seed, _: test_random_loops.check_seed(seed),
    "kernels": lambda seed, _: test_random_kernels.check_seed(seed),
    "meshes": lambda seed, _: test_sharding.check_random_program(seed),
    "stencils": lambda seed, _: test_stencils.check_seed(seed),
    "gradients": lambda seed, _: test_gradient_rules.check_random_program(seed),
    "regions": lambda seed, _: test_random_ir.check_seed(seed),
    "region-gradients": lambda seed, _: test_random_ir.check_smooth_seed(seed),
    "ir": damage.check_ir,
    "plans": damage.check_plan,
    "topologies": damage.check_topology,
    "arrays": damage.check_arrays,
}


def batch(name, first, folder, progress):
    """In a process of its own, which a crash or a hang ends."""
    end = time.monotonic() + BATCH_SECONDS
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(first)):
        progress.write_text(str(seed))
        faulthandler.dump_traceback_later(MOST_CASE_SECONDS, exit=True)
        try:
            CHECKS[name](seed, folder)
        except Exception as error:
            place, reason = traceback.extract_tb(error.__traceback__)[-1], str(error).strip()
            where = f"{Path(place.filename).name}:{place.lineno}"
            print(f"{name} --seed {seed}: {type(error).__name__} at {where}: {reason[:300]!r}")
            (folder / "failed").touch()
    sys.stdout.flush()
    os._exit(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="|".join(CHECKS), default=list(CHECKS))
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, help="run just this case, and keep its files")
    options, counts = parser.parse_args(), Counter()
    os.environ["MESHWRIGHT_TRACEBACK"] = "1"
    if options.seed is not None:
        (folder := Path("build/fuzz")).mkdir(parents=True, exist_ok=True)
        return CHECKS[options.names[0]](options.seed, folder)
    end = time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as name:
        folder, progress = Path(name), Path(name, "progress")
        os.environ["MESHWRIGHT_CACHE_DIR"] = str(folder / "cache")
        for name in itertools.takewhile(
            lambda _: time.monotonic() < end, itertools.cycle(options.names)
        ):
            first = random.randrange(10**9)
            sys.stdout.flush()
            if not (child := os.fork()):
                batch(name, first, folder, progress)
            if os.waitpid(child, 0)[1]:
                print(f"{name} --seed {progress.read_text()}: it crashed or hung")
                (folder / "failed").touch()
            counts[name] += int(progress.read_text()) - first + 1
        print("cases:", ", ".join(f"{name} {count}" for name, count in counts.items()))
        return int((folder / "failed").exists())


if __name__ == "__main__":
    sys.exit(main())
