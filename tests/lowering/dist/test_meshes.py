"""Device ids, programs on several meshes, and arrays that stay on their ranks."""

import numpy as np
import pytest
from checking import assert_same, check_interpreted, floats, peak_bytes, received_by
from programs import placement

import meshwright as mw

LEFT, RIGHT = mw.Mesh(2, devices=[0, 1]), mw.Mesh((1, 3), devices=[4, 2, 3])


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ([0, 1, 1, 2], "duplicate device id 1; each may appear only once"),
        (range(3), r"shape \(2, 2\) needs 4 device ids, not 3"),
        ([0, 1, 2, -1], "device id -1 is negative"),
    ],
)
def test_wrong_device_ids(devices, message):
    with pytest.raises(ValueError, match=message):
        mw.Mesh((2, 2), devices=devices)


def test_device_ids_may_be_nested_like_the_mesh():
    assert mw.Mesh((2, 2), devices=[[0, 1], [2, 3]]) == mw.Mesh((2, 2))
    assert mw.Mesh((2, 2), devices=np.array([[3, 1], [2, 0]])).devices == (3, 1, 2, 0)


def pipeline(x, w1, w2):
    h = mw.redistribute(np.tanh(x @ w1) * 2, "R, S[1]", mesh=RIGHT)
    y = mw.shard(h @ w2 * 2, "R, R")
    return y, mw.redistribute(y.sum(), "P[sum]", mesh=LEFT) * 2


def test_a_pipeline_over_two_meshes():
    args = floats(5, 4), floats(4, 7), floats(7, 3)
    f = mw.jit(pipeline, mesh=LEFT, in_placements=["S[0]", None, None], strict=True)
    y, total = f(*args)
    assert_same([y, total], pipeline(*args))
    assert (y.mesh, y.placement, total.mesh) == (RIGHT, "R, R", LEFT)
    lowered = f.lower(*args)
    check_interpreted(lowered, args, pipeline(*args))
    assert lowered.flops() == [168, 112, 90, 30, 90]
    assert "@mesh to @mesh1" in lowered.report()
    longer = floats(9, 4), *args[1:]
    assert_same(f(*longer), pipeline(*longer))


@pytest.mark.parametrize("seed", range(8))
def test_between_meshes_a_device_receives_only_what_it_lacks(seed):
    rng = np.random.default_rng(seed)
    shapes = [(1,), (3,), (4,), (2, 2), (2, 3)]
    old, new = (
        mw.Mesh(shape, devices=rng.permutation(6)[: np.prod(shape)])
        for shape in (shapes[n] for n in rng.integers(len(shapes), size=2))
    )
    x = np.arange(35, dtype=np.float32).reshape(5, 7)
    held, target = mw.distribute(x, old, placement(rng, old, 2)), placement(rng, new, 2)
    f = mw.jit(lambda x: mw.redistribute(x, target, mesh=new))
    wanted = mw.distribute(x, new, target)
    had, needs = (dict(zip(a.mesh.devices, a.shards)) for a in (held, wanted))
    devices = sorted({*had, *needs})
    lacking = [4 * np.setdiff1d(needs.get(d, []), had.get(d, [])).size for d in devices]
    result, received = received_by(len(devices), f, held)
    assert_same(result.shards, wanted.shards)
    assert (result.mesh, f.lower(held).traffic(), received) == (new, lacking, lacking)
    check_interpreted(f.lower(held), [x], [x])


def test_arguments_bring_their_meshes_and_can_be_written():
    def step(a, b):
        b += mw.redistribute(a, "R, R", mesh=RIGHT)
        return float(b.sum()) * a

    x = floats(6)
    a, b = mw.distribute(x, LEFT, "S[0]"), mw.distribute(x, RIGHT, "R, S[0]")
    assert_same(mw.jit(step)(a, b), 2 * x.sum() * x)
    assert_same(b, 2 * x)
    assert (b.mesh, b.placement) == (RIGHT, "R, S[0]")


def test_operands_on_different_meshes_are_refused_at_their_line():
    a, b = mw.distribute(floats(6), LEFT, "S[0]"), mw.distribute(floats(6), RIGHT, "R, R")
    message = r"(?s)test_meshes.py:\d+.*different meshes.*redistribute one of them"
    with pytest.raises(ValueError, match=message):
        mw.jit(lambda a, b: a + b)(a, b)
    with pytest.raises(ValueError, match=r"x lies on Mesh\(\(1, 3\).*mw.distribute"):
        mw.jit(lambda x: x, mesh=LEFT)(b)


def test_a_failure_on_one_mesh_ends_the_call_on_all():
    def lookup(table, rows):
        return mw.redistribute(mw.shard(table[rows], "S[0]"), "R, R", mesh=RIGHT)

    f, table = mw.jit(lookup, mesh=LEFT), floats(4)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        f(table, np.array([0, 4]))
    assert_same(f(table, np.array([0, 3])), table[[0, 3]])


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


def test_a_callback_is_asked_once_for_each_distinct_shard():
    x, asked = floats(5, 3, dtype=np.float64), []
    held = mw.distribute(
        lambda index: asked.append(index) or x[index],
        mw.Mesh((2, 3)),
        "S[0], R",
        shape=x.shape,
        dtype=np.float32,
    )
    assert asked == [(slice(0, 3), slice(0, 3)), (slice(3, 5), slice(0, 3))]
    assert_same(held, x.astype(np.float32))
    with pytest.raises(ValueError, match=r"has shape \(3, 3\), not \(5, 3\)"):
        mw.distribute(lambda index: x, mw.Mesh(2), "S[0]", shape=x.shape)
    with pytest.raises(TypeError, match="shape="):
        mw.distribute(lambda index: x[index], mw.Mesh(2), "S[0]")


def test_a_file_or_a_sharded_array_is_never_whole_in_memory(tmp_path):
    x, made = floats(512, 512), []
    np.save(tmp_path / "x.npy", x.astype(">f4"))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for target in ("S[1], R", "S[0], S[0]"):
        source = made[-1] if made else mapped
        peak = peak_bytes(lambda: made.append(mw.distribute(source, mw.Mesh((4, 2)), target)))  # noqa: B023
        assert peak < 1.3 * x.nbytes
        assert_same(made[-1], x, 0)


def test_the_picture():
    held = mw.distribute(floats(3, 8), mw.Mesh((4, 2, 2)), "S[0], R, S[1]")
    assert held.picture().splitlines() == [
        "          d1[0:4]   d1[4:8]",
        "        +---------+---------+",
        "d0[0:1] |   0,2   |   1,3   |",
        "        +---------+---------+",
        "d0[1:2] |   4,6   |   5,7   |",
        "        +---------+---------+",
        "d0[2:3] |   8,10  |   9,11  |",
        "        +---------+---------+",
        "empty on 12-15",
    ]


def test_a_sharded_array_is_read_like_an_array():
    whole = floats(7, 5)
    x = mw.distribute(whole, mw.Mesh((2, 3)), "S[0], S[1]")
    indices = np.s_[2, -1], np.s_[::-2], np.s_[5:1:-3, 1:], np.s_[3:3], np.s_[..., 0], [1, 1], ()
    for index in indices:
        assert_same(x[index], whole[index])
    assert_same(
        [x.sum(0), x.T, x.astype(int), np.mean(x)],
        [whole.sum(0), whole.T, whole.astype(int), whole.mean()],
    )
    assert str(x) == str(whole) and x.tolist() == whole.tolist()
    loss = mw.distribute(np.float64(2.345), mw.Mesh(2), "R")
    assert (f"{loss:.1f}", f"{loss}", round(loss, 1), loss.item()) == ("2.3", "2.345", 2.3, 2.345)
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        x[7]
    with pytest.raises(ValueError, match="read-only"):
        x[0][0] = 1
    with pytest.raises(AttributeError, match=r"np\.asarray gathers it"):
        x.fill(0)


def test_a_mask_is_never_dropped():
    masked = np.ma.masked_equal([1.0, -999.0], -999)
    takers = (
        lambda: mw.distribute(masked, mw.Mesh(2), "S[0]"),
        lambda: mw.from_shard(masked, mw.Mesh(1), "R"),
        lambda: mw.vectorize(lambda v: v)(masked),
    )
    for take in takers:
        with pytest.raises(TypeError, match="cannot keep a masked array's mask"):
            take()
