"""`loop-skew`: sweeps several rows at once, where each element waits for the one before it.

A Gauss-Seidel sweep or a table of dynamic programming runs at the latency of its recurrence. If
each row lags a column or two behind the one above, the elements of a step are independent, and the
CPU overlaps them.

    row 0:  0 1 2 3 4 5        for band in range(start, stop, ROWS):
    row 1:  1 2 3 4 5 6            for step in ...:
    row 2:  2 3 4 5 6 7                for row in ...:  body(band + row, step - lag * row)
"""

from xdsl.dialects import builtin, func
from xdsl.ir import Operation, SSAValue

from ...dialects.loop.launches import SHORT
from ...dialects.loop.ops import CAREFUL, INDEPENDENT
from ...dialects.support.linear import Integer
from .carried import may_reorder_nest
from .dependences import Dependences, conflicts, on_later_trip
from .distribution import may_sink_loads
from .editing import Emitter, Mapping, copy_state, freeze, mark, replace
from .extremes import LARGE
from .passes import LoopPass
from .structure import (
    ALLOC,
    FOR,
    LOAD,
    LOOPS,
    STATE,
    STORE,
    body_of,
    counter_of,
    is_counted,
    is_plain,
    is_pure,
    ops_of,
    ops_within,
    parent_of,
    terminator_of,
)
from .work import cost_of

ROWS = 8
"""Of a band. They hide a division and a few additions, and their lines fit one set of the cache."""
MOST_OPS = 120
"""A longer trip keeps the CPU busy by itself."""
SHORTEST_CHAIN = 3
"""Two additions take no longer than the loads and stores of a skewed trip."""
MOST_LAG = 3
"""Enough for a stencil that reaches two columns ahead in the row above."""


def _chain(origin: SSAValue, end: SSAValue, loop: Operation) -> int:
    """The number of ops on the longest way from one value of a trip to another."""
    lengths = {origin: 0}
    for op in ops_within(loop):
        inputs = [x for x in op.operands if x in lengths]
        if inputs and op.name == "scf.yield" and (holder := parent_of(op)) is not loop and holder:
            lengths |= dict.fromkeys(holder.results, max(lengths[x] for x in inputs))
        elif inputs:
            lengths |= dict.fromkeys(op.results, max(lengths[x] for x in inputs) + cost_of(op))
    return lengths.get(end, 0)


def _waits(inner: Operation, analysis: Dependences) -> bool:
    """Whether each trip is sure to compute a float from the last one's. Integers are quick."""
    for source, sink, distance in analysis.carried_by(inner):
        if distance != 1 or source.op.name != STORE or sink.is_write:
            continue
        stored, pairs = source.op.operands[-1], analysis.equations(source, sink, inner)
        if isinstance(stored.type, builtin.IntegerType):
            continue
        is_sure = all(isinstance(one - other, int) for one, other in pairs)
        if is_sure and _chain(sink.op.results[0], stored, inner) >= SHORTEST_CHAIN:
            return True
    return False


def _lag(outer: Operation, inner: Operation, analysis: Dependences) -> int | None:
    """The least with which whatever a later row depends on is done in an earlier step."""
    row, column = (analysis.forms.variable(counter_of(loop)) for loop in (outer, inner))
    rows, columns = (on_later_trip(counter) - counter for counter in (row, column))
    accesses = analysis.accesses(inner)
    for lag in range(1, MOST_LAG + 1):
        too_soon = [-columns - rows * lag]
        pairs = conflicts(accesses, accesses)
        if not any(analysis.may_meet(*pair, [(outer, 1)], too_soon) for pair in pairs):
            return lag
    return None


def _skew(outer: Operation, inner: Operation, lag: int, analysis: Dependences) -> None:
    forms = analysis.forms
    freeze(outer)
    build = Emitter(outer, forms)
    start, stop, low, high = map(forms.exact, (*outer.operands[:2], *inner.operands[:2]))

    def extreme(name: str, first: Integer, second: Integer) -> Integer:
        return forms.variable(build.apply(f"arith.{name}si", *map(build.value_of, (first, second))))

    def lags_in(columns: Integer) -> Integer:
        """Of a count that is not negative."""
        quotient = build.apply("arith.divui", build.value_of(columns), build.value_of(lag))
        return columns if lag == 1 else forms.variable(quotient)

    def loop_over(
        first: Integer, last: Integer, initial: list[SSAValue]
    ) -> tuple[Operation, Integer]:
        nonlocal build
        loop = build.loop(build.value_of(first), build.value_of(last), initial)
        mark(loop, CAREFUL)
        build = Emitter(terminator_of(body_of(loop)), forms)
        return loop, forms.variable(counter_of(loop))

    bands, top = loop_over(start, stop, list(outer.operands[3:]))
    bands.operands[2] = Emitter(bands).value_of(ROWS)
    height = extreme("min", stop - top, ROWS)
    steps, step = loop_over(low, high + (height - 1) * lag, list(body_of(bands).args[1:]))
    first = lags_in(extreme("max", step - high + lag, 0))
    last = extreme("min", lags_in(step - low) + 1, height)
    rows, row = loop_over(first, last, list(body_of(steps).args[1:]))
    for name in (INDEPENDENT, SHORT):
        mark(rows, name)
    mapping: Mapping = dict(
        zip(body_of(outer).args, [build.value_of(top + row), *body_of(rows).args[1:]])
    )
    mapping[counter_of(inner)] = build.value_of(step - row * lag)
    mapping |= {x: mapping.get(y, y) for x, y in zip(body_of(inner).args[1:], inner.operands[3:])}
    before = ops_of(body_of(outer))
    for op in (*before[: before.index(inner)], *ops_of(body_of(inner))[:-1]):
        if op.name != STATE:
            build.copy(op, mapping)
    following: Mapping = dict(zip(inner.results, terminator_of(body_of(inner)).operands))
    build.before.operands = [mapping[following[x]] for x in terminator_of(body_of(outer)).operands]
    for loop, within in ((bands, steps), (steps, rows)):
        terminator_of(body_of(loop)).operands = within.results
    copy_state(outer, bands)
    replace(outer, bands.results)


def _try_skew(outer: Operation, analysis: Dependences) -> bool:
    forms, ops = analysis.forms, ops_of(body_of(outer))
    inner = ops[-2] if len(ops) > 1 else outer
    before = ops[:-2]
    if (
        inner is outer
        or not is_counted(inner)
        or not all(x.name == LOAD or is_pure(x) for x in before)
    ):
        return False
    body = ops_within(inner)
    if len(body) > MOST_OPS or not all(is_plain(x) and x.name not in (ALLOC, *LOOPS) for x in body):
        return False
    bounds = list(map(forms.exact, (*outer.operands[:2], *inner.operands[:2])))
    if not all(forms.is_invariant(x, outer) and forms.is_within(x, -LARGE, LARGE) for x in bounds):
        return False
    if forms.range(forms.trips(inner))[1] < 2 * ROWS or not _waits(inner, analysis):
        return False
    if not may_reorder_nest(outer, inner, forms) or analysis.is_independent(outer):
        return False
    if not may_sink_loads(outer, inner, before, analysis) or not (
        lag := _lag(outer, inner, analysis)
    ):
        return False
    _skew(outer, inner, lag, analysis)
    return True


def skew(function: func.FuncOp) -> bool:
    analysis, has_changed = Dependences(), False
    for op in ops_within(function):
        if op.name == FOR and op.parent is not None and is_counted(op) and _try_skew(op, analysis):
            analysis, has_changed = Dependences(), True
    return has_changed


class SkewPass(LoopPass):
    """Sweeps several rows at once, where each element waits for the one before it."""

    name = "loop-skew"

    def transform(self, function: func.FuncOp) -> bool:
        return skew(function)
