"""`loop-interchange`: moves the loop that runs along memory to the inside of its nest.

What stands before and after the inner loop gets loops of its own first ("distribution"). The nest
must have no checks left, as Python passes through none of its states afterwards.
"""

from xdsl.dialects import func
from xdsl.ir import Operation

from ...dialects.loop.ops import CAREFUL, INDEPENDENT
from ...dialects.support.linear import Integer
from .carried import real_uses
from .dependences import Access, Dependences, conflicts
from .editing import Emitter, Mapping, erase, freeze, mark, place_first
from .extremes import LARGE
from .passes import LoopPass
from .structure import (
    ALLOC,
    FOR,
    LOAD,
    LOOPS,
    body_of,
    carried_of,
    counter_of,
    is_counted,
    is_plain,
    is_pure,
    maker_of,
    ops_of,
    ops_within,
    state_of,
    terminator_of,
)

ACROSS_ROWS = 6
"""What an access costs that takes one element of each line, where one along memory costs 1."""
MOST_ROUNDS = 16
"""Of one function, each of which analyses it anew."""


def _carries_nothing(loop: Operation) -> bool:
    return not any(x.result.first_use or real_uses(x.argument) for x in carried_of(loop))


def _cost(accesses: list[Access], loop: Operation, analysis: Dependences) -> int:
    """Of one trip, if this loop is the innermost."""
    strides = [analysis.stride(access, loop) for access in accesses]
    return sum(min(abs(x), ACROSS_ROWS) if isinstance(x, int) else ACROSS_ROWS for x in strides)


def _gains(outer: Operation, inner: Operation, analysis: Dependences) -> bool:
    innermost = [op for op in (inner, *ops_within(inner)) if op.name in LOOPS][-1]
    if not is_counted(innermost):
        return False
    accesses = analysis.accesses(innermost)
    if 2 * _cost(accesses, outer, analysis) > _cost(accesses, innermost, analysis) - 1:
        return False
    # The vectoriser and the threads can take an independent loop where it stands.
    return analysis.is_independent(inner) or not analysis.is_independent(outer)


class _Parts:
    """The outer loop's body: what has effects before the inner loop, that loop, and the rest."""

    def __init__(self, outer: Operation, inner: Operation) -> None:
        self.ops = ops_of(body_of(outer))[:-1]
        effects = [op for op in self.ops if op.name != LOAD and not is_pure(op)]
        index = effects.index(inner)
        self.effects = [effects[:index], [inner], effects[index + 1 :]]
        self.needed = [self._needed(ops) for ops in self.effects]

    def _needed(self, effects: list[Operation]) -> list[Operation]:
        """They and all that they use, in the body's order."""
        found, body = list(effects), set(self.ops)
        for op in found:
            for value in (x for user in (op, *ops_within(op)) for x in user.operands):
                if (maker := maker_of(value)) in body and maker not in found and maker:
                    found.append(maker)
        return [op for op in self.ops if op in found]

    def may_separate(self, outer: Operation, analysis: Dependences) -> bool:
        """Each part repeats the loads that it needs, so no other part may have changed them."""
        accesses = [[x for op in ops for x in analysis.accesses(op)] for ops in self.needed]
        position = {x: n for n, op in enumerate(self.ops) for x in (op, *ops_within(op))}
        for index, (effects, needed) in enumerate(zip(self.effects, self.needed)):
            if any(op.regions and op not in effects for op in needed):
                return False
            for later in accesses[index + 1 :]:
                for source, sink in conflicts(later, accesses[index]):
                    if analysis.may_meet(source, sink, [(outer, 1)]):
                        return False
                    if position[source.op] < position[sink.op] and analysis.may_meet(source, sink):
                        return False
        return True


def _may_swap(
    outer: Operation, inner: Operation, before: list[Operation], analysis: Dependences
) -> bool:
    """The ops before the inner loop move into it."""
    accesses = analysis.accesses(inner)
    loads = [access for op in before for access in analysis.accesses(op)]
    for load, store in conflicts(loads, accesses):
        orders = [(load, store, ()), (load, store, [(outer, 1)]), (store, load, [(outer, 1)])]
        if any(analysis.may_meet(*order) for order in orders):
            return False
    if INDEPENDENT in outer.attributes:
        return True
    order = [(outer, 1), (inner, -1)]
    return not any(analysis.may_meet(*pair, order) for pair in conflicts(accesses, accesses))


def _bounds(
    outer: Operation, inner: Operation, analysis: Dependences
) -> list[tuple[Integer, int]] | None:
    """Each bound of both loops, as an invariant and the multiple of the outer counter in it."""
    forms, counter = analysis.forms, analysis.forms.variable(counter_of(outer))
    bounds: list[tuple[Integer, int]] = []
    for form in map(forms.exact, (*outer.operands[:2], *inner.operands[:2])):
        slope = forms.step(form, outer)
        if slope is None or abs(slope) > 1:
            return None
        bounds.append((form - counter * slope, slope))
    is_small = all(forms.is_within(form, -LARGE, LARGE) for form, _ in bounds)
    return bounds if is_small or not any(slope for _, slope in bounds) else None


def _swapped(
    outer: Operation, needed: list[Operation], bounds: list[tuple[Integer, int]], build: Emitter
) -> Operation:
    """A new nest, of which it gives the inner loop. For `i < j`, that runs while `i < j` still."""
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
    *before, inner = needed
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
    _give_state(new_outer, outer)
    return new_inner


def _give_state(new: Operation, old: Operation) -> None:
    if (state := state_of(old)) is not None:
        place_first(state.clone(), body_of(new))


def _interchange(outer: Operation, inner: Operation, analysis: Dependences) -> Operation | None:
    """Gives the outer loop in its new place."""
    if not _carries_nothing(inner) or not _gains(outer, inner, analysis):
        return None
    parts, bounds = _Parts(outer, inner), _bounds(outer, inner, analysis)
    if bounds is None or not parts.may_separate(outer, analysis):
        return None
    if not _may_swap(outer, inner, parts.needed[1][:-1], analysis):
        return None
    freeze(outer)
    parts, build, moved = _Parts(outer, inner), Emitter(outer, analysis.forms), None
    for effects, needed in zip(parts.effects, parts.needed):
        if effects == [inner]:
            moved = _swapped(outer, needed, bounds, build)
        elif effects:
            copy = build.loop(outer.operands[0], outer.operands[1])
            copy.attributes.update(outer.attributes)
            mapping: Mapping = {counter_of(outer): counter_of(copy)}
            for op in needed:
                Emitter(terminator_of(body_of(copy))).copy(op, mapping)
            _give_state(copy, outer)
    erase(outer)
    return moved


def _sink(outer: Operation, analysis: Dependences) -> bool:
    inner = [op for op in ops_of(body_of(outer)) if op.name == FOR and is_counted(op)]
    if not inner or not _carries_nothing(outer):
        return False
    if not all(is_plain(op) and op.name != ALLOC for op in ops_within(outer)):
        return False
    return any(_interchange(outer, loop, analysis) for loop in inner)


def interchange(function: func.FuncOp) -> bool:
    """Each round sinks one loop by one level."""
    for count in range(MOST_ROUNDS):
        analysis = Dependences()
        loops = [op for op in ops_within(function) if op.name == FOR and is_counted(op)]
        if not any(_sink(loop, analysis) for loop in reversed(loops)):
            return count > 0
    return True


class InterchangePass(LoopPass):
    name = "loop-interchange"

    def transform(self, function: func.FuncOp) -> bool:
        return interchange(function)
