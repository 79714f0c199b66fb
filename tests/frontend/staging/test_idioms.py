"""Idioms of everyday scripts, each staged and compared with plain Python."""

import copy

import numpy as np
import pytest
from outcomes import picture

import meshwright as mw


def data(*shape):
    return np.random.default_rng(0).integers(-40, 40, shape) / 4


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        return picture([function(*args), args])
    except (ArithmeticError, LookupError, ValueError) as error:
        return type(error), str(error), picture(args)


def check(function, *args):
    """That the call is staged as a whole, and does what Python does."""
    jitted = mw.jit(function)
    assert outcome(jitted, args) == outcome(function, args)
    assert jitted.stats.compiles and "not compiled" not in str(jitted.stats), str(jitted.stats)


LAYOUTS = [data(600), data(30, 20).T, data(12, 10, 14)[::-1, :, ::2]]


@pytest.mark.parametrize("a", LAYOUTS)
def test_flat_and_ndenumerate_go_in_row_major_order(a):
    def visit(a):
        seen = []
        for k, x in enumerate(a.flat):
            seen.append(x * k + a.flat[-1 - k])
        for index, x in np.ndenumerate(a):
            a[index] = x + index[0] - index[-1] + a.flat[0]
        return seen

    check(visit, a)


def test_python_goes_on_with_flat_and_ndenumerate():
    def visit(a):
        total = 1
        for k, x in enumerate(a.flat):
            total = total * (1 if k < 500 else 1000) + int(x)
        return total

    def visit_indices(a):
        total = 1
        for (i, j), x in np.ndenumerate(a):
            a[i, j] = -x
            total = total * (1 if i < 15 else 1000) + j
        return total

    check(visit_indices, data(30, 20).T)
    check(visit, data(30, 20).T)


def test_a_flat_index_is_checked():
    def gather(a, out):
        for k in range(len(out)):
            out[k] = a.flat[k]

    check(gather, data(30, 20), np.zeros(601))


def test_a_key_finds_the_first_of_equal_items():
    def extremes(a):
        found = []
        for row in a:
            least = min((j for j in range(len(row)) if row[j] > -9), key=lambda j: row[j] // 4)
            found.append((least, max(row, key=abs), min(row[0], row[1], 2.5, key=abs)))
        return found

    a = data(100, 30)
    check(extremes, a)
    a[50, :3], a[70] = np.nan, -10  # The last has no item to choose.
    check(extremes, a)


@pytest.mark.parametrize("kind", [int, float, np.float32, np.int8])
def test_sorted_keeps_types_and_the_order_of_equal_items(kind):
    def medians(a):
        found = []
        for i in range(len(a) - 4):
            window = [kind(a[i + k]) for k in range(5)]
            found.append((sorted(window)[2], sorted(window, reverse=True)[1]))
        return found

    a = data(300)
    a[10:20] = [0.0, -0.0] * 5
    if kind is float:
        a[290] = np.nan
    check(medians, a)


def test_membership_of_a_range():
    def count(a, low, high):
        return sum(1 for x in a if int(x) in range(low, high))

    check(count, data(600), -3, 4)


def test_a_long_loop_on_large_arrays_that_cannot_be_rolled_is_compiled_once():
    def paths(generator):
        prices = np.ones((60, 20_000))
        for t in range(1, 60):
            prices[t] = prices[t - 1] * (1 + generator.standard_normal(20_000) / 64)
        return prices

    jitted = mw.jit(paths)
    np.testing.assert_allclose(jitted(np.random.default_rng(0)), paths(np.random.default_rng(0)))
    assert jitted.stats.compiles == 1, str(jitted.stats)


def test_lists_whose_length_varies_are_sliced_searched_and_compared():
    def palindromes(count):
        found = []
        for number in range(count):
            digits, rest = [], number
            while rest:
                rest, digit = divmod(rest, 10)
                digits.append(digit)
            found.append((digits == digits[::-1], 7 in digits, digits[1:] != [1, 2], digits == []))
        return found

    check(palindromes, 1200)


@pytest.mark.parametrize("step", [1, 2, -1, -3, 0])
def test_a_slice_of_a_growing_list_is_a_copy(step):
    def windows(a, step):
        history, total = [0], 0
        for i, x in enumerate(a):
            history.append(x)
            recent = history[-5:]
            recent[0] = 100
            recent.append(i)
            for item in history[i - 9 : 3 * i // 2 : step]:
                total += item
            total += recent[1] * len(recent)
        return total, recent, history

    check(windows, data(200), step)


def test_a_search_of_a_list_finds_equal_items_of_any_type_and_the_same_nan():
    def distinct(a, seen):
        for x in a:
            item = int(x) if x > 0 else abs(x)
            if item not in seen:
                seen.append(item)
        return seen

    def count(a, items):
        total = 0
        for x in a:
            total += x in items
        return total

    check(distinct, data(300).tolist(), [])
    check(count, [*data(300).tolist(), np.nan], [1, 2.5, np.nan, *range(4, 20)])


@pytest.mark.parametrize("count, step", [(500, 1), (-900, -3)])
def test_a_list_of_a_long_range(count, step):
    def rotated(count, step):
        items = list(range(2, count, step))
        for i in range(1, len(items)):
            items[i], items[i // 2] = items[i // 2] / 2, items[i]
        return items

    check(rotated, count, step)


def test_a_list_from_outside_may_take_the_place_of_another():
    def smooth(a, history, recent):
        total = 0.0
        for x in a:
            total += recent[-1]
            history.append(x)
            recent = history[-3:] if x > 0 else history
        return total, recent, recent is history

    jitted, args = mw.jit(smooth), (data(300).tolist(), [0.5], [1.5, 2.5])
    assert outcome(jitted, args) == outcome(smooth, args)
    assert "keep changing" not in str(jitted.stats)


def test_a_list_serves_as_a_queue():
    def flood(walls):
        order, queue = [], [(0, 0)]
        while queue:
            x, y = queue.pop(0)
            if 0 <= x < len(walls) and 0 <= y < len(walls) and not walls[x, y]:
                walls[x, y] = True
                order.append((x, y))
                queue.extend([(x + 1, y), (x - 1, y)])
                queue += [(x, y + 1), (x, y - 1)]
        return order

    walls = data(40, 40) > 6
    walls[:3, :3] = False
    check(flood, walls)


@pytest.mark.parametrize("stride", [7, 0, -3])
def test_items_are_popped_from_anywhere(stride):
    def eliminate(people, stride):
        order, at = [], 0
        for _ in range(len(people) + (stride < 0)):
            at = (at + stride) % max(len(people), 1)
            order.append(people.pop(at if at % 2 else at - len(people)))
        return order

    check(eliminate, list(range(300)), stride)
