"""Propagation, partitioning and resharding, in the interpreter and in native code."""

import itertools
import re

import numpy as np
import pytest
from checking import (
    assert_same,
    check,
    check_interpreted,
    collectives,
    floats,
    parse,
    received_by,
    run,
    slow,
)
from programs import MESHES, placement, random_program
from sharded_programs import PROGRAMS

import meshwright as mw
from meshwright.targets.interpreter.functions import interpret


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
    functions = (np.sum, np.prod, np.max, np.min, np.mean, np.var, np.argmin, np.all, np.cumsum)
    x = (abs(floats(5, 11)) * 3).astype(dtype)
    f = check(
        lambda *xs: [f(x, 0) for f, x in zip(functions, xs)],
        *[x] * len(functions),
        mesh=mw.Mesh(4),
        in_placements="S[0]",
    )
    assert "all_reduce" in collectives(f.lower(*[x] * len(functions)))


def test_argmax_and_scans_keep_nans_ties_and_signed_zeros_across_shards():
    x = np.full((9, 40), -0.0)
    x[4, 1:], x[7, 2:], x[[3, 8], 3] = 5, 5, np.nan

    def program(x):
        return x.argmax(0), np.cumsum(x, 0), np.maximum.accumulate(x, 0), np.cumprod(x + 2, 0)

    f = check(
        program,
        x,
        mesh=mw.Mesh((2, 3)),
        in_placements="S[0], S[0]",
        out_placements=("R, R", *["S[0], S[0]"] * 3),
    )
    assert np.signbit(np.asarray(f(x)[1])[:, 0]).all()


# The most bytes that a rank receives, and its flops. `benchmarks/traffic.py` gives XLA's.
BUDGETS = {
    "tensor_parallel_mlp": (14_336, 262_144),
    "head_parallel_attention": (28_672, 327_680),
    "sequence_parallel_block": (57_344, 851_968),
    "context_parallel_block": (28_672, 851_968),
    "parallel_block": (28_672, 851_968),
    "data_parallel_step": (86_023, 3_670_016),
    "fully_sharded_step": (86_023, 3_670_016),
    "fully_sharded_and_tensor_step": (61_444, 3_670_016),
    "tiled_product": (8_192, 65_536),
    "split_softmax": (448, 0),
    "five_points": (320, 0),
    "nine_points_periodic": (400, 0),
    "rolled": (384, 0),
    "reshape_across_shards": (1_024, 0),
    "uneven_rows": (3_168, 0),
    "running_sum": (448, 0),
    "split_table": (7_392, 0),
}


@pytest.mark.parametrize("name", BUDGETS)
def test_programs_keep_their_budgets_and_move_what_traffic_says(name):
    program = PROGRAMS[name]
    f, args = program.jitted(), program.arguments()
    result, received = received_by(8, f, *args)
    assert_same(result, program.function(*args))
    lowered, (most_bytes, most_flops) = f.lower(*args), BUDGETS[name]
    assert max(lowered.traffic()) <= most_bytes and max(lowered.flops()) <= most_flops
    # With the loss, an all-reduce has a count of elements that eight pieces can only round.
    slack = 8 * 8 * 4 if name.endswith("step") else 0
    assert np.abs(np.subtract(received, lowered.traffic())).max() <= slack
    assert sum(received) == sum(lowered.traffic())


def lowered_on_four(function, *placed, out="R", **options):
    """Each of `placed` is an argument and its placement."""
    args, placements = zip(*placed)
    f = check(
        function, *args, mesh=mw.Mesh(4), in_placements=placements, out_placements=out, **options
    )
    return f.lower(*args)


SQUARE, WHOLE = floats(16, 16), np.arange(256).reshape(16, 16) % 7
ALL_REDUCE = 2 * 3 * 256 // 4
"""The elements that a rank receives for one of these."""


@pytest.mark.parametrize(
    ("function", "x", "entry", "elements"),
    [
        (lambda p, q, r: (p - 0.5 * q.T) / 3 + r, SQUARE, "P[sum]", ALL_REDUCE),
        (lambda p, q, r: np.where(r > 0, p, q)[:4].sum(0), SQUARE, "P[sum]", ALL_REDUCE // 16),
        (
            lambda p, q, r: np.concatenate([p, q]).cumsum(1).mean(0),
            SQUARE,
            "P[sum]",
            ALL_REDUCE // 16,
        ),
        (lambda p, q, r: np.broadcast_to(p[0], (16, 16)) + r, SQUARE, "P[sum]", ALL_REDUCE // 16),
        (
            lambda p, q, r: np.maximum(np.maximum(p, r), q).max(0),
            SQUARE,
            "P[max]",
            ALL_REDUCE // 16,
        ),
        (lambda p, q, r: p * q, WHOLE, "P[prod]", ALL_REDUCE),
        (lambda p, q, r: 2 * p + q, SQUARE, "P[sum]", 2 * ALL_REDUCE),
        (lambda p, q, r: -p + q, SQUARE, "P[sum]", 2 * ALL_REDUCE),
        (lambda p, q, r: p * r + q @ r, WHOLE, "P[sum]", ALL_REDUCE),
        (lambda p, q, r: p * r + q, SQUARE, "P[sum]", 2 * ALL_REDUCE),
        (lambda p, q, r: p * q, WHOLE, "P[sum]", 2 * ALL_REDUCE),
        (lambda p, q, r: p // 2 + q, WHOLE, "P[sum]", 2 * ALL_REDUCE),
        (lambda p, q, r: p + q, SQUARE, "P[max]", 2 * ALL_REDUCE),
        (lambda p, q, r: p.max(0), SQUARE, "P[sum]", ALL_REDUCE),
    ],
)
def test_a_partial_value_passes_just_the_ops_that_commute(function, x, entry, elements):
    mesh, reduction = mw.Mesh(4), entry[2:-1]
    f = mw.jit(
        function, mesh=mesh, in_placements=[entry, entry, "R"], out_placements="R", strict=True
    )
    assert max(f.lower(x, x, x).traffic()) == elements * x.itemsize

    def from_real_parts(parts, r):
        p, q = (getattr(np, reduction)(part, 0) for part in (parts[:, 0], parts[:, 1]))
        return function(mw.shard(p, entry), mw.shard(q, entry), r)

    parts = (floats(4, 2, 16, 16) * 3).astype(x.dtype)
    check(from_real_parts, parts, x, mesh=mesh, in_placements=["S[0]", "R"], out_placements="R")


def test_only_fastmath_scales_a_partial_sum_by_what_may_be_infinite():
    def scaled(parts, factor):
        return (parts.sum(0) * factor).sum()

    parts, factor = np.array([[2.0] * 64, [-1.0] * 64]), np.full(64, np.inf)
    options = {"mesh": mw.Mesh(2), "in_placements": ["S[0]", "R"]}
    assert float(mw.jit(scaled, **options)(parts, factor)) == np.inf
    assert float(mw.jit(lambda parts, _: scaled(parts, np.inf), **options)(parts, factor)) == np.inf
    assert mw.jit(scaled, fastmath=True, **options).lower(parts, factor).traffic() == [8, 8]


def test_a_conflict_is_not_settled_by_repeating_a_product():
    lowered = lowered_on_four(np.matmul, (floats(8, 4), "S[0]"), (floats(4, 64), "R"))
    assert lowered.flops() == [2 * 8 * 4 * 64 // 4] * 4
    assert (
        lowered_on_four(np.matmul, (floats(8, 4), "R"), (floats(4, 64), "R")).traffic() == [0] * 4
    )


def test_scatters_on_a_split_table_and_from_split_indices():
    def program(table, rows, values):
        np.add.at(table, rows, values)
        return table

    rows, values = np.arange(400) * 7 % 13 - 6, floats(400, 4)
    lowered = lowered_on_four(
        program, (floats(10, 4), "S[0]"), (rows, "R"), (values, "R"), out="S[0]"
    )
    assert collectives(lowered) == []
    lowered = lowered_on_four(program, (floats(10, 4), "R"), (rows, "S[0]"), (values, "S[0]"))
    assert collectives(lowered) == ["all_reduce"]
    with pytest.raises(IndexError, match="index 10 is out of bounds"):
        mw.jit(program, mesh=mw.Mesh(4), in_placements="S[0]")(floats(10, 4), rows + 4, values)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[3:, :-2],
        lambda x: x[::-2, 1::3],
        lambda x: np.roll(x, 5, 0),
        lambda x: np.roll(x, (1, -1), (0, 1)),
        lambda x: np.concatenate([x[7:], x[:2], x[3:5]]),
        lambda x: np.pad(x, 2, constant_values=-1),
        lambda x: x.reshape(3, 4, 10),
        lambda x: x.reshape(-1, 1),
    ],
)
def test_a_rank_receives_only_the_elements_that_it_lacks(function):
    mesh, x = mw.Mesh((2, 3)), np.arange(120, dtype=np.float32).reshape(12, 10)
    held, wanted = (mw.distribute(a, mesh, "S[0], S[1]") for a in (x, function(x)))
    f = mw.jit(function, mesh=mesh, out_placements="S[0], S[1]", strict=True)
    result, received = received_by(6, f, held)
    assert_same(result.shards, wanted.shards)
    lacking = [
        4 * np.setdiff1d(new, [-1, *old.flat]).size for new, old in zip(wanted.shards, held.shards)
    ]
    assert received == f.lower(held).traffic()
    assert max(received) <= max(lacking)


@pytest.mark.parametrize(
    "program",
    [
        lambda x, first: x[first : first + 4] * 2,
        lambda x, _: np.pad(x, 1)[:-2, 1:-1] + np.pad(x, 1)[2:, 2:],
        lambda x, _: np.cumsum(x, 0)[::-2],
        lambda x, _: x.T.reshape(-1, 2),
    ],
)
def test_sizes_and_offsets_that_become_symbols(program):
    f = mw.jit(program, mesh=mw.Mesh(3), in_placements=["S[0]", None], strict=True)
    for rows, columns, first in [(9, 4, 1), (13, 6, 5), (8, 10, 2), (31, 8, 20), (7, 12, 3)]:
        assert_same(f(floats(rows, columns), first), program(floats(rows, columns), first))
    assert f.stats.compiles < 5


@pytest.mark.parametrize("rows", [24, 26, 33, 600])
def test_the_inside_of_a_stencil_needs_only_its_neighbours_rows(rows):
    def sweep(u, source):
        v = u.copy()
        v[1:-1, 1:-1] += 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, 2:]) - source[1:-1, 1:-1]
        return v

    args = floats(rows, 256), floats(rows, 256, seed=1)
    lowered = lowered_on_four(sweep, *((x, "S[0]") for x in args), out="S[0]")
    assert lowered.traffic() == [254 * 4 * sides for sides in (1, 2, 2, 1)]


def test_a_size_that_becomes_a_symbol_still_decides_what_moves():
    f, w = mw.jit(np.matmul, mesh=mw.Mesh(2), in_placements=["S[0]", "S[1]"]), floats(200, 200)
    for rows in (1000, 1200):
        assert received_by(2, f, floats(rows, 200), w)[1] == [w.nbytes // 2] * 2


def test_a_wide_exchange_is_compiled_for_each_size():
    f = mw.jit(lambda x: np.roll(x, 1), mesh=mw.Mesh(24), in_placements="S[0]", strict=True)
    for size in (48, 100, 77):
        assert_same(f(floats(size)), np.roll(floats(size), 1))
    assert f.stats.compiles == 3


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


def lower_bound(shape, mesh, source, target):
    """The bytes of each rank's new shard that are not in its old one, from their definition."""

    def indices(text, rank):
        ranges = [range(extent) for extent in shape]
        for entry, count, coordinate in zip(text.split(", "), mesh.shape, rank):
            if entry != "R":
                whole = ranges[dim := int(entry[2])]
                ranges[dim] = whole[-(-len(whole) // count) * coordinate :][
                    : -(-len(whole) // count)
                ]
        return set(itertools.product(*ranges))

    return [
        4 * len(indices(target, rank) - indices(source, rank)) for rank in np.ndindex(mesh.shape)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_resharding_meets_the_lower_bound(seed):
    rng = np.random.default_rng(seed)
    mesh = mw.Mesh([*MESHES, (2, 3, 2)][seed])
    x = floats(*rng.choice([1, 2, 5, 7, 8, 12], rng.integers(1, 4)))
    pairs = [[placement(rng, mesh, x.ndim) for _ in "ab"] for _ in range(12)]
    for source, target in pairs:
        lowered = mw.jit(lambda x: x, mesh=mesh, in_placements=source, out_placements=target).lower(
            x
        )
        assert lowered.traffic() == lower_bound(x.shape, mesh, source, target)
    sources, targets = zip(*pairs[:4])
    f = mw.jit(lambda *xs: xs, mesh=mesh, in_placements=sources, out_placements=targets)
    results, received = received_by(mesh.size, f, *(x.copy() for _ in sources))
    assert received == np.sum([lower_bound(x.shape, mesh, *pair) for pair in pairs[:4]], 0).tolist()
    for result, target in zip(results, targets):
        assert_same(result.shards, mw.distribute(x, mesh, target).shards, 0)


def check_random_program(seed, is_run=True):
    function, args, options = random_program(seed, np.int64 if seed % 4 == 3 else np.float64)
    f, expected = mw.jit(function, strict=True, **options), function(*args)
    lowered = f.lower(*args)
    results = [interpret(parse(lowered.ir(level)), args) for level in ("dist", "coll")]
    for found in [*results, f(*args)] if is_run else results:
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-7, atol=1e-7, strict=True)


@pytest.mark.parametrize("seed", [*range(40), *map(slow, range(40, 60))])
def test_random_programs(seed):
    check_random_program(seed, is_run=seed < 20 or seed >= 40)


def test_the_report_names_the_lines_that_communicate():
    def program(x, w):
        y = x @ w
        return mw.redistribute(np.tanh(x), "R, R"), y

    f = mw.jit(
        program, mesh=mw.Mesh((1, 4), names=("data", "model")), in_placements=["R, S[1]", "R, S[0]"]
    )
    f(floats(8, 16), floats(16, 6))
    report, line = f.lower(floats(8, 16), floats(16, 6)).report(), program.__code__.co_firstlineno
    assert re.search(rf"gather of a whole tensor at .*:{line + 2}:.*'R, S\[1\]'", repr(f.stats))
    for expected in (
        rf"all_reduce sum +model +288 +test_sharding.py:{line + 1} +y = x @ w",
        rf"all_gather +model +384 +test_sharding.py:{line + 2} ",
        rf"gathered\n.*\n +%\d +8x16xf32 +R, S\[1\] +test_sharding.py:{line + 2} ",
        r"0-3 +224 +704 +\d+ +[\d,]+ +672 +384",
        r"%w +16x6xf32 +R, S\[0\] +argument",
        r"d0\[12:16\] \| 3 \|",
    ):
        assert re.search(expected, report), report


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


STRIDED = """
dist.mesh @m [2]
func.func @main(%x: !dist.tensor<6xi32, @m, "S[0]">) -> tensor<3xi32> {
  %0 = trace.strided %x [k - 3] : tensor<3xi32>
  func.return %0 : tensor<3xi32>
}
"""


def test_a_negative_stride_on_a_mesh_does_not_wrap_around():
    x = np.arange(6, dtype=np.int32)
    assert_same(run(parse(STRIDED), [x], k=5), [x[::2]])
    with pytest.raises(IndexError, match="out of bounds"):
        run(parse(STRIDED), [x], k=2)


@pytest.mark.parametrize("text", ["s[1],r,p[SUM]", " S [ 1 ] , R , P [ sum ] ", "S[1] R P[sum]"])
def test_spaces_and_letter_case_do_not_matter(text):
    assert mw.distribute(floats(2, 2), mw.Mesh((2, 1, 2)), text).placement == "S[1], R, P[sum]"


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


def test_a_function_of_numpy_is_sharded_too():
    total = mw.jit(np.sum, mesh=mw.Mesh(2), in_placements="S[0]", strict=True)(np.ones((6, 4)))
    assert total.placement == "R" and float(total) == 24


@pytest.mark.parametrize("rows", [12, 11, 2])
@pytest.mark.parametrize("placement", ["S[0]", "S[1]"])
def test_shards_that_are_computed_within_their_halos(rows, placement):
    def steps(u):
        for _ in range(2):
            w = np.sqrt(u * u + 1)
            u = u.copy()
            u[1:-1] += w[2:] - w[:-2]
            old = u.copy()
            u[1:-1, 1:-1] += old[2:, 1:-1] + old[:-2, 2:] - old[1:-1, :-2]
            u = u - 0.5 * old + w
        return u

    check(steps, floats(rows, 7), mesh=mw.Mesh(3), in_placements=[placement])
