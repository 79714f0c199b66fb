"""What is learnt about a loop while its trips are tried. It only grows, so the trying ends."""

from typing import Any, NamedTuple

from ...dialects.support.errors import Location
from ..recording.traced import Traced
from .keys import Ref


class Abandoned(BaseException):
    """The loop will run as it is. The user's `except Exception` must not catch this."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        """Without a location, it is about the loop as a whole."""
        super().__init__(reason, location)


class Outdated(Exception):
    """What has just been learnt makes the trips that were recorded so far wrong."""


class Cell(NamedTuple):
    """An item, attribute or nonlocal that the loop assigns, which makes it one of its variables."""

    holder: Ref
    key: Any


Place = str | Cell
Path = tuple[Any, ...]
"""A place, and then the keys that lead to something within its value."""


class Knowledge:
    def __init__(self, variables: dict[str, Any], first_slot: int) -> None:
        self.first_slot = first_slot
        """In the journal. An array in a later one was first seen within the loop."""
        self.entry: dict[Place, Any] = dict(variables.items())
        """The values before the loop. A place that has none is left out."""
        self.fixed: dict[Path, Any] = {(name,): value for name, value in variables.items()}
        """The values that no trip has been seen to replace."""
        self.cells: list[Cell] = []
        self.owners: dict[Ref, Any] = {}
        """The objects whose attributes are assigned, by their dicts."""
        self.older: dict[int, Any] = {}
        """Objects that existed before the loop. Others may know them, so their identity counts."""
        self.roots: dict[Any, Traced] = {}
        """The arrays that trips read from outside, by the keys of their parameters."""
        self.written: set[Ref] = set()
        self.read_in_python: set[Ref] = set()
        self.appended: list[str] = []
        """The variables with lists that are only appended to."""
        self.writes_carried = False
        """Whether a trip writes in place to an array that an earlier one has made."""
        self.blurs_exits = False
        """Whether the results may differ from Python's in identity, and in the kind of a float."""
        self.blurred: set[Any] = set()
        """The slots of those results that may stand for an array of the caller's."""

    def is_older(self, value: Any) -> bool:
        return id(value) in self.older

    def note_older(self, value: Any) -> None:
        self.older[id(value)] = value
