"""What a jitted function has done so far."""

from collections import Counter
from dataclasses import dataclass, field

from ..dialects.errors import Location

Causes = Counter[tuple[str, Location | None]]


@dataclass(repr=False)
class Stats:
    compiles: int = 0
    """Segments that needed new machine code, whether it was built or found on disk."""
    hits: int = 0
    """Segments that ran code compiled earlier."""
    _flushes: Causes = field(default_factory=Counter)
    _fallbacks: Causes = field(default_factory=Counter)

    @property
    def flushes(self) -> int:
        """Segments that were cut before the end of their call."""
        return self._flushes.total()

    @property
    def fallbacks(self) -> int:
        """Operations that ran in NumPy."""
        return self._fallbacks.total()

    def __repr__(self) -> str:
        lines = [
            f"{self.compiles} compiles, {self.hits} hits, "
            f"{self.flushes} flushes, {self.fallbacks} fallbacks"
        ]
        for kind, causes in (("flush", self._flushes), ("fallback", self._fallbacks)):
            lines += [
                f"  {n} x {kind} at {place}: {why}" for (why, place), n in causes.most_common()
            ]
        return "\n".join(lines)
