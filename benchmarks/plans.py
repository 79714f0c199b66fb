"""The time and memory that `mw-plan` takes to make, prove and write a plan, and to check it again.

Each run is a new process, and so includes starting Python and importing the compiler.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
MW_PLAN = str(Path(sys.executable).with_name("mw-plan"))
CASES = [("all-pairs", 8, 1), ("all-pairs", 64, 1), ("two-level", 64, 8), ("ring", 64, 1)]


def measured(*arguments):
    started = time.perf_counter()
    process = subprocess.Popen([MW_PLAN, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main():
    print("| All-reduce | Ranks | Make, prove and write | Peak memory | Read and check |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plan.json")
        for algorithm, ranks, nodes in CASES:
            options = ("--algorithm", algorithm, "--ranks", ranks, "--nodes", nodes, "-o", path)
            rounds = [
                (*measured("make", "allreduce", *options), measured("check", "--strict", path)[0])
                for _ in range(ROUNDS)
            ]
            made, memory, checked = map(statistics.median, zip(*rounds))
            print(f"| `{algorithm}` | {ranks} | {made:.1f} s | {memory:.0f} MB | {checked:.1f} s |")


if __name__ == "__main__":
    main()
