"""Warm calls of staged code, which native code makes alone."""

import copy
import gc
import signal
import sys
import threading
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from outcomes import picture

import meshwright as mw
from meshwright.frontend.staging import variants

WARM = 4
"""Calls: one compiles, and the next two find the thread's state the same."""
SCALE = 2.0


@pytest.fixture(autouse=True)
def _no_run_is_long_or_wasteful(monkeypatch):
    """On a busy machine, any run may seem so."""
    monkeypatch.setattr(variants, "LONG_SECONDS", 1000)
    monkeypatch.setattr(variants, "NEGLIGIBLE_NANOSECONDS", 10**12)


def data(count=50, seed=0):
    return np.random.default_rng(seed).random(count)


def warmed(function, *args, **kwargs):
    jitted = mw.jit(function)
    for _ in range(WARM):
        jitted(*copy.deepcopy(args), **kwargs)
    return jitted


def frames_of(jitted, *args, **kwargs):
    """The names of the Python functions that a call runs."""
    names, earlier = [], sys.getprofile()
    gc.disable()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        jitted(*args, **kwargs)
    finally:
        sys.setprofile(earlier)
        gc.enable()
    return names


def outcome(function, args, kwargs):
    try:
        return picture([function(*args, **kwargs), args])
    except (ArithmeticError, LookupError) as error:
        return type(error), str(error), picture(args)


def check(jitted, *args, **kwargs):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert outcome(jitted, ours, kwargs) == outcome(jitted.__wrapped__, theirs, kwargs)


def count_above(a, least=0.5):
    count = 0
    for i in range(len(a)):
        if a[i] * SCALE > least:
            count += 1
    return count


def best_of(a):
    best, at = None, -1
    for i in range(len(a)):
        if a[i] > 0.5 and (best is None or a[i] > best):
            best, at = a[i], i
    return (best, at), at >= 0


def last_above(a, zero):
    found = zero
    for x in a:
        if x != zero:
            found = x
    return found


def clipped(a):
    result = np.empty(a.shape, a.dtype)
    for i in range(len(a)):
        result[i] = a[i] if a[i] > 0.5 else 0
    return result, result, a


def doubled_rows(a):
    result = a * 1
    for i in range(len(a)):
        if a[i, 0] > 0.5:
            result[i] *= 2
    return result


def swapped(a, times):
    b = np.zeros_like(a)
    while times:
        b[0] = a[0] + 1
        a, b, times = b, a, times - 1
    return a


def selected(items):
    found = []
    for x in items:
        if x > 0.5:
            found.append(x)
    return found


def count_letters(text):
    count = 0
    for letter in text:
        if letter == "a":
            count += 1
    return count


class Meter:
    __slots__ = ("__dict__", "total")

    def __init__(self):
        self.total, self.count = 0.0, 0

    def __repr__(self):
        return f"Meter({self.total}, {self.count})"

    def add(self, a):
        for i in range(len(a)):
            if a[i] > 0.5:
                self.total += 0.25
                self.count += 1


def metered(meter, a):
    meter.add(a)
    return meter.total, meter.count


NATIVE_CALLS = {
    "an int": (count_above, data()),
    "unions in tuples": (best_of, data()),
    "float32": (last_above, data().astype(np.float32), np.float32(0)),
    "uint8": (last_above, np.arange(200, 250, dtype=np.uint8), np.uint8(0)),
    "int16": (last_above, np.arange(-50, 0, dtype=np.int16), np.int16(0)),
    "a new array": (clipped, data()),
    "a matrix": (doubled_rows, np.asfortranarray(data(120).reshape(40, 3))),
    "a large array": (clipped, data(5000)),
    "an argument": (swapped, data(), 2),
    "a list from an array": (selected, data()),
    "a list from a list": (selected, data().tolist()),
    "a string": (count_letters, "abracadabra" * 5),
    "attributes": (metered, Meter(), data()),
}


@pytest.mark.parametrize("name", NATIVE_CALLS)
def test_a_usual_call_runs_no_python_but_for_its_stores(name):
    function, *args = NATIVE_CALLS[name]
    jitted = warmed(function, *args)
    check(jitted, *args)
    replays = jitted.stats.replays
    assert {*frames_of(jitted, *copy.deepcopy(args))} <= {"store_value", "_is_unchanged"}
    assert jitted.stats.replays == replays + 1 and jitted.stats.run_seconds > 0


@pytest.mark.parametrize(
    "a", [np.arange(50) + 1j, np.arange(50) % 3 == 0, 2**63 + np.arange(50, dtype=np.uint64)]
)
def test_numbers_of_other_kinds(a):
    check(warmed(last_above, a, a[0]), a, a[-1])


def test_keywords_and_other_layouts_have_variants_in_one_shortcut():
    jitted, matrix = mw.jit(count_above), data(150).reshape(50, 3)
    calls = [(data(), {}), (matrix[:, 1], {}), (data()[::-1], {"least": 1.5})]
    for a, kwargs in calls * WARM:
        assert jitted(a, **kwargs) == count_above(a, **kwargs)
    assert [frames_of(jitted, a, **kwargs) for a, kwargs in calls] == [[]] * 3


def test_each_exit_gives_what_python_would():
    best, swap = warmed(best_of, data()), warmed(swapped, data(), 2)
    for seed in range(6):
        check(best, data(seed=seed) * (seed % 2))
        a = data()
        assert (swap(a, seed) is a) == (seed % 2 == 0)
        check(swap, a, seed)


def test_new_arrays_own_their_memory_and_keep_their_identities():
    jitted = warmed(clipped, data())
    assert warmed(*NATIVE_CALLS["a matrix"])(NATIVE_CALLS["a matrix"][1]).flags.f_contiguous
    for size in (50, 5000, 60, 0, 1, 5000):
        first, second, given = jitted(a := data(size))
        assert first is second and given is a and first.flags.owndata and first.base is None
        check(jitted, a)


def test_one_new_array_or_two():
    def either(a, is_one):
        first, second = np.zeros(len(a)), np.zeros(len(a))
        for i in range(len(a)):
            if a[i] > 0.5:
                first[i], second[i] = 1, 2
        return first, first if is_one > 0 else second

    jitted = warmed(either, data(), 0)
    for is_one in (1, 0, 1, 1, 0):
        first, second = jitted(data(), is_one)
        assert (first is second) == bool(is_one)
        check(jitted, data(), is_one)


def test_what_a_warm_call_assumes_is_tested(monkeypatch):
    jitted = warmed(count_above, data(), 1)
    for a, least in [(data(), 2**70), (data(), -(2**63)), (data(3), 1), (data().tolist(), True)]:
        check(jitted, a, least)
    check(jitted, data().astype(">f8"), 1)
    for scale in (3.0, 0.0, -0.0, np.nan):
        monkeypatch.setitem(globals(), "SCALE", scale)
        check(jitted, data(), 1)
    monkeypatch.setitem(globals(), "len", lambda _: 7)
    check(jitted, data(), -1)


def test_lists_whose_items_do_not_fit():
    jitted = warmed(selected, list(range(50)))
    for last in (2**64, 1.5, True, np.int64(3)):
        check(jitted, [*range(49), last])


def test_overlaps_and_shared_objects_are_noticed():
    def shift(source, target, first, second):
        for i in range(len(source)):
            if source[i] > 0.2:
                target[i] = source[i] + 1
                first.count += 1
                second.count += 2

    def run(function, start, is_shared):
        memory, first = data(200), SimpleNamespace(count=0)
        second = first if is_shared else SimpleNamespace(count=0)
        function(memory[50:100], memory[start : start + 50], first, second)
        return memory.tolist(), first, second

    jitted = mw.jit(shift)
    for case in [(100, False)] * WARM + [(0, False), (99, False), (1, False), (100, True)] * 2:
        assert run(jitted, *case) == run(shift, *case)


def test_the_state_of_the_thread_is_heeded():
    def growth(a):
        product = a[0]
        for x in a:
            if x > 0:
                product *= x
        return product

    huge = np.full(50, 1e300)
    jitted = warmed(growth, data())
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        jitted(huge)
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("error")
        jitted(huge)
    assert mw.jit(lambda a: jitted(a + 1) * 2)(data()) == pytest.approx(growth(data() + 1) * 2)


def test_python_goes_on_from_an_unusual_exit():
    def scatter(a, places):
        total = 1
        for i in range(len(places)):
            a[places[i]] += 1 if total > 1 else 2
            total *= int(places[i])
        return total

    jitted = warmed(scatter, data(), np.ones(40, int))
    for places in [np.arange(20, 60), np.full(40, 9), np.ones(40, int)] * 2:
        check(jitted, data(), places)


def test_only_frequent_exits_leave_a_call_to_python():
    def power(base, count):
        product = 1
        while count:
            product, count = product * base, count - 1
        return product

    for period, is_left in [(50, False), (1, True)]:
        jitted = mw.jit(power)
        for call in range(1500):
            base = 2 if call % period else 999
            assert jitted(base, 50) == base**50
        assert ("keeps leaving" in str(jitted.stats)) == is_left and not jitted.stats.lengths


def test_a_long_call_is_judged_again(monkeypatch):
    def relax(u, steps):
        while steps:
            u, steps = u * 0.5 + 1, steps - 1
        return u

    monkeypatch.setattr(variants, "LONG_SECONDS", 1e-3)
    jitted = warmed(relax, data(), 3000)
    jitted(data(60), 3000)
    assert not jitted.stats.lengths
    for _ in range(2):
        np.testing.assert_allclose(jitted(data(10**6), 12), relax(data(10**6), 12))
    assert jitted.stats.lengths


def test_a_list_that_is_hardly_used_is_left_to_python(monkeypatch):
    def search(items, wanted):
        low, high = 0, len(items)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if items[middle] < wanted else (low, middle)
        return low

    monkeypatch.setattr(variants, "NEGLIGIBLE_NANOSECONDS", 3000)
    jitted, items = mw.jit(search), list(range(0, 10**6, 2))
    assert [jitted(items, x) for x in range(128, 256)] == [(x + 1) // 2 for x in range(128, 256)]
    assert "take longer to copy" in str(jitted.stats)


# Memory, threads and signals


@pytest.mark.parametrize("name", NATIVE_CALLS)
def test_nothing_of_a_call_stays(name):
    function, *args = NATIVE_CALLS[name]
    jitted, given = warmed(function, *args), copy.deepcopy(args)
    jitted(*given)
    held = [x for x in given if not isinstance(x, int)]
    counts = list(map(sys.getrefcount, held))
    tracemalloc.start()
    try:
        for _ in range(2000):
            jitted(*given)
        assert tracemalloc.get_traced_memory()[0] < 2000 * 8
    finally:
        tracemalloc.stop()
    assert list(map(sys.getrefcount, held)) == counts


def test_objects_die_at_once_after_any_exit():
    def rows(a, n):
        found = []
        while len(found) < n:
            found.append(a[len(found)] * np.ones(3))
        return found

    jitted = warmed(rows, data(), 5)
    gc.disable()
    try:
        for n in (5, 51):
            alive = weakref.ref(a := data())
            try:
                jitted(a, n)
            except IndexError:
                assert n == 51
            del a
            assert alive() is None
    finally:
        gc.enable()
    dead = weakref.ref(jitted)
    del jitted
    gc.collect()
    assert dead() is None


def heads(rng, n):
    count = 0
    for _ in range(n):
        if rng.random() < 0.5:
            count += 1
    return count


def test_threads_share_a_function_and_a_generator():
    clip, toss, rng = mw.jit(clipped), mw.jit(heads), np.random.default_rng(0)

    def work(seed):
        total = 0
        for n in range(300):
            a = data(40 + n % 7, seed)
            assert np.array_equal(clip(a)[0], np.where(a > 0.5, a, 0))
            total += toss(rng, 100)
        return total

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) == heads(np.random.default_rng(0), 4 * 300 * 100)


def test_a_signal_handler_may_call_and_raise():
    jitted, rng = warmed(heads, np.random.default_rng(0), 2**9), np.random.default_rng(1)
    results = []

    def handler(*_):
        results.append(jitted(np.random.default_rng(2), 2**9))
        if len(results) == 2:
            raise TimeoutError

    earlier = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with pytest.raises(TimeoutError):
            while True:
                jitted(rng, 2**30)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)
    assert results[:2] == [heads(np.random.default_rng(2), 2**9)] * 2
    other = threading.Thread(target=rng.random, daemon=True)
    other.start()
    other.join(60)
    assert not other.is_alive(), "the generator's lock is still held"
