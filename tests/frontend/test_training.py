"""Strategies, updates in place on a mesh, and the GPT example."""

import copy
import pickle

import numpy as np
import pytest
import train_gpt as gpt
from checking import assert_same, floats, leaves, received_by

import meshwright as mw

SMALL = gpt.ModelSizes(layers=1, width=64, context=16, batch=8)
TEXT = gpt.read([gpt.MANUAL[0].parents[1] / "LICENSE"])[1]  # The manual changes too often.


def addresses(tree):
    return [shard.ctypes.data for array in leaves(tree) for shard in array.shards]


@pytest.fixture(scope="module")
def plain_curve():
    return gpt.train(TEXT, 50, "none", SMALL)[0]


@pytest.mark.parametrize("strategy", ["data", "fsdp", "data-tensor"])
def test_every_strategy_trains_the_same_model(strategy, plain_curve):
    curve, *state = gpt.train(TEXT, 50, strategy, SMALL)
    assert np.mean(curve[-5:]) < curve[0] - 1
    np.testing.assert_allclose(curve, plain_curve, rtol=0, atol=1e-3)
    if strategy == "fsdp":
        for array in leaves(state):
            assert {shard.size for shard in array.shards} == {max(array.size // 4, 1)}
    if strategy == "data-tensor":
        block = state[1]["second"]["blocks"][0]
        assert (block["query"].placement, block["down"].placement) == ("R, S[1]", "R, S[0]")


def test_a_data_parallel_step_receives_one_all_reduce_and_stays_in_place():
    rng = np.random.default_rng(0)
    params = gpt.initial_parameters(TEXT.max() + 1, SMALL, rng)
    bound = 2 * 3 * (sum(array.nbytes for array in leaves(params)) + 4)
    step = mw.jit(gpt.train_step, **gpt.options_for("data"), strict=True)
    state, data = (
        step.distribute(params, gpt.initial_moments(params)),
        gpt.batches(TEXT, SMALL, rng),
    )
    before = addresses(state)
    for _ in range(3):
        assert 0 < sum(received_by(4, step, *state, *next(data))[1]) <= bound
    assert addresses(state) == before and len(set(before)) == len(before)
    assert (step.stats.compiles, step.stats.replays) == (1, 2)


def test_the_example_takes_a_file(tmp_path, capsys):
    path = tmp_path / "a text.txt"
    path.write_text("größer, kleiner; " * 20, "utf-8-sig")
    sizes = [f"--{name}={size}" for name, size in SMALL._replace(width=32)._asdict().items()]
    gpt.main([str(path), "--steps", "30", *sizes])
    printed = capsys.readouterr()
    assert "30/30" in printed.err and "The loss went from 2.5" in printed.out
    path.write_text("short")
    with pytest.raises(SystemExit, match="the text has 5 characters"):
        gpt.main([str(path)])


def loss(params, x):
    return ((np.tanh(x @ params["up"] + params["bias"]) @ params["down"]) ** 2).mean()


def functional_step(params, x):
    value, gradients = mw.value_and_grad(loss)(params, x)
    return {name: params[name] - gradients[name] for name in params}, value


PARAMS = {"up": floats(6, 8), "bias": floats(8), "down": floats(8, 5)}
X = floats(10, 6)
GRID = mw.Mesh((2, 2), names=("data", "model"))
TENSOR = mw.tensor_parallel(["up", "bias"], "d*n", axis="model")


@pytest.mark.parametrize(
    "strategy, placements",
    [
        (mw.data_parallel("x"), ["R, R"] * 3),
        (mw.fsdp(-1), ["S[1], S[1]", "S[0], S[0]", "S[0], S[0]"]),
        (TENSOR, ["R, S[1]", "R, S[0]", "R, S[0]"]),
        ([mw.fsdp(1, axis=0), TENSOR], ["S[0], S[1]", "S[0], S[0]", "S[0], S[0]"]),
    ],
)
def test_returned_parameters_lie_as_the_old_did(strategy, placements):
    step = mw.jit(functional_step, mesh=GRID, strategy=strategy)
    params, expected = PARAMS, PARAMS
    for _ in range(3):
        params, expected = step(params, x=X)[0], functional_step(expected, X)[0]
        assert [array.placement for array in params.values()] == placements
    assert_same(params, expected, 1e-4)
    assert [array.placement for array in step.distribute(PARAMS)[0].values()] == placements
    assert_same(pickle.loads(pickle.dumps(step))(PARAMS, X), functional_step(PARAMS, X))


def test_stated_placements_prevail():
    stated = {"in_placements": [{"up": "R, S[0]"}, None], "strategy": mw.data_parallel("x")}
    params, x = mw.jit(functional_step, mesh=GRID, **stated).distribute(PARAMS, X)
    assert [array.placement for array in (*params.values(), x)] == [
        "R, S[0]",
        "R, R",
        "R, R",
        "S[0], S[0]",
    ]


@pytest.mark.parametrize(
    "strategy, kind, message",
    [
        (mw.data_parallel("y"), ValueError, "no positional parameter 'y'; it has params, x"),
        (mw.data_parallel(2), ValueError, "the call has no argument 2"),
        (mw.fsdp("x", axis="batch"), ValueError, "has no axis 'batch'"),
        ([mw.fsdp("x"), TENSOR], ValueError, "two strategies use one mesh axis"),
        (mw.tensor_parallel("p"), ValueError, "no array's path ends in 'p'"),
        ("fsdp", TypeError, "strategy is what mw.data_parallel"),
    ],
)
def test_a_strategy_that_does_not_fit(strategy, kind, message):
    with pytest.raises(kind, match=message):
        mw.jit(functional_step, mesh=GRID, strategy=strategy)(PARAMS, X)


def shifted(x, y):
    x[1:] += x[:-1] * y[::-1][1:]
    y -= x.T.sum()


@pytest.mark.parametrize("mesh, placement", [(1, "R"), (3, "R"), (3, "S[0]"), (4, "S[1]")])
def test_shards_are_overwritten_only_where_nothing_else_sees_them(mesh, placement):
    f, plain = mw.jit(shifted), [X.copy(), X * 0.5]
    arrays = [mw.distribute(array, mw.Mesh(mesh), placement) for array in plain]
    f(*arrays), shifted(*plain)
    before, kept, old = addresses(arrays), copy.copy(arrays[0]), plain[0].copy()
    f(*arrays), shifted(*plain)
    assert_same([arrays, kept], [plain, old])
    assert addresses(arrays) == before and not arrays[0].shards[0].flags.writeable


def test_a_failed_call_on_a_mesh_writes_nothing():
    def function(x, rows):
        x += x[rows + 1].sum()

    x = mw.distribute(X, mw.Mesh(2), "S[0]")
    with pytest.raises(IndexError):
        mw.jit(function)(x, mw.distribute([0, 20], x.mesh, "S[0]"))
    assert_same(x, X)


def test_storing_an_array_where_it_is_does_not_prevent_replays():
    class Model:
        def step(self, table):
            self.w -= 1
            table["w"] *= 2
            table["all"][0] += self.w

    model, table = Model(), {"w": X.copy(), "all": [X.copy()]}
    model.w, f = X.copy(), mw.jit(Model.step)
    for _ in range(3):
        f(model, table)
    assert_same([model.w, table], [X - 3, X * 8, X * 4 - 6])
    assert f.stats.replays == 2 and type(model.w) is type(table["w"]) is np.ndarray
