"""The interpreter's picture of the Python program at one point: its frames and its heap."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..flow.graph import Flow
from .builder import Unstageable
from .program import Value
from .values import Outside, Staged

Heap = dict[Hashable, Staged]
"""By the key of a `Reference`, or by a `Location`. Of the latter it has only what has changed."""


@dataclass(eq=False)
class Activation:
    """What stays the same during one call of a function, which is staged in its caller's place."""

    flow: Flow
    namespace: Outside
    cells: dict[str, Staged]
    callers: tuple[Frame, ...] = ()
    pinned: frozenset[Hashable] = frozenset()
    """The objects of the heap that were there at the call, and so may be known to its callers."""
    consumer: Callable[[Staged], Value] | None = None
    """Takes each item that a generator yields, and gives whether it is the last one needed."""
    is_resumable: bool = True
    """Python cannot go on within a generator or a property that we have begun."""


class Frame(NamedTuple):
    activation: Activation
    position: int
    """That of the next instruction. In a caller, that of the call."""
    stack: tuple[Staged, ...]
    variables: dict[str, Staged]


@dataclass(eq=False)
class Checkpoint:
    """A point from which Python can go on, as nothing has been written since."""

    frames: tuple[Frame, ...]
    heap: Heap
    depth: int
    """Of the region in which it was taken."""
    site: int | None = None
    operands: list[Value] = field(default_factory=list[Value])


@dataclass(eq=False)
class State:
    position: int
    stack: list[Staged]
    variables: dict[str, Staged]
    heap: Heap
    checkpoint: Checkpoint | None
    """None from a write until the end of its instruction."""

    def copy(self) -> State:
        return State(
            self.position, [*self.stack], {**self.variables}, {**self.heap}, self.checkpoint
        )


class Paths(NamedTuple):
    """Where the code that has been staged may go next. A break, say, is one path beside others."""

    states: dict[int, State]
    """By their positions."""
    selector: Value | None = None
    """If there are several, the position of the one that is taken."""


class Cost(NamedTuple):
    """About what the staged code would take in Python on this run, and what sort of code it is."""

    instructions: float = 0
    large_elements: float = 0
    """In its loops' operations on large arrays of fixed shapes."""
    has_moving_slices: bool = False
    """Such as `a[i]` and `a[i, :j]`. Without any, a loop is a series of steps on whole arrays."""
    has_branches: bool = False
    """On values that the recorder would have to compute."""
    has_open_loops: bool = False
    """Whose trips cannot be told beforehand."""
    loops: int = 0
    traps: tuple[Unstageable, ...] = ()
    """What has been left to Python, on branches that may be rare."""
    has_draws: bool = False
    """From one of NumPy's generators."""
