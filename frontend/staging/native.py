"""Runs a jitted function's calls and loops as staged code: finds it, makes it, or declines."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from ...dialects.support.errors import CompileError, Location
from ...runtime.cpython.reads import MISSING
from ..execution import switches
from ..execution.stats import Stats
from ..flow.fragments import Departure, Hooks, LoopVisit
from ..flow.graph import Loop
from ..flow.iterators import Remaining, count_of, remaining_in
from ..locations import locate
from ..recording.errstate import reports_errors
from ..recording.traced import class_of
from .builder import Unstageable
from .exits import PlainFrame
from .lessons import Lessons
from .resuming import Resumer, departure_at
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
"""Python runs them in the 20 microseconds that it takes to enter a staged loop and leave it."""
WORTH_COMPILING = 100_000
"""In instructions that Python has run, or is about to run, of a loop that is not watched."""
LONG_SECONDS = 0.02
"""A call that takes longer is worth a look, to see whether its arrays have outgrown this code."""
PATIENCE, LEAST_SECONDS = 16, 5e-6
"""Code that has left so often, after less than this on average, gains nothing."""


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
    def suits_tensors(self) -> bool:
        """Whether its time goes into operations on large arrays, which the tensor passes fuse."""
        if (cost := self.cost) is None or cost.has_moving_slices:
            return False
        return cost.large_elements > ELEMENTS_AN_INSTRUCTION * cost.instructions


class _Site:
    """What is known of one call or one loop."""

    def __init__(self) -> None:
        self.variants: list[Variant] = []
        self.verdicts: dict[Hashable, Verdict] = {}
        self.for_tensors: set[Hashable] = set()
        self.made = self.exits = 0
        self.seconds = self.spent = 0.0
        self.is_given_up = False

    def fitting(self, root: Any) -> tuple[Variant, tuple[list[Any], list[Any]]] | None:
        for variant in self.variants:
            if (inputs := variant.arguments(root)) is not None:
                return variant, inputs
        return None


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
    def __init__(self, home: str, fastmath: bool, stats: Stats) -> None:
        self._context, self._stats = Context(Lessons(), home, fastmath), stats
        self._sites: dict[Loop | None, _Site] = {}
        self.obstacle: tuple[str, Location | None] | None = None
        """What has kept a call from being staged as a whole."""
        self.hooks = Hooks(self._enter_unwatched)
        self._resumer = Resumer(self.hooks)

    def _site(self, loop: Loop | None) -> _Site:
        return self._sites.get(loop) or self._sites.setdefault(loop, _Site())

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
        site.is_given_up |= len(site.verdicts) >= MOST_VERDICTS
        return verdict, unit

    def _compiled(self, site: _Site, unit: Unit, root: Any) -> Any:
        site.made += 1
        site.is_given_up |= site.made >= MOST_VARIANTS
        try:
            variant = Variant(unit, self._context.fastmath, self._context.lessons, self._stats)
        except Exception as error:
            why = (
                (error.message, error.location)
                if isinstance(error, CompileError)
                else (_fault(error), None)
            )
            self._stats._refused[why] += 1
            site.is_given_up = True
            return None
        site.variants = [variant, *site.variants]
        return None if (inputs := variant.arguments(root)) is None else (variant, inputs)

    def _note(self, site: _Site, variant: Variant, ending: Ending, loop: Loop | None) -> None:
        """Of a run that did not finish."""
        if ending.has_taught:
            site.variants = [other for other in site.variants if other is not variant]
        elif ending.error is None:
            site.exits, site.seconds = site.exits + 1, site.seconds + ending.seconds
            if site.exits >= PATIENCE:
                if site.seconds < site.exits * LEAST_SECONDS:
                    site.is_given_up, site.variants = True, []
                    why = "given up, as it keeps leaving for Python"
                    self._stats._loops[why, loop and locate(loop.site)] += 1
                site.exits, site.seconds = 0, 0.0

    # Whole calls

    def call(self, function: Any, args: Any, kwargs: dict[str, Any], may_stage: bool) -> Any:
        """MISSING if nothing has been done."""
        site, root = self._site(None), (function, args, tuple(kwargs), tuple(kwargs.values()))
        if site.for_tensors and _scale_of_call(root) in site.for_tensors:
            return MISSING
        if (fitting := site.fitting(root)) is not None:
            self._stats._hits += 1
            self._stats._replays += 1
        elif not may_stage or site.is_given_up or (fitting := self._new_call(site, root)) is None:
            return MISSING
        ending = fitting[0].run(*fitting[1])
        state, (outermost, *frames) = ending.state, ending.state.checkpoint.frames
        if ending.is_finished:
            result = state.object(outermost.stack[0])
            if (
                ending.seconds > LONG_SECONDS
                and (scale := _scale_of_call(root)) not in site.verdicts
            ):
                self._judged(site, scale, lambda: stage_call(self._context, root))
            return result
        self._note(site, fitting[0], ending, None)
        if frames:
            return self._resumer.run(
                list(map(state.frame, frames)), ending.error, ending.has_taught
            )
        if ending.error is not None:
            raise ending.error
        return MISSING

    def _new_call(self, site: _Site, root: tuple[Any, ...]) -> Any:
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
        return self._compiled(site, unit, root) if is_wanted(verdict) else None

    # Loops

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

    def _enter_unwatched(self, visit: LoopVisit) -> Departure | None:
        loop = visit.loop
        if self._site(loop).is_given_up and not self._site(loop).variants:
            return None
        if loop.is_for:
            if (left := visit.remaining) is None:
                return None
            if loop.is_leaf and count_of(left) * len(loop.positions) < LEAST_INSTRUCTIONS:
                return None
        return self.run_loop(visit, visit.variables, visit.remaining)

    def _for_loop(self, visit: LoopVisit, variables: Any, left: Any, is_due: bool) -> Any:
        site, root = self._site(visit.loop), _root(visit, variables, left)
        if reports_errors():
            return None
        if (fitting := site.fitting(root)) is not None:
            self._stats._hits += 1
            return fitting
        scale, unit = _scale_of_loop(variables, left), None

        def judge() -> tuple[Verdict, Any]:
            return self._judged(site, scale, lambda: stage_loop(self._context, visit.loop, root))

        if site.is_given_up:
            return None
        if (verdict := site.verdicts.get(scale)) is None:
            verdict, unit = judge()
            if verdict.cost is None:
                self._stats._loops[f"not compiled, for {verdict.why}", verdict.location] += 1
        if verdict.cost is None:
            return None
        site.spent += (
            verdict.cost.instructions + verdict.cost.large_elements / ELEMENTS_AN_INSTRUCTION
        )
        if not (is_due or verdict.cost.has_open_loops or site.spent >= WORTH_COMPILING):
            return None
        unit = unit or judge()[1]
        return unit and self._compiled(site, unit, root)

    def run_loop(
        self,
        visit: LoopVisit,
        variables: dict[str, Any],
        left: Remaining | None,
        is_due: bool = False,
    ) -> Departure | None:
        """None if nothing has been done. Python runs each trip in which the staged code leaves."""
        loop, region, departure = visit.loop, visit.region, None
        while (fitting := self._for_loop(visit, variables, left, is_due)) is not None:
            ending = fitting[0].run(*fitting[1])
            state, frames = ending.state, ending.state.checkpoint.frames
            is_at = frames[0].position if len(frames) == 1 and ending.error is None else None
            if is_at in region.exits:
                return departure_at(state.frame(frames[0], None if departure else loop.assigned))
            if not ending.is_finished:
                self._note(self._site(loop), fitting[0], ending, loop)
            if is_at == loop.header and ending.has_taught:
                departure = departure_at(state.frame(frames[0]))
            else:
                plain_frames = list(map(state.frame, frames))
                departure = self._resume(visit, plain_frames, ending.error, ending.has_taught)
            if departure.target != loop.header:
                break
            variables, is_due = departure.variables, True
            if loop.is_for and (left := remaining_in(departure.stack)) is None:
                break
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
    values = tuple([variables[name] for name in names])
    return visit.frame.f_globals, visit.cells, " ".join(names), values, left


def _scale_of_call(root: tuple[Any, ...]) -> Hashable:
    return tuple(map(scale_of, (*root[1], *root[3])))


def _scale_of_loop(variables: dict[str, Any], left: Remaining | None) -> Hashable:
    """Counters and growing lists would give each visit a scale of its own."""
    scales = [type(x) if type(x) in (int, list) else scale_of(x) for x in variables.values()]
    return left is not None and count_of(left).bit_length(), *scales
