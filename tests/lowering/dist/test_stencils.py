"""Stencils on shards that are large enough for an exchange to spare their copy."""

import random
import re

import numpy as np
import pytest
from checking import assert_same

import meshwright as mw

MESHES = [(2,), (3,), (4,), (2, 2), (1, 2)]
SHAPES = [(150_000,), (560, 280), (70, 60, 40)]


def whole_numbers(shape, seed=0):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-99, 100, shape).astype(np.float64)


def random_stencil(rng, ndim):
    def shifted(name, width):
        offsets = [rng.randint(-width, width) * (rng.random() < 0.6) for _ in range(ndim)]
        return f"{name}[{', '.join(f'{width + n}:{n - width or None}' for n in offsets)}]"

    def neighbours(name, width):
        return " + ".join(f"{n} * {shifted(name, width)}" for n in range(1, rng.randint(3, 6)))

    def rolled(name):
        axes = rng.sample(range(ndim), rng.randint(1, ndim))
        for axis in axes:
            name = f"np.roll({name}, {rng.choice([-3, -1, 1, 2, 2, 25])}, {axis})"
        return name

    lines = ["kept = []"]
    for _ in range(rng.randint(1, 3)):
        width, (a, b) = rng.randint(1, 3), rng.choices("uv", k=2)
        inside, axis = ", ".join([f"{width}:-{width}"] * ndim), rng.randrange(ndim)
        edge = ":, " * axis + rng.choice(["0", "-1", "7", "1:3"])
        mode = rng.choice(["constant", "constant", "edge", "wrap"])
        lines += rng.choice(
            [
                [f"{a} = {a} - {rolled(b)} + 2 * {rolled(a)}"],
                [f"{a} += {rolled(b)}"],
                [f"p = np.pad({b}, {width}, '{mode}')", f"{a} = {neighbours('p', width)}"],
                [f"{a}[{inside}] = {neighbours(b, width)}"],
                [f"p = {a}.copy()", f"{a}[{inside}] += {neighbours('p', width)}", "kept += [p]"],
                [f"p = {a}.copy()", f"p[{inside}] -= {neighbours(b, width)}", f"{a} = p"],
                [f"p = {rolled(b)}", f"p[{edge}] = 5", f"{a} = {a} + p"],
                [f"p = {rolled(b)}", f"{b}[{edge}] += 1", f"{a} = {a} + p"],
                [f"p = {rolled(b)}", f"kept += [p.sum({axis}), (p * {a}).max(), p[::2] + 1]"],
                [f"p = {rolled(b)}", f"kept += [p.T * 2, p[::-1] - {a}]"],
                [f"kept += [({neighbours(b, width)}).sum({axis}), {neighbours(b, width)}]"],
                [f"{a} = np.where({b} > 0, {rolled(a)}, np.arange(u.shape[-1]))"],
            ]
        )
    if rng.random() < 0.2:
        steps = [*lines[1:], "u %= 97", "v %= 89", "del kept[:-4]"]
        lines[1:] = [
            f"for _ in range({rng.choice([2, 5, 12])}):",
            *(f"    {step}" for step in steps),
        ]
    body = "\n    ".join([*lines, "return u + v, kept"])
    return f"def stencil(u, v):\n    {body}\n"


def check_seed(seed):
    rng = random.Random(seed)
    shape = tuple(extent + rng.randrange(4) for extent in rng.choice(SHAPES + SHAPES[1:2]))
    source, mesh = random_stencil(rng, len(shape)), mw.Mesh(rng.choice(MESHES))
    exec(compile(source, "stencil.py", "exec"), names := {"np": np})
    entries = [f"S[{dim}]" for dim in range(len(shape))] * 3 + ["R"]
    placement = ", ".join(rng.choices(entries, k=len(mesh.shape)))
    plain = [whole_numbers(shape, seed + n) for n in range(2)]
    sharded = [mw.distribute(x, mesh, placement) for x in plain]
    try:
        found = mw.jit(names["stencil"], strict=True)(*sharded)
        assert_same((found, sharded), (names["stencil"](*plain), plain), tolerance=0)
    except Exception as error:
        error.add_note(f"{shape} as '{placement}' on {mesh}:\n{source}")
        raise


@pytest.mark.parametrize("seed", range(6))
def test_random_stencils(seed):
    check_seed(seed)


def periodic(u):
    return np.roll(u, 1, 0) + np.roll(u, -2, 0) + np.roll(u, 1, 1) - 3 * u


def padded(u):
    p = np.pad(u, 1)
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + 2 * p[1:-1, :-2]


def in_place(u):
    old = u.copy()
    u[1:-1, 1:-1] += old[2:, 1:-1] + old[:-2, 2:] - old[1:-1, :-2]
    return old


@pytest.mark.parametrize("stencil, copies", [(periodic, 0), (padded, 0), (in_place, 1)])
@pytest.mark.parametrize("shape, placement", [((3,), "S[0]"), ((2, 2), "S[0], S[1]")])
def test_an_exchange_does_not_copy_the_shard(stencil, copies, shape, placement):
    u = whole_numbers((600, 400))
    sharded, jitted = mw.distribute(u, mw.Mesh(shape), placement), mw.jit(stencil, strict=True)
    assert_same((jitted(sharded), sharded), (stencil(u), u), tolerance=0)
    kernels = dict(jitted.passes())["convert-coll-to-chunk"]
    large = r"batch \[[^\]]*\d{3}\)?, (pick\([^)]*)?\d{3}\)?\] ins.*\n.*\n *kernel.yield"
    assert len(re.findall(large, kernels)) == copies


def test_buffers_whose_sizes_differ_by_rank_do_not_nest_the_arenas_size():
    def steps(u, count):
        for _ in range(count):
            u = np.roll(u, 1, 0) + np.roll(u, -1, 0) - np.roll(u, 1, 1) - np.roll(u, -1, 1)
        return u

    jitted = mw.jit(steps, mesh=mw.Mesh((2, 2)), in_placements=["S[0], S[1]", None])
    texts = (jitted.lower(np.ones((64, 64)), count).ir("llvm") for count in (2, 4))
    short, long = (re.search("abi.arena = .*", text)[0].count("max(") for text in texts)
    assert long < 2 * short
