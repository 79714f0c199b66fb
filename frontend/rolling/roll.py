"""Decides whether a loop is rolled, and has that done."""

from __future__ import annotations

from ...dialects.trace.functions import FUNCTIONS
from ..capture.watcher import Watcher
from ..execution import switches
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
from .paths import Paths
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

_ELEMENTWISE = frozenset(
    {*FUNCTIONS, *"parameter constant cast where loop counter carried trips for result".split()}
)


class _Unrolled(Exception):
    """The loop does at least as well as it is, so there is nothing to report."""


def roll(watcher: Watcher, visit: LoopVisit) -> Departure | None:
    """Record the whole loop, and say where its frame goes on. With None nothing has been done."""
    if not visit.is_entry or watcher.unrolled[visit.loop] >= FAILURES_A_CALL:
        return None
    try:
        return _attempt(watcher, Body(visit), visit)
    except _Unrolled:
        return None
    except Abandoned as abandoned:
        if (trip := watcher.recorder.trip) is not None and trip.is_abandoned:
            raise
        reason, location = abandoned.reason, abandoned.location or locate(visit.loop.site)
    if trip is None:
        watcher.unrolled[visit.loop] += 1
    watcher.recorder.programs.stats._loops[f"not rolled, as {reason}", location] += 1
    return None


def _within_a_trip(watcher: Watcher, visit: LoopVisit) -> Departure | None:
    assert type(watcher) is TripWatcher
    watcher.looks += not visit.is_entry and visit.remaining is None
    if watcher.looks > MOST_LOOKS or len(watcher.recorder.segment.steps) > MOST_STEPS:
        watcher.abandon("a long loop within it cannot be rolled")
    if not visit.is_entry and (count := Body(visit).count) is not None and count > MOST_STEPS:
        watcher.abandon("a long loop within it cannot be rolled")
    return roll(watcher, visit)


def _check_may_roll(recorder: Recorder, body: Body) -> None:
    if body.loop.is_for and (body.items is None or not has_rows_only(body.items)):
        raise _Unrolled
    if body.count is not None and body.count <= (1 if body.may_branch else FEW_TRIPS):
        raise _Unrolled
    if switches.current.bisects or recorder.is_lazy:
        raise _Unrolled
    if recorder.forbids_breaks == PER_SHARD or recorder.has_other_meshes:
        raise Abandoned("it is in a per-shard function, or in one on several meshes")
    heeds_filters = recorder.forbids_breaks is None
    if not recorder.begin_op(body.loop.site) or reports_errors(heeds_filters):
        raise Abandoned("NumPy must compute each op at once")


def _attempt(watcher: Watcher, body: Body, visit: LoopVisit) -> Departure:
    recorder = watcher.recorder
    _check_may_roll(recorder, body)
    if recorder.trip is None:
        recorder.memory.follow_loans()
        if recorder.segment.has_side_effects and recorder.forbids_breaks is None:
            recorder.flush(None)  # An interrupted loop drops its segment.
    inner, static = TripWatcher(watcher, _within_a_trip), set(recorder.journal.static)
    kept = set[int]()
    try:
        known = Knowledge(visit.variables, recorder.journal.slot_count)
        paths = Paths(inner, body, known)
        joined, plan = _planned(recorder, paths, inner)
        results = Results(watcher, paths, joined)
        is_static = joined.trips_known(FEW_TRIPS + 1) is not None
        if recorder.trip is None and not can_run(recorder) and is_static:
            if results.computes_numbers or None in joined.outcomes:
                raise Abandoned("its numbers are not known in a call that is only lowered")
        if known.appended and not can_run(recorder) and results.computes_numbers:
            raise Abandoned("it appends numbers that are not known yet")
        if not all(recorder.memory.is_alone(root.value) for root in known.written):
            raise Abandoned("it writes an array that overlaps another")
        kept = results.kept_traced()
        results.record(plan, inner.adopted.keys() - kept if recorder.trip is None else set())
        return results.departure()
    except (Abandoned, _Unrolled):
        kept.clear()
        recorder.journal.static &= static
        raise
    finally:
        watcher.operations = inner.operations
        if recorder.trip is None:
            recorder.memory.forget([x for key, x in inner.adopted.items() if key not in kept])


def _planned(recorder: Recorder, paths: Paths, watcher: TripWatcher) -> tuple[Joined, Plan]:
    paths.explore()
    joined = Joined(paths)
    trips = joined.trips_known(FEW_TRIPS + 1)
    is_altered = recorder.programs.is_altered or recorder.forbids_breaks == A_TRANSFORM
    if trips is not None and (trips <= FEW_TRIPS or is_altered):
        raise _Unrolled
    plan = joined.plan()
    roots = [x for x in joined.operands.values() if is_traced(x) and not x._is_operand]
    if all(id(root) in watcher.adopted for root in roots) and not _has_large_steps(plan):
        raise _Unrolled  # Python computes it once, and a replay takes the results for constants.
    count, steps = paths.body.count, plan.steps.steps
    if count is not None and count * len(steps) <= LOOP_LENGTH:
        if all(step[0].name in _ELEMENTWISE for step in steps):
            raise _Unrolled  # All its trips fuse into one kernel.
    if recorder.trip is None and not can_run(recorder) and sum(map(bool, joined.outcomes)) > 1:
        if paths.known.blurs_exits:
            raise Abandoned("it can end in several ways, in a call that is only lowered")
        paths.known.blurs_exits = True
        return _planned(recorder, paths, watcher)
    return joined, plan


def _has_large_steps(plan: Plan) -> bool:
    return any(type_.size > MOST_PLAIN for type_ in plan.steps.types)
