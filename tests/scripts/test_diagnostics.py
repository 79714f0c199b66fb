"""What `mw-opt` says of slips, of passes at the wrong level, and of `expected-error` comments."""

from pathlib import Path

import numpy as np
import pytest
from checking import parse, run
from xdsl.context import Context
from xdsl.passes import PassPipeline

import meshwright as mw
from meshwright.dialects.support.errors import Location
from meshwright.lowering.levels import LEVELS, check_level, is_loop_pass, levels_of_pass
from meshwright.lowering.pipelines import STEPS, steps
from meshwright.lowering.registry import HOMES, pass_named
from meshwright.scripts import mw_opt

MLP = Path(__file__).parents[2] / "examples" / "mlp.mlir"
TEXT = """{above}
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
  {before}
  %0 = {op} {beside}
  {after}
  func.return %0 : tensor<2xf32>
}}
"""
GOOD, BAD = "trace.exp %x : tensor<2xf32>", "trace.exp %x, %x : tensor<2xf32>"


@pytest.fixture
def opt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(text, *arguments):
        Path("a.mlir").write_text(text)
        return mw_opt.main(["a.mlir", *arguments]), *capsys.readouterr()

    return call


def text_with(op, **comments):
    places = ("above", "before", "beside", "after")
    return TEXT.format(op=op, **{at: f"// {comments.get(at, '')}" for at in places})


@pytest.mark.parametrize(
    "comments",
    [
        {"beside": "expected-error {{trace.exp}}"},
        {"before": "expected-error@+1 {{trace.exp}}"},
        {"before": "expected-error @below {{trace.exp}}  "},
        {"after": "expected-error@-1 {{}}"},
        {"after": "expected-error@above {{trace.exp}}"},
        {"above": "expected-error-re@+3 {{trace.{{ex|si}}p: {{.*}}}}"},
    ],
)
def test_an_expected_error_is_a_success(opt, comments):
    assert opt(text_with(BAD, **comments), "--verify-diagnostics") == (0, "", "")


@pytest.mark.parametrize(
    ("op", "comments", "reports"),
    [
        (BAD, {}, ["a.mlir:4:3: error: unexpected error: trace.exp"]),
        (GOOD, {"beside": "expected-error {{x}}"}, [':4:40: error: expected error "x" was not']),
        (BAD, {"before": "expected-error {{trace}}"}, ["unexpected error", "was not produced"]),
        (BAD, {"beside": "expected-error {{trace..xp}}"}, ["unexpected", "was not produced"]),
        (BAD, {"beside": "expected-warning {{trace}}"}, ["unexpected", "expected warning"]),
        (BAD, {"beside": "expected-error@unknown {{trace}}"}, ["unexpected", "was not produced"]),
        (BAD, {"beside": "expected-error-re {{a{{(}}}}"}, ["this is no regular expression"]),
    ],
)
def test_any_other_outcome_fails(opt, op, comments, reports):
    status, _, said = opt(text_with(op, **comments), "--verify-diagnostics")
    found = [line for line in said.splitlines() if line.startswith("a.mlir")]
    assert status == 1
    assert all(report in line for report, line in zip(reports, found, strict=True))


def test_each_piece_has_its_own_verdict(opt):
    pieces = [text_with(BAD), text_with(GOOD), text_with(BAD, beside="expected-error {{exp}}")]
    text = "// -----\t\n".join(pieces)
    status, printed, said = opt(text, "--split-input-file")
    assert (status, printed.count("trace.exp"), said.count(": error: ")) == (1, 1, 2)
    status, _, said = opt(text, "--split-input-file", "--verify-diagnostics", "-o", "out")
    assert (status, said.count(": error: "), Path("out").exists()) == (1, 1, False)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("trace.mul %x, %x : tensor<2xf32>", "there is no op named trace.mul; did you mean"),
        ("trace.exp %x : tensor<2xf32>, tensor<2xf32>", "states only the types of its results"),
        ("trace.exp %x : (tensor<2xf32>) -> tensor<2xf32>", "states only the type of its result"),
        ("trace.exp %x : tensor<2xf32> {a}", "attributes come before the type"),
        ("trace.exp %x : tensor<2x[n]xf32>", "is a !trace.tensor"),
        ("trace.constant dense<1.0> : tensor<2xf32>", "without `dense`"),
        ("trace.constant 0x1FFFFFFFF : tensor<2xf32>", "is not a value of type float32"),
    ],
)
def test_habits_from_mlir_get_advice(opt, op, message):
    status, _, said = opt(text_with(op))
    assert status == 1 and said.startswith("a.mlir:4:") and message in said


def test_constants_as_mlir_and_python_write_them(opt):
    text = opt(text_with("trace.constant [0xFF800000, 1e-5] : tensor<2xf32>"))[1]
    (found,) = run(parse(text), [np.zeros(2, np.float32)])
    assert found.tolist() == [-np.inf, np.float32(1e-5)]


def test_names_may_be_in_any_script(opt):
    type_ = "!trace.tensor<[größe]xf32>"
    text = f"func.func @函数(%α: {type_}) -> {type_} {{\n\xa0 func.return %α : {type_}\n}}"  # noqa: RUF001
    status, printed, _ = opt(text)
    assert status == 0 and opt(printed) == (0, printed, "")
    assert opt(text, "-p", "lower-to-llvm", "-t", "llvm-ir")[0] == 0


def test_a_pass_is_refused_beside_its_levels():
    modules = [parse(MLP.read_text())]
    for level in LEVELS[1:]:
        modules.append(modules[-1].clone())
        PassPipeline(steps(level)).apply(Context(), modules[-1])
    for name in HOMES:
        assert pass_named(name).name == name
        if is_loop_pass(name):
            with pytest.raises(mw.CompileError, match=f"{name} works on loop functions"):
                check_level(name, modules[0])
            continue
        highest, lowest = levels_of_pass(name)
        for level, module in enumerate(modules):
            if highest <= level <= lowest:
                check_level(name, module)
            else:
                advice = "run lower-to-" if level < highest else "IR already"
                with pytest.raises(mw.CompileError, match=f"{name} works at the level .*{advice}"):
                    check_level(name, module)


@pytest.mark.parametrize("name", ["/dev/zero", "a\0b", "."])
def test_a_place_may_name_any_file(name):
    assert str(mw.CompileError("no", Location(name, 1, 1))) == f"{name}:1:1: error: no"


SHUFFLE = """llvm.func @f(%v: vector<2xf32>) {
  %0 = llvm.shufflevector %v, %v [0, -1] : vector<2xf32>
  llvm.return
}"""
COMPLEX = """dist.mesh @m [2]
func.func @f(%x: !kernel.buffer<3xcomplex<f32>>) {
  %0 = coll.all_reduce sum %x over @m [0] : !kernel.buffer<3xcomplex<f32>>
  func.return
}"""
ATOMIC = """llvm.func @f(%p: !llvm.ptr) {
  %0 = "llvm.load"(%p) <{ordering = 99 : i64}> : (!llvm.ptr) -> f32
  llvm.return
}"""


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (SHUFFLE, ["-t", "llvm-ir"], "2:3: error: llvm.shufflevector has no LLVM form"),
        ('"builtin.module"() ({ ^a: ^b: }) : () -> ()', [], "1:1: error: a module has one block"),
        (COMPLEX, [], "3:3: error: coll.all_reduce: view a buffer of complex numbers as pairs"),
        (ATOMIC, [], "2:3: error: printing raised KeyError"),
        ("func.func @f(%x: tensor<?xf32>) { return }", ["-t", "report"], "1:1: error: a dynamic"),
    ],
)
def test_what_the_verifiers_let_pass(opt, text, flags, message):
    status, _, said = opt(text, *flags)
    assert status == 1 and message in said


def test_dumps_between_passes_can_be_read_again(opt):
    flags = ("-p", "cse", "-p", "lower-to-dist", "--print-between-passes")
    status, printed, _ = opt(text_with(GOOD), *flags)
    assert status == 0 and printed.startswith("// IR after cse\n")
    assert opt(printed, "--split-input-file")[1].count("trace.exp") == 1 + len(STEPS["dist"])


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("fuse", "did you mean"),
        ("kernel-fuse", "a.mlir:2:1: error: kernel-fuse works at the level kernel or chunk"),
        ("coll-merge{small=x}", "it takes small"),
        ("builtin.module(cse)", "-p takes passes and their options"),
    ],
)
def test_a_wrong_pipeline(opt, passes, message):
    status, _, said = opt(text_with(GOOD), "-p", passes)
    assert status == 1 and message in said
