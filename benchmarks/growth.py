"""Start-up, and how time and memory grow at ten times the usual size."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import meshwright as mw

BIN, MLP = Path(sys.executable).parent, Path(__file__).parents[1] / "examples" / "mlp.mlir"
TYPE = "tensor<64x64xf32>"


def measured(*command, rounds=3):
    """The median seconds and peak megabytes of new processes."""
    figures = []
    for _ in range(rounds):
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        figures.append((time.perf_counter() - started, usage.ru_maxrss / 1024))
    return [statistics.median(column) for column in zip(*figures)]


def function(name, ops, type_=TYPE):
    steps = (
        "trace.tanh %{}",
        "trace.add %{}, %0",
        "trace.matmul %{}, %0",
        "trace.multiply %{}, %0",
    )
    body = "".join(f"%{n + 1} = {steps[n % 4].format(n)} : {TYPE}\n" for n in range(ops))
    return f"func.func @{name}(%0: {type_}) -> {TYPE} {{\n{body}func.return %{ops} : {TYPE}\n}}\n"


def on_mesh(ranks, ops):
    return f"dist.mesh @m [{ranks}]\n" + function("f", ops, '!dist.tensor<64x64xf32, @m, "S[0]">')


def split_rows(ranks, rows):
    type_ = f'!dist.tensor<{rows}x64xf32, @m, "S[0]">'
    body = f"%1 = trace.tanh %0 : {type_}\nfunc.return %1 : {type_}"
    return f"dist.mesh @m [{ranks}]\nfunc.func @f(%0: {type_}) -> {type_} {{\n{body}\n}}"


def plan(instances):
    return json.dumps(mw.Plan.make("allreduce", 8, "ring", instances=instances).to_dict())


OPT, RUN, CHECK = (
    [BIN / "mw-opt"],
    [BIN / "mw-run", "--output=/dev/null"],
    [BIN / "mw-plan", "check"],
)
CASES = {
    "ops, read and printed": (2000, lambda n: function("f", n), OPT),
    "ops on a mesh, to `coll`": (200, lambda n: on_mesh(8, n), [*OPT, "-plower-to-coll"]),
    "ops, compiled and run": (200, lambda n: function("f", n), RUN),
    "functions on a mesh, to `coll`": (
        50,
        lambda n: on_mesh(8, 4) + "".join(function(f"f{k}", 4) for k in range(n)),
        [*OPT, "-plower-to-coll"],
    ),
    "ranks of a mesh, reported": (1000, lambda n: on_mesh(n, 8), [*OPT, "-treport"]),
    "ranks, run as threads": (100, lambda n: split_rows(n, 4000), RUN),
    "rows of an array, run": (100_000, lambda n: split_rows(2, n), RUN),
    "instances of a plan, checked": (4, plan, CHECK),
}


def start_up():
    script = "import numpy, time; t = time.time(); import meshwright; {}print(time.time() - t)"
    print("| Command | Time |\n|---|---|")
    for more, words in (("", "after NumPy"), ("meshwright.jit; ", "and the first use of `mw.jit`")):
        command = [sys.executable, "-c", script.format(more)]
        seconds = statistics.median(float(subprocess.check_output(command)) for _ in range(9))
        print(f"| `import meshwright`, {words} | {seconds:.3f} s |")
    stock = measured(BIN / "xdsl-opt", "empty.mlir", rounds=9)[0]
    print(f"| `xdsl-opt` on an empty module | {stock:.2f} s |")
    for passes in ("", " -p lower-to-coll", " -p lower-to-llvm"):
        seconds = measured(*OPT, MLP, *passes.split(), rounds=9)[0]
        print(f"| `mw-opt examples/mlp.mlir{passes}` | {seconds:.2f} s |")


def growth():
    """What the smallest input costs is taken off both sizes."""
    print("\n| Size | Usual | Ten times | Growth of time | Of memory |\n|---|---|---|---|---|")
    for name, (usual, make, command) in CASES.items():
        figures = []
        for size in (1, usual, 10 * usual):
            Path("input").write_text(make(size))
            figures.append(measured(*command, "input"))
        least, small, large = figures
        cells = [f"{seconds:.1f} s, {memory:.0f} MB" for seconds, memory in (small, large)]
        # A difference within the noise would make the ratio meaningless.
        for base, low, high, noise in zip(least, small, large, (0.1, 2)):
            cells.append(f"{(high - base) / max(low - base, noise):.1f}x")
        print(f"| {usual:,} {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("empty.mlir").write_text("builtin.module {}")
        start_up()
        growth()
