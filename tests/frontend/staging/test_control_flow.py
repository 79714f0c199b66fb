"""Staged loops against plain Python: results, their types, memory, exceptions and side effects."""

import copy
import itertools
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import meshwright as mw

N = 300


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, list | tuple):
        assert len(got) == len(want)
        for pair in zip(got, want):
            assert_same(*pair)
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, np.ndarray | np.floating | float):
        np.testing.assert_allclose(got, want, rtol=1e-12, strict=True)
    elif hasattr(want, "__dict__"):
        assert_same(vars(got), vars(want))
    else:
        assert got == want


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        return function(*args), args
    except (ArithmeticError, LookupError, ValueError, TypeError, NameError) as error:
        return (type(error).__name__, str(error)), args


def check(function, *calls):
    """Each call is a tuple of arguments. It gives the statistics."""
    jitted = mw.jit(function)
    for args in calls:
        assert_same(outcome(jitted, args), outcome(function, args))
    assert "internal error" not in str(jitted.stats)
    return jitted.stats


def check_staged(function, *calls):
    stats = check(function, *calls)
    assert stats.compiles and not stats.lengths and not stats._run_as_is, str(stats)
    return stats


def data(count=N, seed=0):
    return np.random.default_rng(seed).random(count)


def test_break_continue_else_and_return():
    def search(a, limit):
        hits = 0
        for i, x in enumerate(a):
            if x < 0.1:
                continue
            for j in range(i):
                if a[j] > limit:
                    break
                if a[j] + x > limit + 0.99:
                    return "pair", i, j
            else:
                hits += 1
        return hits

    stats = check_staged(search, *[(data(), limit) for limit in (0.5, 0.99, 0.998, 2.0)])
    assert (stats.compiles, stats.replays) == (1, 3)


def test_while_loops_and_conditions():
    def collatz(n):
        longest = 0
        for start in range(1, n):
            steps, x = 0, start
            while x != 1 and 0 <= steps < 90:
                x = 3 * x + 1 if x & 1 else x // 2
                steps += 1
            longest = max(longest, steps or -1)
        return longest

    check_staged(collatz, (100,), (0,), (20,))


def test_a_variable_changes_its_type():
    def scan(a, limit):
        total, best, where = 0, None, -1
        for i in range(len(a)):
            if a[i] > limit:
                total += a[i]
                last = i
                if best is None or a[i] < best:
                    best, where = a[i], i
        return total, best, where, last if where >= 0 or limit > 5 else None

    for dtype in (np.float32, np.float64):
        check_staged(scan, *[(data().astype(dtype), limit) for limit in (0.5, 2.0, 9.0)])


def test_integers_never_wrap():
    def grow(n):
        x = 1
        for i in range(n):
            x = x * 3 + i
        return x

    check(grow, (N,), (30,), (N,))


def test_an_exception_comes_at_its_trip():
    def scatter(out, index, divisors):
        for i in range(len(index)):
            out[i] = 1.0
            out[index[i]] += 10 // int(divisors[i])
            out[i] += 2

    good, ones = np.arange(N)[::-1].copy(), np.ones(N, int)
    bad, zeros = np.where(np.arange(N) == 77, N, good), np.where(np.arange(N) == 50, 0, ones)
    check_staged(scatter, *[(data(), *pair) for pair in ((good, ones), (bad, ones), (bad, zeros))])


def test_an_exception_within_a_helper_is_caught_by_its_caller():
    def put(a, i):
        a[i % len(a)] += 1
        return math.sqrt(a[i] - 1.01)

    def fill(a):
        misses = 0
        for i in range(len(a) + 2):
            try:
                misses += 2 * (put(a, i) > 0.9)
            except ValueError:
                misses += 1
        return misses

    check(fill, (data(),))


def test_the_variables_are_there_for_a_handler_around_the_loop():
    def count(a):
        sorted(())
        total = 0.0
        try:
            for i in range(2 * len(a)):
                total += a[i]
        except IndexError:
            return i, total

    assert check(count, (data(),), (data(),)).compiles


def test_a_rare_print_is_left_to_python(capsys):
    def relax(u):
        for step in range(200):
            for i in range(1, len(u) - 1):
                u[i] = 0.5 * (u[i - 1] + u[i + 1])
            if step % 50 == 0:
                print(f"{step} {u[1]:.6f}")

    stats = check(relax, (data(),))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:4] == lines[4:] and len(lines) == 8
    assert stats.compiles == 1 and "left to Python for a formatted string" in str(stats)


def test_an_inner_loop_is_compiled_where_the_outer_one_is_not():
    def rows(a):
        seen = set()
        for row in a:
            total = 0.0
            for x in row:
                total += x * x
            seen.add(round(total))
        return sorted(seen)

    stats = check(rows, *[(data(20 * N).reshape(20, N),)] * 3)
    assert stats.compiles == 1 and "the attribute 'add' of a set" in str(stats)


@pytest.mark.parametrize("shift", [-2, -1, 0, 1, 2])
def test_overlapping_arguments_keep_their_order(shift):
    def smooth(out, a):
        for i in range(len(out)):
            out[i] = a[i] * 0.5 + 1

    jitted, got, want = mw.jit(smooth), data(N + 4), data(N + 4)
    jitted(data(), data())
    for function, x in ((jitted, got), (smooth, want)):
        function(x[2:-2], x[2 + shift : N + 2 + shift])
    assert_same(got, want)


def test_arrays_keep_their_identities():
    def steps(u, v, count):
        for _ in range(count):
            for i in range(1, len(u) - 1):
                v[i] = u[i - 1] - u[i + 1]
            u, v = v, u
        fresh = u + 1
        return u, v, u[1:], fresh, fresh, fresh[::-1]

    jitted = mw.jit(steps)
    for count in (5, 6):
        u, v = data(), data(seed=1)
        check_staged(steps, (u, v, count))
        first, second, part, fresh, same, backwards = jitted(u, v, count)
        assert (first is u, second is v) == (count == 6, count == 6) and part.base is first
        assert fresh is same and fresh.base is None and backwards.base is fresh


def test_lists():
    def walk(a, log, weights):
        path, pairs, stack, x = [], [], [0], np.zeros(2)
        for i, value in enumerate(a):
            x = x + value * weights[i % len(weights)]
            path.append(x)
            if value > 0.7:
                pairs.append((i, value))
                stack.append(i)
                log.append(len(stack))
            elif value < 0.1 and len(stack) > 1:
                weights[0] = stack.pop() / 7
        x += 1
        return path, pairs, stack, np.array(path)

    weights = [0.5 * n for n in range(20)]
    stats = check_staged(walk, (data(), [], weights), (data(), ["x", None], weights))
    assert stats.compiles == 1


def test_rows_of_a_table_as_lists():
    def distance(a, b):
        previous = [0] * (len(b) + 1)
        for x in a:
            row = [0] * (len(b) + 1)
            for j, y in enumerate(b):
                row[j + 1] = previous[j] + 1 if x == y else max(row[j], previous[j + 1])
            previous = row
        return previous[-1]

    a, b = np.random.default_rng(0).integers(0, 4, (2, 60))
    check_staged(distance, (a, b), (a.tolist(), b.tolist()))


Setting = namedtuple("Setting", "rate floor")


@dataclass
class Body:
    position: np.ndarray
    time: float = 0.0
    bounces: int = 0

    @property
    def height(self):
        return self.position[1]

    def advance(self, setting, *, step=0.01):
        self.position = self.position + step * np.array([1.0, -setting.rate])
        self.time += step
        if self.height < setting.floor:
            self.position[1] += 1
            self.bounces += 1


def test_attributes_methods_and_dicts():
    def fall(bodies, setting, options):
        for _ in range(options["steps"]):
            for body in bodies:
                body.advance(setting, step=options["step"])
            options["done"] += 1

    def arguments(rate):
        bodies = [Body(np.zeros(2)), Body(np.ones(2), 3)]
        return bodies, Setting(rate, 0.0), {"steps": N, "step": 0.02, "done": 0}

    assert check_staged(fall, arguments(1.0), arguments(2.5)).compiles == 1
    twice = arguments(1.0)
    twice[0][1] = twice[0][0]
    check_staged(fall, arguments(1.0), twice)


def test_closures_comprehensions_and_generators():
    def mix(a):
        calls = 0

        def term(i, k):
            nonlocal calls
            calls += 1
            return a[i - k] * (k + 1)

        out = np.zeros((len(a), 4))
        for i in range(len(a)):
            out[i, :3] = [term(i, k) for k in range(3)]
            if any(a[j] > a[i] for j in range(i)) and not all(x < 0.5 for x in a[:i]):
                out[i, 3] = sum(x * x for x in a[i:] if x > 0.2) + min(a[j] for j in range(i))
        return out, calls

    check_staged(mix, (data(),))


def test_iterators():
    def pairs(a, b, step):
        out = np.zeros(len(a))
        for n, (x, y) in enumerate(zip(a, reversed(b)), 1):
            for dx, weight in ((0, 1.0), (-1, 2)):
                out[n - 1 + dx] += weight * x / y if y else 1 // int(y)
        for i in reversed(range(3, len(a), step)):
            out[i] -= out[i - 1]
        return out

    holed = np.where(np.arange(N) == 100, 0, data())
    check_staged(pairs, (data(), data(N - 9), 1), (data(), data(), 7), (data(), holed, -2))


def test_a_number_that_changes_is_an_input():
    scale = 1.0

    def total(a, t, count):
        for i in range(count):
            a[i % len(a)] += scale * math.sin(t * i)

    jitted, got, want = mw.jit(total), data(), data()
    for call in range(5):
        scale = 1.5 + call
        jitted(got, 0.1 * call, 1000 + call)
        total(want, 0.1 * call, 1000 + call)
    assert_same(got, want)
    assert (jitted.stats.compiles, jitted.stats.replays) == (1, 4)


def test_strings_bytes_and_tables():
    table = tuple(range(7, 700, 5))

    def digest(text, raw):
        total, letters = 0, []
        for i, letter in enumerate(text):
            if letter in "aeé" or letter == text[i - 1]:
                letters.append(letter)
            total = (total + ord(letter) * table[raw[i % len(raw)] % 139]) % 65521
        return total, letters, sum(byte for byte in raw)

    calls = [("a needle é𝄞 " * 30, bytes(range(200))), ("other" * 70, b"xy"), ("a" * N, b"")]
    assert check_staged(digest, *calls).compiles <= 2


def test_products_of_ranges():
    def weigh(a, stop):
        for i, j in np.ndindex(a.shape):
            a[i, j] += a[i - 1, j] / 2
        for i, k, j in itertools.product(range(1, len(a)), range(2), range(stop, 0, -3)):
            a[i, j] -= k * a[i - 1, j]

    check_staged(weigh, *[(data(1600).reshape(40, 40), stop) for stop in (39, 0, 40)])


def test_the_counter_of_a_range_that_may_be_empty():
    def first_over(a, out, limit):
        k = -1
        for i in range(len(a)):
            for k in range(limit):
                if k * a[i] > 3:
                    break
            out[i] = k

    check(first_over, *[(data(), np.zeros(N, int), limit) for limit in (40, 0, 9)])
