"""Vector code: tails, widths, fusion and memory reuse."""

import platform
import re

import numpy as np
import pytest
from checking import assert_same, check, floats, parse, run
from xdsl.context import Context

import meshwright as mw
from meshwright.dialects.support.abi import ALIGNMENT
from meshwright.lowering.cpu.host import host_vector_bits
from meshwright.lowering.cpu.vectorize import VectorizePass
from meshwright.runtime.compiler import compile_module
from meshwright.runtime.native.machine_code import assembly


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x, g):
    return g * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def mixture(x, g, rows):
    return [
        softmax(x),
        softmax(x, 0),
        layer_norm(x + g, g),
        x.T * 2 + x.T[::-1],
        x[rows] + g,
        x.T[rows],
    ]


def test_every_tail_length_in_one_symbolic_kernel():
    f = mw.jit(mixture, strict=True)
    for n in [*range(2, 40), 1031, 2049, 4100]:
        args = floats(5, n), floats(n), np.array([1, 0, -1])
        assert_same(f(*args), mixture(*args))
    assert f.stats.compiles == 2


@pytest.mark.parametrize("shape", [(1, 1), (3, 8), (7, 13), (300, 2051), (2051, 70)], ids=str)
def test_constant_shapes(shape):
    check(mixture, floats(*shape), floats(shape[1]), np.array([0, -1]))


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_every_vector_width(bits):
    args = floats(9, 37), floats(37), np.array([3, 0])
    module = parse(mw.jit(mixture).lower(*args).ir("chunk"))
    VectorizePass(bits).apply(Context(), module)
    assert f"vector<{bits // 32}xf32>" in str(module)
    assert_same(run(module, args), mixture(*args))


def test_row_reductions_fuse_with_their_neighbours():
    lowered = mw.jit(lambda x, g: softmax(layer_norm(x + g, g) * 2)).lower(
        floats(4, 64), floats(64)
    )
    assert lowered.ir("kernel").count("kernel.map") == 1


def test_softmax_is_vector_code_that_computes_exp_once():
    lowered = mw.jit(softmax).lower(floats(4, 64))
    assert len(re.findall(r"llvm.call @exp_v", lowered.ir("llvm"))) == 1
    code = assembly(lowered.llvm_ir())
    assert "expf" not in code
    if platform.machine() == "x86_64" and host_vector_bits() >= 256:
        assert re.search(r"vfn?madd\d+ps.*[yz]mm", code)


def test_equal_layers_share_kernels_and_memory():
    def deep(x, w, layers):
        for layer in [w] * layers:
            x = x + np.tanh(x @ layer)
        return x

    x, w = floats(16, 32), floats(32, 32) / 8
    check(deep, x, w, 12)
    few, many = (mw.jit(deep).lower(x, w, layers) for layers in (4, 12))
    assert few.llvm_ir().count("define") == many.llvm_ir().count("define")
    assert compile_module(parse(many.ir("trace"))).signature.arena_bytes <= 2 * (
        x.nbytes + ALIGNMENT
    )


def test_a_long_chain_compiles():
    def chain(x):
        for step in range(400):
            x = x * 0.99 + step
        return x

    check(chain, floats(9, dtype=np.float64))


IN_PLACE = """
func.func @main(%x: !kernel.buffer<[n]x5xf32>)
    -> (!kernel.buffer<[n]x5xf32>, !kernel.buffer<[n]xf32>) {
  %y = kernel.alloc : !kernel.buffer<[n]x5xf32>
  %s = kernel.alloc : !kernel.buffer<[n]xf32>
  kernel.map batch [n, 5] ins(%x[i0, 4 - i1]) outs(%y[i0, i1]) {
  ^bb0(%a: f32):
    kernel.yield %a
  }
  kernel.map batch [n] core [5] ins(%y[i0, i1]) outs(%y[i0, i1], %s[i0]) {
  ^bb0(%a: f32):
    %e = math.exp %a : f32
    %sum = kernel.reduce sum %e : f32
    %p = arith.divf %e, %sum : f32
    %q = arith.addf %p, %a : f32
    kernel.yield %q, %sum
  }
  func.return %y, %s : !kernel.buffer<[n]x5xf32>, !kernel.buffer<[n]xf32>
}
"""


def test_a_hand_written_kernel_with_two_outputs_and_an_update_in_place():
    x = floats(11, 5)
    flipped = x[:, ::-1]
    assert_same(run(parse(IN_PLACE), [x]), [softmax(flipped) + flipped, np.exp(x).sum(1)])


def test_an_access_that_leaves_a_symbolic_buffer_is_caught_when_it_runs():
    module = parse(IN_PLACE.replace("%x[i0, 4 - i1]", "%x[2*i0, i1]"))
    with pytest.raises(ValueError, match=r"index 2\*i0 leaves a dimension of n elements"):
        run(module, [floats(3, 5)])
