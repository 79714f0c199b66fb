"""A job: a trace's structure with all its numbers, but without the arrays that it runs on."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from ...targets.shards import Array
from .budget import INTERPRETED_STEP
from .generalize import Sample, Specialization
from .nesting import LOOPS, REGION_OPS
from .steps import (
    OFFSET_OPS,
    VIEW_OPS,
    Data,
    Shape,
    Step,
    StepList,
    Structure,
    nodes_named,
    numbers_by_node,
    pinned_type,
)
from .symbolic import Number, pinned

Runner = Callable[[Sequence[Data]], list[Any]]

TERMS_AN_ELEMENT = 256
"""For this many multiplications in a matrix product, generated code saves about an element."""

LEAST_TUNED_WORK = 2**20
"""About a millisecond in NumPy. Tiles and threads gain little on less."""

OPEN: Any = type("Open", (), {})()
"""In the place of a scalar that each run is given, after the inputs."""

ASSUMED_TRIPS = 1000
"""Of a `while`. Its length is not known, so it had better be compiled at once."""

NUMPY_CALL = 300
"""The nanoseconds that Python and NumPy spend on a step, apart from its elements."""

_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_MOVES = ("input", "constant", "carried", "result", *REGION_OPS, *VIEW_OPS)


def _repeats(steps: Sequence[Step], starts: Sequence[Shape]) -> list[int]:
    """Roughly how often each step runs. Those of a loop lie between its first and its last."""
    repeats, numbers = [1] * len(steps), numbers_by_node(steps, starts=starts)
    for end, (op, *operands) in enumerate(steps):
        if op.name in LOOPS:
            trips = numbers[operands[1]][0] if op.name == "for" else ASSUMED_TRIPS
            repeats[operands[0] : end] = [trips * count for count in repeats[operands[0] : end]]
    return repeats


def _work_and_savings(
    steps: Sequence[Step], sizes: Sequence[int], repeats: Iterable[int]
) -> tuple[int, int]:
    """Roughly how many elements NumPy would go through, and how many compiled code saves."""
    work = saved = 0
    for step, size, count in zip(steps, sizes, repeats):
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
            work, saved = work + count * (elements + gain), saved + count * gain
        else:
            work, saved = work + count * elements, saved + count * elements
    return work, saved


def _pinned_all(numbers: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(pinned, numbers) if Number in map(type, numbers) else numbers)


class Job:
    """It pins any symbolic number. `open_jobs.py` keeps them symbolic."""

    def __init__(self, structure: Structure, segment: StepList) -> None:
        self.structure = structure
        self.types = tuple([x if x.fixed is x else pinned_type(x) for x in segment.types])
        self.starts = tuple([_pinned_all(x) for x in segment.starts])
        self.sites, self.input_names = tuple(segment.sites), tuple(segment.input_names)
        self._numbers = _pinned_all(segment.scalars)
        steps, sizes = structure.steps, [type_.size for type_ in self.types]
        self.work, self.savings = _work_and_savings(steps, sizes, repeat(1))
        """`work` counts one trip of each loop, as tiles and threads are chosen for that."""
        self.interpreted_time = self.work + len(steps) * INTERPRETED_STEP
        self.has_loops = structure.has_loops()
        if self.has_loops:
            repeats = _repeats(steps, self.starts)
            all_work, saved = _work_and_savings(steps, sizes, repeats)
            self.interpreted_time = all_work + sum(repeats) * INTERPRETED_STEP
            self.savings = saved + sum(repeats) * NUMPY_CALL
        self.compiled: Runner | None = None
        self.bind_to: Callable[[Sequence[Any]], Runner] | None = None
        """Gives the compiled code for inputs that lie at other positions, or are constants."""
        self.in_place: Collection[int] = ()
        """The outputs that the compiled code writes where their inputs lie."""

    def resized(self, segment: StepList) -> "Job":
        """For sizes so near its own that its estimates of work will do."""
        job = copy.copy(self)
        job.types, job.starts = tuple(segment.types), tuple(segment.starts)
        job.compiled = job.bind_to = None
        vars(job).pop("sample", None)
        return job

    @cached_property
    def scalars(self) -> list[Array | None]:
        """None for each that is open."""
        dtypes = (step[0].dtype for step in self.structure.steps if step[0].name == "constant")
        with np.errstate(all="ignore"):
            pairs = zip(self._numbers, dtypes)
            return [None if number is OPEN else np.array(number, dtype) for number, dtype in pairs]

    @cached_property
    def sample(self) -> Sample:
        extents = [number for type_ in self.types for number in type_.numbers]
        starts = [number for starts in self.starts for number in starts]
        scalars = [None if scalar is None else scalar.tobytes() for scalar in self.scalars]
        return Sample((*extents, *starts), tuple(scalars))

    def start_groups(self) -> list[Any]:
        """For each of the slices' starts, its instruction and dimension."""
        steps = self.structure.steps
        sites = (site for step, site in zip(steps, self.sites) if step[0].name in OFFSET_OPS)
        return [
            (site, dim) for site, starts in zip(sites, self.starts) for dim in range(len(starts))
        ]

    def trip_counts(self) -> list[int]:
        """Their positions among the sample's numbers."""
        steps, positions = self.structure.steps, list[int]()
        position = len(self.sample.numbers) - sum(map(len, self.starts))
        for node, starts in numbers_by_node(steps, starts=self.starts).items():
            if steps[node][0].name == "trips":
                positions.append(position)
            position += len(starts)
        return positions

    def loop_bounds(self) -> list[int]:
        """The positions of the scalars that only start loops, or are compared with scalars."""
        steps, computing = self.structure.steps, set[int]()
        for (op, *operands), type_ in zip(steps, self.types):
            if op.name not in LOOPS and (type_.shape or op.name not in _ORDERINGS):
                computing.update(operands)
        constants = nodes_named(steps, "constant")
        return [position for position, node in enumerate(constants) if node not in computing]

    def sizes_seen(self, pattern: Specialization) -> dict[str, int]:
        """Of the pattern's symbols. Alone, a short job's say little of the calls that matter."""
        if self.structure.mesh is None and self.work < LEAST_TUNED_WORK:
            return {}
        return pattern.sizes_in(self.sample)
