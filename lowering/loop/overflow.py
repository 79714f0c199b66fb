"""Shows that a count or a sum of small integers cannot overflow within a nest.

It grows by at most its greatest addend each time, and the loops' bounds tell how often that is.
"""

from functools import reduce

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from ...dialects.support.linear import Integer, terms_of
from .extremes import LARGE, Extremes
from .forms import GREATEST_COUNT_STEP, operation_of
from .structure import EXACT, FOR, IF, WHILE, ancestors, is_counted, is_inside, maker_of, sources_of

GREATEST_DATUM = 2**32
"""An addend whose range is greater than this is too likely to be bounded for nothing."""

Factors = list[list[Integer]]
"""The product of the greatest magnitude in each list."""


def _magnitudes(value: SSAValue, at: Operation, nest: Extremes) -> list[Integer] | None:
    """Forms from before the nest, of which one is at least as far from 0."""
    form = nest.forms.exact(value)
    ends = [nest.least(form, at), nest.greatest(form, at)]
    if (bounds := [end for end in ends if end is not None]) == ends and nest.limit(bounds):
        return list(dict.fromkeys(bounds))
    low, high = nest.forms.range_of(value)
    return [max(-low, high)] if max(-low, high) <= GREATEST_DATUM else None


def _executions(op: Operation, nest: Extremes) -> Factors | None:
    factors: Factors = []
    for holder in ancestors(op):
        if holder.name != IF:
            if not is_counted(holder):
                return None
            trips = nest.forms.trips(holder)
            most = trips if holder is nest.loop else nest.greatest(trips, holder)
            if most is None or not nest.limit([most]):
                return None
            factors.append([most])
        if holder is nest.loop:
            break
    return factors


def _growth(op: Operation, addend: SSAValue, nest: Extremes) -> Factors | None:
    """What all executions of an addition can add together."""
    if (sizes := _magnitudes(addend, op, nest)) is None:
        return None
    nearest = next(holder for holder in ancestors(op) if holder.name in (FOR, WHILE))
    if nearest.name == WHILE:
        is_count = all(isinstance(x, int) and abs(x) <= GREATEST_COUNT_STEP for x in sizes)
        return [] if is_count else None
    executions = _executions(op, nest)
    return None if executions is None else [sizes, *executions]


def bound_accumulation(
    op: Operation, nest: Extremes, conditions: list[SSAValue]
) -> list[Operation]:
    """The additions that the op shares an accumulator with, if a new condition covers them all."""
    terms: list[Factors] = []
    steps: list[Operation] = []
    members: list[SSAValue] = [op.results[0]]
    for value in members:
        maker, inputs = maker_of(value), []
        if not is_inside(value, nest.loop):
            terms.append([[nest.forms.exact(value)]])
        elif sources := sources_of(value):
            inputs = sources
        elif maker is not None and operation_of(maker) in ("add", "sub"):
            left, right = maker.operands[-2:]
            if (growth := _growth(maker, right, nest)) is None:
                growth, left = _growth(maker, left, nest), right
            if growth is None:
                return []
            terms += [growth] if growth else []
            steps += [maker] if maker.name == EXACT else []
            inputs = [left]
        elif maker is not None and (sizes := _magnitudes(value, maker, nest)) is not None:
            terms.append([sizes])
        else:
            return []
        members += [x for x in inputs if x not in members]
    if not steps:
        return []
    unproved = [term for term in terms if _static_bound(term, nest) > LARGE // len(terms)]
    for term in unproved:
        bound = nest.build.constant(LARGE // len(terms), builtin.f64)
        conditions.append(nest.build.compare("ole", _product(term, nest), bound))
    return steps


def _static_bound(factors: Factors, nest: Extremes) -> int:
    sizes = (max(abs(end) for form in forms for end in nest.forms.range(form)) for forms in factors)
    return reduce(int.__mul__, sizes, 1)


def _product(factors: Factors, nest: Extremes) -> SSAValue:
    """In floats, which do not wrap around. A sum of magnitudes stands for their greatest."""
    build = nest.build

    def magnitude(form: Integer) -> SSAValue:
        if not terms_of(form):
            return build.constant(abs(nest.forms.range(form)[0]), builtin.f64)
        return build.apply("math.absf", build.convert("sitofp", build.value_of(form), builtin.f64))

    sums = [
        reduce(lambda a, b: build.apply("arith.addf", a, b), map(magnitude, x)) for x in factors
    ]
    return reduce(lambda a, b: build.apply("arith.mulf", a, b), sums)
