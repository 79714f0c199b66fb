"""A segment with all its numbers, but without the arrays that it runs on."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...targets.shards import Array
from .generalize import Sample
from .segment import Data, Segment, Structure

_MOVES = ("input", "constant", "slice", "reshape", "transpose", "broadcast", "real", "imag")


class Job:
    def __init__(self, structure: Structure, segment: Segment) -> None:
        self.structure = structure
        self.types, self.starts = tuple(segment.types), tuple(segment.starts)
        self.sites, self.input_names = tuple(segment.sites), tuple(segment.input_names)
        self._numbers = tuple(segment.scalars)
        self.compiled: Callable[[Sequence[Data]], list[Any]] | None = None

    @cached_property
    def scalars(self) -> list[Array]:
        dtypes = (step[0].dtype for step in self.structure.steps if step[0].name == "constant")
        with np.errstate(all="ignore"):
            return [np.array(number, dtype) for number, dtype in zip(self._numbers, dtypes)]

    @cached_property
    def sample(self) -> Sample:
        extents = [number for type_ in self.types for number in type_.numbers]
        starts = [number for starts in self.starts for number in starts]
        return Sample((*extents, *starts), tuple([scalar.tobytes() for scalar in self.scalars]))

    @cached_property
    def work(self) -> int:
        """Roughly how many elements NumPy would go through."""
        work, types = 0, self.types
        for (op, *operands), type_ in zip(self.structure.steps, types):
            if op.name in ("update", "scatter"):
                work += types[operands[-1]].size
            elif op.name not in _MOVES:
                read = [types[x].size for x in operands[op.name == "take" :]]
                work += max([type_.size, *read])
        return work
