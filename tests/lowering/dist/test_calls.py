"""Kernels in global and local view, per-shard functions, and the builder."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from checking import assert_same, check_interpreted, collectives, floats, parse, run
from xdsl.context import Context

import meshwright as mw
from meshwright.lowering.pipelines import LowerToColl
from meshwright.scripts import mw_run
from meshwright.targets.interpreter.functions import interpret

KERNELS = """
kernel.func @moments ins(%x: !kernel.buffer<[m]x[n]xf32>)
    outs(%y: !kernel.buffer<[m]x[n]xf32>, %top: !kernel.buffer<[m]xf32>) sizes [k] {
  kernel.map batch [m] core [n] ins(%x[i0, i1]) outs(%y[i0, i1], %top[i0]) {
  ^bb0(%a: f32):
    %at = kernel.index k*i0 + i1
    %place = arith.sitofp %at : i64 to f32
    %b = arith.addf %a, %place : f32
    %most = kernel.reduce max %b : f32
    kernel.yield %b, %most
  }
}
kernel.func @shares ins(%x: !kernel.buffer<[m]x[n]xf32>) outs(%y: !kernel.buffer<[m]x[n]xf32>) {
  %e = kernel.alloc : !kernel.buffer<[n]x[m]xf32>
  kernel.map batch [m, n] ins(%x[i0, i1]) outs(%e[i1, i0]) {
  ^bb0(%a: f32):
    %b = math.exp %a : f32
    kernel.yield %b
  }
  kernel.map batch [m] core [n] ins(%e[i1, i0]) outs(%y[i0, i1]) {
  ^bb0(%a: f32):
    %total = kernel.reduce sum %a : f32
    %b = arith.divf %a, %total : f32
    kernel.yield %b
  }
}
kernel.func @steps ins(%x: !kernel.buffer<[m]x[n]xf32>) outs(%y: !kernel.buffer<[m - 1]x[n]xf32>) {
  kernel.map batch [m - 1, n] ins(%x[i0 + 1, i1], %x[i0, i1]) outs(%y[i0, i1]) {
  ^bb0(%a: f32, %b: f32):
    %c = arith.subf %a, %b : f32
    kernel.yield %c
  }
}
kernel.func @gram ins(%x: !kernel.buffer<[m]x[n]xf32>) outs(%y: !kernel.buffer<[m]x[m]xf32>) {
  kernel.matmul core [m, m, n] ins(%x[i0, i2], %x[i1, i2]) outs(%y[i0, i1])
}
"""
X = floats(5, 7)
PLACED = X + 10 * np.arange(5, dtype=np.float32)[:, None] + np.arange(7, dtype=np.float32)
EXPECTED = {
    "moments": [PLACED, PLACED.max(1)],
    "shares": [np.exp(X) / np.exp(X).sum(1, keepdims=True)],
    "steps": [np.diff(X, axis=0)],
    "gram": [X @ X.T],
}


def builder(mesh):
    build = mw.DistBuilder()
    build.mesh("grid", mesh)
    return build


def check_module(module, inputs, expected, interprets=True):
    """It gives the per-rank text."""
    text, per_rank = str(module), parse(str(module))
    LowerToColl().apply(Context(), per_rank)
    for level in (text, str(per_rank)) if interprets else ():
        assert_same(interpret(parse(level), inputs), expected)
    assert_same(run(parse(str(per_rank)), inputs), expected)
    return str(per_rank)


@pytest.mark.parametrize(
    ("kernel", "placement", "moves"),
    [
        ("moments", "S[0], S[1]", ["all_reduce"]),
        ("moments", "S[0], S[0]", []),
        ("shares", "S[0], R", []),
        ("shares", "R, S[1]", ["all_to_all"]),
        ("steps", "S[1], S[1]", []),
        ("steps", "S[0], R", ["all_to_all"]),
        ("gram", "R, S[0]", ["all_to_all", "all_reduce"]),
        ("gram", "S[1], R", ["all_reduce"]),
    ],
)
def test_a_kernel_in_global_view_is_split_as_its_indices_allow(kernel, placement, moves):
    build = builder(mw.Mesh((2, 4)))
    build.define(KERNELS)
    x = build.argument(build.type(X.shape, X.dtype, "mesh[0]", placement))
    types = [build.type(result.shape, result.dtype) for result in EXPECTED[kernel]]
    results = build.call(kernel, x, types, sizes=[10] * (kernel == "moments"))
    assert collectives(check_module(build.finish(*results), [X], EXPECTED[kernel])) == moves


def test_a_kernel_in_local_view_sees_one_shard():
    build = builder(mw.Mesh(2))
    build.define(KERNELS)
    x = build.annotate_sharding(build.argument(build.type(X.shape, X.dtype)), "grid", "S[1]")
    y = build.call_local("shares", x, build.type(X.shape, X.dtype, "grid", "S[1]"))
    halves = [np.exp(half) for half in (X[:, :4], X[:, 4:])]
    expected = np.hstack([half / half.sum(1, keepdims=True) for half in halves])
    assert collectives(check_module(build.finish(y), [X], [expected])) == []


def test_an_external_kernel_with_several_results_and_integers():
    @ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.POINTER(ctypes.c_float)] * 3, *[ctypes.c_int64] * 2)
    def scale(x, y, first, count, factor):
        for n in range(count):
            y[n] = factor * x[n]
        first[0] = x[0]
        return int(factor < 0)

    source = f"""
      define i64 @core(ptr %x, ptr %y, ptr %first, i64 %count, i64 %factor) {{
        %f = inttoptr i64 {ctypes.cast(scale, ctypes.c_void_p).value} to ptr
        %status = call i64 %f(ptr %x, ptr %y, ptr %first, i64 %count, i64 %factor)
        ret i64 %status
      }}""".replace("\n", "\\n")
    floats_ = "memref<?xf32>"
    x = floats(6)
    for local in (False, True):
        build = builder(mw.Mesh(3))
        build.define(
            f"func.func private @scale({floats_}, {floats_}, {floats_}, index, index) -> i64 "
            f'attributes {{abi.llvm = "{source}"}}'
        )
        split = build.type((6,), np.float32, "grid", "S[0]")
        firsts = build.type((3 if local else 1,), np.float32, "grid", "S[0]" if local else "R")
        call = build.call_local if local else build.call
        results = call("scale", build.argument(split), [split, firsts], [2 if local else 6, 5])
        text = check_module(build.finish(*results), [x], [5 * x, x[:: 2 if local else 6]], False)
        assert collectives(text) == ["all_gather"] * (not local)


def test_constants_replicas_and_another_mesh_from_the_builder():
    build = builder(mw.Mesh(2))
    other = mw.Mesh((2, 2), names=("x", "y"), devices=range(1, 5))
    rows = build.constant([[1.9, 2], [3, 4], [5, 6]], build.type((3, 2), "i4", "grid", "S[0]"))
    sevens = build.constant(7.5, build.type((3, 2), "i4", "mesh[0]", "r"))
    both = build.apply("add", rows, build.redistribute_replica_to_shard(sevens, 0))
    copies = build.redistribute(build.reduce("max", both, [0]), other, "R, R")
    waves = build.constant([1j, 2], build.type((2,), "c8", other, "S[0], R"))
    module = build.finish(both, build.redistribute_replica_to_shard(copies, 0, "y"), waves)
    expected = np.arange(8, 14, dtype=np.int32).reshape(3, 2)
    check_module(module, [], [expected, expected[-1], np.array([1j, 2], "c8")])


def test_the_builder_refuses_a_wrong_step_and_goes_on():
    build = builder(mw.Mesh(2))
    build.mesh("other", mw.Mesh(3))
    x, y = (build.argument(build.type((4,), "f4", mesh, "S[0]")) for mesh in ("grid", "other"))
    for message, step in {
        "different meshes": lambda: build.apply("add", x, y),
        r"mesh\[2\] is not a mesh.*use @grid or mesh\[0\]": lambda: build.type(
            (), "f4", "mesh[2]", "R"
        ),
        "must be 'R', not 'S": lambda: build.redistribute_replica_to_shard(x, 0),
        r"use R or S\[0\]": lambda: build.redistribute(x, "grid", "S[1]"),
        "is a number, a list or an array": lambda: build.constant("one", x.type),
        r"cannot be given as \(2,\)": lambda: build.constant([1, 2], x.type),
        "there is no kernel or function @f": lambda: build.call("f", x, x.type),
    }.items():
        with pytest.raises(ValueError, match=rf"test_calls.py:\d+:1: error: .*{message}"):
            step()
    with pytest.raises(TypeError, match="needs a type with a mesh"):
        build.constant(1, build.type((4,), "f4"))
    assert str(build.finish(x)).count(" = ") == 0


GRID = mw.Mesh((2, 3), names=("x", "y"))


def test_a_per_shard_function_calls_every_collective():
    scale = floats(4)

    @mw.per_shard(
        in_placements=["S[0], S[1]", "S[1], S[0]"],
        out_placements={
            "sum": "S[0], R",
            "all": "R, S[1]",
            "piece": "S[0], S[0]",
            "moved": "S[0], S[1]",
            "turned": "S[0], S[0]",
            "first": "R, S[1]",
            "rank": "S[0], S[0]",
            "most": "P[max], R",
        },
    )
    def local(rank, a, b):
        return {
            "sum": rank.all_reduce(a @ rank.all_gather(b, 1, "x"), axis="y") * scale,
            "all": rank.all_gather(a, axis="x"),
            "piece": rank.reduce_scatter(a, 0, "max", axis=1),
            "moved": rank.shift(a, -1, "y"),
            "turned": rank.all_to_all(a, split=0, join=1, axis="y"),
            "first": rank.broadcast(a, 1, "x"),
            "rank": np.stack([rank.index(), rank.index("y") * rank.size("x")])[None],
            "most": rank.all_reduce(a.max(), "max", "y"),
        }

    a, b = floats(6, 6), floats(6, 4)
    expected = [
        2 * a @ b * scale,
        2 * a,
        2 * a.reshape(6, 3, 2).max(1),
        2 * np.roll(a, -2, 1),
        2 * a,
        2 * a[3:],
        np.array([[n, 2 * (n % 3)] for n in range(6)]),
        2 * a.max(),
    ]
    f = mw.jit(lambda a, b: local(2 * a, b), mesh=GRID, strict=True)
    for _ in range(2):
        assert_same(f(a, b), expected)
    assert (f.stats.compiles, f.stats.fallbacks) == (1, 0)
    check_interpreted(f.lower(a, b), [a, b, scale], expected)


def centred(rank, x):
    return x - rank.all_reduce(x.sum(0)) / (len(x) * rank.size())


def test_a_per_shard_function_alone_without_a_mesh_and_at_other_sizes():
    options = {"in_placements": "S[0]", "out_placements": "S[0]"}
    alone = mw.per_shard(centred, mesh=mw.Mesh(3), **options)
    inside = mw.jit(lambda x: mw.per_shard(centred, **options)(x + 1), mesh=mw.Mesh(3), strict=True)
    for x in (floats(6, 2), floats(9, 2), floats(3, 5)):
        for f in (alone, inside, mw.per_shard(centred, **options)):
            assert_same(f(x), x - x.mean(0))


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (lambda rank, x: rank.reduce_scatter(x), ValueError, "cannot be shared evenly by 2"),
        (lambda rank, x: rank.all_gather(x, axis="z"), ValueError, "has no axis 'z'"),
        (lambda rank, x: rank.all_reduce(x, "mean"), ValueError, "not one of sum, prod"),
        (lambda rank, x: mw.shard(x, "R"), ValueError, "has no placements"),
        (lambda rank, x: np.sort(x), mw.CompileError, "a per-shard function needs the whole"),
        (lambda rank, x: x if rank.index() else -x, mw.CompileError, "a per-shard function"),
        (lambda rank, x: x[np.arange(3) + rank.index()], IndexError, "out of bounds"),
        (lambda rank, x: np.add(x, 1, out=x), ValueError, "read-only"),
    ],
)
def test_faults_in_a_per_shard_function(body, error, message):
    f = mw.per_shard(body, in_placements="S[0]", out_placements="S[0]", mesh=mw.Mesh(2))
    with pytest.raises(error, match=message):
        f(floats(6))


def test_a_shard_cannot_leave_its_function():
    def leaky(x):
        kept = []
        local = mw.per_shard(
            lambda rank, x: kept.append(x * 2) or x, in_placements="S[0]", out_placements="S[0]"
        )
        return local(x)[:3] + kept[0]

    with pytest.raises(mw.CompileError, match="is used outside it; return it instead"):
        mw.jit(leaky, mesh=mw.Mesh(2))(floats(6))


EXTERNAL = """
dist.mesh @m [3]
func.func private @offset_by(memref<?xi64>, memref<?xi64>, index, index) -> i64
func.func @main(%x: !dist.tensor<7xi64, @m, "S[0]">) -> !dist.tensor<7xi64, @m, "S[0]"> {
  %0 = dist.call_local @offset_by(%x) sizes [part(7, 3, axis0), axis0]
      : !dist.tensor<7xi64, @m, "S[0]">
  func.return %0 : !dist.tensor<7xi64, @m, "S[0]">
}
"""


@pytest.mark.skipif(shutil.which("cc") is None, reason="it needs a C compiler")
def test_a_kernel_from_a_shared_library(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("k.c").write_text(
        "long offset_by(long *x, long *y, long n, long k){ while (n--) y[n] = x[n] + k; return 0; }"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "k.c", "-o", "k.so"], check=True)
    Path("call.mlir").write_text(EXTERNAL)
    np.save("x.npy", np.full(7, 10))
    command = ["call.mlir", "--input", "x.npy", "--output", "y.npy"]
    assert mw_run.main(command) == 1
    assert "@offset_by is called, but is not defined" in capsys.readouterr().err
    assert mw_run.main([*command, "--library", "k.so"]) == 0
    assert np.load("y.npy").tolist() == [10, 10, 10, 11, 11, 11, 12]
