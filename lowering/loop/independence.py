"""`loop-mark-independent`: marks the loops of which no trip writes what another touches.

Two more kinds of loop are made so. In `u[new, i] = u[old, i - 1]` the trips meet only if two
invariants are equal, which is checked before the loop. In `d[i, j] += d[k, j]` they meet only if
one of them is the trip `i == k`, so the trips before it, that trip and those after it run in turn.
"""

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ...dialects.loop.ops import CAREFUL, INDEPENDENT
from ...dialects.support.linear import Integer, Linear
from .dependences import Dependence, Dependences
from .editing import Emitter, mark, place_before
from .extremes import LARGE, Extremes
from .passes import LoopPass
from .structure import (
    EXITS,
    FOR,
    LOOPS,
    ancestors,
    body_of,
    counter_of,
    is_counted,
    is_known,
    may_guess_before,
    ops_within,
    terminator_of,
)

MOST_DEPENDENCES = 8
"""A loop with more is unlikely to be freed of them all."""


def _invariant_gap(dependence: Dependence, loop: Operation, analysis: Dependences) -> Linear | None:
    """The difference of two subscripts that do not change within the loop."""
    for one, other in analysis.equations(dependence.source, dependence.sink, loop):
        is_invariant = all(analysis.forms.is_invariant(form, loop) for form in (one, other))
        if is_invariant and isinstance(gap := one - other, Linear):
            return gap
    return None


def _guess(loop: Operation, dependences: list[Dependence], analysis: Dependences) -> bool:
    """Not about the counters of outer loops, which sooner or later take every value."""
    forms = analysis.forms
    counters = {counter_of(holder) for holder in ancestors(loop) if holder.name == FOR}
    gaps: list[Integer] = []
    for dependence in dependences:
        gap = _invariant_gap(dependence, loop, analysis)
        if gap is None or any(forms.value(number) in counters for number, _ in gap.terms):
            return False
        gaps += [] if gap in gaps or -gap in gaps else [gap]
    nest = Extremes(loop, forms)
    build = nest.build
    nest.check([build.compare("ne", build.value_of(x), build.value_of(0)) for x in gaps])
    return True


def _pivot(dependence: Dependence, loop: Operation, analysis: Dependences) -> Integer | None:
    """The trip on which a subscript that moves passes one that does not."""
    forms, counter = analysis.forms, analysis.forms.variable(counter_of(loop))
    for pair in analysis.equations(dependence.source, dependence.sink, loop):
        for moving, fixed in (pair, pair[::-1]):
            if (step := forms.step(moving, loop)) in (1, -1) and forms.step(fixed, loop) == 0:
                assert step is not None
                return counter - (moving - fixed) * step
    return None


def _split(loop: Operation, dependences: list[Dependence], analysis: Dependences) -> bool:
    """One copy of the loop serves for the three pieces, as the body of a loop over them."""
    forms = analysis.forms
    pivot, *others = {_pivot(dependence, loop, analysis) for dependence in dependences}
    if pivot is None or others or not forms.is_within(pivot, -LARGE, LARGE):
        return False
    build, (start, stop) = Emitter(loop, forms), loop.operands[:2]

    def clamped(form: Integer) -> SSAValue:
        return build.apply(
            "arith.minsi", build.apply("arith.maxsi", build.value_of(form), start), stop
        )

    ends = [start, clamped(pivot), clamped(pivot + 1), stop]
    pieces = build.loop(build.value_of(0), build.value_of(3), loop.operands[3:])
    piece, *carried = body_of(pieces).args
    end = terminator_of(body_of(pieces))
    for old, new in zip(place_before(loop, end).results, pieces.results):
        old.replace_all_uses_with(new)
    end.operands, build = loop.results, Emitter(loop)
    is_first, is_last = (build.compare("eq", piece, build.value_of(x)) for x in (0, 2))
    bounds = [
        build.select(is_first, first, build.select(is_last, last, middle))
        for first, middle, last in (ends[:3], ends[1:])
    ]
    loop.operands = [*bounds, loop.operands[2], *carried]
    mark(pieces, CAREFUL)
    return True


def _is_worth_splitting(loop: Operation, inner: list[Operation]) -> bool:
    """For threads. In an innermost loop, the vectoriser tests each group of trips instead."""
    names = {op.name for op in inner}
    is_outermost = not any(INDEPENDENT in holder.attributes for holder in ancestors(loop))
    return is_outermost and not names.isdisjoint(LOOPS) and names.isdisjoint(EXITS)


def mark_independent(function: func.FuncOp) -> bool:
    analysis, has_changed = Dependences(), False
    for loop in ops_within(function):
        if loop.name != FOR or INDEPENDENT in loop.attributes or not is_counted(loop):
            continue
        if not all(map(is_known, inner := ops_within(loop))):
            continue
        dependences: list[Dependence] = []
        for dependence in analysis.carried_by(loop):
            dependences.append(dependence)
            is_hopeless = (
                _invariant_gap(dependence, loop, analysis) is None
                and _pivot(dependence, loop, analysis) is None
            )
            if is_hopeless or len(dependences) > MOST_DEPENDENCES:
                break
        else:
            if not dependences:
                mark(loop, INDEPENDENT)
            elif may_guess_before(loop) and _guess(loop, dependences, analysis):
                mark(loop, INDEPENDENT)
                has_changed = True
            elif _is_worth_splitting(loop, inner) and _split(loop, dependences, analysis):
                mark(loop, INDEPENDENT)
                analysis, has_changed = Dependences(), True
    return has_changed


class MarkIndependentPass(LoopPass):
    """Marks the loops of which no trip writes what another touches."""

    name = "loop-mark-independent"

    def transform(self, function: func.FuncOp) -> bool:
        return mark_independent(function)
