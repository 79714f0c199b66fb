"""Interpreting traces, substitutions and executors."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from checking import assert_same, floats
from programs import random_program
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

import meshwright as mw
from meshwright.dialects.trace import ops as trace
from meshwright.lowering.pipelines import LEVELS, steps

X, W = floats(3, 4), floats(4, 6)
TABLE = floats(6)


def model(x, params, power=2):
    h = np.tanh(x @ params["w"]) + TABLE
    heads = h.reshape(len(x), 2, 3).transpose(1, 0, 2)
    return {"y": (h - h.mean(1, keepdims=True))[:, 1:] ** power, "top": heads.max(), "n": "text"}


def replacing(name, function):
    return lambda op: function if op.name == f"trace.{name}" else None


def arrays(result):
    return [result["y"], result["top"]]


TRACE = mw.Trace.of(model, X, {"w": W})


def test_interpreting_takes_arguments_as_the_function_does():
    other = X * 2
    result, env = TRACE.interpret(params={"w": W}, x=other, with_env=True)
    assert_same(arrays(result), arrays(model(other, {"w": W})))
    assert result["n"] == "text" and type(result["top"]) is np.float32
    assert_same([env["x"], env["params.w"], env["tanh0"]], [other, W, np.tanh(other @ W)])
    assert {name for op in TRACE.ops for name in op.results} < env.keys()


@pytest.mark.parametrize(
    "args, kind, message",
    [
        ((X,), TypeError, "missing a required argument: 'params'"),
        ((X, {"v": W}), ValueError, r"params must be a dict with the keys \['w'\]"),
        ((X, {"w": W}, 3), TypeError, "the trace takes the arguments"),
        ((W, {"w": W}), ValueError, r"input 0 has shape \(4, 6\), not \(3, 4\)"),
        ((X.astype(float), {"w": W}), ValueError, "x has dtype float64, not float32"),
        (("x", {"w": W}), TypeError, "x must be an array"),
    ],
)
def test_other_arguments_are_refused(args, kind, message):
    with pytest.raises(kind, match=message):
        TRACE(*args)


def test_a_number_is_part_of_the_trace():
    with pytest.raises(ValueError, match="power is 4, but the trace is that for 3"):
        mw.Trace.of(model, X, {"w": W}, power=3)(X, {"w": W}, 4)


def test_writes_layouts_and_arrays_given_twice():
    def function(a, b, c):
        a[0] += b[1] * c[2]
        return a.T

    a, expected = np.asfortranarray(X), X.copy()
    traced = mw.Trace.of(function, a, X, X)
    assert_same(a, X)
    assert_same(traced(a, X, -X), function(expected, X, -X))
    assert_same(a, expected)


def test_a_mapper_redirects_and_skips():
    found = TRACE.interpret(X, {"w": W}, mapper=replacing("tanh", lambda h: h[:2].repeat(2, 0)[:3]))
    assert found["top"] == ((X @ W)[:2] + TABLE).max()
    skipping = replacing("reduce", mw.Trace.SKIP)
    assert TRACE.interpret(X, {"w": W}, mapper=skipping)["top"] is None
    for run in (TRACE.interpret, TRACE.retrace):
        with pytest.raises(mw.CompileError, match=r"trace.tanh.* is skipped, but trace.add uses"):
            run(X, {"w": W}, mapper=replacing("tanh", mw.Trace.SKIP))


def test_later_values_follow_a_replacement_of_another_type():
    traced = mw.Trace.of(lambda x: (np.sin(x) * 2).sum(0), X)
    mapper = replacing("sin", lambda x: x[:, :2].astype(np.float16))
    expected = (X[:, :2].astype(np.float16) * 2).sum(0)
    assert_same(
        [traced.interpret(X, mapper=mapper), traced.retrace(mapper=mapper)(X)], [expected] * 2
    )


@pytest.mark.parametrize("method", ["interpret", "retrace"])
def test_a_wrong_number_of_results_names_the_op(method):
    message = "trace.tanh: it has 1 result, but its replacement gives 2"
    with pytest.raises(mw.CompileError, match=message) as caught:
        getattr(TRACE, method)(X, {"w": W}, mapper=replacing("tanh", lambda h: (h, h)))
    assert caught.value.location.line == model.__code__.co_firstlineno + 1


def test_names_and_locations_carry_over():
    new = TRACE.retrace(mapper=replacing("tanh", lambda h: 1 / (1 + np.exp(-h)) * TABLE))
    before, after = ({op.results[0]: op for op in trace.ops} for trace in (TRACE, new))
    assert after["tanh0"].name == "trace.multiply"
    assert all(after[name].location == op.location for name, op in before.items())
    assert after["exp0"].location == before["tanh0"].location
    assert_same(new(X, {"w": W})["top"], (TABLE / (1 + np.exp(-X @ W)) + TABLE).max())
    assert "trace.tanh" in str(TRACE)


def test_a_replacement_may_return_its_input():
    new = TRACE.retrace(mapper=replacing("tanh", lambda h: h))
    assert len(new.ops) == len(TRACE.ops) - 1 and new.ops[0].results == ["matmul0"]
    assert_same(new(X, {"w": W})["top"], (X @ W + TABLE).max())


@pytest.mark.parametrize("x", [floats(7, 4), floats(1, 4), floats(5, 4, dtype=np.float64)])
def test_other_arguments_give_another_trace(x):
    assert_same(arrays(TRACE.retrace(x, {"w": W})(x, {"w": W})), arrays(model(x, {"w": W})))


def test_types_follow_through_every_kind_of_op():
    twice = mw.vectorize(lambda row: row.sum() * 2, signature="(n)->()")

    def function(x, rows):
        y = np.concatenate([x, np.cumsum(x, 0)], 1)
        y[:, 0] = twice(x)
        np.add.at(y, rows, y[rows])
        return np.where(y > 0, y, 0.5).reshape(-1), y.argmax(1), np.broadcast_to(x, (2, *x.shape))

    rows, x = np.array([0, 1, 1, 5]), floats(6, 4)
    new = mw.Trace.of(function, X, rows[:2]).retrace(x, rows)
    assert_same(new(x, rows), function(x, rows))


@pytest.mark.parametrize("function", [lambda x: x[1:], lambda x: x.T.reshape(2, 2, 3).sum()])
def test_a_cut_dimension_cannot_change(function):
    with pytest.raises(mw.CompileError, match=r"trace.(slice|reshape): .* does not say"):
        mw.Trace.of(function, X).retrace(floats(6, 8))


def test_shapes_that_no_longer_match_name_the_op():
    with pytest.raises(mw.CompileError, match=r"trace.matmul: shapes .* 5 is not 4"):
        TRACE.retrace(floats(3, 5), {"w": W})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tanh(x).sum(),
        mw.grad(lambda x: (x[1:] * x[:-1]).mean()),
        lambda x: (x + np.nan, x * 1j, x < np.inf),
        mw.jit(lambda x: x.sum(0), mesh=mw.Mesh(2), in_placements="S[0]"),
    ],
)
def test_a_printed_trace_is_read_back(function):
    trace = mw.Trace.of(function, x := floats(4, 3))
    parsed = mw.Trace.parse(str(trace))
    assert str(parsed) == str(trace)
    assert_same(parsed(x), trace(x))


def test_a_trace_from_text_with_symbols():
    traced = mw.Trace.parse("""
    func.func @f(%x: !trace.tensor<[n]xf32>) -> tensor<f32> {
      %0 = trace.mean %x axes [0] : tensor<f32>
      func.return %0 : tensor<f32>
    }""")
    assert_same(traced(x=TABLE), TABLE.mean())
    assert_same(traced.retrace(TABLE, mapper=replacing("mean", np.max))(TABLE), TABLE.max())
    with pytest.raises(mw.CompileError, match=r"<text>:3:7: .* needs constant extents"):
        traced.retrace(mapper=replacing("mean", np.max))
    with pytest.raises(mw.CompileError, match="<text>:1:1"):
        mw.Trace.parse("}")


@pytest.mark.parametrize("seed", range(8))
def test_every_op_can_be_traced_in_its_own_place(seed):
    function, args, options = random_program(seed)
    traced = mw.Trace.of(mw.jit(function, **options), *args)
    again = traced.retrace(mapper=lambda op: lambda *inputs: op(*inputs))
    assert_same([traced(*args), again(*args)], [function(*args)] * 2)
    singles = [args[0], *(x.astype(np.float32) for x in args[1:])]
    found = traced.retrace(*singles)(*singles)
    assert_same(
        *([np.float32(x) for x in results] for results in (found, function(*singles))), 1e-4
    )


def test_the_first_nan_is_found_with_its_line():
    def function(x, out):
        out += 1
        safe = np.sqrt(abs(x))
        return np.log(safe - 1).sum()

    out = np.zeros(2)
    found = mw.find_nan(function, X, out=out)
    assert (found.name, found.location.line) == ("trace.log", function.__code__.co_firstlineno + 3)
    assert mw.find_nan(function, X * 0 + 9, out) is None and not out.any()
    slope = mw.grad(lambda x: np.log(np.exp(x)).sum())
    assert mw.find_nan(slope, X * 0 - 1000).name == "trace.strong_multiply"


@dataclass(frozen=True)
class Everything(mw.Substitution):
    """Uses each way of replacing an op."""

    factor: float = 2.0

    def substitute(self, op):
        if op.is_composite:
            return op.decompose()
        if op.name == "trace.reduce":
            return op.trace(lambda total: total * self.factor, op.keep())
        if op.name == "trace.sin":
            cosine = trace.FUNCTION_OPS["cos"].build(
                operands=[op.inputs], result_types=[op.ir.result.type]
            )
            return op.add(cosine, again=True)
        if op.name == "trace.cos":
            return op.trace(np.exp, op.trace(np.cos))
        return None


@pytest.mark.parametrize("options", [{}, {"mesh": mw.Mesh(2), "in_placements": "S[1]"}])
def test_a_substitution_under_jit(options):
    f = mw.jit(lambda x: np.sin(x).mean(1), transforms=[Everything(3.0)], **options)
    for x in (X, W, floats(5, 5), X):
        assert_same(f(x), 3 * np.exp(np.cos(x)).mean(1))
    assert (f.stats.compiles, Everything.name) == (3, "everything")
    assert "trace.exp" in f.lower(X).ir("trace") and "trace.exp" in str(mw.Trace.of(f, X))


def test_transforms_reach_every_trace_of_a_call_and_every_call():
    def function(x):
        for _ in range(3):
            x = np.sin(x) if x[0] < 100 else x
        return x

    f = mw.jit(function, transforms=[replacing("sin", np.negative), CommonSubexpressionElimination])
    with mw.tracing(engine="interpreter"), np.errstate(all="raise"):
        assert_same(f(TABLE), -TABLE)
    for _ in range(10):
        assert_same(f(TABLE), -TABLE)
    with pytest.raises(ValueError, match="give them to the outermost"):
        mw.jit(lambda x: f(x))(TABLE)


def test_a_substitution_reaches_per_shard_functions():
    local = mw.per_shard(
        lambda rank, x: rank.all_reduce(np.sin(x)), in_placements="S[0]", out_placements="R"
    )
    narrow = replacing("sin", lambda x: np.cos(x.astype(float)).astype(x.dtype))
    f = mw.jit(local, mesh=mw.Mesh(2), transforms=[narrow])
    assert_same(f(W), np.cos(W[:2]) + np.cos(W[2:]))
    assert_same(mw.Trace.of(f, W)(W), np.cos(W[:2]) + np.cos(W[2:]))


def hooked(hook):
    return type("Hooked", (mw.Substitution,), {"substitute": lambda _, op: hook(op)})


@pytest.mark.parametrize(
    "transform, message",
    [
        (
            replacing("sin", lambda x: x[0]),
            r"gives \[4xf32\], but under jit it must be \[3x4xf32\]",
        ),
        (replacing("sin", np.sort), "np.sort cannot be compiled, and a transform needs"),
        (replacing("sin", lambda x: None), "trace.sin: its replacement gives a NoneType"),
        (replacing("sin", 3), "trace.sin: a mapper gives a function"),
        (hooked(lambda op: X), "trace.sin: a hook returns values of the IR, not a ndarray"),
        (hooked(lambda op: op.trace(np.sin, again=True)), "replaced 64 times"),
        (hooked(lambda op: op.decompose()), "it is a primitive"),
        (hooked(lambda op: op.trace(np.exp, op.ir.result)), "its own result"),
        (
            hooked(lambda op: op._builder.reshape(op.inputs[0], (5,))),
            r"cannot reshape .* \(after hooked\)",
        ),
    ],
)
def test_a_faulty_transform_is_an_error(transform, message):
    with pytest.raises(mw.CompileError, match=message):
        mw.jit(lambda x: np.sin(x), transforms=[transform])(X)


def test_the_ir_after_every_pass_of_the_last_compile():
    ours = [step.name for level in LEVELS for step in steps(level)]
    f = mw.jit(np.sin)
    assert f.passes() == []
    f(X), f(W[0])
    assert [name for name, _ in f.passes()] == ["recorded", *ours]
    assert "tensor<6xf32>" in f.passes()[0][1] and "llvm.func" in f.passes()[-1][1]
    g = mw.jit(np.sin, transforms=[Everything()])
    g(X)
    passes = dict(g.passes())
    assert "trace.sin" in passes["recorded"] and "trace.exp" in passes["everything"]


class Claiming(mw.Executor):
    def __init__(self, op_name, function):
        self.op_name, self.function, self.offered = op_name, function, []

    def claim(self, op):
        self.offered.append(op.name)
        return self.function if op.name == f"trace.{self.op_name}" else None


def owners(f):
    text = dict(f.passes())["trace-assign-executors"]
    lines = [line for line in text.splitlines() if 'executor = "' in line]
    return [(line.split()[2], line.split('"')[1]) for line in lines]


def test_the_first_executor_that_claims_an_op_runs_it():
    calls = []
    mine = Claiming("reduce", lambda x: calls.append(x) or x.sum(1) + 1)
    late = Claiming("matmul", abs)
    f = mw.jit(lambda x, w: (x @ w).mean(1), executors=[mine, "blas", late])
    assert_same([f(X, W), f(-X, W)], [((x @ W).sum(1) + 1) / 6 for x in (X, -X)])
    assert mine.offered[:2] == ["trace.matmul", "trace.mean"] and "trace.matmul" not in late.offered
    assert_same(calls, [X @ W, -X @ W])
    assert {("trace.matmul", "blas"), ("dist.call", "claiming"), ("trace.divide", "llvm")} < {
        *owners(f)
    }
    assert "cblas_sgemm" in f.passes()[-1][1]
    assert "cblas" not in mw.jit(np.matmul, executors=["llvm", "blas"]).lower(X, W).llvm_ir()


@pytest.mark.parametrize("seed", range(4))
def test_numpy_can_run_everything(seed):
    function, args, options = random_program(seed, length=6)
    assert_same(mw.jit(function, executors=["numpy"], **options)(*args), function(*args))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ml_dtypes.bfloat16, np.complex64])
def test_a_function_gets_arrays_of_every_dtype(dtype):
    x = (abs(W) * 2).astype(int).astype(dtype)
    function = lambda x: (x * x.T.reshape(4, 6), x[:0] * x[:0], x[0, 0] * x[1, 1])  # noqa: E731
    assert_same(mw.jit(function, executors=["numpy"])(x), function(x))


def test_a_kernel_is_compiled_in_and_sharded():
    kernel = Claiming("sin", mw.vectorize(lambda x: x * x))
    f = mw.jit(np.sin, mesh=mw.Mesh(2), in_placements="S[0]", executors=[kernel])
    assert_same(f(W), W * W)
    assert owners(f) == [("trace.vectorize", "claiming")] and f.lower(W).traffic() == [0, 0]


@pytest.mark.parametrize("options", [{}, {"mesh": mw.Mesh(3)}])
def test_what_an_executor_raises_reaches_the_caller(options):
    def inverse(x):
        return x * np.float32(1 / float(x[0, 0]))

    f = mw.jit(lambda x: np.sin(x), executors=[Claiming("sin", inverse)], **options)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError) as caught:
            f(X * 0)
        assert caught.value.__cause__.location.file == __file__
        assert_same(f(X), X / X[0, 0])
    wrong = mw.jit(lambda x: np.sin(x), executors=[Claiming("sin", np.ravel)], **options)
    with pytest.raises(mw.CompileError, match="the executor claiming gives 12xf32, not 3x4xf32"):
        wrong(X)


def test_unknown_executors_and_transforms():
    with pytest.raises(ValueError, match="one of 'blas', 'llvm', 'numpy', not 'cuda'"):
        mw.jit(np.sin, executors=["cuda"])
    with pytest.raises(TypeError, match="an xDSL pass or a mapper, not 'cse'"):
        mw.jit(np.sin, transforms=["cse"])
    with pytest.raises(TypeError, match="are lists"):
        mw.jit(np.sin, executors="blas")


LOOP = """
func.func private @grow(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = trace.exp %x : tensor<3xf32>
  func.return %y : tensor<3xf32>
}
func.func @main(%x: tensor<3xf32>, %n: index) -> tensor<3xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %y = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<3xf32>) {
    %b = func.call @grow(%a) : (tensor<3xf32>) -> tensor<3xf32>
    scf.yield %b : tensor<3xf32>
  }
  func.return %y : tensor<3xf32>
}
"""


def test_mappers_see_the_ops_inside_loops():
    trace, x, trips = mw.Trace.parse(LOOP), np.float32([-1, 0, 1]), np.int64(2)

    def sine(op):
        return np.sin if op.name == "trace.exp" else None

    assert [op.name for op in trace.ops] == ["trace.exp"]
    assert_same(trace(x, trips), np.exp(np.exp(x)))
    assert_same(trace(x, trips, mapper=sine), np.sin(np.sin(x)))
    assert_same(trace.transform(sine)(x, trips), np.sin(np.sin(x)))
    assert mw.find_nan(trace, x * np.nan, trips).name == "trace.exp"
    with pytest.raises(mw.CompileError, match="f64"):
        trace.transform(lambda op: lambda x: x.astype(np.float64))
    with pytest.raises(mw.CompileError, match=r"skipped, but scf\.yield uses"):
        trace.transform(lambda op: mw.Trace.SKIP)


def test_a_core_compiles_beside_an_executor_in_python():
    twice, x = mw.vectorize(lambda x: 2 * x), np.arange(4.0)
    assert_same(mw.jit(lambda x: twice(x) + 1, executors=["numpy"])(x), 2 * x + 1)
