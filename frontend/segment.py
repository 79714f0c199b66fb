"""What the recorder writes down: light tuples, with the numbers kept apart from the structure."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ..dialects.dtypes import DType
from ..dialects.errors import Location
from ..dialects.mesh import Mesh
from ..runtime.sharded import ShardedArray
from ..targets.shards import Array

Properties = tuple[tuple[str, Any], ...]


class Step(NamedTuple):
    """An op of the `trace` or `dist` dialect, or an `input`."""

    name: str
    operands: tuple[int, ...]
    properties: Properties
    dtype: DType
    shape: tuple[int | None, ...]
    """0 and 1 decide broadcasting, so they are structure. None takes the next of `numbers`."""
    location: Location | None


class Structure(NamedTuple):
    """The cache key: all that calls of different sizes have in common."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    mesh: Mesh | None
    fastmath: bool


@lru_cache(maxsize=4096)
def _separated(shape: tuple[int, ...]) -> tuple[tuple[int | None, ...], tuple[int, ...]]:
    return tuple(None if n > 1 else n for n in shape), tuple(n for n in shape if n > 1)


@dataclass
class Segment:
    """The ops between two cuts of a call. A node is a position in `steps`."""

    steps: list[Step] = field(default_factory=list[Step])
    numbers: list[int] = field(default_factory=list[int])
    """Each step's extents, and then a slice's starts."""
    scalars: list[Array] = field(default_factory=list[Array])
    """The value of each `constant` step."""
    inputs: list[Array | ShardedArray] = field(default_factory=list[Array | ShardedArray])
    """The value of each `input` step."""
    input_names: list[str | None] = field(default_factory=list[str | None])

    def add(
        self,
        name: str,
        operands: tuple[int, ...],
        properties: Properties,
        dtype: DType,
        shape: tuple[int, ...],
        location: Location | None,
    ) -> int:
        pattern, numbers = _separated(shape)
        self.numbers += numbers
        # Faster than Step's own constructor, which is a Python function.
        self.steps.append(
            tuple.__new__(Step, (name, operands, properties, dtype, pattern, location))
        )
        return len(self.steps) - 1
