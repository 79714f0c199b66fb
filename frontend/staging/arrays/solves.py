"""Small systems of linear equations, by elimination with partial pivoting, as in LAPACK."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....dialects.support.dtypes import FLOAT64
from ....dialects.support.linear import Integer
from ..builder import Unstageable, Values
from ..program import Value
from ..stage import Stage
from ..values import Array, Expression, Number, Staged, int_number
from .conversion import elements
from .creation import eye
from .extents import compared, require_equal
from .memory import computed, converted, empty, reading, write
from .reductions import position_of_extreme, reduced
from .ufuncs import applied
from .views import narrowed, rearranged

LARGEST_SOLVED = 24
"""Beyond about this many unknowns, LAPACK's blocks gain more than a call of it costs."""
_LEAST_PIVOT = 1e-9
"""Of the greatest element. Below it rounding decides much, and so LAPACK is left to round."""

_SINGULAR = "a matrix that is nearly singular, or not finite"


def _doubles(stage: Stage, a: Staged, ranks: tuple[int, ...]) -> Expression:
    value = elements(stage, a)
    if len(value.shape) not in ranks or not (value.dtype.kind in "iu" or value.dtype == FLOAT64):
        raise Unstageable("np.linalg of what is not one matrix of float64")
    return converted(stage, value, FLOAT64)


def _square(stage: Stage, a: Staged) -> Expression:
    matrix = _doubles(stage, a, (2,))
    size = require_equal(stage, matrix.shape[0], matrix.shape[1], "a matrix that is not square")
    if stage.estimate(size) > LARGEST_SOLVED:
        raise Unstageable(f"np.linalg of a matrix with more than {LARGEST_SOLVED} rows")
    stage.require(size, 4 * LARGEST_SOLVED, "np.linalg of a large matrix")
    return replace(matrix, shape=(size, size))


class _System:
    """A matrix with the right sides beside it, in memory of its own."""

    def __init__(self, stage: Stage, matrix: Expression, sides: Expression | None) -> None:
        self.stage, self.size = stage, matrix.shape[0]
        self.width = self.size + (0 if sides is None else sides.shape[1])
        self.table = empty(stage, FLOAT64, (self.size, self.width))
        self.matrix = narrowed(stage, self.table, 1, 0, self.size)
        self.sides = narrowed(stage, self.table, 1, self.size, self.width - self.size)
        write(stage, self.matrix, matrix)
        if sides is not None:
            write(stage, self.sides, sides)

    def _get(self, row: Integer, column: Integer) -> Value:
        return self.stage.load(self.table, (row, column)).value

    def _set(self, row: Integer, column: Integer, value: Value) -> None:
        self.stage.store(self.table, (row, column), Number(np.float64, (value,)))

    def _for(self, start: Integer, stop: Integer, body: Callable[[Integer], None]) -> None:
        self.stage.loop(start, stop, (), lambda counter, _: body(counter) or ())

    def _subtract(self, row: Integer, factor: Value, other: Integer, start: Integer) -> None:
        def step(column: Integer) -> None:
            part = self.stage.apply("arith.mulf", factor, self._get(other, column))
            self._set(row, column, self.stage.apply("arith.subf", self._get(row, column), part))

        self._for(start, self.width, step)

    def _pivot(self, k: Integer) -> Value:
        """Bring the greatest element of the column up to row `k`. Whether that swapped rows."""
        stage = self.stage
        below = narrowed(stage, narrowed(stage, self.table, 0, k, self.size - k), 1, k, 1)
        sizes = applied(stage, np.absolute, [rearranged(below, [0])])
        row = k + stage.integer(
            position_of_extreme(stage, np.greater, sizes, [0]).element(()).value
        )

        def swap(column: Integer) -> None:
            upper, lower = self._get(k, column), self._get(row, column)
            self._set(row, column, upper)
            self._set(k, column, lower)

        self._for(k, self.width, swap)
        return compared(stage, "ne", row, k)

    def eliminate(self) -> Value:
        """Make the matrix triangular, and give its determinant."""
        stage = self.stage
        sizes = applied(stage, np.absolute, [self.matrix])
        greatest = reduced(stage, np.maximum, sizes, (0, 1)).element(()).value
        least = stage.apply("arith.mulf", greatest, stage.constant(_LEAST_PIVOT, "f64"))

        def step(k: Integer, determinant: Values) -> Values:
            is_swapped, pivot = self._pivot(k), self._get(k, k)
            stage.check(stage.compare("ogt", stage.apply("math.absf", pivot), least), _SINGULAR)

            def clear(row: Integer) -> None:
                self._subtract(row, stage.apply("arith.divf", self._get(row, k), pivot), k, k + 1)

            self._for(k + 1, self.size, clear)
            signed = stage.select(is_swapped, stage.apply("arith.negf", pivot), pivot)
            return [stage.apply("arith.mulf", determinant[0], signed)]

        return stage.loop(0, self.size, [stage.constant(1, "f64")], step)[0]

    def solution(self) -> Array:
        stage = self.stage
        self.eliminate()

        def substitute(count: Integer) -> None:
            k = self.size - 1 - count
            pivot = self._get(k, k)

            def divide(column: Integer) -> None:
                self._set(k, column, stage.apply("arith.divf", self._get(k, column), pivot))

            self._for(self.size, self.width, divide)
            self._for(0, k, lambda row: self._subtract(row, self._get(row, k), k, self.size))

        self._for(0, self.size, substitute)
        return self.sides


def solve(stage: Stage, a: Staged, b: Staged) -> Expression:
    matrix, sides = _square(stage, a), _doubles(stage, b, (1, 2))
    require_equal(stage, sides.shape[0], matrix.shape[0], "a right side of another length")
    if len(sides.shape) == 2:
        return reading(stage, _System(stage, matrix, sides).solution())
    column = reading(stage, rearranged(computed(stage, sides), [0, None]))
    return reading(stage, rearranged(_System(stage, matrix, column).solution(), [0]))


def inv(stage: Stage, a: Staged) -> Expression:
    matrix = _square(stage, a)
    identity = eye(stage, int_number(stage, matrix.shape[0]))
    return reading(stage, _System(stage, matrix, identity).solution())


def det(stage: Stage, a: Staged) -> Number:
    determinant = _System(stage, _square(stage, a), None).eliminate()
    size = stage.apply("math.absf", determinant)
    # NumPy adds logarithms, and so gets past a product that overflows or underflows on the way.
    for predicate, bound in (("ogt", 1e-150), ("olt", 1e150)):
        is_moderate = stage.compare(predicate, size, stage.constant(bound, "f64"))
        stage.check(is_moderate, "a determinant that is tiny or huge")
    return Number(np.float64, (determinant,))
