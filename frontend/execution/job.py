"""A job: a trace's structure with all its numbers, but without the arrays that it runs on."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...targets.shards import Array
from .generalize import Sample, Specialization
from .steps import OFFSET_OPS, VIEW_OPS, Data, Step, StepList, Structure

Runner = Callable[[Sequence[Data]], list[Any]]

TERMS_AN_ELEMENT = 256
"""For this many multiplications in a matrix product, generated code saves about an element."""

LEAST_TUNED_WORK = 2**20
"""About a millisecond in NumPy. Tiles and threads gain little on less."""

_MOVES = ("input", "constant", *VIEW_OPS)


def _work_and_savings(steps: Sequence[Step], sizes: Sequence[int]) -> tuple[int, int]:
    """Roughly how many elements NumPy would go through, and how many compiled code saves."""
    work = saved = 0
    for step, size in zip(steps, sizes):
        if (name := step[0].name) in _MOVES:
            continue
        if name in ("update", "scatter"):
            elements = sizes[step[-1]]
        else:
            read_whole = step[2:] if name == "take" else step[1:]
            elements = max([size, *(sizes[operand] for operand in read_whole)])
        if name == "matmul":
            # A product with a vector takes as long as in NumPy, which has the same BLAS.
            terms = math.isqrt(size * sizes[step[1]] * sizes[step[2]])
            gain = terms // TERMS_AN_ELEMENT if terms > 2 * elements else 0
            work, saved = work + elements + gain, saved + gain
        else:
            work, saved = work + elements, saved + elements
    return work, saved


class Job:
    def __init__(self, structure: Structure, segment: StepList) -> None:
        self.structure = structure
        self.types, self.starts = tuple(segment.types), tuple(segment.starts)
        self.sites, self.input_names = tuple(segment.sites), tuple(segment.input_names)
        self._numbers = tuple(segment.scalars)
        self.work, self.savings = _work_and_savings(structure.steps, [t.size for t in self.types])
        self.compiled: Runner | None = None
        self.bind_to: Callable[[Sequence[Any]], Runner] | None = None
        """Gives the compiled code for inputs that lie at other positions, or are constants."""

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

    def start_groups(self) -> list[Any]:
        """For each of the slices' starts, its instruction and dimension."""
        steps = self.structure.steps
        sites = (site for step, site in zip(steps, self.sites) if step[0].name in OFFSET_OPS)
        return [
            (site, dim) for site, starts in zip(sites, self.starts) for dim in range(len(starts))
        ]

    def sizes_seen(self, pattern: Specialization) -> dict[str, int]:
        """Of the pattern's symbols. Alone, a short job's say little of the calls that matter."""
        if self.structure.mesh is None and self.work < LEAST_TUNED_WORK:
            return {}
        return pattern.sizes_in(self.sample)
