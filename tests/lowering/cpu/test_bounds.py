"""Hand-written IR that verifies ends in a result or an error, whatever its indices and shapes."""

import re
from pathlib import Path

import numpy as np
import pytest
from checking import parse, run

from meshwright.runtime.compiler import compile_module
from meshwright.runtime.executable import Executable
from meshwright.scripts import mw_opt, mw_run

TASK = """
func.func private @store(%y: memref<?xf32>, %at: index, %v: f32) {{
  memref.store %v, %y[%at] : memref<?xf32>
  func.return
}}
func.func private @core(%y: memref<?xf32>) -> i64 {{
  %three = arith.constant 3 : index
  %v = memref.load %y[%three] : memref<?xf32>
  %ok = arith.constant 0 : i64
  func.return %ok : i64
}}
func.func private @task(%x: memref<?xf32>, %y: memref<?xf32>, %at: index, %b: index, %e: index) {{
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = arith.constant 2 : index
  %f = arith.constant 1.0 : f32
  %ones = vector.broadcast %f : f32 to vector<4xf32>
  %mask = vector.create_mask %two : vector<4xi1>
  %word = arith.index_cast %at : index to i64
  %ats = vector.broadcast %word : i64 to vector<4xi64>
  {}
  func.return
}}
func.func @main(%x: !kernel.buffer<8xf32>) -> !kernel.buffer<8xf32> {{
  %y = kernel.alloc : !kernel.buffer<8xf32>
  kernel.launch @task(%x, %y) sizes [k - 1] items 1 work 1
  func.return %y : !kernel.buffer<8xf32>
}}
"""
MEMORY, VECTOR, MASK = "memref<?xf32>", "vector<4xf32>", "vector<4xi1>"
LAST_OFFSETS = {
    f"%v = memref.load %x[%at] : {MEMORY}": 7,
    f"memref.store %f, %y[%at] : {MEMORY}": 7,
    f"%v = vector.load %x[%at] : {MEMORY}, {VECTOR}": 4,
    f"vector.store %ones, %y[%at] {{nontemporal = true}} : {MEMORY}, {VECTOR}": 4,
    f'"vector.maskedstore"(%y, %at, %mask, %ones) : ({MEMORY}, index, {MASK}, {VECTOR}) -> ()': 6,
    f"%v = simd.gather %x, %ats, %mask, %ones : {VECTOR}": 7,
    "simd.scatter %y, %ats, %mask, %ones": 7,
    "kernel.gemm %x, %zero, %two, %x, %at, %two, %y, %zero, %two, "
    "%two, %two, %two transposed [0, 0]": 4,
    "kernel.invoke @core(%x, %at)": 4,
    f"func.call @store(%y, %at, %f) : ({MEMORY}, index, f32) -> ()": 7,
    f"%s = memref.alloca(%two) : {MEMORY}\n memref.store %f, %s[%at] : {MEMORY}": 1,
}
X = np.arange(8, dtype=np.float32)


@pytest.mark.parametrize(("access", "last"), LAST_OFFSETS.items())
def test_an_access_of_a_task_is_checked(access, last):
    run_at = runner(TASK.format(access))
    run_at(k=1), run_at(k=last + 1)
    for offset in (-1, last + 1, 2**40, 2**63 - 2):
        with pytest.raises(IndexError, match="is out of bounds"):
            run_at(k=offset + 1)


def runner(text):
    executable = Executable(compile_module(parse(text)))
    return lambda **sizes: executable.run_gathered([X], sizes)[0]


def test_a_checked_task_computes_what_it_did():
    copy = f"%v = vector.load %x[%at] : {MEMORY}, {VECTOR}\n"
    copy += f"vector.store %v, %y[%one] : {MEMORY}, {VECTOR}"
    found = runner(TASK.format(copy))(k=4)
    assert found[1:5].tolist() == [3, 4, 5, 6] and np.isnan(found[[0, 5, 6, 7]]).all()


def test_an_overflow_cannot_pass_a_check():
    text = """func.func @main(%x: tensor<8xf32>) -> tensor<5xf32> {
      %0 = trace.strided %x [k] : tensor<5xf32>
      func.return %0 : tensor<5xf32>
    }"""
    with pytest.raises(ValueError):
        runner(text)(k=2**62)


def test_chunks_must_fit_their_buffers_at_every_size():
    text = """dist.mesh @m [1]
    chunk.program @p allgather f32 {
      chunk.rank 0 input [n] output [n] { chunk.block { chunk.copy i[0] -> o[0] } }
    }
    func.func @main(%x: !kernel.buffer<[m]xf32>) -> !kernel.buffer<[m]xf32> {
      %y = kernel.alloc : !kernel.buffer<[m]xf32>
      chunk.launch @p(%x, %y) over @m [0]
      func.return %y : !kernel.buffer<[m]xf32>
    }"""
    assert run(parse(text), [X], n=8)[0].tolist() == X.tolist()
    with pytest.raises(ValueError, match="do not fit its"):
        run(parse(text), [X], n=9)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "%q = arith.divui %b, %at : index\n %r = arith.divui %e, %q : index\n"
            "func.call @store(%y, %r, %f) : (M, index, f32) -> ()",
            "SIGFPE",
        ),
        (
            "func.call @task(%x, %y, %at, %b, %e) : (M, M, index, index, index) -> ()",
            "is recursive",
        ),
        ("%m = arith.constant true\n %z = arith.select %m, %x, %y : M", "must be an argument"),
        ("%n = arith.subi %at, %one : index\n %s = memref.alloca(%n) : M", "negative size"),
        ("scf.for %i = %b to %e step %at { memref.store %f, %y[%i] : M }", "step is not positive"),
    ],
)
def test_the_command_survives_other_faults(body, message, tmp_path, capsys):
    (path := tmp_path / "a.mlir").write_text(TASK.format(body.replace("M", MEMORY)))
    status = mw_run.main([str(path), "--size", "k=1"])
    assert status == 1 and message in capsys.readouterr().err


def test_a_wild_pointer_ends_only_its_own_process(tmp_path, capsys):
    mlp, path = Path(__file__).parents[3] / "examples" / "mlp.mlir", tmp_path / "a.mlir"
    assert mw_opt.main([str(mlp), "-p", "lower-to-llvm", "-o", str(path)]) == 0
    text, count = re.subn(
        r"llvm.mlir.constant\([12]\) : i64",
        "llvm.mlir.constant(1099511627776) : i64",
        path.read_text(),
    )
    path.write_text(text)
    (saved := tmp_path / "y.npy").write_text("precious")
    assert count and mw_run.main([str(path), "--output", str(saved)]) == 1
    assert re.search(
        r"a.mlir:\d+:\d+: error: @main was stopped by SIGSEGV", capsys.readouterr().err
    )
    assert saved.read_text() == "precious"
