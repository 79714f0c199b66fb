"""`loop-parallelize`: runs the outermost independent loop of each nest on threads.

Checks that are left in the loop must still fail at their trip, with just the earlier writes done.
So such a loop is launched a strip of trips at a time, and logs its stores. If a check fails, the
strip is taken back, and Python goes on from its start.
"""

from xdsl.dialects import builtin, func
from xdsl.ir import Block, Operation, SSAValue

from ...dialects.loop.exits import ABANDONED, SPECULATED
from ...dialects.loop.launches import LEAST_SHARED_WORK, ParallelOp, YieldOp
from ...dialects.loop.ops import CAREFUL, INDEPENDENT, CheckOp, LeaveOp, is_scalar_type
from ...dialects.support.syntax import NumberAttr
from .carried import Kind, LastValue, Latch, Reduction, kinds_of
from .dependences import Dependences
from .editing import Emitter, constant_trips, erase, mark, place_before, place_first, rewind
from .extremes import LARGE, Extremes
from .passes import LoopPass
from .structure import (
    ALLOC,
    CHECK,
    EXACT,
    FOR,
    LOOPS,
    ancestors,
    blocks_of,
    body_of,
    counter_of,
    entry_state,
    is_counted,
    is_plain,
    is_poll,
    may_guess_before,
    ops_of,
    ops_within,
    state_of,
    terminator_of,
)
from .undo import Layout, Log, layouts_of
from .work import cost_of, work_of

FEWEST_TRIPS = 4
"""A loop that is known to have fewer leaves the threads to the loops within it."""
HEAVY_TRIP = 64
"""An innermost loop whose trips cost so much can be worth threads although it runs along a row."""
COPY_COST = 3
"""A load, a store and a subscript."""
STRIP_SLOTS, FEWEST_STRIP_TRIPS = 2**15, 64
"""A log of so many slots stays in the second cache, and so many trips keep the threads busy."""

_IDENTITIES = {"addf": -0.0, "mulf": 1, "muli": 1, "andi": -1, "minui": -1}
_EXTREMES = {"ogt": -1, "olt": 1, "maximumf": -1, "minimumf": 1, "maxsi": -1, "minsi": 1}


def _first_partial(build: Emitter, kind: Kind, initial: SSAValue) -> SSAValue:
    if not isinstance(kind, Reduction):
        return initial
    name = kind.kind.removeprefix("arith.")
    if name not in _EXTREMES:
        return build.constant(_IDENTITIES.get(name, 0), initial.type)
    return build.identity("max" if _EXTREMES[name] < 0 else "min", initial.type)


def _combined(build: Emitter, kind: Kind, total: SSAValue, partial: SSAValue) -> SSAValue:
    if isinstance(kind, Latch):
        return build.select(build.compare("eq", partial, kind.value), partial, total)
    if not isinstance(kind, Reduction):
        return partial
    if kind.kind.startswith("arith."):
        return build.apply(kind.kind, total, partial)
    return build.select(build.compare(kind.kind, partial, total), partial, total)


def _ended(block: Block, like: Operation) -> Emitter:
    block.add_op(end := YieldOp.create(operands=(), location=like.location))
    return Emitter(end)


def _launch(loop: Operation, kinds: list[Kind], work: SSAValue) -> ParallelOp:
    start, stop, step, *initial = loop.operands
    body, combiner = Block(arg_types=[builtin.i64] * 2), None
    if kinds:
        combiner = Block(arg_types=[*loop.result_types] * 2)
        inner = _ended(combiner, loop)
        pairs = zip(kinds, combiner.args, combiner.args[len(kinds) :])
        inner.before.operands = [_combined(inner, *pair) for pair in pairs]
    inner = _ended(body, loop)
    launch = Emitter(loop).insert(ParallelOp(start, stop, work, body, initial, combiner))
    for old, new in zip(loop.results, launch.totals):
        old.replace_all_uses_with(new)
    partials = [_first_partial(inner, *pair) for pair in zip(kinds, initial)]
    place_before(loop, inner.before).operands = [*body.args, step, *partials]
    inner.before.operands = loop.results
    for op in (loop, *ops_within(loop)):
        if op.name in LOOPS:
            mark(op, CAREFUL)
        elif is_poll(op):
            erase(op)
    return launch


def _in_strips(nest: Extremes, layouts: dict[SSAValue, Layout]) -> list[Log]:
    """Put the loop into one over its strips, which has its state and clears its logs."""
    loop, build = nest.loop, nest.build
    start, stop, _, *initial = loop.operands
    slots = build.value_of(sum((layout.size for layout in layouts.values()), 0))
    slots = build.apply("arith.maxsi", slots, build.value_of(1))
    length = build.apply("arith.divui", build.value_of(STRIP_SLOTS), slots)
    length = build.apply("arith.maxsi", length, build.value_of(FEWEST_STRIP_TRIPS))
    length = build.apply("arith.minsi", length, build.value_of(nest.forms.trips(loop)))
    length = build.apply("arith.maxsi", length, build.value_of(1))
    nest.check([])
    logs = [Log(nest, memory, layout, length) for memory, layout in layouts.items()]
    strips = build.loop(start, stop, initial)
    strips.operands[2] = length
    mark(strips, CAREFUL)
    first, *carried = body_of(strips).args
    end = terminator_of(body_of(strips))
    for old, new in zip(place_before(loop, end).results, strips.results):
        old.replace_all_uses_with(new)
    end.operands, build = loop.results, Emitter(loop, nest.forms)
    last = build.apply("arith.minsi", build.apply("arith.addi", first, length), stop)
    loop.operands = [first, last, loop.operands[2], *carried]
    place_first(entry_state(loop), body_of(strips))
    for log in logs:
        log.clear(build)
        log.record(counter_of(loop), first)
    return logs


def _is_shareable(kind: Kind) -> bool:
    return kind.may_reorder if isinstance(kind, Reduction) else isinstance(kind, LastValue | Latch)


def _may_be_long(loop: Operation, inner: list[Operation], analysis: Dependences) -> bool:
    """A launch costs a call at least, which a short loop within others cannot spare."""
    if (trips := constant_trips(loop)) is not None and trips < FEWEST_TRIPS:
        return False
    around = [holder for holder in ancestors(loop) if holder.name in LOOPS]
    if not around or any(op.name in LOOPS for op in inner):
        return True
    if sum(map(cost_of, inner)) >= HEAVY_TRIP:
        return len(around) <= 2
    is_flat = all(len(access.view.operands) <= 3 for access in analysis.accesses(loop))
    is_rectangular = analysis.forms.is_invariant(analysis.forms.trips(loop), around[-1])
    return len(around) == 1 and is_flat and is_rectangular


def _parallelize(loop: Operation, analysis: Dependences) -> bool:
    inner, forms = ops_within(loop), analysis.forms
    has_checks = any(op.name in (CHECK, EXACT) for op in inner)
    if not all(is_plain(op) or op.name in (CHECK, EXACT) for op in inner):
        return False
    if not _may_be_long(loop, inner, analysis):
        return False
    allocates = any(op.name == ALLOC for op in inner)
    if (has_checks and not may_guess_before(loop)) or (allocates and state_of(loop) is None):
        return False
    kinds = kinds_of(loop, forms, ignores_states=True)
    if not all(map(_is_shareable, kinds)) or not all(map(is_scalar_type, loop.result_types)):
        return False
    nest = Extremes(loop, forms)
    layouts = layouts_of(nest) if has_checks else {}
    is_bounded = all(forms.is_within(forms.exact(x), -LARGE, LARGE) for x in loop.operands[:2])
    work = 0 if layouts is None or (layouts and not is_bounded) else work_of(loop, nest)
    if isinstance(work, int) and work < LEAST_SHARED_WORK:
        nest.abandon()
        return False
    work = nest.build.value_of(work) if isinstance(work, int) else work
    logs: list[Log] = []
    if layouts:
        whole = nest.build.value_of(forms.trips(loop))
        logs = _in_strips(nest, layouts)
        build = Emitter(loop)
        trips = build.apply("arith.subi", loop.operands[1], loop.operands[0])
        work = build.apply("arith.muli", build.apply("arith.divui", work, whole), trips)
    else:
        nest.abandon()
    state = rewind(loop, SPECULATED) if state_of(loop) is not None else None
    launch = _launch(loop, kinds, work)
    if state is not None:
        build = Emitter.after(launch)
        reason = NumberAttr(SPECULATED if has_checks else ABANDONED)
        if not logs:
            build.create(CheckOp, (state, launch.has_finished), reason=reason)
            return True
        build = Emitter(terminator_of(blocks_of(build.branch(launch.has_finished))[1]), forms)
        for log in logs:
            log.restore(build)
        build.create(LeaveOp, (state,), reason=reason)
    return True


def _depth(op: Operation) -> int:
    return sum(holder.name in LOOPS for holder in ancestors(op))


def _is_preparation(loop: Operation, deepest: int) -> bool:
    """A fill or a copy beside a deeper nest, where a launch would add only to the compile time."""
    inner = ops_within(loop)
    return sum(map(cost_of, inner)) <= COPY_COST and max(map(_depth, inner)) < deepest


def parallelize(function: func.FuncOp) -> bool:
    analysis, has_changed = Dependences(), False
    deepest = max((_depth(op) + 1 for op in ops_within(function) if op.name in LOOPS), default=0)
    waiting: list[Operation] = [function]
    for holder in waiting:
        for op in [op for block in blocks_of(holder) for op in ops_of(block) if op.regions]:
            is_candidate = INDEPENDENT in op.attributes and op.name == FOR and is_counted(op)
            if is_candidate and not _is_preparation(op, deepest) and _parallelize(op, analysis):
                has_changed = True
            elif not isinstance(op, ParallelOp):
                waiting.append(op)
    return has_changed


class ParallelizePass(LoopPass):
    """Runs the outermost independent loop of each nest on threads."""

    name = "loop-parallelize"

    def transform(self, function: func.FuncOp) -> bool:
        return parallelize(function)
