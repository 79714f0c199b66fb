"""Programs with placements on their arguments and results only, for eight devices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from meshwright import Mesh, jit, shard


class Program(NamedTuple):
    function: Callable
    mesh: tuple[int, ...]
    inputs: list[tuple[tuple[int, ...], str]]
    outputs: list[str]

    def arguments(self):
        rng = np.random.default_rng(0)
        return [0.2 * rng.standard_normal(shape, np.float32) for shape, _ in self.inputs]

    def jitted(self):
        return jit(
            self.function,
            mesh=Mesh(self.mesh),
            in_placements=[placement for _, placement in self.inputs],
            out_placements=tuple(self.outputs) if self.outputs[1:] else self.outputs[0],
            strict=True,
        )


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def normalized(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


def mlp(x, up, down):
    return np.maximum(x @ up, 0) @ down


def attention(x, wq, wk, wv, wo, heads=8):
    q, k, v = ((x @ w).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for w in (wq, wk, wv))
    return (softmax(q @ k.swapaxes(2, 3)) @ v).swapaxes(1, 2).reshape(x.shape) @ wo


def block(x, wq, wk, wv, wo, up, down):
    x = x + attention(normalized(x), wq, wk, wv, wo)
    return x + mlp(normalized(x), up, down)


def parallel_block(x, wq, wk, wv, wo, up, down):
    h = normalized(x)
    return x + attention(h, wq, wk, wv, wo) + mlp(h, up, down)


def training_step(x, y, w1, w2):
    hidden = np.tanh(x @ w1)
    error = hidden @ w2 - y
    slope = error * (2 / error.size)
    back = slope @ w2.T * (1 - hidden**2)
    return (error**2).mean(), w1 - 0.1 * (x.T @ back), w2 - 0.1 * (hidden.T @ slope)


def five_points(u):
    p = np.pad(u, 1)
    return 0.2 * (p[1:-1, 1:-1] + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])


def nine_points_periodic(u):
    p, (rows, columns) = np.pad(u, 1, "wrap"), u.shape
    return sum(p[i : i + rows, j : j + columns] for i in range(3) for j in range(3))


def interior(u):
    return np.pad(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]), 1)


def rolled(u):
    return sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * u


def uneven_rows(x):
    x = shard(x, "S[0]")
    centred = x - x.mean(0)
    return centred, np.exp(centred).min(0)


def lookup(table, keys):
    return table[(abs(keys) * 500).astype(np.int32) % len(table)]


def k_means(points, centres):
    nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    member = (nearest[:, None] == np.arange(len(centres))).astype(points.dtype)
    return member.T @ points / (member.sum(0)[:, None] + 1)


def _block_inputs(x, columns, rows):
    square = [((64, 64), columns)] * 3
    return [((2, 32, 64), x), *square, ((64, 64), rows), ((64, 256), columns), ((256, 64), rows)]


def _step_inputs(batch, first, second):
    return [((512, 64), batch), ((512, 32), batch), ((64, 128), first), ((128, 32), second)]


LINE, GRID, TILES = (8,), (2, 4), "S[0], S[1]"
FIELD = [((64, 64), TILES)]
PROGRAMS = {
    "tensor_parallel_mlp": Program(
        mlp, LINE, [((32, 64), "R"), ((64, 256), "S[1]"), ((256, 64), "S[0]")], ["R"]
    ),
    "head_parallel_attention": Program(
        attention, LINE, _block_inputs("R", "S[1]", "S[0]")[:5], ["R"]
    ),
    "four_heads": Program(
        lambda *args: attention(*args, heads=4), LINE, _block_inputs("R", "S[1]", "S[0]")[:5], ["R"]
    ),
    "sequence_parallel_block": Program(
        block, LINE, _block_inputs("S[1]", "S[1]", "S[0]"), ["S[1]"]
    ),
    "context_parallel_block": Program(block, LINE, _block_inputs("S[1]", "R", "R"), ["S[1]"]),
    "parallel_block": Program(parallel_block, LINE, _block_inputs("R", "S[1]", "S[0]"), ["R"]),
    "data_and_tensor_block": Program(
        block, GRID, _block_inputs("S[0], R", "S[0], S[1]", "S[1], S[0]"), ["S[0], R"]
    ),
    "data_parallel_step": Program(training_step, LINE, _step_inputs("S[0]", "R", "R"), ["R"] * 3),
    "fully_sharded_step": Program(
        training_step, LINE, _step_inputs("S[0]", "S[0]", "S[0]"), ["R", "S[0]", "S[0]"]
    ),
    "fully_sharded_and_tensor_step": Program(
        training_step,
        GRID,
        _step_inputs("S[0], R", TILES, "S[1], S[0]"),
        ["R, R", TILES, "S[1], S[0]"],
    ),
    "tiled_product": Program(lambda a, b: a @ b, GRID, FIELD * 2, [TILES]),
    "product_on_a_cube": Program(
        lambda a, b: a @ b,
        (2, 2, 2),
        [((64, 64), "S[0], S[1], S[1]"), ((64, 64), "S[1], S[0], S[0]")],
        ["S[0], S[1], S[0]"],
    ),
    "split_softmax": Program(softmax, LINE, [((32, 256), "S[1]")], ["S[1]"]),
    "five_points": Program(five_points, GRID, FIELD, [TILES]),
    "nine_points_periodic": Program(nine_points_periodic, GRID, FIELD, [TILES]),
    "interior": Program(interior, GRID, FIELD, [TILES]),
    "rolled": Program(rolled, GRID, FIELD, [TILES]),
    "symmetric_part": Program(lambda a: a + a.T, GRID, FIELD, [TILES]),
    "reshape_across_shards": Program(
        lambda x: x.reshape(64, 32), LINE, [((4, 16, 32), "S[1]")], ["S[0]"]
    ),
    "uneven_rows": Program(uneven_rows, LINE, [((50, 64), "S[1]")], ["S[1]", "R"]),
    "running_sum": Program(lambda x: np.cumsum(x, 0), LINE, [((256, 16), "S[0]")], ["S[0]"]),
    "split_table": Program(lookup, LINE, [((1024, 32), "S[0]"), ((64,), "S[0]")], ["S[0]"]),
    "k_means": Program(k_means, LINE, [((1024, 8), "S[0]"), ((16, 8), "R")], ["R"]),
}
