"""`loop-interchange`: moves the loop that runs along memory to the inside of its nest.

What stands before and after the inner loop gets loops of its own first: see `distribution`.
"""

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects.loop.ops import CAREFUL, INDEPENDENT
from ...dialects.support.linear import Integer
from .dependences import Access, Dependences, conflicts
from .distribution import Parts, carries_nothing, is_distributable, may_sink_loads
from .editing import Emitter, Mapping, copy_state, erase, mark
from .extremes import LARGE
from .forms import Forms
from .passes import LoopPass
from .structure import (
    FOR,
    LOAD,
    LOOPS,
    STATE,
    STORE,
    ancestors,
    body_of,
    counter_of,
    is_counted,
    ops_of,
    ops_within,
    terminator_of,
)

ACROSS_ROWS = 6
"""What an access costs that takes one element of each line, where one along memory costs 1."""
MOST_ROUNDS = 3
"""Enough to turn a nest of four loops inside out."""

Bounds = list[tuple[Integer, int]]

_ARITHMETIC = ("arith.", LOAD, STORE, STATE, "scf.yield")


def _cost(accesses: list[Access], loop: Operation, analysis: Dependences) -> int:
    """Of one trip, if this loop is the innermost."""
    strides = [analysis.stride(access, loop) for access in accesses]
    return sum(min(abs(x), ACROSS_ROWS) if isinstance(x, int) else ACROSS_ROWS for x in strides)


def _accumulates(outer: Operation, inner: Operation, analysis: Dependences) -> bool:
    """Whether it is a matrix product that adds a row at a time: `c[i, :] += a[i, k] * b[k, :]`.

    With the sum innermost, the vectoriser keeps a tile of `c` in registers. It walks down `b` then,
    which pays only if a loop around reads `b` again, so that it is in the cache.
    """
    if not all(op.name.startswith(_ARITHMETIC) for op in ops_of(body_of(inner))):
        return False
    accesses, around = analysis.accesses(inner), [x for x in ancestors(outer) if x.name == FOR]
    stores = [access for access in accesses if access.is_write]
    if not stores or not around or any(analysis.stride(x, outer) != 0 for x in stores):
        return False
    others = [x for x in accesses if not any(map(x.is_same_element, stores))]
    panels = [x for x in others if 0 not in (analysis.stride(x, outer), analysis.stride(x, inner))]
    if not panels or any(analysis.stride(x, inner) != 1 for x in (*stores, *panels)):
        return False
    if any(analysis.stride(x, around[0]) != 0 for x in panels):
        return False
    return not any(analysis.may_meet(*pair, [(outer, 1)]) for pair in conflicts(stores, others))


def _gains(outer: Operation, inner: Operation, analysis: Dependences) -> bool:
    innermost = [op for op in (inner, *ops_within(inner)) if op.name in LOOPS][-1]
    if not is_counted(innermost):
        return False
    if inner is innermost and _accumulates(outer, inner, analysis):
        return analysis.is_independent(inner)
    accesses = analysis.accesses(innermost)
    if 2 * _cost(accesses, outer, analysis) > _cost(accesses, innermost, analysis) - 1:
        return False
    # The vectoriser and the threads can take an independent loop where it stands.
    return analysis.is_independent(inner) or not analysis.is_independent(outer)


def _may_swap(outer: Operation, inner: Operation, analysis: Dependences) -> bool:
    accesses, order = analysis.accesses(inner), [(outer, 1), (inner, -1)]
    pairs = () if INDEPENDENT in outer.attributes else conflicts(accesses, accesses)
    return not any(analysis.may_meet(*pair, order) for pair in pairs)


def _bounds(outer: Operation, inner: Operation, analysis: Dependences) -> Bounds | None:
    """Each bound of both loops, as an invariant and the multiple of the outer counter in it."""
    forms, counter = analysis.forms, analysis.forms.variable(counter_of(outer))
    bounds: Bounds = []
    for form in map(forms.exact, (*outer.operands[:2], *inner.operands[:2])):
        slope = forms.step(form, outer)
        if slope is None or abs(slope) > 1:
            return None
        bounds.append((form - counter * slope, slope))
    is_small = all(forms.is_within(form, -LARGE, LARGE) for form, _ in bounds)
    return bounds if is_small or not any(slope for _, slope in bounds) else None


def _swap(outer: Operation, inner: Operation, bounds: Bounds, forms: Forms) -> None:
    """Of a perfect nest. If the inner loop ran while `j > i`, the new one runs while `i < j`."""
    build = Emitter(outer, forms)
    (start, _), (stop, _), (low, low_slope), (high, high_slope) = bounds
    least = low + (start if low_slope > 0 else stop - 1) * low_slope
    most = high + (stop - 1 if high_slope > 0 else start) * high_slope
    new_outer = build.loop(build.value_of(least), build.value_of(most))
    build = Emitter(terminator_of(body_of(new_outer)), build.forms)
    counter = build.forms.variable(counter_of(new_outer))
    ends = [build.value_of(start), build.value_of(stop)]
    # Each is `slope * i <= limit`.
    for slope, limit in ((low_slope, counter - low), (-high_slope, high - 1 - counter)):
        if slope > 0:
            ends[1] = build.apply("arith.minsi", ends[1], build.value_of(limit + 1))
        elif slope < 0:
            ends[0] = build.apply("arith.maxsi", ends[0], build.value_of(-limit))
    new_inner = build.loop(ends[0], ends[1])
    before = [op for op in ops_of(body_of(outer))[:-2] if op.name != STATE]
    mapping: Mapping = {
        counter_of(outer): counter_of(new_inner),
        counter_of(inner): counter_of(new_outer),
    }
    build = Emitter(terminator_of(body_of(new_inner)))
    for op in (*before, *ops_of(body_of(inner))[:-1]):
        build.copy(op, mapping)
    new_outer.location, new_inner.location = inner.location, outer.location
    new_inner.attributes.update(outer.attributes)
    mark(new_outer, CAREFUL)
    copy_state(outer, new_outer)
    erase(outer)


def _interchange(outer: Operation, inner: Operation, analysis: Dependences) -> bool:
    if not carries_nothing(inner) or not _gains(outer, inner, analysis):
        return False
    parts, bounds = Parts(outer, inner), _bounds(outer, inner, analysis)
    if bounds is None or not parts.may_separate(analysis):
        return False
    if not may_sink_loads(outer, inner, parts.prelude, analysis):
        return False
    if not _may_swap(outer, inner, analysis):
        return False
    _swap(*parts.separate(), bounds, analysis.forms)
    return True


def _sink(outer: Operation, analysis: Dependences) -> bool:
    inner = [op for op in ops_of(body_of(outer)) if op.name == FOR and is_counted(op)]
    if not inner or not is_distributable(outer):
        return False
    return any(_interchange(outer, loop, analysis) for loop in inner)


def interchange(function: func.FuncOp) -> bool:
    """Each round sinks loops by one level."""
    analysis, has_changed = Dependences(), False
    for _ in range(MOST_ROUNDS):
        has_sunk = False
        for op in reversed(ops_within(function)):
            if op.name == FOR and op.parent is not None and _sink(op, analysis):
                analysis, has_sunk = Dependences(), True
        if not has_sunk:
            break
        has_changed = True
    return has_changed


class InterchangePass(LoopPass):
    """Moves the loop that runs along memory to the inside of its nest."""

    name = "loop-interchange"

    def transform(self, function: func.FuncOp) -> bool:
        return interchange(function)
