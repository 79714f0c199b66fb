"""Runs a jitted function's calls and loops as staged code: finds it, makes it, or declines."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...dialects.support.errors import CompileError, Location
from ...runtime.cpython.reads import MISSING
from ..capture.kinds import Callee
from ..execution import switches
from ..execution.stats import Stats
from ..flow.fragments import Departure, Hooks, LoopVisit
from ..flow.graph import Loop
from ..flow.iterators import Remaining, count_of, remaining_in
from ..locations import locate
from ..recording.errstate import QuietSettings
from ..recording.traced import class_of
from .builder import Unstageable
from .control import A_FLAG
from .exits import PlainFrame
from .gates import EntryGate, TripGate
from .lessons import Lessons
from .resuming import Resumer, departure_at
from .shortcut import Shortcut
from .states import Cost
from .units import Context, Plain, Unit, stage_call, stage_loop
from .variants import Ending, Variant

MOST_VARIANTS, MOST_VERDICTS = 12, 64
"""Of one call or loop. Beyond them it is not staged again, as its inputs never settle."""

MOST_UNROLLED_INSTRUCTIONS = 1500
"""Some 300 operations, which the recorder makes into one trace that fuses and is replayed."""
ELEMENTS_AN_INSTRUCTION = 40
"""NumPy goes through about so many in the time of one of Python's instructions."""
LEAST_INSTRUCTIONS = 400
"""With elements of arrays, Python runs them in about the time that a visit by the hook takes.
Whether more are worth it is for the `EntryGate` to learn."""
WORTH_COMPILING = 100_000
"""In instructions that Python has run, or is about to run, of a loop that is not watched."""
PATIENCE = 16
"""Code is judged after so many runs that left for Python, or that were wasteful."""
LEAST_SECONDS, LEAST_PROGRESS = 1.5e-6, 5000
"""To leave and come back takes 8 microseconds. A run saves Python that much if it takes so long
itself, or if its trips have so many instructions, of which some are on branches not taken."""
RARE = 8
"""It does not matter if less than one run in so many goes badly."""

_WASTEFUL = "its lists take longer to copy than to use"
_KEEPS_LEAVING = "its compiled code keeps leaving for Python"


class Verdict(NamedTuple):
    """On calls, or visits of a loop, of one scale."""

    cost: Cost | None
    """None if it cannot be staged."""
    why: str = ""
    location: Location | None = None

    @property
    def is_small(self) -> bool:
        """Whether the recorder does as well by unrolling it."""
        cost = self.cost
        return (
            not cost
            or not cost.loops
            or (not cost.has_branches and cost.instructions <= MOST_UNROLLED_INSTRUCTIONS)
        )

    @property
    def waits(self) -> bool:
        """Whether it may end for a flag, which a rolled loop would not see change either."""
        return self.why == A_FLAG

    @property
    def suits_tensors(self) -> bool:
        """Whether its time goes into operations on large arrays, which the tensor passes fuse."""
        if (cost := self.cost) is None or cost.has_moving_slices:
            return False
        return cost.large_elements > ELEMENTS_AN_INSTRUCTION * cost.instructions


class _Tally:
    """Counts the runs that have gone badly in some way."""

    def __init__(self, stats: Stats) -> None:
        self._stats = stats
        self._begin()

    def _begin(self) -> None:
        self._count, self._hits = 0, self._stats.hits
        self.nanoseconds = self.instructions = 0
        """What those runs have done, if that can be told."""

    def is_a_loss(self) -> bool:
        """For each such run. Whether they have been frequent, and have done little."""
        self._count += 1
        if self._count < PATIENCE:
            return False
        is_frequent = self._stats.hits - self._hits < PATIENCE * RARE
        is_brief = self.nanoseconds < PATIENCE * LEAST_SECONDS * 1e9
        has_few_trips = self.instructions < PATIENCE * LEAST_PROGRESS
        self._begin()
        return is_frequent and is_brief and has_few_trips


class _Site:
    """What is known of one call or one loop."""

    def __init__(self, loop: Loop | None, stats: Stats) -> None:
        self.location = loop and locate(loop.site)
        self.variants: list[Variant] = []
        self.verdicts: dict[Hashable, Verdict] = {}
        self.for_tensors: set[Hashable] = set()
        self.for_python: dict[Hashable, str] = {}
        """The scales of the calls that Python makes more quickly, with the reason."""
        self.loss: str | None = None
        """Why Python runs this loop more quickly, if it does."""
        self.exits, self.wastes = _Tally(stats), _Tally(stats)
        self.made, self.spent = 0, 0.0
        self.is_given_up = self.is_unstageable = False
        self.least_trips = LEAST_INSTRUCTIONS // len(loop.positions) if loop and loop.is_leaf else 0

    @cached_property
    def entry_gate(self) -> EntryGate:
        return EntryGate(self.least_trips)

    @cached_property
    def trip_gate(self) -> TripGate:
        return TripGate()

    def enter(self, root: Any) -> tuple[Variant | None, Any]:
        """The first variant that fits, and what it gives."""
        for variant in self.variants:
            if (made := variant.enter(root)) is not MISSING:
                return variant, made
        return None, MISSING


def _fault(error: Exception) -> str:
    """Nothing has been changed yet, so Python can still run the code."""
    if switches.current.engine == "compiler":
        raise error
    return f"an internal error ({error!r})"


def scale_of(value: Any) -> Hashable:
    """Values of one scale get one verdict."""
    if type(value) is int:
        return value.bit_length()
    kind = class_of(value)
    if kind in (list, tuple, str, bytes):
        return kind, len(value).bit_length()
    return (value.dtype, value.ndim, value.size.bit_length()) if kind is np.ndarray else kind


class Native:
    WITH_HOOKS = object()
    """What `call` gives for a call that is to run as it is, with only its loops staged."""

    def __init__(self, home: str, fastmath: bool, stats: Stats) -> None:
        self._context, self._stats = Context(Lessons(), home, fastmath), stats
        self._sites: dict[Loop | None, _Site] = {}
        self.obstacle: tuple[str, Location | None] | None = None
        """What has kept a call from being staged as a whole."""
        self.calls = 0
        """Those that have run as they are, with these hooks."""
        self.hooks = Hooks(self._enter_unwatched, gate=self._gate)
        self._resumer = Resumer(self.hooks)
        self._shortcut = Shortcut(stats)
        self._reporting = QuietSettings()

    def _site(self, loop: Loop | None) -> _Site:
        return self._sites.get(loop) or self._sites.setdefault(loop, _Site(loop, self._stats))

    def _judged(
        self, site: _Site, scale: Hashable, stage: Callable[[], Unit]
    ) -> tuple[Verdict, Any]:
        """And the unit, if it can be staged."""
        unit = None
        try:
            verdict = Verdict((unit := stage()).cost)
        except Unstageable as failure:
            verdict = Verdict(None, str(failure), locate(failure.site))
        except Exception as error:
            verdict = Verdict(None, _fault(error))
        site.verdicts[scale] = verdict
        if verdict.suits_tensors:
            site.for_tensors.add(scale)
            self._shortcut.withdraw()
        site.is_given_up |= len(site.verdicts) >= MOST_VERDICTS
        return verdict, unit

    def _compiled(self, site: _Site, unit: Unit, assigned: Any = None) -> Variant | None:
        site.made += 1
        if site.made >= MOST_VARIANTS:
            site.is_given_up = True
            why = "not compiled again, as its inputs keep changing their types or layouts"
            self._stats._loops[why, site.location] += 1
        try:
            variant = Variant(unit, self._context, self._stats, assigned)
        except Exception as error:
            why = (
                (error.message, error.location)
                if isinstance(error, CompileError)
                else (_fault(error), None)
            )
            self._stats._refused[why] += 1
            site.is_given_up = True
            return None
        self._set_variants(site, [variant, *site.variants])
        return variant

    def _set_variants(self, site: _Site, variants: list[Variant]) -> None:
        site.variants = variants
        if site is self._site(None):
            self._shortcut.withdraw()

    def _learn(self, site: _Site, variant: Variant, ending: Ending) -> tuple[bool, str | None]:
        """Whether the code is worth staging again, and why Python would be quicker, if it would."""
        if variant.learn(ending):
            self._set_variants(site, [other for other in site.variants if other is not variant])
            return True, None
        if ending.is_wasteful:
            return False, _WASTEFUL if site.wastes.is_a_loss() else None
        if ending.reason and ending.error is None:
            site.exits.nanoseconds += ending.nanoseconds
            return False, _KEEPS_LEAVING if site.exits.is_a_loss() else None
        return False, None

    # Whole calls

    def call(self, function: Any, args: Any, kwargs: dict[str, Any], may_stage: bool) -> Any:
        """MISSING if nothing has been done."""
        site, root = self._site(None), (function, args, tuple(kwargs), tuple(kwargs.values()))
        if site.for_tensors or site.for_python:
            if (scale := _scale_of_call(root)) in site.for_tensors:
                return MISSING
            if (why := site.for_python.get(scale)) is not None:
                self._stats._run_as_is[why, None] += 1
                return function(*args, **kwargs) if why == _WASTEFUL else self.WITH_HOOKS
        variant, made = site.enter(root)
        if variant is not None:
            self._stats._hits += 1
            self._stats._replays += 1
        elif may_stage and not site.is_given_up and (variant := self._new_call(site, root)):
            made = variant.enter(root)
        return self._finish(variant, root, made) if variant and type(made) is Ending else made

    def _is_excluded(self, root: tuple[Any, ...]) -> bool:
        site, scale = self._site(None), _scale_of_call(root)
        return scale in site.for_tensors or scale in site.for_python

    def _finish(self, variant: Variant, root: tuple[Any, ...], ending: Ending) -> Any:
        site = self._site(None)
        has_taught, loss = self._learn(site, variant, ending)
        caller = ending.frames.pop(0)
        if loss is not None:
            site.for_python[_scale_of_call(root)] = loss
            self._shortcut.withdraw()
        if not ending.reason:
            if not ending.is_wasteful and (scale := _scale_of_call(root)) not in site.verdicts:
                self._judged(site, scale, lambda: stage_call(self._context, root))
            return caller.stack[0]
        if ending.frames:
            return self._resumer.run(ending.frames, ending.error, has_taught)
        if ending.error is not None:
            raise ending.error
        return MISSING

    def install(self, function: Any, callee: Callee) -> None:
        """After a staged call, let it make the next natively."""
        site = self._site(None)
        is_excluded = self._is_excluded if site.for_tensors or site.for_python else None
        self._shortcut.install(function, callee, site.variants, self._finish, is_excluded)

    def _new_call(self, site: _Site, root: tuple[Any, ...]) -> Variant | None:
        scale = _scale_of_call(root)

        def is_wanted(verdict: Verdict) -> bool:
            # After a trap only a loop can be entered again, so the loop alone is compiled.
            has_traps = verdict.cost is not None and bool(verdict.cost.traps)
            return not (verdict.is_small or verdict.suits_tensors or has_traps)

        if scale in site.verdicts and not is_wanted(site.verdicts[scale]):
            return None
        verdict, unit = self._judged(site, scale, lambda: stage_call(self._context, root))
        if verdict.cost is None or verdict.cost.traps:
            trap = verdict.cost and verdict.cost.traps[0]
            self.obstacle = (
                (str(trap), locate(trap.site)) if trap else (verdict.why, verdict.location)
            )
        return self._compiled(site, unit) if is_wanted(verdict) else None

    # Loops

    def has_lost(self, loop: Loop) -> bool:
        """Whether plain Python has been seen to run it more quickly than staged code."""
        return self._site(loop).loss is not None

    def verdict(self, visit: LoopVisit, plain: Plain) -> Verdict:
        """On a loop of watched code, from a trial with stand-ins for its traced arrays."""
        site, scale = self._site(visit.loop), _scale_of_loop(visit.variables, visit.remaining)
        if site.is_given_up and not site.variants:
            return Verdict(None, "inputs that never settle")
        if (verdict := site.verdicts.get(scale)) is None:
            root = _root(visit, visit.variables, visit.remaining)
            verdict, _ = self._judged(
                site, scale, lambda: stage_loop(self._context, visit.loop, root, plain)
            )
        return verdict

    def _gate(self, loop: Loop, is_entry: bool) -> Callable[[Any], bool]:
        site = self._site(loop)
        return (site.entry_gate if is_entry else site.trip_gate).passes

    def _enter_unwatched(self, visit: LoopVisit) -> Departure | None:
        site, left = self._site(visit.loop), visit.remaining
        gate = site.entry_gate if visit.is_entry else site.trip_gate
        if site.is_given_up and not site.variants:
            gate.shut_for_ever()
            return None
        is_opaque = left is None and visit.loop.is_for
        trips = site.least_trips if left is None else count_of(left)
        if visit.is_entry:
            is_foreseeable = type(left) is range or is_opaque or site.is_unstageable
            if not site.entry_gate.admits(trips, 0 if is_foreseeable else self.calls):
                return None
        is_due = not is_opaque and trips >= site.least_trips
        departure = self.run_loop(visit, visit.variables, left) if is_due else None
        if not visit.is_entry:
            site.trip_gate.note(has_run=departure is not None)
        return departure

    def _for_loop(self, visit: LoopVisit, variables: Any, left: Any, is_due: bool) -> Any:
        """The variant that has run, and its `Ending`. None if none has."""
        site, root = self._site(visit.loop), _root(visit, variables, left)
        if not self._reporting.are_quiet():
            return None
        if (entered := site.enter(root))[0] is not None:
            self._stats._hits += 1
            site.entry_gate.nanoseconds += entered[1].nanoseconds
            return entered
        scale, unit = _scale_of_loop(variables, left), None

        def judge() -> tuple[Verdict, Any]:
            site.entry_gate.restart()
            return self._judged(site, scale, lambda: stage_loop(self._context, visit.loop, root))

        if site.is_given_up:
            return None
        if (verdict := site.verdicts.get(scale)) is None:
            verdict, unit = judge()
            if verdict.cost is None:
                self._stats._loops[f"not compiled, for {verdict.why}", verdict.location] += 1
        site.is_unstageable = verdict.cost is None
        if verdict.cost is None:
            return None
        site.spent += (
            verdict.cost.instructions + verdict.cost.large_elements / ELEMENTS_AN_INSTRUCTION
        )
        if not (is_due or verdict.cost.has_open_loops or site.spent >= WORTH_COMPILING):
            return None
        unit = unit or judge()[1]
        variant = unit and self._compiled(site, unit, visit.region.assigned)
        if variant is None or (ending := variant.enter(root)) is MISSING:
            return None
        return variant, ending

    def run_loop(
        self,
        visit: LoopVisit,
        variables: dict[str, Any],
        left: Remaining | None,
        is_due: bool = False,
    ) -> Departure | None:
        """None if nothing has been done. Python runs each trip in which the staged code leaves."""
        loop, region, departure = visit.loop, visit.region, None
        while (entered := self._for_loop(visit, variables, left, is_due)) is not None:
            variant, ending = entered
            frames, _, error, _, is_wasteful = ending
            is_at = frames[0].position if len(frames) == 1 and error is None else None
            if is_at in region.exits and not is_wasteful:
                return departure_at(frames[0])
            has_taught, loss = self._learn(site := self._site(loop), variant, ending)
            if loss is not None:
                site.loss, site.is_given_up, site.variants = loss, True, []
                self._stats._loops[f"given up, as {loss}", locate(loop.site)] += 1
            if is_at in region.exits or (is_at == loop.header and has_taught):
                departure = departure_at(frames[0])
            else:
                departure = self._resume(visit, frames, error, has_taught)
            if departure.target != loop.header:
                break
            variables, is_due = departure.variables, True
            if left is not None:
                before, left = count_of(left), remaining_in(departure.stack)
                if left is None:
                    break
                site.exits.instructions += (before - count_of(left)) * len(loop.positions)
        return departure

    def run_plain(self, visit: LoopVisit, variables: dict[str, Any], stack: list[Any]) -> Departure:
        """The rest of a loop of watched code, with only the loops within it staged."""
        loop, namespace = visit.loop, visit.frame.f_globals
        frame = PlainFrame(loop.flow, loop.header, stack, variables, namespace, visit.cells)
        return self._resume(visit, [frame], runs_all_trips=True)

    def _resume(
        self,
        visit: LoopVisit,
        frames: list[PlainFrame],
        error: BaseException | None = None,
        asks_first: bool = False,
        runs_all_trips: bool = False,
    ) -> Departure:
        try:
            return self._resumer.run(frames, error, asks_first, visit.region, runs_all_trips)
        except BaseException as raised:
            self._resumer.leave_variables(raised, visit.region, visit.frame)
            raise


def _root(visit: LoopVisit, variables: dict[str, Any], left: Any) -> tuple[Any, ...]:
    names = sorted(variables)
    values = tuple(map(variables.__getitem__, names))
    return visit.frame.f_globals, visit.cells, " ".join(names), values, left


def _scale_of_call(root: tuple[Any, ...]) -> Hashable:
    return tuple(map(scale_of, (*root[1], *root[3])))


def _scale_of_loop(variables: dict[str, Any], left: Remaining | None) -> Hashable:
    """Counters and growing lists would give each visit a scale of its own."""
    scales = [type(x) if type(x) in (int, list) else scale_of(x) for x in variables.values()]
    return left is not None and count_of(left).bit_length(), *scales
