"""The output of every pass verifies, parses back, and still computes the same result."""

from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, floats, parse, run
from xdsl.context import Context

import meshwright as mw
from meshwright.dialects.support.shaped import shape_of
from meshwright.lowering.coll.merge import MergePass
from meshwright.lowering.coll.simplify import SimplifyPass
from meshwright.lowering.pipelines import LowerToLLVM
from meshwright.lowering.trace.canonicalize import CanonicalizePass
from meshwright.targets.interpreter.functions import can_interpret, interpret, run_on_shards

PASSES = LowerToLLVM().passes()
ARGS = [floats(7, 10), floats(10, 9), np.array([3, -1, 0])]


def model(x, w, rows):
    h = np.tanh(x[rows] @ w) ** 2
    e = np.exp(h - h.max(-1, keepdims=True))
    running = h.cumsum(1)
    running[1:, ::2] -= h[:-1, ::2] % 0.5
    np.add.at(running, rows % 3, h)
    others = [running, (h * (1 + 2j)).sum(0) ** 2, np.sqrt(rows.astype(np.float16) + 2)]
    return [mw.shard(e / e.sum(-1, keepdims=True), "S[0], R"), h.var(0), h.argmin(1), *others]


@pytest.fixture(scope="module")
def texts():
    f = mw.jit(model, mesh=mw.Mesh((2, 2)), in_placements=["R, S[1]", "S[1], S[0]", None])
    texts = [f.lower(*ARGS).ir("trace", locations=True)]
    for step in PASSES:
        module = parse(texts[-1])
        step.apply(Context(), module)
        texts.append(str(module))
    return texts[1:]


@pytest.mark.parametrize("position", range(len(PASSES)), ids=[step.name for step in PASSES])
def test_result_after_each_pass(texts, position):
    if position and texts[position] == texts[position - 1]:
        pytest.skip("the pass changes nothing here")
    module = parse(texts[position])
    if any(map(can_interpret, module.ops)):
        assert_same(interpret(module, ARGS), model(*ARGS))
    assert_same(run(module, ARGS), model(*ARGS))


@pytest.mark.parametrize("step", [SimplifyPass(), MergePass(small=100)], ids=lambda step: step.name)
def test_collectives_give_every_rank_the_same_after(step):
    path = Path(__file__).parents[2] / "filecheck/lowering/coll" / f"{step.name[5:]}.mlir"
    before, after = parse(path.read_text()), parse(path.read_text())
    step.apply(Context(), after)
    mesh = before.ops.first.mesh
    for old, new in list(zip(before.ops, after.ops))[1:]:
        shards = [[floats(*shape_of(x), seed=n) for n in range(mesh.size)] for x in old.args]
        assert_same(run_on_shards(new, shards, mesh, {}), run_on_shards(old, shards, mesh, {}))


TINY_DIVISOR = """
func.func @main(%x: tensor<2xf16>) -> tensor<2xf16> {
  %c = trace.constant 1.52587890625e-05 : tensor<f16>
  %0 = trace.divide %x, %c : tensor<2xf16>
  func.return %0 : tensor<2xf16>
}
"""


def test_a_division_of_halves_does_not_become_a_product_with_infinity():
    module = parse(TINY_DIVISOR)
    CanonicalizePass().apply(Context(), module)
    assert_same(interpret(module, [np.float16([0, 0.25])]), [np.float16([0, 2**14])])
