"""Decides whether a loop is rolled, and has that done."""

from __future__ import annotations

from ...dialects.trace.functions import FUNCTIONS
from ..capture.watcher import Watcher
from ..execution import switches
from ..execution.steps import VIEW_OPS
from ..flow.fragments import Departure, LoopVisit
from ..locations import locate
from ..numpy.creation import MOST_PLAIN
from ..recording.errstate import reports_errors
from ..recording.loops import LOOP_LENGTH
from ..recording.recorder import A_TRANSFORM, PER_SHARD, Recorder
from ..recording.traced import is_traced
from .body import Body, has_rows_only
from .joining import Joined
from .knowledge import Abandoned, Knowledge
from .paths import TOO_MANY_WAYS, Paths
from .plan import Plan
from .results import Results, can_run
from .trip import MOST_STEPS
from .watcher import TripWatcher

FEW_TRIPS = 8
"""So many are unrolled. That lets ops fuse across trips, and compiles about as quickly."""
MOST_LOOKS = 4
"""At the loops that are unrolled within a trip. Each look comes after dozens of their trips."""
FAILURES_A_CALL = 2
"""After so many attempts at one loop have failed, the rest of the call leaves it alone."""
MOST_COPIES = 3
"""Of one loop, in a call. Each further one starts a trace, so that they all share its code."""
OPERATIONS_A_LOOP, OPERATIONS_A_STEP = 600, 12
"""Rolling takes as long as recording so many. A call that is not replayed pays that each time."""
LEAST_ROW_ELEMENTS, WORK_A_ROW_ELEMENT, MOST_UNROLLED_STEPS = 2**14, 8, 2**14
"""A rolled loop copies the rows that it looks up, and an unrolled one reads them where they lie.
That counts if a trip copies so many elements, and does no more than so much work for each. The
steps take some tens of milliseconds to record."""

_ELEMENTWISE = frozenset(
    {*FUNCTIONS, *"parameter constant cast where loop counter carried trips for result".split()}
)
_DO_NO_WORK = ("parameter", "carried", "result", "take", "scatter", "update", *VIEW_OPS)


class _Unrolled(BaseException):
    """The loop does at least as well as it is, so there is nothing to report."""


def roll(watcher: Watcher, visit: LoopVisit) -> Departure | None:
    """Record the whole loop, and say where its frame goes on. With None nothing has been done."""
    if not visit.is_entry or watcher.unrolled[visit.loop] >= FAILURES_A_CALL:
        return None
    recorder, body = watcher.recorder, Body(visit)
    try:
        _check_may_roll(recorder, body)
        return _attempt(watcher, body, visit)
    except _Unrolled:
        return None
    except Abandoned as abandoned:
        if recorder.trip is not None:
            return None
        reason, location = abandoned.args
    watcher.unrolled[visit.loop] += 1
    # MPI ranks must record the same, whatever each has recorded before.
    if reason == TOO_MANY_WAYS and (recorder.mesh is None or recorder.mesh._world is None):
        recorder.programs.branchy_loops.add(visit.loop)
    if body.count is None or body.count > FEW_TRIPS:
        cause = (f"not rolled, as {reason}", location or locate(visit.loop.site))
        recorder.programs.stats._loops[cause] += 1
    return None


def _within_a_trip(watcher: Watcher, visit: LoopVisit) -> Departure | None:
    assert type(watcher) is TripWatcher
    if visit.is_entry and visit.loop in watcher.loops:
        watcher.abandon("a recursive call comes to it again")
    if not visit.is_entry:
        left = Body(visit).count
        watcher.looks += left is None
        if (
            watcher.looks > MOST_LOOKS
            or (left or 0) + len(watcher.recorder.segment.steps) > MOST_STEPS
        ):
            watcher.abandon("a long loop within it cannot be rolled")
    return roll(watcher, visit)


def _check_may_roll(recorder: Recorder, body: Body) -> None:
    if body.loop.is_for and (body.items is None or not has_rows_only(body.items)):
        raise _Unrolled
    if body.count is not None and body.count <= (1 if body.may_branch else FEW_TRIPS):
        raise _Unrolled
    if switches.current.bisects:
        raise _Unrolled
    if body.loop.tests_a_flag:
        raise Abandoned("it tests a flag that a thread or a signal's handler may set")
    if body.loop in recorder.programs.branchy_loops:
        raise Abandoned(TOO_MANY_WAYS)
    if recorder.forbids_breaks == PER_SHARD or recorder.has_other_meshes:
        raise Abandoned("it is in a per-shard function, or in one on several meshes")
    heeds_filters = recorder.forbids_breaks is None
    if not recorder.begin_op(body.loop.site) or reports_errors(heeds_filters):
        raise Abandoned("NumPy must compute each op at once")


def _prepare_segment(recorder: Recorder, earlier_copies: int) -> None:
    recorder.memory.follow_loans()
    if recorder.forbids_breaks is not None:
        return
    if recorder.segment.has_side_effects:
        recorder.flush(None)  # An interrupted loop drops its segment.
    elif earlier_copies >= MOST_COPIES and recorder.segment.has_loops and not recorder.tapes:
        recorder.flush("a long loop")


def _attempt(watcher: Watcher, body: Body, visit: LoopVisit) -> Departure:
    recorder, is_outermost = watcher.recorder, watcher.recorder.trip is None
    if is_outermost:
        _prepare_segment(recorder, watcher.rolled[visit.loop])
    inner, static = TripWatcher(watcher, visit.loop, _within_a_trip), set(recorder.journal.static)
    kept = set[int]()
    try:
        paths = Paths(inner, body, Knowledge(visit.variables, recorder.journal.slot_count))
        try:
            results, plan = _planned(watcher, inner, paths)
        except Exception as error:
            if switches.current.engine != "auto":
                raise
            raise Abandoned(f"it has met an internal error ({error!r})") from None
        kept = results.kept_traced()
        inner.operations += OPERATIONS_A_LOOP + OPERATIONS_A_STEP * len(plan.steps.steps)
        results.record(plan, inner.adopted.keys() - kept if is_outermost else set())
        watcher.rolled[visit.loop] += is_outermost
        return results.departure()
    except (Abandoned, _Unrolled):
        kept.clear()
        recorder.journal.static &= static
        raise
    finally:
        watcher.operations = inner.operations
        if is_outermost:
            recorder.memory.forget([x for key, x in inner.adopted.items() if key not in kept])


def _planned(watcher: Watcher, inner: TripWatcher, paths: Paths) -> tuple[Results, Plan]:
    recorder, known = watcher.recorder, paths.known
    paths.explore()
    joined = Joined(paths)
    trips = joined.trips_known(FEW_TRIPS + 1)
    is_altered = recorder.programs.is_altered or recorder.forbids_breaks == A_TRANSFORM
    if trips is not None and (trips <= FEW_TRIPS or is_altered):
        raise _Unrolled
    plan, count = joined.plan(), paths.body.count
    roots = [x for x in joined.operands.values() if is_traced(x) and not x._is_operand]
    if all(id(root) in inner.adopted for root in roots):
        if all(type_.size <= MOST_PLAIN for type_ in plan.steps.types):
            raise _Unrolled  # Python computes it once, and a replay takes it for a constant.
    if trips is not None and count is not None and _runs_faster_unrolled(recorder, plan, count):
        raise _Unrolled
    results = Results(watcher, paths, joined)
    if known.appended and not can_run(recorder) and results.computes_numbers:
        raise Abandoned("its lists would need numbers that are not known yet")
    if not all(recorder.memory.is_alone(root.value) for root in known.written):
        raise Abandoned("it writes an array that overlaps another")
    if recorder.trip is None and not can_run(recorder):
        if trips is not None and (results.computes_numbers or None in joined.outcomes):
            raise Abandoned("its numbers would not be known in a call that is only lowered")
        if sum(outcome is not None for outcome in joined.outcomes) > 1:
            if known.blurs_exits:
                raise Abandoned("it can end in several ways, in a call that is only lowered")
            known.blurs_exits = True
            return _planned(watcher, inner, paths)
    return results, plan


def _runs_faster_unrolled(recorder: Recorder, plan: Plan, count: int) -> bool:
    """For a loop with no branch on data."""
    steps, types = plan.steps.steps, plan.steps.types
    if all(step[0].name in _ELEMENTWISE for step in steps):
        return count * len(steps) <= LOOP_LENGTH  # All its trips then fuse into one kernel.
    if recorder.tapes or recorder.trip is not None or count * len(steps) > MOST_UNROLLED_STEPS:
        return False
    copied = work = 0
    for (op, *operands), type_ in zip(steps, types):
        if op.name in ("take", "scatter") and not types[operands[1]].shape:
            copied += types[operands[2]].size if op.name == "scatter" else type_.size
        elif op.name not in _DO_NO_WORK:
            work += max([type_.size, *(types[x].size for x in operands if op.name == "matmul")])
    return copied >= LEAST_ROW_ELEMENTS and work <= WORK_A_ROW_ELEMENT * copied
