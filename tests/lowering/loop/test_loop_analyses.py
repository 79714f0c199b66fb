"""The analyses of loop functions, on nests that the front end's builder makes."""

import itertools
import random

import pytest

from meshwright.frontend.staging.build_ir import build_module
from meshwright.frontend.staging.builder import Builder
from meshwright.lowering.loop import carried
from meshwright.lowering.loop.aliases import Aliases
from meshwright.lowering.loop.dependences import Dependences
from meshwright.lowering.loop.forms import Forms
from meshwright.lowering.loop.structure import FOR, body_of, ops_within


class Nest(Builder):
    """A function of a size `n` and of two matrices in memory of their own."""

    def __init__(self):
        super().__init__()
        self.program.arguments = list(map(self.new_value, ["i64", "memref f64", "memref f64"]))
        size, *self.memories = self.program.arguments
        self.emit("loop.assume", [size], bounds=(0, 2**31))
        self.n = self.bounded(size, 0, 2**31)

    def place(self, subscripts):
        numbers = map(self.value_of, (0, self.n, 1))
        view = self.apply("loop.view", self.memories[0], *numbers, type_="view 2 f64")
        return [view, *map(self.value_of, subscripts)]

    def load(self, *subscripts):
        return self.emit("loop.load", self.place(subscripts), ["f64"])[0]

    def copy(self, target, source):
        self.emit("loop.store", [*self.place(target), self.load(*source)])
        return []

    def loops(self):
        self.module = build_module(self.program)
        return [op for op in ops_within(self.module) if op.name == FOR]


def distances(loop):
    return {dependence.distance for dependence in Dependences().carried_by(loop)}


@pytest.mark.parametrize(
    ("start", "target", "source", "expected"),
    [
        (lambda i: 0, lambda i, j, n: (i, j), lambda i, j, n: (i, j), [set(), set()]),
        (lambda i: 0, lambda i, j, n: (i, j), lambda i, j, n: (i, j - 3), [set(), {3}]),
        (lambda i: 0, lambda i, j, n: (i, j), lambda i, j, n: (i + 1, j - 1), [{1}, set()]),
        (lambda i: 0, lambda i, j, n: (i, 2 * j), lambda i, j, n: (i, 2 * j + 1), [set(), set()]),
        (lambda i: 0, lambda i, j, n: (i, j), lambda i, j, n: (j, i), [{None}, set()]),
        (lambda i: i + 1, lambda i, j, n: (i, j), lambda i, j, n: (j, i), [set(), set()]),
        (lambda i: 0, lambda i, j, n: (i, j), lambda i, j, n: (i, i), [set(), {None}]),
        (lambda i: i + 1, lambda i, j, n: (i, j), lambda i, j, n: (i, i), [set(), set()]),
        (lambda i: 0, lambda i, j, n: (i, j), lambda i, j, n: (i, j + n), [set(), set()]),
        (lambda i: 0, lambda i, j, n: (0, i * 2**62), lambda i, j, n: (1, j), [{None}, {None}]),
    ],
)
def test_distances(start, target, source, expected):
    nest = Nest()

    def row(i, _):
        n = nest.n
        return nest.loop(start(i), n, [], lambda j, _: nest.copy(target(i, j, n), source(i, j, n)))

    nest.loop(0, nest.n, [], row)
    found = list(map(distances, nest.loops()))
    assert [bool(x) for x in found] == [bool(x) for x in expected]
    assert all(x == y for x, y in zip(found, expected) if None not in y)


@pytest.mark.parametrize(("extra", "is_independent"), [(0, True), (1, False)])
def test_flat_subscripts(extra, is_independent):
    nest = Nest()

    def row(i, _):
        start = nest.product(i, nest.n)
        return nest.loop(0, nest.n + extra, [], lambda j, _: nest.copy(*[(0, start + j)] * 2))

    nest.loop(0, nest.n, [], row)
    outer, inner = nest.loops()
    analysis = Dependences()
    assert analysis.is_independent(outer) == is_independent and analysis.is_independent(inner)
    assert analysis.stride(analysis.accesses(inner)[0], inner) == 1


@pytest.mark.parametrize("seed", range(4))
def test_no_dependence_is_missed(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(40):
        rows = [[rng.choice([-2, -1, 0, 0, 0, 1, 1, 2]) for _ in range(4)] for _ in range(6)]

        def forms(first, *variables, rows=rows):
            pair = rows[first : first + 2]
            return tuple(sum(v * k for v, k in zip((1, *variables), row)) for row in pair)

        nest = Nest()

        def row(i, _, nest=nest, forms=forms):
            def element(k, _):
                return nest.copy(forms(2, nest.n, i, k), forms(4, nest.n, i, k))

            return nest.loop(*forms(0, nest.n, i, 0), [], element)

        nest.loop(0, nest.n, [], row)
        claims = [Dependences().is_independent(loop) for loop in nest.loops()]
        proved += sum(claims)
        for n in range(6):
            trips = [(i, j) for i in range(n) for j in range(*forms(0, n, i, 0))]
            for first, second in itertools.permutations(trips, 2):
                if forms(2, n, *first) in (forms(2, n, *second), forms(4, n, *second)):
                    assert not claims[first[0] == second[0]], rows
    assert proved > 20


@pytest.mark.parametrize(("following", "may_be_same"), [((1, 0), False), ((1, 1), True)])
def test_swapped_memrefs_stay_different(following, may_be_same):
    nest = Nest()
    nest.loop(0, nest.n, nest.memories, lambda _, pair: [pair[index] for index in following])
    (loop,) = nest.loops()
    pair = body_of(loop).args[1:]
    assert Aliases().may_be_same(*pair) == may_be_same
    assert Aliases().may_be_same(*pair, across=loop)


def choice(predicate, is_swapped=False):
    def step(nest, m, x):
        left, right = (m, x) if is_swapped else (x, m)
        return nest.select(nest.compare(predicate, left, right), left, right)

    return step


def nested_sum(nest, total, x):
    return nest.loop(0, nest.n, [total], lambda _, s: [nest.apply("arith.addf", s[0], x)])[0]


def conditional_sum(nest, total, x):
    is_less = nest.compare("olt", x, nest.constant(0, "f64"))
    return nest.branch(is_less, lambda: [nest.apply("arith.subf", total, x)], lambda: [total])[0]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda nest, s, x: x, carried.LastValue()),
        (lambda nest, s, x: nest.apply("arith.addf", x, s), ("arith.addf", True)),
        (lambda nest, s, x: nest.apply("arith.mulf", s, x), ("arith.mulf", False)),
        (lambda nest, s, x: nest.apply("arith.subf", x, s), carried.Recurrence()),
        (lambda nest, s, x: nest.apply("arith.addf", s, s), carried.Recurrence()),
        (choice("ogt"), ("ogt", True)),
        (choice("ogt", is_swapped=True), carried.Recurrence()),
        (choice("oge"), carried.Recurrence()),
        (nested_sum, ("arith.addf", True)),
        (conditional_sum, ("arith.addf", True)),
    ],
)
def test_kinds_of_carried_values(step, expected):
    nest = Nest()

    def body(i, values):
        count = nest.value_of(nest.integer(values[1]) + 3)
        return [step(nest, values[0], nest.load(0, i)), count]

    nest.loop(0, nest.n, [nest.constant(0, "f64"), nest.value_of(0)], body)
    kind, count = carried.kinds_of(nest.loops()[0], Forms())
    assert isinstance(count, carried.Induction) and count.step == 3
    if isinstance(kind, carried.Reduction):
        assert (kind.kind, kind.may_reorder) == expected
    else:
        assert type(kind) is type(expected)
