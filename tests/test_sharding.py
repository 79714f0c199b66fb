"""Propagation, partitioning and resharding, in the interpreter and in native code."""

import itertools
import re

import numpy as np
import pytest
from checking import assert_same, check, check_interpreted, floats, parse, run
from programs import random_program

import meshwright as mw
from meshwright.targets.interpreter import interpret


def collectives(lowered):
    return re.findall(r"= coll\.(\w+)", lowered.ir("coll"))


def mlp(x, w1, b1, w2, b2):
    return np.maximum(x @ w1 + b1, 0) @ w2 + b2


MLP = floats(32, 64), floats(64, 256), floats(256), floats(256, 64), floats(64)


def test_tensor_parallel_mlp_costs_one_all_reduce():
    f = check(mlp, *MLP, mesh=mw.Mesh(8), in_placements=[None, "S[1]", None, "S[0]", None])
    lowered = f.lower(*MLP)
    assert collectives(lowered) == ["all_reduce"]
    assert lowered.traffic() == [2 * 7 * 32 * 64 * 4 // 8] * 8
    assert lowered.flops() == [2 * 2 * 32 * 64 * 256 // 8] * 8
    assert '%b1: !dist.tensor<256xf32, @mesh, "S[0]">' in lowered.ir("dist")


def test_data_and_tensor_parallel_on_two_axes():
    placements = ["S[0], R", "R, S[1]", None, "R, S[0]", None]
    f = check(mlp, *MLP, mesh=mw.Mesh((2, 4), names=("data", "model")), in_placements=placements)
    assert f(*MLP).placement == "S[0], R"
    assert "coll.all_reduce sum" in f.lower(*MLP).ir("coll")


def test_a_placement_on_the_result_reaches_the_inputs():
    lowered = check(mlp, *MLP, mesh=mw.Mesh(4), out_placements="S[0]").lower(*MLP)
    assert '%x: !dist.tensor<32x64xf32, @mesh, "S[0]">' in lowered.ir("dist")
    assert collectives(lowered) == []


def test_redistribute_stops_what_shard_spreads():
    x = floats(8, 6)
    for state, argument in ((mw.shard, "S[1]"), (mw.redistribute, "R")):
        f = check(lambda x, state=state: state(np.exp(x), "S[1]") + 1, x, mesh=mw.Mesh(2))
        assert f'%x: !dist.tensor<8x6xf32, @mesh, "{argument}">' in f.lower(x).ir("dist")
        assert f(x).placement == "S[1]"


def test_a_partial_result_that_is_wanted_split_is_reduce_scattered():
    f = check(
        mlp,
        *MLP,
        mesh=mw.Mesh(4),
        in_placements=["R", "S[1]", None, "S[0]", "R"],
        out_placements="S[0]",
    )
    assert collectives(f.lower(*MLP)) == ["reduce_scatter"]


def test_a_split_table_is_looked_up_where_it_lies():
    table, rows = floats(7, 3), np.array([6, 0, -2, 3])
    table[0, 0] = -0.0
    f = check(lambda t, i: t[i], table, rows, mesh=mw.Mesh(5), in_placements=["S[0]", "R"])
    assert collectives(f.lower(table, rows)) == ["all_reduce"]
    assert np.signbit(np.asarray(f(table, rows))[1, 0])


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64, bool])
def test_reductions_along_uneven_and_empty_shards(dtype):
    def reductions(x):
        return [
            f(x, 0) for f in (np.sum, np.prod, np.max, np.min, np.mean, np.var, np.argmin, np.all)
        ]

    x = (abs(floats(5, 11)) * 3).astype(dtype)
    f = check(reductions, x, mesh=mw.Mesh(4), in_placements=["S[0]"])
    assert set(collectives(f.lower(x))) == {"all_reduce"}


ENTRIES = ["R", "S[0]", "S[1]"]


@pytest.mark.parametrize(
    "source", [", ".join(p) for p in itertools.product([*ENTRIES, "P[sum]"], repeat=2)]
)
def test_every_resharding_is_right_and_moves_only_what_is_missing(source):
    mesh, x = mw.Mesh((2, 3)), np.arange(35, dtype=np.float32).reshape(5, 7)
    targets = [", ".join(p) for p in itertools.product([*ENTRIES, "P[sum]"], repeat=2)]
    moved = mw.jit(
        lambda x: [mw.redistribute(x, t) for t in targets], mesh=mesh, in_placements=[source]
    )
    held = mw.distribute(x, mesh, source)
    check_interpreted(moved.lower(x), [x], [x] * len(targets))
    for target, result in zip(targets, moved(held)):
        assert result.placement == target
        np.testing.assert_array_equal(result, x)
        if "P" not in source + target:
            wanted = mw.distribute(x, mesh, target).shards
            assert_same(result.shards, wanted)
            missing = [4 * np.setdiff1d(new, old).size for new, old in zip(wanted, held.shards)]
            alone = mw.jit(lambda x: x, mesh=mesh, out_placements=target)
            assert alone.lower(held).traffic() == missing


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    function, args, options = random_program(seed)
    found, expected = mw.jit(function, strict=True, **options)(*args), function(*args)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-7, atol=1e-7, strict=True)


def test_the_per_rank_program_does_not_grow_with_the_mesh():
    placements = ["R", "S[1]", "S[0]", "S[0]", "R"]
    few, many = (
        mw.jit(mlp, mesh=mw.Mesh(n), in_placements=placements).lower(*MLP) for n in (2, 4096)
    )
    assert few.ir("coll").count("\n") == many.ir("coll").count("\n")
    with pytest.raises(mw.CompileError, match="can span 128 ranks, not 4096"):
        many.plans()


ROOTED = """
!rows = tensor<2x5xi32>
!columns = !trace.tensor<2x[part(5, 3, axis0)]xi32>
!window = !trace.tensor<[part(4, 3, axis0)]xi32>
dist.mesh @m [3]
func.func @main(%x: !rows, %y: !trace.tensor<[part(7, 3, axis0)]xi32>) -> (!rows, !columns, !window)
    attributes {dist.signature =
      (!dist.tensor<6x5xi32, @m, "S[0]">, !dist.tensor<7xi32, @m, "S[0]">) ->
      (!dist.tensor<2x5xi32, @m, "R">, !dist.tensor<2x5xi32, @m, "S[1]">,
       !dist.tensor<4xi32, @m, "S[0]">)} {
  %b = coll.broadcast %x over @m [0] root 1 : !rows
  %s = coll.scatter %x over @m [0] root 2 split 1 : !columns
  %e = coll.exchange %y from <7xi32, @m, "S[0]"> to <4xi32, @m, "S[0]"> at [2] : !window
  func.return %b, %s, %e : !rows, !columns, !window
}
"""


def test_broadcast_scatter_and_an_exchange_with_offsets():
    x, y = np.arange(30, dtype=np.int32).reshape(6, 5), np.arange(7, dtype=np.int32)
    expected = [x[2:4], x[4:], y[2:6]]
    assert_same(interpret(parse(ROOTED), [x, y]), expected)
    assert_same(run(parse(ROOTED), [x, y]), expected)


@pytest.mark.parametrize(
    ("placements", "message"),
    [
        (["S[0], R"], r"x: placement 'S\[0\], R' needs one entry per axis"),
        (["S[2]"], "splits dimension 2 of a 2-dimensional"),
        (["Q"], "'Q' in placement 'Q' is not R, S"),
        (["S[-1]"], r"is not R, S\[dimension\]"),
        (["R", "R"], "2 entries for 1 arguments"),
        ([{"w": "R"}], "x is one value"),
    ],
)
def test_wrong_placements_say_what_is_wrong(placements, message):
    with pytest.raises(ValueError, match=message):
        mw.jit(lambda x: x, mesh=mw.Mesh(2), in_placements=placements)(floats(2, 2))


def test_arrays_stay_on_their_ranks_between_calls():
    mesh, x = mw.Mesh(4), floats(5, 3)
    held = mw.distribute(x, mesh, " s [0] ")
    assert [len(shard) for shard in held.shards] == [2, 2, 1, 0]
    assert not any(np.shares_memory(shard, x) for shard in held.shards)
    step = mw.jit(lambda x: x * 2)
    for _ in range(3):
        held = step(held)
    assert (held.placement, step.stats.compiles) == ("S[0]", 1)
    assert_same(held, x * 8)
    assert_same(mw.jit(lambda x: x + 1, mesh=mesh, in_placements=["S[1]"])(held), x * 8 + 1)
    with pytest.raises(ValueError, match=r"lies on Mesh\(\(4,\)\)"):
        mw.jit(lambda x: x, mesh=mw.Mesh(2))(held)
