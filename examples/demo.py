"""Takes a tensor-parallel MLP through every level, runs it on four ranks and checks the result."""

import json
import sys
from pathlib import Path

import numpy as np

import meshwright as mw

LEVELS = {
    "trace": "the NumPy calls as they were recorded",
    "dist": "a placement on every value",
    "coll": "one rank's program, with collectives",
    "kernel": "fused loops over buffers",
    "chunk": "how the all-reduce moves its chunks",
    "llvm": "vector code in the llvm dialect",
}


def mlp(x, w1, b1, w2, b2):
    return np.tanh(x @ w1 + b1) @ w2 + b2


def main(folder):
    rng = np.random.default_rng(0)
    shapes = [(64, 256), (256, 1024), (1024,), (1024, 256), (256,)]
    args = [rng.standard_normal(shape, np.float32) / 16 for shape in shapes]

    mesh = mw.Mesh((4,), names=("model",))
    f = mw.jit(mlp, mesh=mesh, in_placements=[None, "S[1]", None, "S[0]", None])
    lowered = f.lower(*args)
    (plan,) = lowered.plans()
    files = {
        f"{number}-{level}.mlir": (lowered.ir(level), meaning)
        for number, (level, meaning) in enumerate(LEVELS.items(), 1)
    }
    files["mlp.ll"] = (lowered.llvm_ir(), "LLVM IR")
    files["allreduce.json"] = (json.dumps(plan, indent=2), "the proved MSCCL++ plan")

    print(f"An MLP on {mesh}, with w1 split by columns and w2 by rows.\n")
    folder.mkdir(parents=True, exist_ok=True)
    for name, (text, meaning) in files.items():
        (folder / name).write_text(text)
        print(f"  wrote {folder / name!s:28} {meaning}")

    result = f(*args)
    difference = np.abs(np.asarray(result) - mlp(*args)).max()
    print(f"\nBytes received by each rank: {lowered.traffic()}")
    print(f"Result: {result!r}")
    if not difference < 1e-5:
        sys.exit(f"The result differs from NumPy's by {difference:.1e}")
    print(f"It matches NumPy: the largest difference is {difference:.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo"))
