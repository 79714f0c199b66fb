"""A first call's time, compiled or from the disk cache, and its memory; then ever deeper models.

Each is taken in a new process, several times, and the median is given. Python's bytecode is cached,
as it is in an installed package.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS

REPEATS = 5
LAYERS = (6, 12, 24, 48)

PRELUDE = """
import time
started = time.perf_counter()
import numpy
numpy_seconds = time.perf_counter() - started
import workloads
workload = workloads.WORKLOADS[{name!r}]
function, arguments = workload.function, {arguments}
"""
# The machine code of the runtime itself is built once per cache, and counts here.
COMPILED = """
import meshwright as mw
import meshwright.frontend.capture.instrument, meshwright.frontend.execution.build_ir
import meshwright.runtime.compiler
meshwright.lowering.pipelines.LowerToLLVM().passes()
jitted = mw.jit(function)
started = time.perf_counter()
jitted(*arguments)
print(time.perf_counter() - started)
"""
CACHED = """
import sys
started = time.perf_counter()
import meshwright as mw
mw.jit(function)(*arguments)
print(numpy_seconds, time.perf_counter() - started)
assert "xdsl" not in sys.modules or {fills}
"""
# The peak of resident memory, against the arguments and results. The runtime is loaded beforehand.
PEAK = """
import meshwright as mw
def resident(field):
    return 1024 * int(open("/proc/self/status").read().split(field)[1].split()[0])
mw.jit(workloads.tiny)(numpy.ones(4), numpy.ones(4))
before, given = resident("VmRSS:"), sum(x.nbytes for x in arguments)
results = mw.jit(function)(*arguments)
made = sum(x.nbytes for x in (results if type(results) is tuple else [results]))
print((given + resident("VmHWM:") - before) / (given + made))
"""
DEEP = """
x, *weights = arguments
arguments = x[:32], [[w + layer for w in weights] for layer in numpy.zeros({layers}, "f")]
def function(x, layers):
    for weights in layers:
        x = workloads.block(x, *weights)
    return x
"""
# Making random numbers would import modules that Meshwright then would not have to.
ONES = "[numpy.full(s, 0.5, workload.dtype) for s in (*workload.data, *workload.weights)]"


def run(name, script, cache, bytecode):
    environment = {**os.environ, "MESHWRIGHT_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": bytecode}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-c", PRELUDE.format(name=name, arguments=ONES) + script]
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent)
    return list(map(float, output.split()))


def compiled(name, script, bytecode):
    times = []
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            times += run(name, script + COMPILED, cache, bytecode)
    return statistics.median(times)


def cached(name, bytecode):
    with tempfile.TemporaryDirectory() as cache:
        run(name, CACHED.format(fills=True), cache, bytecode)
        runs = [run(name, CACHED.format(fills=False), cache, bytecode) for _ in range(REPEATS)]
        (peak,) = [run(name, PEAK, cache, bytecode) for _ in range(2)][-1]
    return statistics.median(map(sum, runs)), statistics.median(t[0] for t in runs), peak


def main():
    with tempfile.TemporaryDirectory() as bytecode:
        cached("block", bytecode)
        print("| Program | Compiled | From the cache, with imports | NumPy's import | Memory |")
        print("|---|---|---|---|---|")
        for name in sys.argv[1:] or WORKLOADS:
            *times, peak = compiled(name, "", bytecode), *cached(name, bytecode)
            cells = [f"`{name}`", *(f"{t:.3f} s" for t in times), f"{peak:.2f}x" * (name != "tiny")]
            print("|", " | ".join(cells), "|", flush=True)
        print("\n| Layers of `block` | Compiled | Per layer |\n|---|---|---|")
        for layers in () if sys.argv[1:] else LAYERS:
            seconds = compiled("block", DEEP.format(layers=layers), bytecode)
            print(f"| {layers} | {seconds:.2f} s | {seconds / layers:.3f} s |", flush=True)


if __name__ == "__main__":
    main()
