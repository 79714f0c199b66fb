"""Chooses how each of a jitted function's loops runs.

  staged    as machine code on memory: loops over elements, short slices and small arrays
  rolled    as an `scf` loop in the trace: steps on large arrays, on a mesh, or under a gradient
  unrolled  recorded trip by trip: a few trips, or large arrays in a body that cannot be rolled
  as it is  in plain Python, where recording would cost more than it saves

A call whose loops are all to be staged is staged as a whole, and needs no recorder.
"""

from __future__ import annotations

from functools import cached_property, partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from ..runtime.cpython.reads import MISSING
from .capture.kinds import Callee, is_users
from .capture.watcher import Watcher
from .execution import switches
from .execution.stats import Stats
from .execution.symbolic import Number
from .flow.iterators import count_of, iterator_of
from .flow.quick import has_loops
from .locations import locate
from .numpy.active import Unrecorded
from .recording.errstate import reports_errors
from .recording.traced import is_traced, layout_of

if TYPE_CHECKING:
    from .flow.fragments import Departure, LoopVisit
    from .staging.native import Native

FEW_TRIPS = 16
"""A loop of so few with no loop inside is not worth the milliseconds that staging takes."""
MOST_UNROLLED_TRIPS = 32
"""Of a loop on large arrays that can be staged, but neither rolled nor replayed."""
PATIENCE_WITH_A_REPLAY, PATIENCE = 100_000_000, 5_000_000
"""Nanoseconds of recording that gains nothing, before a loop goes on in plain Python."""
SPEEDUP = 50
"""Python takes about so many times as long as a staged loop."""
MOST_ROLLS = 4
"""Of one loop, in a call that has no replay. Each takes milliseconds, so then it is staged."""
MOST_SEARCHED = 32
"""Of the functions that a function names, for a loop."""

_COMPILED, _AS_IT_IS = "a compiled loop", "a loop that runs as it is"


def _unwrapped(function: Any) -> Any:
    while type(function) in (partial, MethodType):
        function = function.func if type(function) is partial else function.__func__
    return function._inlined if issubclass(type(function), Callee) else function


def _codes_in(code: CodeType) -> list[CodeType]:
    inner = (constant for constant in code.co_consts if type(constant) is CodeType)
    return [code, *(found for constant in inner for found in _codes_in(constant))]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _reaches_a_loop(function: Any, home: str) -> bool:
    """A quick guess, from the names in its code. If it is wrong, each loop is still looked at."""
    receiver = type(function.__self__) if type(function) is MethodType else object
    waiting = [_unwrapped(function)]
    for function in waiting:
        if type(function) is not FunctionType or not is_users(function, home):
            continue
        codes = _codes_in(function.__code__)
        if any(map(has_loops, codes)):
            return True
        spaces = (function.__globals__, vars(receiver))
        named = [space.get(name) for code in codes for name in code.co_names for space in spaces]
        for found in map(_unwrapped, (*named, *map(_contents, function.__closure__ or ()))):
            if (
                type(found) is FunctionType
                and found not in waiting
                and len(waiting) < MOST_SEARCHED
            ):
                waiting.append(found)
    return False


def _stand_in(value: Any) -> Any:
    """What has the type and the layout of a traced value, without computing it."""
    if type(value) is Number:
        return value.value
    if not is_traced(value):
        return value
    return value.__class__(1) if value._is_scalar else layout_of(value)


class Loops:
    def __init__(self, function: Any, home: str, fastmath: bool, stats: Stats) -> None:
        self._function, self._home, self._fastmath, self._stats = function, home, fastmath, stats

    @cached_property
    def _native(self) -> Native:
        from .staging.native import Native

        return Native(self._home, self._fastmath, self._stats)

    @cached_property
    def may_be_staged(self) -> bool:
        return _reaches_a_loop(self._function, self._home)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], may_stage: bool) -> Any:
        """As staged code, or else MISSING."""
        if switches.current.engine == "interpreter":
            return MISSING
        result = self._native.call(self._function, args, kwargs, may_stage)
        is_for_hooks = result is self._native.WITH_HOOKS
        return self.as_it_is(may_stage=True)(*args, **kwargs) if is_for_hooks else result

    def install(self, callee: Callee) -> None:
        """After a staged call, let it make the next natively."""
        self._native.install(self._function, callee)

    @cached_property
    def _hooked(self) -> tuple[CodeType, CodeType] | None:
        from .flow.fragments import with_loop_hooks
        from .flow.graph import flow_of

        function = _unwrapped(self._function)
        if (
            type(self._function) not in (FunctionType, MethodType)
            or type(function) is not FunctionType
        ):
            return None
        flow = flow_of(function.__code__) if has_loops(function.__code__) else None
        return flow and (flow.code, with_loop_hooks(flow, self._native.hooks))

    def _explain(self) -> None:
        """Name what keeps a call from being staged, where no hook has come to its loops."""
        stats = self._stats
        if not (stats._loops or stats.compiles) and "_native" in vars(self):
            if (obstacle := self._native.obstacle) is not None:
                stats._loops[f"not compiled, for {obstacle[0]}", obstacle[1]] += 1

    def as_it_is(self, may_stage: bool) -> Any:
        """The function with no recorder, but with its own loops staged."""
        function = _unwrapped(self._function)
        self._explain()
        if not may_stage or self._hooked is None or self._hooked[0] is not function.__code__:
            return self._function
        self._native.calls += 1
        parts = (
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        copy = FunctionType(self._hooked[1], *parts)
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        is_bound = type(self._function) is MethodType
        return MethodType(copy, self._function.__self__) if is_bound else copy

    # In watched code

    def enter(self, watcher: Watcher, visit: LoopVisit) -> Departure | None:
        """With None, the frame goes on by itself, and is recorded."""
        recorder, loop = watcher.recorder, visit.loop
        is_free = recorder.may_use_numpy and switches.current.engine != "interpreter"
        if not is_free or switches.current.bisects or reports_errors():
            return _rolled(watcher, visit)
        if not visit.is_entry:
            return self._unless_it_pays(watcher, visit)
        is_frequent = watcher.rolled[loop] >= MOST_ROLLS and recorder.journal.refusal is not None
        if loop.is_for:
            left = visit.remaining
            is_short = left is None or (not loop.has_inner_loops and count_of(left) <= FEW_TRIPS)
            if left is None or (is_short and not is_frequent):
                return _rolled(watcher, visit)
        if self._native.has_lost(loop):
            return self._unwatched(watcher, visit, _AS_IT_IS)
        verdict = self._native.verdict(visit, _stand_in)
        is_small = verdict.is_small and not (is_frequent and verdict.cost)
        if is_small or verdict.suits_tensors:
            if not verdict.waits and (departure := _rolled(watcher, visit)) is not None:
                return departure
            if verdict.cost is None:
                self._stats._loops[f"not compiled, for {verdict.why}", verdict.location] += 1
                return self._unless_it_pays(watcher, visit)
            may_replay = not (verdict.cost.has_draws or verdict.cost.traps)
            is_long = not may_replay and verdict.cost.large_elements and _has_many_trips(visit)
            if not is_long and (verdict.is_small or not verdict.cost.has_branches):
                return None
        self.may_be_staged = True  # The guess misses a loop in the method of an argument.
        if (obstacle := self._native.obstacle) is not None:
            recorder.journal.refuse(f"only its loops are compiled, for {obstacle[0]}", obstacle[1])
        return self._unwatched(watcher, visit, _COMPILED)

    def _unless_it_pays(self, watcher: Watcher, visit: LoopVisit) -> Departure | None:
        effort = watcher.recorder.effort
        may_replay = watcher.recorder.journal.refusal is None and effort.replay_gains()
        cost = effort.nanoseconds(watcher.operations)
        if cost < max(effort.work, PATIENCE_WITH_A_REPLAY if may_replay else PATIENCE):
            return None
        self._stats._run_as_is[
            "recording this loop costs more than it saves", locate(visit.loop.site)
        ] += 1
        return self._unwatched(watcher, visit, _AS_IT_IS)

    def _unwatched(self, watcher: Watcher, visit: LoopVisit, what: str) -> Departure:
        loop, recorder = visit.loop, watcher.recorder
        variables, left, _ = watcher.hand_over(
            what, (dict(visit.variables), visit.remaining, visit.cells)
        )
        stack = [visit.iterator if left is None else iterator_of(left)] * loop.is_for
        recorder.touches_elements = True
        effort, before = recorder.effort, self._stats.run_seconds
        # Run as it is, the call would not come to the hook of another function's loop.
        is_elsewhere = self._hooked is None or loop.flow.code is not self._hooked[0]
        if is_elsewhere:
            effort.work = max(effort.work, PATIENCE)  # The next call's may be longer.
        if type(left) is range:  # Its trips were counted as it began.
            watcher.operations = max(watcher.operations - len(left), 0)
        effort.loops += 1
        try:
            return self._run(visit, variables, left, stack, what)
        finally:
            if is_elsewhere:
                effort.work += SPEEDUP * 1e9 * (self._stats.run_seconds - before)

    def _run(
        self, visit: LoopVisit, variables: Any, left: Any, stack: list[Any], what: str
    ) -> Departure:
        with Unrecorded():
            departure = None
            if what == _COMPILED:
                departure = self._native.run_loop(visit, variables, left, is_due=True)
            if departure is None:
                return self._native.run_plain(visit, variables, stack)
            if departure.target == visit.loop.header:
                return self._native.run_plain(visit, departure.variables, departure.stack)
            return departure


def _has_many_trips(visit: LoopVisit) -> bool:
    return visit.remaining is not None and count_of(visit.remaining) > MOST_UNROLLED_TRIPS


def _rolled(watcher: Watcher, visit: LoopVisit) -> Departure | None:
    from .rolling.roll import roll

    return roll(watcher, visit)
