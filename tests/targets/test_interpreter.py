"""The interpreter gives NumPy's results at every level, down to the `llvm` dialect."""

import ctypes

import numpy as np
import pytest
from checking import assert_same, floats, parse
from xdsl.context import Context

import meshwright as mw
from meshwright.dialects.support.errors import CompileError
from meshwright.lowering.pipelines import LEVELS, LowerToLLVM
from meshwright.scripts import mw_run
from meshwright.scripts.reference import interpreted
from meshwright.targets.interpreter.llvm import LLVMInterpreter


def layers(x, w):
    h = np.tanh(x @ w)
    return h / np.exp(h).sum(1, keepdims=True), h.argmax(0)


def lookups(table, rows):
    table = table.copy()
    np.add.at(table, rows, table[rows[::-1]])
    return np.cumsum(table, 0), table.prod(1)


def narrow_types(x, bits):
    return (x * x).max(), bits // 3 >> 1, (bits > 100).any(), bits.max(), bits.astype(np.float32)


def waves(z):
    return abs(z * z.conj() + 1j), z[::-1]


CASES = [
    (layers, [floats(5, 19), floats(19, 6)]),
    (lookups, [floats(5, 3), np.array([4, 0, -1, 2])]),
    (narrow_types, [floats(37, dtype=np.float16), np.arange(3, 250, 7, np.uint8)]),
    (waves, [floats(9) + 1j * floats(9, seed=1)]),
]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("function", "inputs"), CASES, ids=[f.__name__ for f, _ in CASES])
def test_every_level_gives_numpys_results(function, inputs, ranks):
    placed = {"mesh": mw.Mesh(ranks), "in_placements": ["S[0]", None][: len(inputs)]}
    lowered = mw.jit(function, **placed if ranks > 1 else {}).lower(*inputs)
    for level in LEVELS:
        assert_same(interpreted(parse(lowered.ir(level)), "main", inputs, {}), function(*inputs))


@pytest.mark.parametrize("level", ["kernel", "llvm"])
def test_a_bad_index_raises_at_the_low_levels(level):
    text = mw.jit(lambda x, i: x[i]).lower(floats(4), np.array([1])).ir(level)
    with pytest.raises(IndexError, match="out of bounds"):
        interpreted(parse(text), "main", [floats(4), np.array([4])], {})


CORE = """
func.func private @reverse(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) -> i64 {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %last = arith.subi %n, %one : index
  scf.for %i = %zero to %n step %one {
    %j = arith.subi %last, %i : index
    %element = memref.load %x[%j] : memref<?xf32>
    memref.store %element, %y[%i] : memref<?xf32>
  }
  %fine = arith.constant 0 : i64
  func.return %fine : i64
}
func.func @main(%x: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %0 = trace.vectorize @reverse(%x) as "(n)->(n)" : tensor<3x4xf32>
  func.return %0 : tensor<3x4xf32>
}
"""


def test_a_core_on_arrays_is_lowered_until_it_can_be_interpreted(tmp_path):
    assert_same(interpreted(parse(CORE), "main", [floats(3, 4)], {}), floats(3, 4)[:, ::-1])
    (path := tmp_path / "a.mlir").write_text(CORE)
    assert mw_run.main([str(path), "--check"]) == 0


def on_a_scalar(op, type_):
    row = f"!kernel.buffer<{type_}>"
    return f"""func.func @main(%a: {row}) -> {row} {{
      %x = kernel.read %a : {type_}
      %r = {op} : {type_}
      %out = kernel.alloc : {row}
      kernel.write %r, %out
      func.return %out : {row}
    }}"""


@pytest.mark.parametrize("passes", [(), (LowerToLLVM(),)], ids=["kernel", "llvm"])
@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        (
            "math.round %x",
            "f4",
            {-2.5: -3, 0.5: 1, 0.49999997: 0, 8388609: 8388609, np.inf: np.inf},
        ),
        ("math.ctlz %x", "i4", {0: 32, 1: 31, 40: 26, -1: 0}),
        ("math.cttz %x", "i8", {0: 64, 1: 0, 40: 3, -(2**63): 63}),
        ("math.absi %x", "i1", {-3: 3, -128: -128}),
        ("arith.maxnumf %x, %x", "f8", {1.5: 1.5}),
    ],
)
def test_a_scalar_function(op, dtype, expected, passes):
    module = parse(on_a_scalar(op, f"{dtype[0]}{8 * int(dtype[1])}"))
    for step in passes:
        step.apply(Context(), module)
    for operand, result in expected.items():
        assert interpreted(module.clone(), "main", [np.array(operand, dtype)], {}) == [result]


def entry_point(body, others=""):
    """Of a function without arguments or results."""
    return parse(f"""{others}
    llvm.func @mw.main(%context: !llvm.ptr) -> i32
        attributes {{dist.signature = () -> (), abi.arena = #trace<extent 0>}} {{
      %one = llvm.mlir.constant(1) : i64
      %fine = llvm.mlir.constant(0 : i32) : i32
      {body}
      llvm.return %fine : i32
    }}""")


@pytest.mark.parametrize(
    "type_", ["!llvm.array<4 x i64>", "!llvm.struct<(i8, f64)>", "vector<8xi1>"]
)
@pytest.mark.parametrize(
    "op",
    [
        "llvm.alloca %one x {} : (i64) -> !llvm.ptr",
        "llvm.getelementptr %context[%one] : (!llvm.ptr, i64) -> !llvm.ptr, {}",
        "llvm.load %context : !llvm.ptr -> {}",
    ],
)
def test_a_type_that_is_not_modelled_is_refused(op, type_):
    with pytest.raises(CompileError, match=f"cannot run this {op.split()[0]}: "):
        interpreted(entry_point(f"%x = {op.format(type_)}"), "main", [], {})


@pytest.mark.parametrize(
    ("type_", "size"), [("i8", 1), ("vector<3xf32>", 16), ("vector<8xf64>", 64)]
)
def test_an_element_has_llvms_size(type_, size):
    module = parse(f"""llvm.func @next(%p: !llvm.ptr, %n: i64) -> !llvm.ptr {{
      %q = llvm.getelementptr %p[%n] : (!llvm.ptr, i64) -> !llvm.ptr, {type_}
      llvm.return %q : !llvm.ptr
    }}""")
    assert LLVMInterpreter(module).call(module.body.block.first_op, [4096, 2]) == 4096 + 2 * size


FAILING_TASK = """llvm.func @mw_parallel(!llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> i32
llvm.func internal @task(%context: !llvm.ptr, %done: !llvm.ptr, %first: i64, %end: i64) {
  llvm.unreachable
}"""


def test_a_failure_in_a_task_ends_a_loop_that_waits_for_its_result():
    body = """%task = llvm.mlir.addressof @task : !llvm.ptr
      %status = llvm.call @mw_parallel(%context, %task, %context, %one, %one)
        : (!llvm.ptr, !llvm.ptr, !llvm.ptr, i64, i64) -> i32
      llvm.br ^again
    ^again:
      %is_fine = llvm.icmp "eq" %status, %fine : i32
      llvm.cond_br %is_fine, ^again, ^end
    ^end:"""
    with pytest.raises(CompileError, match="unreachable was reached"):
        interpreted(entry_point(body, FAILING_TASK), "main", [], {})


@pytest.mark.parametrize("function", ["task", "entry point"])
def test_a_failure_on_one_rank_ends_the_others(function, monkeypatch):
    """The other ranks are waiting for it in a collective."""
    lowered = mw.jit(lambda x: x.sum(), mesh=mw.Mesh(3), in_placements=["S[0]"]).lower(floats(9))
    call = LLVMInterpreter.call

    def failing(self, op, arguments):
        is_chosen = op.sym_name.data.endswith(".task" if function == "task" else ".main")
        if is_chosen and ctypes.c_int64.from_address(int(arguments[0])).value == 1:
            raise ArithmeticError("rank 1 fails")
        return call(self, op, arguments)

    monkeypatch.setattr(LLVMInterpreter, "call", failing)
    with pytest.raises(ArithmeticError, match="rank 1 fails"):
        interpreted(parse(lowered.ir("llvm")), "main", [floats(9)], {})


def test_a_program_that_leaves_its_result_open_is_run_step_by_step():
    module = parse("""dist.mesh @m [1]
    chunk.program @p custom f32 {
      chunk.rank 0 input [5] output [5] {
        chunk.block {
          chunk.copy i[0] -> o[0]
        }
      }
    }
    func.func @main(%x: !kernel.buffer<5xf32>) -> !kernel.buffer<5xf32> {
      %y = kernel.alloc : !kernel.buffer<5xf32>
      chunk.launch @p(%x, %y) over @m [0]
      func.return %y : !kernel.buffer<5xf32>
    }""")
    assert_same(interpreted(module, "main", [floats(5)], {}), floats(5))
