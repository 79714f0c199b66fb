"""Symbolic arithmetic must agree with integers, whatever it simplifies on the way."""

import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from meshwright.dialects.support import extents
from meshwright.dialects.support.syntax import parse_extent


def grown(children):
    pairs = st.tuples(st.sampled_from(["add", "sub", "mul", "min", "max"]), children, children)
    cuts = st.tuples(
        st.sampled_from(["part", "start"]),
        children,
        st.integers(1, 4),
        st.sampled_from(["axis0", 0]),
    )
    return pairs | cuts


TREES = st.recursive(st.sampled_from(["n", "m"]) | st.integers(0, 6), grown, max_leaves=6)
OPERATIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "min": extents.minimum,
    "max": extents.maximum,
}


def build(tree, values):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    if tree[0] in OPERATIONS:
        return OPERATIONS[tree[0]](build(tree[1], values), build(tree[2], values))
    size = extents.maximum(build(tree[1], values), 0)
    return getattr(extents, tree[0])(size, tree[2] + 1, build(tree[3], values))


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(TREES, st.integers(0, 9), st.integers(0, 9), st.integers(0, 1))
def test_symbolic_and_concrete_arithmetic_agree(tree, n, m, axis0):
    values = {"n": n, "m": m, "axis0": axis0}
    symbolic, concrete = (
        build(tree, {name: extents.symbol(name) for name in values}),
        build(tree, values),
    )
    assert extents.evaluate(symbolic, values) == concrete
    assert concrete >= 0 or not extents.is_nonnegative(symbolic)
    assert parse_extent(Parser(Context(), str(symbolic))) == symbolic


def test_uneven_pieces_are_full_until_the_data_runs_out():
    assert [extents.part(5, 4, index) for index in range(4)] == [2, 2, 1, 0]
    assert [extents.start(5, 4, index) for index in range(4)] == [0, 2, 4, 5]


def test_the_largest_of_thousands_can_be_read_back():
    n, m = extents.symbol("n"), extents.symbol("m")
    sizes = [k * n + (700 - k) * m for k in (*range(350, 700), *range(350))] * 3
    found = parse_extent(Parser(Context(), str(extents.largest(sizes))))
    for values in ({"n": 1, "m": 0}, {"n": 2, "m": 3}):
        assert extents.evaluate(found, values) == max(extents.evaluate_all(sizes, values))


class Words(extents.Evaluator):
    """An arithmetic that simplifies nothing, as that of generated code."""

    def __init__(self, values):
        super().__init__()
        self.values = values

    def constant(self, number):
        return number

    def symbol(self, name):
        return self.values[name]

    def binary(self, name, left, right):
        others = {"min": min, "max": max, "div": lambda a, b: int(a / b)}
        return (others.get(name) or getattr(operator, name))(left, right)

    def select(self, condition, chosen, other):
        return chosen if condition else other


@pytest.mark.parametrize("n", range(12))
def test_each_arithmetic_gets_the_functions_from_its_four_methods(n):
    size, rank = extents.symbol("n"), extents.symbol("axis0")
    pieces = [range(n)[k * -(-n // 4) :][: -(-n // 4)] for k in range(4)]
    for axis0, piece in enumerate(pieces):
        expected = {
            extents.ceildiv(size - 7, 3): math.ceil((n - 7) / 3),
            extents.start(size, 4, rank): sum(map(len, pieces[:axis0])),
            extents.part(size, 4, rank): len(piece),
            extents.pick(rank, 5, size, 2 * size + 1): [5, n, 2 * n + 1][min(axis0, 2)],
        }
        values = {"n": n, "axis0": axis0}
        assert list(map(Words(values), expected)) == list(expected.values())
        assert extents.evaluate_all(expected, values) == tuple(expected.values())
