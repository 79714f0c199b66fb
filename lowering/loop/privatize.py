"""`loop-privatize`: gives each trip a scratch array of its own, where it has been sharing one.

    t = np.empty(n)                      for i:
    for i:                                   t = np.empty(n)
        for j: t[j] = ...                    for j: t[j] = ...
        for j: ... t[j]                      for j: ... t[j]

Each element that a trip reads, it must have written before, and nothing may read the array later.
"""

from itertools import product

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ...dialects.loop.ops import CAREFUL
from ...dialects.support.linear import Integer, substituted, terms_of
from .aliases import is_available
from .dependences import Access, Dependences, conflicts
from .editing import Emitter, Mapping, mark
from .forms import Forms
from .inequalities import project
from .passes import LoopPass
from .structure import (
    ALLOC,
    FOR,
    LOAD,
    LOOPS,
    STATE,
    STORE,
    VIEW,
    ancestors,
    counter_of,
    is_counted,
    is_inside,
    is_plain,
    maker_of,
    may_guess_before,
    ops_within,
    state_of,
)

MOST_CASES = 64
"""Of the ways in which a load might miss all stores, each of which has to be refuted."""

Box = list[tuple[Integer, Integer]]
"""The least and the greatest subscript along each dimension."""


def _written_before(
    store: Access, load: Access, order: dict[Operation, int], forms: Forms
) -> Box | None:
    """Elements that the store has written on this trip, whenever the load is reached."""
    around = list(ancestors(load.op))
    sweeps = [
        (x, forms.exact(x.operands[1]) - 1)
        for x in ancestors(store.op)
        if x not in around and is_counted(x)
    ]
    if len(sweeps) != sum(holder not in around for holder in ancestors(store.op)):
        return None
    if order[store.op] > order[load.op]:
        shared = next(holder for holder in ancestors(store.op) if holder in around)
        if not is_counted(shared):
            return None
        sweeps.append((shared, forms.variable(counter_of(shared)) - 1))
    inner = next(x for x in (store.op, *ancestors(store.op)) if x.parent_op() in around)
    if not any(x.parent is inner.parent for x in (load.op, *around)):
        return None  # They stand in the two arms of a branch.
    box: Box = [(form, form) for form in store.subscripts or ()]
    counters = {counter_of(sweep) for sweep, _ in sweeps}
    for sweep, last in sweeps:
        first, number = (
            forms.exact(sweep.operands[0]),
            terms_of(forms.variable(counter_of(sweep)))[0][0],
        )
        moving = [
            dim for dim, form in enumerate(store.subscripts or ()) if number in dict(terms_of(form))
        ]
        bounds = [forms.value(x) for form in (first, forms.trips(sweep)) for x, _ in terms_of(form)]
        if len(moving) != 1 or not counters.isdisjoint(bounds):
            return None
        low, high = box[moving[0]]
        if low != high or abs(step := forms.step(low, sweep) or 0) != 1:
            return None
        ends = substituted(low, number, first), substituted(low, number, last)
        box[moving[0]] = ends if step > 0 else (ends[1], ends[0])
    values = (forms.value(x) for ends in box for form in ends for x, _ in terms_of(form))
    return box if all(is_available(value, load.op) for value in values) else None


def _is_covered(load: Access, boxes: list[Box], forms: Forms) -> bool:
    subscripts = load.subscripts or ()
    misses = [
        [miss for x, (low, high) in zip(subscripts, box) for miss in (low - 1 - x, x - high - 1)]
        for box in boxes
    ]
    misses = [[miss for miss in ways if forms.range(miss)[1] >= 0] for ways in misses]
    cases = 1
    for ways in misses:
        cases *= len(ways)
    if not boxes or cases > MOST_CASES:
        return False
    facts = forms.related([miss for ways in misses for miss in ways], forms.conditions(load.op))
    return all(project([*case, *facts]) is None for case in product(*misses))


def _is_read_elsewhere(memory: SSAValue, loop: Operation, order: dict[Operation, int]) -> bool:
    """By anything but the loop's loads, once a trip of the loop has written it."""
    around = {
        holder
        for holder in ancestors(loop)
        if holder.name in LOOPS and not is_inside(memory, holder)
    }
    for user in (use.operation for use in memory.uses):
        if user.name not in (STATE, VIEW):
            return True
        for op in (use.operation for use in user.results[0].uses):
            holders = set(ancestors(op))
            is_earlier = order[op] < order[loop] and around.isdisjoint(holders)
            if not (op.name == STORE or is_earlier or (op.name == LOAD and loop in holders)):
                return True
    return False


def _is_scratch(
    accesses: list[Access], loop: Operation, order: dict[Operation, int], forms: Forms
) -> bool:
    view = accesses[0].view
    if any(x.view is not view for x in accesses) or is_inside(view.results[0], loop):
        return False
    if maker_of(view.operands[0], ALLOC) is None or _is_read_elsewhere(
        view.operands[0], loop, order
    ):
        return False
    if not all(
        forms.is_within(form, -(2**62), 2**62) for x in accesses for form in x.subscripts or ()
    ):
        return False
    for load in (access for access in accesses if not access.is_write):
        stores = [
            x
            for x in accesses
            if x.is_write and (order[x.op] < order[load.op] or _shared(x, load) is not loop)
        ]
        boxes = [_written_before(store, load, order, forms) for store in stores]
        if not _is_covered(load, [box for box in boxes if box is not None], forms):
            return False
    return True


def _shared(first: Access, second: Access) -> Operation:
    around = set(ancestors(second.op))
    return next(holder for holder in ancestors(first.op) if holder in around)


def _privatize(loop: Operation, order: dict[Operation, int], analysis: Dependences) -> bool:
    """Only if that makes the loop independent."""
    by_memory: dict[SSAValue, list[Access]] = {}
    for access in analysis.accesses(loop):
        by_memory.setdefault(access.memory, []).append(access)
    candidates = [
        x for x in by_memory.values() if maker_of(x[0].memory, ALLOC) and any(y.is_write for y in x)
    ]
    candidates = [x for x in candidates if all(analysis.stride(y, loop) == 0 for y in x)]
    if not candidates or not all(map(is_plain, ops_within(loop))):
        return False
    scratch = [x for x in candidates if _is_scratch(x, loop, order, analysis.forms)]
    others = [access for x in by_memory.values() if x not in scratch for access in x]
    if not scratch or any(
        analysis.may_meet(*pair, [(loop, 1)]) for pair in conflicts(others, others)
    ):
        return False
    state = state_of(loop)
    assert state is not None and state.next_op is not None
    build = Emitter(state.next_op)
    for accesses in scratch:
        allocation = maker_of(accesses[0].memory)
        assert allocation is not None
        mapping: Mapping = {allocation.operands[0]: state.results[0]}
        build.copy(allocation, mapping)
        view = build.copy(accesses[0].view, mapping)
        for access in accesses:
            access.op.operands[0] = view.results[0]
    for op in (loop, *ops_within(loop)):
        if op.name in LOOPS:
            mark(op, CAREFUL)  # Its state holds the old array.
    return True


def privatize(function: func.FuncOp) -> bool:
    ops, analysis, done = ops_within(function), Dependences(), set[Operation]()
    order = {op: position for position, op in enumerate(ops)}
    for op in ops:
        if (
            op.name == FOR
            and is_counted(op)
            and may_guess_before(op)
            and done.isdisjoint(ancestors(op))
        ):
            if _privatize(op, order, analysis):
                done.add(op)
                order = {op: position for position, op in enumerate(ops_within(function))}
    return bool(done)


class PrivatizePass(LoopPass):
    """Gives each trip a scratch array of its own, where the trips have shared one."""

    name = "loop-privatize"

    def transform(self, function: func.FuncOp) -> bool:
        return privatize(function)
