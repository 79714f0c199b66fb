"""Programs on which staging could easily assume too much, each against plain Python."""

import inspect
import math
import random
import signal
import threading
import weakref
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import meshwright as mw


def data(count=500, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def staged(function, *args):
    """The result of a call that is staged as a whole."""
    jitted = mw.jit(function)
    result = jitted(*args)
    assert jitted.stats.compiles and not jitted.stats._recorded_again, str(jitted.stats)
    return result


def test_the_range_of_an_optional_number_says_nothing_where_it_is_missing():
    def count(a):
        total = 0
        for x in a:
            if x > 0:
                size = 5 + int(x * 10) % 4
                pair, plain = (size,), size
            else:
                pair, plain = None, 0
            if plain > 0:
                total += 1
            if pair is not None:
                total += 1000 * pair[0]
        return total

    assert staged(count, data()) == count(data())


@pytest.mark.parametrize("narrow, wide", [(np.float32, np.float64), (np.int8, np.int64)])
def test_a_variable_of_two_widths_is_narrowed(narrow, wide):
    def losses(a, b, out):
        x = a[0]
        for i in range(len(a)):
            out[i] = wide(x) - wide(narrow(x))
            x = a[i] if b[i] > 0 else b[i]
        return out

    a, b = (data() * 9).astype(narrow), (data(seed=1) * 999).astype(wide)
    want = losses(a, b, np.zeros(500))
    assert want.any()
    np.testing.assert_array_equal(staged(losses, a, b, np.zeros(500)), want)


def test_loops_over_a_list_that_the_call_has_grown():
    def primes(limit):
        found, total = [2], 0
        for number in range(3, limit):
            for prime in found:
                if number % prime == 0:
                    break
            else:
                found.append(number)
        for i, (first, last) in enumerate(zip(found, reversed(found))):
            total += i * first - last
        return found, total

    def search(edges):
        queue, seen = [0], np.zeros(len(edges), bool)
        for node in queue:
            for other in edges[node]:
                if not seen[other]:
                    seen[other] = True
                    queue.append(other)
        return queue

    edges = np.random.default_rng(0).integers(0, 300, (300, 3))
    assert staged(primes, 500) == primes(500)
    assert staged(search, edges) == search(edges)


def test_an_array_in_a_list_and_in_a_variable_is_one_object():
    def history(count):
        states, x = [], np.zeros(3)
        for i in range(count):
            if i % 3 == 0:
                x = x + 1
            states.append(x)
            x[0] += i
        return states, x, x[1:]

    states, x, tail = staged(history, 101)
    assert states[-1] is x is states[-2] is not states[-3] and tail.base is x
    np.testing.assert_array_equal(states, history(101)[0])


def test_a_named_tuple_keeps_its_special_methods():
    class Tolerant(namedtuple("Pair", "a b")):
        __slots__ = ()

        def __ne__(self, other):
            return False

    def count(pair):
        total = 0
        for i in range(1000):
            total += pair != (i, 0)
        return total

    assert mw.jit(count)(Tolerant(1, 2)) == 0


def test_a_step_that_equals_an_int_of_either_sign():
    def total(start, numbers):
        iter(())  # Only the loop is staged, so the range is an input.
        for number in numbers:
            start += number
        return start

    jitted = mw.jit(total)
    for start, step in ((-5, 35), (-6, 36), (40, 40)):
        assert jitted(start, range(0, 90000, step)) == total(start, range(0, 90000, step))


def test_a_function_that_looks_at_its_frame_finds_all_variables():
    def last(a):
        for i in range(len(a)):
            a[i] += 1
        return inspect.currentframe().f_locals["i"]

    assert mw.jit(last)(data()) == 499


def test_what_is_given_twice_is_one_object():
    def mix(first, second, count):
        for i in range(count):
            first.items.append(i)
            second.value += len(second.items) + first.random.random() - second.random.random()
            first.value /= 2

    def run(function):
        a, b = (SimpleNamespace(items=[], value=n, random=random.Random(n)) for n in (1, 2))
        for pair in ((a, b), (a, a), (b, a)):
            function(*pair, 400)
        return [(x.items, x.value, x.random.random()) for x in (a, b)]

    assert run(mw.jit(mix)) == run(mix)


def test_patches_between_calls():
    class Base:
        scale = 2

        def apply(self, x, shift=1, *, more=3):
            return x * self.scale + shift + more

    class Model(Base):
        pass

    def total(model):
        result = 0
        for i in range(1000):
            result += model.apply(i)
        return result

    jitted, model = mw.jit(total), Model()
    for holder, name, value in [
        (Base, "scale", 3),
        (model, "scale", 5),
        (Base.apply, "__defaults__", (7,)),
        (Base.apply, "__kwdefaults__", {"more": 9}),
        (Model, "scale", property(lambda _: 11)),
        (model, "apply", lambda x: -x),
    ]:
        setattr(holder, name, value)
        assert [jitted(model) for _ in range(3)] == [total(model)] * 3


def chaos(count):
    x = 0.5
    for _ in range(count):
        x = 3.9 * x * (1 - x)
    return x


def test_what_others_store_during_a_run_is_kept():
    def work(k, count, log, slots, best):
        x = chaos(count)
        log.append(k)
        slots[k] = x
        if k == 1:
            best.k = k

    jitted = mw.jit(work)
    for count in (1000, 1001, 5_000_000):
        shared = log, slots, best = [], [math.nan] * 4, SimpleNamespace(k=-1)
        threads = [threading.Thread(target=jitted, args=(k, count, *shared)) for k in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(log) == [0, 1, 2, 3] and best.k == 1 and all(0 < x < 1 for x in slots)


def until_not_zero(state, x):
    while state.flag == 0:
        x = x * 0.5 + 1


def until_not_none(state, x):
    while state.flag is None:
        x = x * 0.5 + 1


def until_true(state, x):
    while not state.flag:
        x = x * 0.5 + 1


def until_set(state, x):
    while not state.array[0]:
        x = x * 0.5 + 1


@pytest.mark.parametrize(
    "spin, flag", [(until_not_zero, 0), (until_not_none, None), (until_true, 0), (until_set, 0)]
)
def test_a_flag_need_not_be_a_bool(spin, flag):
    def handle(*_):
        assert state.flag != 1, "the loop has not ended"
        state.flag = state.array[0] = 1

    state, jitted = SimpleNamespace(flag=flag, array=np.zeros(1)), mw.jit(spin)
    previous = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.3, 10)
    try:
        jitted(state, 1.0)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert state.flag == 1


def test_what_the_loop_changes_itself_is_no_flag():
    def drain(state):
        while state.left > 0:
            state.left -= 1
            state.total += state.left
        return state.total

    def count_down(left):
        while left[0] > 0:
            left[0] -= 7
        return left[0]

    assert staged(drain, SimpleNamespace(left=3000, total=0)) == sum(range(3000))
    assert staged(count_down, np.array([3000])) == -3


def test_an_interrupt_within_a_generator_reaches_the_handler_of_the_function():
    def total(state, count):
        state.calls += 1
        try:
            return sum(i * i % 7 for i in range(count))
        except KeyboardInterrupt:
            return "interrupted"

    jitted, state = mw.jit(total), SimpleNamespace(calls=0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        jitted(state, -(2**40)), jitted(state, 1000)  # Its code then takes any count.
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        assert jitted(state, 10**13) == "interrupted" and state.calls == 3
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_an_attribute_may_be_named_like_a_builtin_that_reads_the_frame():
    def total(walker, a):
        result = 0
        for x in a:
            result += walker.dir * x
        return result

    walker = SimpleNamespace(dir=-1)
    assert staged(total, walker, data()) == pytest.approx(-data().sum())


def test_a_key_that_keeps_changing_is_not_compiled_in_for_ever():
    def total(weights, key, a):
        result = 0
        for x in a:
            result += weights[key] * x
        return result

    jitted, weights, a = mw.jit(total), {key: key + 1.0 for key in range(40)}, data()
    for key in weights:
        assert jitted(weights, key, a) == pytest.approx(total(weights, key, a))
    assert "a number that keeps changing, where a constant is needed" in str(jitted.stats)


def test_a_loop_that_recurses_is_not_rolled_at_each_level():
    def fibonacci(n):
        total = 0
        for step in range(1, 3):
            total += fibonacci(n - step) if n > 2 else 1
        return total

    assert mw.jit(fibonacci)(18) == fibonacci(18)


def test_a_ring_of_arrays_does_not_keep_all_that_it_has_held():
    def cycle(a, count):
        ring = [a * k for k in range(20)]
        for i in range(count):
            ring[i % 20] = ring[(i + 1) % 20] + 1
        return ring

    jitted = mw.jit(cycle)
    for count, leaves in ((1000, False), (30_000, True)):
        np.testing.assert_array_equal(jitted(data(), count), cycle(data(), count))
        assert ("a list of arrays" in str(jitted.stats)) == leaves  # Python runs the rest.


def test_a_rolled_loop_sees_an_attribute_that_it_stores_through_the_dict():
    def tick():
        vars(tick).update(count=tick.count + 1)

    def steps(u):
        for _ in range(50):
            u = 0.5 * u + 0.25 * np.roll(u, 1)
            tick()
        return u

    jitted, tick.count = mw.jit(steps), 0
    for call in range(1, 4):
        jitted(data(100_000))
        assert tick.count == 50 * call


def test_leaving_while_a_generator_waits_on_the_stack():
    def start(a, i):
        a[0] += 1
        return 1000 // (400 - i)

    def total(a):
        result = 0
        for i in range(len(a)):
            result += sum((x for x in a[:3]), start(a, i))
        return result

    got, want = data(), data()
    for function, a in ((mw.jit(total), got), (total, want)):
        with pytest.raises(ZeroDivisionError):
            function(a)
    np.testing.assert_array_equal(got, want)


def test_a_reversed_list_ends_once_it_has_shrunk_past_its_position():
    def total(items):
        result = 0
        for x in reversed(items):
            result += x
            if x == 300:
                del items[100:]
        return result, items

    assert mw.jit(total)(list(range(500))) == total(list(range(500)))


def test_a_short_loop_that_is_entered_often_is_not_rolled_each_time():
    def quicksort(a, low, high):
        if low < high:
            pivot, i = a[high], low
            for j in range(low, high):
                if a[j] < pivot:
                    a[i], a[j] = a[j], a[i]
                    i += 1
            a[i], a[high] = a[high], a[i]
            quicksort(a, low, i - 1)
            quicksort(a, i + 1, high)

    jitted, a = mw.jit(quicksort), data()
    jitted(a, 0, len(a) - 1)
    np.testing.assert_array_equal(a, np.sort(data()))
    assert sum(jitted.stats.lengths.values()) < 50


@pytest.mark.parametrize("order", "CF")
def test_a_view_has_its_own_base_in_code_made_for_overlapping_arguments(order):
    @mw.jit
    def best_row(row, table):
        for i in range(len(table)):
            if table[i, 0] > row[0]:
                row = table[i, 1:]
        return row

    table = np.arange(1600.0).reshape(400, 4).copy(order)
    best_row(table[0, 1:], table)
    found = best_row(np.zeros_like(table)[0, 1:], table)
    assert best_row.stats.compiles == 1 and np.shares_memory(found, table)
    owner = weakref.ref(table)
    del table
    assert owner() is not None and found.tolist() == [1597, 1598, 1599]
