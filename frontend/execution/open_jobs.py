"""Runs steps that have symbolic numbers among their scalars, extents or offsets.

A symbolic scalar is *open*: one job takes all its values, as a further input. Other extents or
offsets make another job, which then finds its machine code as any job does.
"""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...runtime.locks import RECORDING_LOCK
from .job import OPEN, Job
from .programs import Family, Programs, recall
from .run import Execution, Target
from .steps import Data, Shape, StepList, Structure, type_of
from .symbolic import Number, is_symbolic, value_of

MOST_SIZES = 64
"""The jobs that are kept for sizes that may come again. It only bounds memory."""


def _symbolic(values: Any) -> list[Number]:
    return list({id(x): x for x in values if is_symbolic(x)}.values())


def _are_near(size: int, other: int) -> bool:
    return abs(size - other) <= max(other // 2, 1)


class OpenExecution:
    """Like an `Execution`, but it takes the values of its `numbers` after the arrays."""

    def __init__(
        self,
        programs: Programs,
        structure: Structure,
        segment: StepList,
        urgency: str,
        targets: Sequence[Target],
    ) -> None:
        self._programs, self._structure = programs, structure
        self._urgency, self.targets = urgency, targets
        self._steps = steps = StepList()
        steps.sites, steps.input_names = segment.sites, segment.input_names
        steps.types, steps.starts, steps.scalars = segment.types, segment.starts, segment.scalars
        self._open_types = {type_ for type_ in steps.types if type_.fixed is not type_}
        self._open_starts = [at for at, x in enumerate(steps.starts) if Number in map(type, x)]
        shapes = [
            *(t.shape for t in self._open_types),
            *(steps.starts[n] for n in self._open_starts),
        ]
        self.sizes = _symbolic(n for shape in shapes for n in shape)
        self.scalars = list(filter(is_symbolic, steps.scalars))
        # Only the values that they have seen may decide which code MPI ranks choose, since one may
        # replay a call that another records.
        self._is_on_mpi = structure.mesh is not None and structure.mesh._world is not None
        self.numbers = [*self.scalars, *self.sizes]
        self._is_open = [is_symbolic(x) for x in steps.scalars]
        self._estimated: tuple[Shape, Family | None, Job | None] = ((), None, None)
        """The last job that was made in full, which takes as long as a small one runs."""
        self._executions: OrderedDict[Any, Execution] = OrderedDict()
        values = list(map(value_of, self.numbers))
        self.latest_sizes = tuple(values[len(self.scalars) :]), self._execution(values)
        """Those of the last run, with its execution."""
        if self.sizes and not self._is_on_mpi and not self.latest.family.variants:
            self._foresee()
        self.repeats = 0
        """How many runs in a row have had the same sizes."""

    def _foresee(self) -> None:
        """Let the first compile allow for the sizes that are sure to change."""
        if (values := self.sizes[0].table.next_values()) is not None:
            steps = self._numbered([OPEN] * len(self.scalars), [values[id(n)] for n in self.sizes])
            self.latest.family.samples.append(Job(self._structure, steps).sample)

    def _numbered(self, scalars: Sequence[Any], sizes: Sequence[int]) -> StepList:
        values, template, steps = dict(zip(map(id, self.sizes), sizes)), self._steps, StepList()

        def evaluated(shape: Shape) -> Shape:
            return tuple([values.get(id(n), n.value) if type(n) is Number else n for n in shape])  # pyright: ignore

        types = {t: type_of(evaluated(t.shape), t.dtype) for t in self._open_types}
        steps.sites, steps.input_names = template.sites, template.input_names
        steps.types, steps.starts = list(map(types.get, *[template.types] * 2)), [*template.starts]
        for at in self._open_starts:
            steps.starts[at] = evaluated(steps.starts[at])
        given, pairs = iter(scalars), zip(template.scalars, self._is_open)
        steps.scalars = [next(given) if is_open else value_of(x) for x, is_open in pairs]
        return steps

    def _execution(self, numbers: Sequence[Any]) -> Execution:
        scalars, sizes = numbers[: len(self.scalars)], tuple(numbers[len(self.scalars) :])

        def make() -> Execution:
            steps = self._numbered(scalars if self._is_on_mpi else [OPEN] * len(scalars), sizes)
            earlier, family, job = self._estimated
            if family and job and not self._is_on_mpi and all(map(_are_near, sizes, earlier)):
                job = job.resized(steps)
            else:
                with RECORDING_LOCK:
                    family, job = self._programs.job_for(self._structure, steps)
                self._estimated = sizes, family, job
            return Execution(self._programs, family, job, self._urgency, self.targets)

        return make() if self._is_on_mpi else recall(self._executions, sizes, make, MOST_SIZES)

    @property
    def latest(self) -> Execution:
        return self.latest_sizes[1]

    @property
    def job(self) -> Job:
        return self.latest.job

    @property
    def may_have_written(self) -> bool:
        return self.latest.may_have_written

    def __call__(self, given: Sequence[Any]) -> list[Data]:
        end = len(given) - len(self.numbers)
        first_home, execution = end - len(self.targets), self._execution(given[end:])
        self.repeats = self.repeats + 1 if execution is self.latest else 0
        self.latest_sizes = tuple(given[end + len(self.scalars) :]), execution
        count = 0 if self._is_on_mpi else len(self.scalars)
        scalars = map(np.asarray, given[end : end + count])
        return execution([*given[:first_home], *scalars, *given[first_home:end]])
