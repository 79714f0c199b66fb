"""A transform keeps what its function states, and a new trace follows the new types."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from checking import assert_same, collectives, floats

import meshwright as mw

SIZED = [
    mw.grad(lambda x: x.mean()),
    mw.grad(lambda x: x.std(0).sum()),
    lambda x: np.zeros_like(x).cumsum(0),
    lambda x: x / len(x) + np.finfo(x.dtype).eps,
    lambda x: (x * 0.1).astype(x.dtype),
]


@pytest.mark.parametrize("function", SIZED)
@pytest.mark.parametrize("x", [floats(5, 3), floats(2, 3, dtype=np.float64)])
def test_numbers_follow_the_new_types(function, x):
    assert_same(mw.Trace.of(function, floats(2, 3)).retrace(x)(x), function(x))


def test_earlier_mappers_and_passes_run_again():
    def replacing(name, function):
        return lambda op: function if op.name == name else None

    trace = mw.Trace.of(lambda x: np.sin(np.exp(x)), floats(2))
    trace = trace.transform(replacing("trace.exp", lambda x: x / len(x)))
    trace = trace.retrace(mapper=replacing("trace.sin", lambda x: x + len(x)))
    x = floats(7)
    assert_same(trace.retrace(floats(4)).retrace(x)(x), x / 7 + 7)


def test_an_edit_is_kept():
    trace = mw.Trace.of(lambda x: np.sin(np.exp(x)), floats(2))
    exp, sin = (op.ir for op in trace.ops)
    sin.operands = exp.operands
    assert_same(trace.retrace(floats(3))(floats(3)), np.sin(floats(3)))


def test_a_gradient_in_text_is_expanded_for_the_new_shape():
    trace = mw.Trace.parse("""
    func.func @main(%x: tensor<2xf32>, %g: tensor<f32>) -> tensor<2xf32> {
      %0 = trace.mean %x axes [0] : tensor<f32>
      %1 = trace.pullback(%0) with(%g) to(%x) : tensor<2xf32>
      func.return %1 : tensor<2xf32>
    }""")
    args = floats(4), np.float32(2)
    assert trace.retrace(*args)(*args).tolist() == [0.5] * 4


@dataclass(frozen=True)
class Replace(mw.Substitution):
    function: Any

    def substitute(self, op):
        return op.trace(self.function) if op.name == "trace.exp" else None


MESH = mw.Mesh(2)


@pytest.mark.parametrize("place", [mw.shard, mw.redistribute])
def test_a_replacement_states_a_placement(place):
    replacement = Replace(lambda x: place(np.exp(x), "S[1]"))
    function = mw.jit(np.exp, mesh=MESH, in_placements="S[0]", transforms=[replacement])
    result = function(floats(4, 6))
    assert result.placement == "S[1]"
    assert_same(result, np.exp(floats(4, 6)))


def test_a_replacement_calls_a_per_shard_function():
    @mw.per_shard(in_placements="S[0]", out_placements="S[0]", mesh=MESH)
    def summed(rank, x):
        return rank.all_reduce(x)

    function = mw.jit(lambda x: np.exp(summed(x)), mesh=MESH, transforms=[Replace(summed)])
    assert np.asarray(function(np.ones(4))).tolist() == [4] * 4
    assert "all_reduce" in collectives(function.lower(np.ones(4)))


def test_a_placement_is_on_the_mesh_of_the_operands():
    near, far = mw.Mesh(2), mw.Mesh(2, devices=[2, 3])
    function = mw.jit(
        lambda x: np.exp(mw.redistribute(x, "S[0]", far)),
        mesh=near,
        transforms=[Replace(lambda x: mw.shard(np.exp(x), "S[1]"))],
    )
    result = function(floats(4, 6))
    assert (result.mesh, result.placement) == (far, "S[1]")


def test_a_replacement_moves_a_value_to_another_mesh_and_back():
    far = mw.Mesh(2, devices=[2, 3])
    there = Replace(lambda x: mw.redistribute(np.exp(mw.redistribute(x, "S[0]", far)), "R", MESH))
    assert_same(mw.jit(np.exp, mesh=MESH, transforms=[there])(floats(4)), np.exp(floats(4)))
