"""Loops and branches on buffers compute what they do on tensors, and copy no array on each trip."""

import re
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats, parse, run, slow
from xdsl.context import Context
from xdsl.passes import PassPipeline

from meshwright.dialects.kernel.ops import MapOp
from meshwright.dialects.kernel.tiles import TilesOp
from meshwright.dialects.support.errors import CompileError
from meshwright.dialects.support.extents import product
from meshwright.dialects.support.shaped import shaped
from meshwright.dialects.support.sizes import ranges_at
from meshwright.lowering.kernel.copies import is_in_loop
from meshwright.lowering.pipelines import LEVELS, steps
from meshwright.runtime.compiler import compile_module
from meshwright.runtime.executable import Executable
from meshwright.targets.interpreter.functions import interpret

FILECHECK = Path(__file__).parents[3] / "filecheck" / "lowering"
CASES = {
    f"{path.stem}-{name}": (path, name)
    for path in (FILECHECK / "kernel").glob("*_regions.mlir")
    for name in re.findall(r"^func\.func @(\w+)", path.read_text(), re.MULTILINE)
}


def alone(path, name):
    """That function as @main, with the private ones."""
    functions = re.findall(r"^func\.func .*?^}\n", path.read_text(), re.MULTILINE | re.DOTALL)
    kept = (text for text in functions if f"@{name}(" in text or "private" in text)
    return "".join(kept).replace(f"@{name}(", "@main(")


@pytest.mark.parametrize("case", sorted(CASES))
def test_a_filecheck_case_at_even_and_odd_trips(case):
    text = alone(*CASES[case])
    module, executable = parse(text), Executable(compile_module(parse(text)))
    main = next(op for op in module.ops if op.sym_name.data == "main")
    for trips in range(4):
        inputs = [
            -abs(floats(*shape)) / 4 if dtype.kind == "f" else np.array(trips, dtype)
            for shape, dtype in map(shaped, main.args)
        ]
        expected = interpret(module, inputs)
        assert_same(executable.run_gathered(inputs, {}), expected)


LOOP = """
dist.mesh @mesh [{ranks}]
!array = tensor<{rows}x{columns}xf32>
!inside = tensor<{inside}x{columns}xf32>
!narrower = tensor<{narrower}x{columns}xf32>
func.func @main(%x: !dist.tensor<{rows}x{columns}xf32, @mesh, "S[0]">) -> !array {{
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %three = arith.constant 3 : i64
  %first = trace.negative %x : !array
  %y = scf.for %i = %zero to %three step %one iter_args(%a = %first) -> (!array) : i64 {{
    {body}
    scf.yield %b : !array
  }}
  func.return %y : !array
}}
"""
BODIES = {
    "elementwise": "%b = trace.tanh %a : !array",
    "stencil": """
    %up = trace.slice %a [0, 0] : !inside
    %down = trace.slice %a [2, 0] : !inside
    %sum = trace.add %up, %down : !inside
    %b = trace.update %a, %sum [1, 0] : !array
    """,
    "tiled": """
    %up = trace.slice %a [0, 0] : !inside
    %down = trace.slice %a [2, 0] : !inside
    %sum = trace.add %up, %down : !inside
    %above = trace.slice %sum [0, 0] : !narrower
    %below = trace.slice %sum [2, 0] : !narrower
    %change = trace.subtract %above, %below : !narrower
    %top = trace.slice %a [0, 0] : !narrower
    %new = trace.add %change, %top : !narrower
    %b = trace.update %a, %new [2, 0] : !array
    """,
    "row": """
    %at = trace.from_scalar %i : tensor<i64>
    %row = trace.take %a, %at axis 0 : tensor<{columns}xf32>
    %b = trace.scatter sum %a, %at, %row axis 0 : !array
    """,
    "branch": """
    %is_first = arith.cmpi eq, %i, %zero : i64
    %b = scf.if %is_first -> (!array) {{
      %c = trace.tanh %a : !array
      scf.yield %c : !array
    }} else {{
      scf.yield %a : !array
    }}
    """,
}


def loop(body, ranks, rows, columns):
    sizes = {"rows": rows, "columns": columns, "inside": rows - 2, "narrower": rows - 4}
    return LOOP.format(body=BODIES[body].format(**sizes), ranks=ranks, **sizes)


def ops_in_loops(text):
    """After `kernel-assign-buffers`."""
    passes = [step for level in LEVELS[1:] for step in steps(level, cores=2)]
    count = [step.name for step in passes].index("kernel-assign-buffers") + 1
    PassPipeline(tuple(passes[:count])).apply(Context(), module := parse(text))
    return [op for op in module.walk() if op.parent is not None and is_in_loop(op.parent)]


@pytest.mark.parametrize(
    ("body", "ranks"), [(body, n) for body in BODIES for n in (1, 4) if (body, n) != ("tiled", 4)]
)
def test_a_trip_copies_at_most_a_few_rows(body, ranks):
    ops = ops_in_loops(loop(body, ranks, 2050, 1024))
    kernels = [op for op in ops if isinstance(op, MapOp)]
    copies = [op for op in kernels if len(op.body.ops) == 1]
    assert len(copies) < len(kernels)
    assert all(ranges_at(op).typical(product(op.loops)) <= 8 * 1024 for op in copies)
    assert any(isinstance(op, TilesOp) for op in ops) == (body == "tiled")


@pytest.mark.parametrize("ranks", [1, slow(4)])
def test_tiles_write_straight_to_the_swapped_buffer(ranks):
    text, inputs = loop("tiled", ranks, 2050, 1024), [floats(2050, 1024)]
    assert_same(run(parse(text), inputs), interpret(parse(text), inputs))


@pytest.mark.parametrize(
    "lookup",
    [
        "%unused = trace.take %y, %at axis 0 : tensor<2xf32>",
        "%unused = trace.scatter set %y, %at, %pair axis 0 : tensor<8xf32>",
    ],
)
def test_an_unused_lookup_still_checks_its_indices(lookup):
    text = f"""func.func @main(%x: tensor<8xf32>, %i: tensor<2xi64>) -> tensor<8xf32> {{
      %y = trace.exp %x : tensor<8xf32>
      %pair = trace.slice %x [0] : tensor<2xf32>
      %at = trace.negative %i : tensor<2xi64>
      {lookup}
      func.return %y : tensor<8xf32>
    }}"""
    executable, x = Executable(compile_module(parse(text))), floats(8)
    assert_same(executable.run_gathered([x, np.array([8, -7])], {}), [np.exp(x)])
    with pytest.raises(IndexError, match="out of bounds for axis 0"):
        executable.run_gathered([x, np.array([0, -8])], {})


def test_functions_on_buffers_cannot_call_each_other_in_a_circle():
    text = "".join(
        f"func.func @{name}() {{ kernel.enter @{callee}() ins 0 \n func.return }}"
        for name, callee in (("main", "a"), ("a", "b"), ("b", "a"))
    )
    with pytest.raises(CompileError, match="is recursive"):
        compile_module(parse(text))
