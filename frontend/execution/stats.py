"""What a jitted function, or the lazy arrays, have done so far."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from time import perf_counter

from ...dialects.support.errors import Location

Causes = Counter[tuple[str, Location | None]]


@dataclass(repr=False)
class Stats:
    """Counts of traces, calls and seconds. Printed, it lists graph breaks and fallbacks by line.

    `compiles` are the traces that needed new machine code, built or found on disk, which took
    `compile_seconds`. `interpreted` are those that ran in the interpreter. `lengths` counts the
    recorded traces by their steps. `record_seconds` is the rest of the time of the calls whose
    bodies were recorded: their Python, what fell back to NumPy, and preparing replays.
    """

    compiles: int = 0
    interpreted: int = 0
    compile_seconds: float = 0
    lengths: Counter[int] = field(default_factory=Counter)
    record_seconds: float = 0
    _hits: int = 0
    _replays: int = 0
    _run_seconds: float = 0
    _shortcuts: array = field(default_factory=lambda: array("q", (0, 0)))
    """The replays that native code has done alone, and the nanoseconds that it has timed."""
    _flushes: Causes = field(default_factory=Counter)
    _fallbacks: Causes = field(default_factory=Counter)
    _recorded_again: Causes = field(default_factory=Counter)
    _run_as_is: Causes = field(default_factory=Counter)
    _loops: Causes = field(default_factory=Counter)
    _refused: Causes = field(default_factory=Counter)
    _gathers: Causes = field(default_factory=Counter)

    @property
    def hits(self) -> int:
        """Traces that ran code compiled earlier."""
        return self._hits + self._shortcuts[0]

    @property
    def replays(self) -> int:
        """Calls that skipped the Python body."""
        return self._replays + self._shortcuts[0]

    @property
    def run_seconds(self) -> float:
        """The time spent in traces."""
        return self._run_seconds + self._shortcuts[1] / 1e9

    @property
    def flushes(self) -> int:
        """Graph breaks: traces that ran before the end of their call."""
        return self._flushes.total()

    @property
    def fallbacks(self) -> int:
        """Operations that ran in NumPy."""
        return self._fallbacks.total()

    def _clock(self) -> float:
        """One that stands still while traces are compiled or run."""
        return perf_counter() - self.compile_seconds - self.run_seconds

    def __repr__(self) -> str:
        lines = [
            f"{self.compiles} compiles, {self.hits} hits, {self.interpreted} interpreted, "
            f"{self.replays} replays, {self.flushes} flushes, {self.fallbacks} fallbacks",
            f"  {self.record_seconds:.3f} s recording, {self.compile_seconds:.3f} s compiling, "
            f"{self.run_seconds:.3f} s running",
        ]
        if self.lengths:
            mean = sum(length * n for length, n in self.lengths.items()) / self.lengths.total()
            shortest, longest = min(self.lengths), max(self.lengths)
            lines[-1] += f"; traces of {shortest} to {longest} steps, mean {mean:.0f}"
        for kind, causes in (
            ("flush", self._flushes),
            ("fallback", self._fallbacks),
            ("no replay", self._recorded_again),
            ("run as it is", self._run_as_is),
            ("loop", self._loops),
            ("not compiled", self._refused),
            ("gather of a whole tensor", self._gathers),
        ):
            for (why, place), n in causes.most_common():
                lines.append(f"  {n} x {kind}{f' at {place}' if place else ''}: {why}")
        return "\n".join(lines)
