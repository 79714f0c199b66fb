"""The GPT-2 of `examples/gpt2.py`, with small random weights."""

import re

import gpt2
import gpt2_cache
import numpy as np
import pytest
from checking import check_interpreted, kept_array_bytes, leaves, slow
from small_gpt2 import random_weights

import meshwright as mw
from meshwright.scripts import mw_opt, mw_run

LAYERS, HEADS, WIDTH, VOCABULARY = 2, 4, 32, 101
TOKENS = np.array([5, 100, 0, 17, 42, 42, 9])


@pytest.fixture(scope="module")
def params():
    return random_weights(LAYERS, WIDTH, VOCABULARY)


def on_mesh(ranks):
    placements = [gpt2.placements(LAYERS), None, None]
    return mw.jit(gpt2.gpt2, mesh=mw.Mesh(ranks), in_placements=placements, strict=True)


@pytest.mark.parametrize("ranks", [0, 2, slow(4)])
def test_generation_matches_numpy_and_stops_compiling(params, ranks):
    model = on_mesh(ranks) if ranks else mw.jit(gpt2.gpt2, strict=True)
    weights = gpt2.distribute(params, mw.Mesh(ranks)) if ranks == 2 else params
    tokens, logits = gpt2.generate(model, weights, [7], HEADS, 30)
    expected_tokens, expected = gpt2.generate(gpt2.gpt2, params, [7], HEADS, 30)
    assert tokens == expected_tokens
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    # One token, which broadcasts; two tokens; and then any number.
    assert model.stats.compiles == 3


def test_decoding_with_a_cache_on_self_stops_compiling_and_keeps_no_garbage(params):
    ours, theirs = (gpt2_cache.Decoder(params, HEADS) for _ in range(2))
    feed, tokens = mw.jit(ours.feed, strict=True), []
    tokens += gpt2_cache.generate(feed, [7, 8, 9], 5)
    compiles = feed.stats.compiles
    kept = kept_array_bytes(lambda: tokens.extend(gpt2_cache.generate(feed, [1], 100)))
    expected = gpt2_cache.generate(theirs.feed, [7, 8, 9], 5)
    assert tokens == expected + gpt2_cache.generate(theirs.feed, [1], 100)
    np.testing.assert_allclose(ours.keys, theirs.keys, atol=1e-4)
    assert (feed.stats.compiles, compiles, feed.stats.replays) == (2, 2, 103)
    assert kept < ours.keys[0].nbytes


@pytest.mark.parametrize("ranks", [2, 4])
def test_each_layer_has_two_all_reduces_and_nothing_else(params, ranks):
    lowered = on_mesh(ranks).lower(params, TOKENS, HEADS)
    assert re.findall(r"= coll\.(\w+)", lowered.ir("coll")) == ["all_reduce"] * 2 * LAYERS
    assert f"[part({VOCABULARY}, {ranks}, axis0)]" in lowered.ir("coll")
    assert [plan["collective"] for plan in lowered.plans()] == ["allreduce"]


def test_a_mesh_that_does_not_divide_the_heads_still_works(params):
    np.testing.assert_allclose(
        on_mesh(3)(params, TOKENS, HEADS), gpt2.gpt2(params, TOKENS, HEADS), atol=1e-4
    )


@pytest.mark.parametrize(
    "level", ["trace", *map(slow, ("dist", "coll", "kernel", "chunk", "llvm"))]
)
def test_every_level_parses_back_and_lowers_to_the_same_result(level, params, tmp_path):
    model = on_mesh(2)
    lowered, expected = model.lower(params, TOKENS, HEADS), np.asarray(model(params, TOKENS, HEADS))
    inputs = [*leaves(params), TOKENS, *[np.tri(len(TOKENS), dtype=bool)] * LAYERS]
    check_interpreted(lowered, inputs, [gpt2.gpt2(params, TOKENS, HEADS)])
    files = [str(tmp_path / f"{number}.npy") for number in range(len(inputs))]
    for file, array in zip(files, inputs):
        np.save(file, array)
    source, again, low, result = (
        str(tmp_path / name) for name in ("a.mlir", "b.mlir", "c.mlir", "y.npy")
    )
    (tmp_path / "a.mlir").write_text(lowered.ir(level))
    assert mw_opt.main([source, "-o", again]) == 0
    assert (tmp_path / "b.mlir").read_text().strip() == lowered.ir(level).strip()
    assert mw_opt.main([source, "-p", "lower-to-llvm", "-o", low]) == 0
    assert mw_run.main([low, "--input", *files, "--output", result]) == 0
    np.testing.assert_array_equal(np.load(result), expected, err_msg=level)
