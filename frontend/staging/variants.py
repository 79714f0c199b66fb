"""The machine code of a staged unit, and how one run of it ends."""

from __future__ import annotations

from contextlib import ExitStack
from time import perf_counter
from typing import Any, NamedTuple

from ...dialects.loop.exits import ABANDONED, INTERRUPTED, SPECULATED
from ...runtime import cache
from ...runtime.locks import RECORDING_LOCK
from ...runtime.loops import LoopArtifact, LoopCode
from ..execution import switches
from ..execution.stats import Stats
from ..locations import locate
from .arguments import Arguments
from .exits import ExitReader
from .lessons import Lessons
from .machine import FINISHED, Reason
from .program import Region, text_of
from .units import Unit


class Ending(NamedTuple):
    state: ExitReader
    is_finished: bool
    error: BaseException | None
    """What a signal's handler has raised."""
    has_taught: bool
    """The code has left for a guess that was wrong, so it is worth staging again."""
    seconds: float


def _artifact(program: Region, fastmath: bool) -> LoopArtifact:
    def build() -> LoopArtifact:
        from ...runtime.loop_compiler import compile_loops
        from .build_ir import build_module

        return compile_loops(build_module(program), fastmath)

    return cache.remembered(f"loops {fastmath}\n{text_of(program)}", build)


class Variant:
    def __init__(self, unit: Unit, fastmath: bool, lessons: Lessons, stats: Stats) -> None:
        if switches.current.print_traces:
            from .build_ir import print_program

            print_program(unit.program)
        started = perf_counter()
        try:
            with RECORDING_LOCK:
                self._code = LoopCode(_artifact(unit.program, fastmath))
        finally:
            stats.compile_seconds += perf_counter() - started
        stats.compiles += 1
        self.arguments, self._legend = Arguments(unit.legend.required), unit.legend
        self._reasons, self._locks, self._lessons, self._stats = (
            unit.reasons,
            unit.locks,
            lessons,
            stats,
        )

    def run(self, found: list[Any], arguments: list[Any]) -> Ending:
        """What it has stored in the objects from outside is there afterwards."""
        started = perf_counter()
        if self._locks:
            with ExitStack() as held:
                for position in self._locks:
                    held.enter_context(found[position])
                exit_ = self._code.run(arguments)
        else:
            exit_ = self._code.run(arguments)
        self._stats._run_seconds += (seconds := perf_counter() - started)
        state = ExitReader(self._legend, exit_, found, arguments)
        state.store_changes()
        error, exit_.error = exit_.error, None
        if exit_.reason == ABANDONED:
            error = MemoryError("there is no memory for the arrays of a loop's trip")
        if exit_.reason in (0, INTERRUPTED, ABANDONED):
            return Ending(state, error is None, error, False, seconds)
        return Ending(state, False, None, self._learn(exit_.reason, state), seconds)

    def _learn(self, number: int, state: ExitReader) -> bool:
        lessons, frame = self._lessons, state.checkpoint.frames[-1]
        if number == SPECULATED:
            loop = frame.activation.flow.loops.get(frame.position)
            if loop is not None and loop.site not in lessons.careful_loops:
                lessons.careful_loops.add(loop.site)
                return True
            is_news, lessons.is_careful_everywhere = not lessons.is_careful_everywhere, True
            return is_news
        reason = self._reasons[number] if number >= 0 else Reason("a lack of memory", FINISHED.site)
        if reason.is_guess:
            lessons.wrong_guesses.add(reason)
        else:
            self._stats._loops[f"left to Python for {reason.what}", locate(reason.site)] += 1
        return reason.is_guess
