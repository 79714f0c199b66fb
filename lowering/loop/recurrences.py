"""`loop-solve-recurrences`: computes carried values from the counter, where that is possible.

The loop goes on carrying the old value for its state alone, so that the state before the loop can
still be read off. It goes with that state, once no check needs it.
"""

from xdsl.dialects import builtin, func
from xdsl.ir import Operation, SSAValue

from ...dialects.loop.ops import CAREFUL
from .carried import real_uses
from .editing import Emitter, erase, mark, place_before, replace, with_carried
from .forms import Forms
from .passes import LoopPass
from .structure import (
    ALLOC,
    FOR,
    LOOPS,
    Carried,
    ancestors,
    body_of,
    carried_of,
    counter_of,
    entry_state,
    is_counted,
    is_inside,
    is_plain,
    is_pure,
    maker_of,
    ops_within,
    state_of,
    terminator_of,
)


def start_of_trip(loop: Operation, forms: Forms | None = None) -> Emitter:
    state = state_of(loop)
    first = body_of(loop).first_op if state is None else state.next_op
    assert first is not None
    return Emitter(first, forms)


def _is_read(loop: Operation, carried: Carried) -> bool:
    state = state_of(loop)
    return any(use.operation is not state for use in real_uses(carried.argument))


def replace_argument(loop: Operation, carried: Carried, value: SSAValue) -> None:
    state = state_of(loop)
    carried.argument.replace_uses_with_if(value, lambda use: use.operation is not state)


def _replace_result(loop: Operation, carried: Carried, last: SSAValue, *more: SSAValue) -> None:
    """By a value from outside, if the loop has trips and the further conditions hold."""
    build = Emitter(loop)
    is_set = build.all_of([build.has_trips(loop), *more])
    carried.result.replace_all_uses_with(build.select(is_set, last, carried.initial))


def _solve_settled(loop: Operation, carried: Carried, forms: Forms) -> bool:
    """Each trip sets it to the same value, perhaps under a condition that is always the same."""
    value, conditions = carried.following, []
    select = maker_of(value, "arith.select")
    if select is not None and select.operands[2] is carried.argument:
        *conditions, value = select.operands[:2]
    if any(is_inside(x, loop) for x in (value, *conditions)):
        return False
    is_used, is_read = carried.result.first_use is not None, _is_read(loop, carried)
    if is_used:
        _replace_result(loop, carried, value, *conditions)
    if is_read:
        build = start_of_trip(loop, forms)
        is_later = build.compare("ne", counter_of(loop), loop.operands[0])
        is_set = build.all_of([is_later, *conditions])
        replace_argument(loop, carried, build.select(is_set, value, carried.initial))
    return is_used or is_read


def _solve_induction(loop: Operation, carried: Carried, forms: Forms) -> bool:
    """Each trip adds the same. That holds modulo 2**64, as the new ops do."""
    if carried.argument.type != builtin.i64:
        return False
    step = forms.of(carried.following) - forms.of(carried.argument)
    if not forms.is_invariant(step, loop):
        return False
    start, stop = loop.operands[:2]

    def after(build: Emitter, end: SSAValue) -> SSAValue:
        trips = forms.of(end) - forms.of(start)
        if isinstance(step, int):
            return build.value_of(forms.of(carried.initial) + trips * step)
        growth = build.apply("arith.muli", build.value_of(trips), build.value_of(step))
        return build.apply("arith.addi", carried.initial, growth)

    is_used, is_read = carried.result.first_use is not None, _is_read(loop, carried)
    if is_used:
        build = Emitter(loop, forms)
        carried.result.replace_all_uses_with(after(build, build.apply("arith.maxsi", start, stop)))
    if is_read:
        replace_argument(loop, carried, after(start_of_trip(loop, forms), counter_of(loop)))
    return is_used or is_read


def _narrow(loop: Operation, index: int) -> Operation:
    """`s = 0.0` and then `s += a[k]` in float32: the conversions are off the chain of additions."""
    carried, state = carried_of(loop)[index], state_of(loop)
    widening = maker_of(carried.following, "arith.extf")
    readers = [x.operation for x in carried.argument.uses if x.operation.name != "loop.state"]
    if widening is None or {op.name for op in readers} != {"arith.truncf"}:
        return loop
    narrow = widening.operands[0]
    if any(op.results[0].type != narrow.type or op is state for op in readers):
        return loop
    loop = with_carried(loop, [Emitter(loop).convert("fptrunc", carried.initial, narrow.type)])
    end = terminator_of(body_of(loop))
    for op in readers:
        op.results[0].replace_all_uses_with(body_of(loop).args[-1])
    end.operands[len(end.operands) - 1] = widening.operands[0]
    build = Emitter.after(loop)
    wide = build.convert("fpext", loop.results[-1], carried.initial.type)
    last = build.select(build.has_trips(loop), wide, carried.initial)
    loop.results[index].replace_all_uses_with(last)
    return loop


def _is_unread(loop: Operation, carried: Carried) -> bool:
    """Whether nothing but its own next value and the polls depend on it."""
    waiting, end = [carried.argument], body_of(loop).last_op
    for value in waiting:
        for use in real_uses(value):
            if use.operation is end and value is carried.following:
                continue
            if not is_pure(use.operation):
                return False
            waiting += [x for x in use.operation.results if x not in waiting]
    yielded = [x.following for x in carried_of(loop)]
    return carried.result.first_use is None and yielded.count(carried.following) == 1


def release_states(function: func.FuncOp) -> bool:
    """Drop the states that serve only the polls, where they keep a carried value alive.

    The polls get the state of the loop around, or else the one before the loop.
    """
    has_changed = False
    for loop in ops_within(function):
        if loop.name != FOR or not loop.results or (state := state_of(loop)) is None:
            continue
        unread = [x for x in carried_of(loop) if _is_unread(loop, x)]
        if not unread or not all(is_plain(op) and op.name != ALLOC for op in ops_within(loop)):
            continue
        if any(holder.name in LOOPS and state_of(holder) for holder in ancestors(loop)):
            erase(state)
        elif any(maker_of(x.following, "arith.select") for x in unread):
            replace(state, place_before(entry_state(loop), state).results)
        else:
            continue
        mark(loop, CAREFUL)
        has_changed = True
    return has_changed


def solve_recurrences(function: func.FuncOp) -> bool:
    has_changed = False
    for loop in reversed(ops_within(function)):
        if not loop.results or not is_counted(loop):
            continue
        for index in range(len(loop.results)):
            carried, forms = carried_of(loop)[index], Forms()
            if isinstance(carried.argument.type, builtin.MemRefType):
                continue
            if _solve_settled(loop, carried, forms) or _solve_induction(loop, carried, forms):
                has_changed = True
            elif (narrowed := _narrow(loop, index)) is not loop:
                loop, has_changed = narrowed, True
    return has_changed


class SolveRecurrencesPass(LoopPass):
    """Computes carried values from the counter, where that is possible."""

    name = "loop-solve-recurrences"

    def transform(self, function: func.FuncOp) -> bool:
        return any([solve_recurrences(function), release_states(function)])
