"""What the recorder asks while it records one trip of a loop. `frontend/rolling` answers."""

from typing import NoReturn, Protocol

from .traced import Traced

A_LOOP = "a rolled loop"
"""It forbids graph breaks: no value of a trip is known while the trip is recorded."""


class Trip(Protocol):
    def enter(self, root: Traced) -> int:
        """The node of an array from outside the trip, at its first use."""
        ...

    def may_read(self, root: Traced) -> bool:
        """Whether Python may read the elements in memory, as they are the same on all trips."""
        ...

    def decide(self, condition: Traced) -> bool:
        """The truth of an array of one element, on the path that is being recorded."""
        ...

    def require(self, condition: Traced) -> None:
        """If this boolean scalar is ever false, Python must run the loop."""
        ...

    def abandon(self, reason: str) -> NoReturn: ...
