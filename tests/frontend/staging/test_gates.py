"""Loops of plain code that are entered by their hooks, where that pays."""

import numpy as np
import pytest

import meshwright as mw
from meshwright.frontend.staging import gates


def data(count):
    return np.random.default_rng(0).random(count)


def test_inner_loops_of_a_plain_one_at_any_length():
    def sweep(a, lengths):
        total, steps = 0.0, 0
        for n in map(int, lengths):
            for i in range(n):
                if a[i] > 0.5:
                    total += 1
            for i, x in enumerate(a[:n]):
                if x > 0.99:
                    break
                steps += i
            while n % 7:
                n, steps = n - 1, steps + 1
        return total, steps

    jitted, lengths = mw.jit(sweep), list(map(str, [0, 3, 10, 30, 100, 1000] * 300))
    for _ in range(3):
        assert jitted(data(1000), lengths) == sweep(data(1000), lengths)
    assert jitted.stats.hits


def test_a_loop_that_leaves_and_comes_back(capsys):
    def noisy(a, period):
        total, last = 0, None
        for i, x in enumerate(a):
            if x > 0.5:
                total, last = total + i, x
            if i % period == 0:
                print(i, total, last)
        return total

    for period, is_given_up in [(2000, False), (2, True)]:
        a, jitted = data(200_000 if period > 2 else 20_000), mw.jit(noisy)
        assert (jitted(a, period), capsys.readouterr()) == (noisy(a, period), capsys.readouterr())
        assert ("keeps leaving" in str(jitted.stats)) == is_given_up


def asked(monkeypatch, with_hook, without, iterators, per_visit=0):
    """Whether the hook runs each visit, on a clock by which a visit takes one of two times."""
    now, answers = [0.0], []
    monkeypatch.setattr(gates, "thread_time", lambda: now[0])
    monkeypatch.setattr(gates, "perf_counter", lambda: now[0])
    monkeypatch.setattr(gates, "LEAST_SECONDS", 1000)
    monkeypatch.setattr(gates, "MOST_SECONDS", 1000)
    gate = gates.EntryGate(3)
    for visit, trips in enumerate(iterators):
        now[0] += 1e-9
        passes = gate.passes(None if trips is None else iter(range(trips)))
        answers.append(passes and gate.admits(trips or 0, per_visit * visit))
        now[0] += with_hook if answers[-1] else without
    return answers


def test_a_gate_keeps_the_quicker_way(monkeypatch):
    assert all(asked(monkeypatch, 5e-6, 9e-6, [None] * 200)[50:])
    assert not any(asked(monkeypatch, 5e-6, 1e-6, [None] * 200)[50:])
    assert asked(monkeypatch, 5e-6, 1e-6, [10] * 200 + [20, 21])[-2:] == [False, True]
    assert asked(monkeypatch, 5e-6, 9e-6, [2, 3]) == [False, True]
    assert all(asked(monkeypatch, 5e-6, 1e-6, [None] * 200, per_visit=1))


def digits_of(n):
    count = 0
    while n:
        n, count = n // 10, count + 1
    return count


def in_a_helper(lines):
    total = 0
    for n in map(int, lines):
        total += digits_of(n)
    return total


def in_its_own_code(lines):
    total = 0
    for n in map(int, lines):
        while n:
            n, total = n // 10, total + 1
    return total


@pytest.mark.parametrize("function", [in_a_helper, in_its_own_code])
def test_a_call_with_many_brief_loops_is_not_recorded_again(function):
    jitted, lines = mw.jit(function), list(map(str, range(3000)))
    assert [jitted(lines) for _ in range(4)] == [function(lines)] * 4
    assert jitted.stats._recorded_again.total() < 4, str(jitted.stats)
