"""A loop that is run a trip at a time, by its fragments, does just what it does in its frame."""

import contextlib
from types import FunctionType

import numpy as np
import pytest

from meshwright.frontend.flow.fragments import Hooks, drained, with_loop_hooks
from meshwright.frontend.flow.graph import flow_of
from meshwright.frontend.flow.iterators import count_of, iterator_of, remaining


def nested(n):
    total = 0
    for i in range(n):
        for j in range(i):
            if j == 3:
                break
            if (i + j) % 2:
                continue
            total += i * j
        else:
            total += 100
    return total


def returns_early(n):
    for i in range(9):
        k = 0
        while 0 <= k < i or k < 2:
            if i * k == n:
                return i, k
            k += 1
    return None


def with_cells(n):
    found = []
    for i in range(n):
        found.append([i * x for x in range(3)])
        found.append(sum(i + x + n for x in range(n)))
    return found


def catches(n):
    log = []
    for i in range(n):
        try:
            log.append(10 // (i - 2))
            if i == 5:
                return log
        except ZeroDivisionError:
            log.append(None)
        finally:
            log.append("end")
        with contextlib.suppress(IndexError):
            log.append(log[3 * i])
    return log


def breaks_in_a_handler(n):
    for i in range(n):
        try:
            last = 1 / (3 - i)
        except ZeroDivisionError:
            break
    return last if n else None


def never_ends_by_itself(n):
    while True:
        n -= 1
        if n < 0:
            break
    return n


PROGRAMS = [nested, returns_early, with_cells, catches, breaks_in_a_handler, never_ends_by_itself]


@pytest.mark.parametrize("function", PROGRAMS)
@pytest.mark.parametrize("period", [0, 1, 2])
def test_trips_give_what_the_frame_gives(function, period):
    visits = []

    def enter(visit):
        visits.append(visit.loop)
        variables, stack = visit.variables, [visit.iterator] * visit.loop.is_for
        for _ in range(1 if period else 1000):
            run = visit.trip_function(list(variables))
            departure = run(drained([*stack, *variables.values()]))
            variables, stack = departure.variables, departure.stack
            if departure.target != visit.loop.header:
                break
        return departure

    hooked = FunctionType(
        with_loop_hooks(flow_of(function.__code__), Hooks(enter, period)), globals()
    )
    for n in range(9):
        assert hooked(n) == function(n)
    assert visits


ITERATORS = [
    lambda: iter(range(9, 0, -2)),
    lambda: iter([1, 2, 3]),
    lambda: reversed((1, 2, 3)),
    lambda: reversed([1, 2, 3]),
    lambda: iter(np.arange(3)),
    lambda: enumerate(zip(range(5), reversed(np.arange(3))), 7),
]


@pytest.mark.parametrize("make", ITERATORS)
@pytest.mark.parametrize("taken", range(5))
def test_an_iterator_is_made_anew(make, taken):
    iterator = make()
    for _ in range(taken):
        next(iterator, None)
    left = remaining(iterator)
    assert count_of(left) == len(expected := list(iterator))
    assert list(iterator_of(left)) == expected


def test_an_iterator_that_others_have_is_not_described():
    def loops(shared):
        for _ in shared:
            pass
        for _ in enumerate(shared):
            pass
        for _ in zip(shared, range(3)):
            pass
        for _ in zip(enumerate([1]), range(3)):
            pass

    found = []
    hooks = Hooks(lambda visit: found.append(visit.remaining is not None))
    FunctionType(with_loop_hooks(flow_of(loops.__code__), hooks), globals())(iter(range(9)))
    assert found == [False, False, False, True]
