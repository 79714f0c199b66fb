"""One program is launched again and again, with no other collective to hold the ranks together."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, parse, run, slow

import meshwright as mw
from meshwright.frontend.plans.planning import Planning

TRIPS = 500
ROW = "!kernel.buffer<8xi64>"

# Each trip's data differs, so a stale or an early one shows. In the second loop data flows only
# one way. The callee's launch gets a constant first, and then the caller's buffer.
LOOPS = f"""
dist.mesh @m [4]
func.func private @total(%x: {ROW}) -> {ROW} {{
  %sum = coll.all_reduce sum %x over @m [0] : {ROW}
  func.return %sum : {ROW}
}}
func.func @main(%x: {ROW}) -> {ROW} attributes {{dist.signature =
    (!dist.tensor<32xi64, @m, "S[0]">) -> !dist.tensor<32xi64, @m, "S[0]">}} {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %trips = arith.constant {TRIPS} : index
  %first = kernel.constant [1, 2, 3, 4, 5, 6, 7, 8] : {ROW}
  %u = kernel.alloc : {ROW}
  kernel.enter @total(%first, %u) ins 1
  scf.for %i = %zero to %trips step %one {{
    %sum = kernel.alloc : {ROW}
    kernel.enter @total(%u, %sum) ins 1
    kernel.map batch [8] ins(%u[i0], %sum[i0], %x[i0]) outs(%u[i0]) {{
    ^bb0(%a: i64, %b: i64, %c: i64):
      %d = arith.addi %a, %b : i64
      %e = arith.xori %d, %c : i64
      kernel.yield %e
    }}
  }}
  scf.for %i = %zero to %trips step %one {{
    %next = coll.exchange %u, %x from <32xi64, @m, "S[0]"> at [3] to <32xi64, @m, "S[0]"> : {ROW}
    kernel.map batch [8] ins(%u[i0], %next[i0]) outs(%u[i0]) {{
    ^bb0(%a: i64, %b: i64):
      %c = arith.addi %a, %b : i64
      kernel.yield %c
    }}
  }}
  func.return %u : {ROW}
}}
"""
X = np.random.default_rng(0).integers(-(2**40), 2**40, 32)


def in_numpy(x):
    u = np.tile(4 * np.arange(1, 9), (4, 1))
    for _ in range(TRIPS):
        u = (u + u.sum(axis=0)) ^ x.reshape(4, 8)
    u = u.ravel()
    for _ in range(TRIPS):
        u = u + np.concatenate([x[:3], u[:-3]])
    return u


@pytest.mark.parametrize("algorithm", [None, "packet", slow("ring"), slow("one-shot")])
def test_on_threads(algorithm):
    plans = [mw.Plan.make("allreduce", 4, algorithm, in_place=True)] if algorithm else []
    assert_same(run(Planning(plans=plans).add_to(parse(LOOPS)), [X]), [in_numpy(X)])


@pytest.mark.parametrize("per_host", ["2", slow(""), slow("1")])
def test_on_mpi_ranks(per_host, tmp_path):
    is_mpich = pytest.importorskip("mpi4py.MPI").get_vendor()[0] == "MPICH"
    (tmp_path / "loops.mlir").write_text(LOOPS)
    np.save(tmp_path / "x.npy", X)
    tools = Path(sys.executable).parent
    options = () if is_mpich else ("--allow-run-as-root", "--oversubscribe")
    command = [tools / "mw-run", "loops.mlir", "--input", "x.npy", "--output", "y.npy"]
    subprocess.run(
        [tools / "mpiexec", *options, "-n", "4", *command],
        cwd=tmp_path,
        env=os.environ | {"MESHWRIGHT_RANKS_PER_HOST": per_host},
        stdin=subprocess.DEVNULL,
        timeout=400,
        check=True,
    )
    assert_same(np.load(tmp_path / "y.npy"), in_numpy(X))
