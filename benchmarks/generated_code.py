"""Writes the LLVM IR of every benchmark to a folder, to show what a change does to generated code.

Run it before and after the change, and compare the two folders with `diff -r`.
"""

import argparse
import time
from pathlib import Path

import training
from sharded_programs import PROGRAMS
from variants import VARIANTS
from workloads import WORKLOADS

import meshwright as mw


def calls():
    for name, workload in (WORKLOADS | VARIANTS).items():
        yield name, mw.jit(workload.function), workload.arguments
    for name, program in PROGRAMS.items():
        yield f"sharded_{name}", program.jitted(), program.arguments

    def state():
        params, moments, batch = training.start(training.MODELS["tiny"])
        return params, moments, *batch

    yield "training", mw.jit(training.gpt.train_step), state


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only those whose names start so")
    options, seconds = parser.parse_args(), 0.0
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, function, arguments in calls():
        if name.startswith(tuple(options.names) or ""):
            lowered, start = function.lower(*arguments()), time.process_time()
            (options.folder / f"{name}.ll").write_text(lowered.llvm_ir())
            seconds += time.process_time() - start
    print(f"lowering took {seconds:.1f} s of CPU time")


if __name__ == "__main__":
    main()
