"""The machine code of a staged unit, and how one run of it ends."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

from ...dialects.loop import frames
from ...dialects.loop.exits import ABANDONED, INTERRUPTED, SPECULATED
from ...dialects.support.linear import LEAST
from ...runtime import cache
from ...runtime.cpython.entries import Entry
from ...runtime.cpython.words import number_box
from ...runtime.locks import RECORDING_LOCK
from ...runtime.loops import LoopArtifact, LoopCode
from ...runtime.startup import first_compile
from ...targets.loop_exit import memory_at
from ..execution import switches
from ..execution.stats import Stats
from ..locations import locate
from .arguments import Arguments
from .exits import ExitReader, PlainFrame
from .machine import FINISHED, Reason
from .program import Region, text_of
from .recipes import NoRecipe, RecipeWriter
from .units import Context, Unit

LONG_SECONDS = 0.02
"""A call that takes longer is worth a look, to see whether its arrays have outgrown this code."""
MOST_RECIPES = 8
"""Of one exit, counting those that could not be written. They are tried in turn."""
MOST_SPEEDUP, NEGLIGIBLE_NANOSECONDS = 100, 3000
"""Python takes at most about so many times as long as a run. To copy lists for longer is a loss."""


class Ending(NamedTuple):
    frames: list[PlainFrame]
    """Where Python goes on. The first of a whole call is that of its caller."""
    reason: int
    """It is 0 if the code has finished."""
    error: BaseException | None
    """What a signal's handler has raised."""
    nanoseconds: int
    is_wasteful: bool
    """Whether Python would have taken less time than it took to copy the arguments' items."""


def _artifact(program: Region, fastmath: bool) -> LoopArtifact:
    def build() -> LoopArtifact:
        with first_compile():
            from ...runtime.loop_compiler import compile_loops
            from .build_ir import build_module

            return compile_loops(build_module(program), fastmath)

    return cache.remembered(f"loops {fastmath}\n{text_of(program)}", build)


class Variant:
    """`enter(root)` gives MISSING if the program does not fit, and otherwise an `Ending`.

    By then, what it has stored in the objects from outside is there. A whole call that has finished
    gives just its result, unless it has been long or wasteful.
    """

    def __init__(
        self, unit: Unit, context: Context, stats: Stats, assigned: Collection[str] | None = None
    ) -> None:
        """For a loop, `assigned` has the variables that it may change."""
        if switches.current.print_traces:
            from .build_ir import print_program

            print_program(unit.program)
        started = perf_counter()
        try:
            with RECORDING_LOCK:
                self._code = LoopCode(_artifact(unit.program, context.fastmath))
        finally:
            stats.compile_seconds += perf_counter() - started
        stats.compiles += 1
        self._legend, self._reasons, self._assigned = unit.legend, unit.reasons, assigned
        self._lessons, self._stats = context.lessons, stats
        self._recipes: Counter[int] = Counter()
        self._causes: dict[int, Any] = {}
        signature = self._code.signature
        self.arguments = arguments = Arguments(unit.legend.required, signature)
        self.entry = Entry(
            arguments.reads,
            arguments.steps,
            self._code.entry,
            unit.locks,
            len(signature.exits),
            self._finish,
            stats._shortcuts,
        )
        self.enter = self.entry.enter

    def _finish(self, found: list[Any], owner: object, address: int, error: Any = None) -> Any:
        """For a run whose exit has no recipe yet."""
        frame, timed = memory_at(address, self.entry.frame_bytes), self.entry.nanoseconds
        words, copying = frame.cast("q"), self.arguments.copying
        exit_ = self._code.exit_in(frame, owner, words[timed + 1], error)
        state = ExitReader(self._legend, exit_, found, self.arguments.in_frame(frame))
        reason, error, exit_.error = exit_.reason, exit_.error, None
        if reason == ABANDONED:
            error = MemoryError("there is no memory for the arrays of a loop's trip")
        loss = 0 if copying is None else words[copying] - MOST_SPEEDUP * words[timed]
        is_wasteful = loss > NEGLIGIBLE_NANOSECONDS
        is_long = self._gives_result(reason) and words[timed] > LONG_SECONDS * 1e9
        try:
            if error is not None or is_long or is_wasteful:
                return self._ending(state, reason, error, words[timed], is_wasteful)
        finally:
            error = None  # A cycle through the traceback would keep the user's objects alive.
        made = self._usual(state, reason, words[timed])
        if self._recipes[number := words[frames.EXIT]] < MOST_RECIPES:
            self._recipes[number] += 1
            with suppress(NoRecipe):
                self._add_recipe(state, number, reason)
        return made

    def _gives_result(self, reason: int) -> bool:
        return self._assigned is None and not reason

    def _ending(self, state: ExitReader, reason: int, *others: Any) -> Ending:
        state.store_changes()
        names = None if reason else self._assigned
        made = [state.frame(frame, names) for frame in state.checkpoint.frames]
        return state.named(Ending, state.apply(list, state.tupled(made)), reason, *others)

    def _usual(self, state: ExitReader, reason: int, nanoseconds: Any) -> Any:
        if not self._gives_result(reason):
            return self._ending(state, reason, None, nanoseconds, False)
        state.store_changes()
        return state.object(state.checkpoint.frames[0].stack[0])

    def _add_recipe(self, seen: ExitReader, number: int, reason: int) -> None:
        writer = RecipeWriter(seen, self.arguments.first, self.entry.scratch)
        steps, timed, nanoseconds = writer.steps, self.entry.nanoseconds, None
        steps.within(frames.REASON, reason, reason)
        steps.within(timed + 1, 0, 0)
        if (copying := self.arguments.copying) is not None:
            loss = steps.sum(copying, steps.product(timed, steps.constant(-MOST_SPEEDUP)))
            steps.within(loss, LEAST, NEGLIGIBLE_NANOSECONDS)
        if self._gives_result(reason):
            steps.within(timed, 0, int(LONG_SECONDS * 1e9))
        else:
            nanoseconds = writer.boxed(number_box(timed, int))
        reads = writer.reads_for(self._usual(writer, reason, nanoseconds))
        self.entry.add_recipe(number, steps, reads)

    def learn(self, ending: Ending) -> bool:
        """Whether the code has left for a guess that was wrong, so it is worth staging again."""
        lessons, number = self._lessons, ending.reason
        if number in (0, INTERRUPTED, ABANDONED):
            return False
        if number == SPECULATED:
            loop = ending.frames[-1].flow.loops.get(ending.frames[-1].position)
            if loop is not None and loop.site not in lessons.careful_loops:
                lessons.careful_loops.add(loop.site)
                return True
            is_news, lessons.is_careful_everywhere = not lessons.is_careful_everywhere, True
            return is_news
        reason = self._reasons[number] if number >= 0 else Reason("a lack of memory", FINISHED.site)
        if reason.is_guess:
            lessons.wrong_guesses.add(reason)
            return True
        if number not in self._causes:
            self._causes[number] = f"left to Python for {reason.what}", locate(reason.site)
        self._stats._loops[self._causes[number]] += 1
        return False
