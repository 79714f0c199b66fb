"""Code for changing sizes is tuned for a call that is long enough to matter."""

from checking import assert_same, floats

import meshwright as mw
from meshwright.frontend.execution import job, programs


def centred(x):
    return x - x.mean(1, keepdims=True)


def test_a_long_call_states_its_sizes_and_a_far_longer_one_compiles_again(monkeypatch):
    monkeypatch.setattr(job, "LEAST_TUNED_WORK", 1)
    monkeypatch.setattr(programs, "OUTGROWN_WORK", 1)
    f, compiles = mw.jit(centred), []
    with mw.tracing(engine="compiler"):
        for rows in (3, 5, 40, 50_000, 60_000, 7):
            assert_same(f(x := floats(rows, 4)), centred(x))
            compiles.append(f.stats.compiles)
    assert compiles == [1, 2, 2, 3, 3, 3]
    assert "dist.typical = {n0 = 50000 : i64}" in f.passes()[0][1]
