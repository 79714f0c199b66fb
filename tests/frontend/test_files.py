"""Saved arrays and profiles, on threads."""

import json
import os

import numpy as np
import pytest
from checking import assert_same, floats
from programs import placement

import meshwright as mw
from meshwright.dialects.support.dtypes import bfloat16

MESH = mw.Mesh((2, 3))


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (5, 7), (4, 1, 9), (5000, 3)])
def test_any_placement_saves_a_plain_file_that_any_other_loads(shape, tmp_path):
    rng, x, path = np.random.default_rng(len(shape)), floats(*shape), tmp_path / "x"
    for turn in range(4):
        saved, loaded = (placement(rng, MESH, x.ndim, partial=turn == 0) for _ in range(2))
        mw.save(path, mw.distribute(x, MESH, saved))
        assert_same(np.load(path), x, tolerance=0)
        assert_same(mw.load(path, MESH, loaded), x, tolerance=0)


def test_files_of_any_layout_and_byte_order(tmp_path, monkeypatch):
    monkeypatch.setattr("meshwright.frontend.npy_reader.BLOCK_BYTES", 100)
    x, path = floats(9, 8), tmp_path / "x.npy"
    for stored in (x.astype(">f4"), np.asfortranarray(x)):
        np.save(path, stored)
        assert_same(mw.load(path, MESH, "S[1], S[0]"), x, tolerance=0)
    mw.save(path, mw.distribute(x, MESH, "R, S[0]", dtype=bfloat16()))
    assert_same(mw.load(path, MESH, "R, R", dtype=bfloat16()), x.astype(bfloat16()), tolerance=0)
    with pytest.raises(TypeError, match="pass that as dtype="):
        mw.load(path, MESH, "R, R")


@pytest.mark.parametrize("damage", ["pickle", "cut", "text"])
def test_what_is_no_array_of_numbers_is_refused(damage, tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones(9, object if damage == "pickle" else float))
    raw = path.read_bytes()
    path.write_bytes({"pickle": raw, "cut": raw[:-1], "text": b"1, 2"}[damage])
    with pytest.raises(ValueError, match=r"x.npy is not a whole .npy file"):
        mw.load(path, MESH, "R, R")


def test_an_interrupted_save_leaves_the_previous_file(tmp_path, monkeypatch):
    def interrupt(file):
        raise KeyboardInterrupt

    np.save(path := tmp_path / "x.npy", [1, 2])
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mw.save(path, mw.distribute(floats(6), MESH, "S[0], S[0]"))
    assert list(np.load(path)) == [1, 2] and os.listdir(tmp_path) == ["x.npy"]


@pytest.mark.parametrize("ranks", [0, 3])
def test_a_profile_has_each_ranks_steps_in_order(ranks, tmp_path):
    options = {"mesh": mw.Mesh(ranks), "in_placements": "S[0]"} if ranks else {}
    f = mw.jit(lambda x: np.tanh(x).sum(0), strict=True, **options)
    with mw.profile(path := tmp_path / "trace.json"):
        f(floats(60, 50))
    f(floats(60, 50))
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    for rank in range(ranks or 1):
        of_rank = [event for event in events if event["pid"] == rank]
        assert [event["cat"] for event in of_rank] == ["kernel", "collective"][: 1 + bool(ranks)]
        assert of_rank[0]["args"]["line"].startswith("test_files.py:") and of_rank[0]["dur"] > 0
        assert of_rank[0]["ts"] <= of_rank[-1]["ts"]
