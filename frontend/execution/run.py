"""Runs a job, and stores in the caller's arrays just those elements that it has written.

Other threads or processes may own the other elements. Code that works in place touches none of
them. Any other gives the whole array anew, so it runs on a copy, and the differences are stored.
"""

import copy
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...runtime.locks import RECORDING_LOCK
from ...runtime.sharded import ShardedArray, gathered
from ...targets.shards import Array
from .job import Job, Runner
from .nesting import LOOPS, LoopOperands
from .programs import Family, Programs
from .steps import Data, Step, Structure, nodes_named

_REARRANGING = ("reshape", "transpose", "annotate", "redistribute")
_KEEPING_ELEMENTS = ("update", "scatter", "where", "complex", "result")
"""The ops that a write to a part of an array ends in."""


class Target(NamedTuple):
    """An output that belongs in an array of the caller's, which is called its home."""

    output: int
    input: int
    """The position of the home among the inputs."""
    is_partial: bool


def targets_of(structure: Structure, entries: Mapping[int, int]) -> list[Target]:
    """For each output that has a home, `entries` has the node that holds that array as it was."""
    steps, targets = structure.steps, list[Target]()
    inputs = nodes_named(steps, "input") if entries else []
    for output, entry in entries.items():
        last = structure.outputs[output]
        while steps[entry][0].name != "input":
            entry = steps[entry][1]
        while steps[last][0].name in _REARRANGING:
            last = steps[last][1]
        is_partial = steps[last][0].name in _KEEPING_ELEMENTS
        targets.append(Target(output, bisect_left(inputs, entry), is_partial))
    return targets


def _store_changes(home: Array, before: Array, after: Array) -> None:
    if home.dtype.kind == "c":
        for part in (np.real, np.imag):
            _store_changes(part(home), part(before), part(after))
        return
    home, before, after = (x.view(f"u{home.itemsize}") for x in (home, before, after))
    np.copyto(home, after, where=after != before)


def _as_input(elements: Array, home: Array, given: Array) -> Array:
    """A copy of the home's elements, laid out like the input that stands for it."""
    if given.shape == home.shape:
        return elements
    span = np.empty_like(given)  # The gaps are never touched, and so take no memory.
    np.ndarray(home.shape, home.dtype, span.view(np.uint8), 0, home.strides)[...] = elements
    return span


def _before_writes(steps: Sequence[Step], node: int) -> int:
    """The array from which this one comes by writes to parts of it."""
    while steps[node][0].name in ("update", "scatter", *_REARRANGING):
        node = steps[node][1]
    return node


def _ends_with_a_whole_trip(structure: Structure, targets: Sequence[Target]) -> bool:
    """Whether each target is just a variable of one loop, which an interrupt ends between trips."""
    steps, loops = structure.steps, set[int]()
    for target in targets:
        node = structure.outputs[target.output]
        while steps[node][0].name in _REARRANGING:
            node = steps[node][1]
        op, *operands = steps[node]
        if op.name != "result" or steps[operands[0]][0].name not in LOOPS:
            return False
        loops.add(operands[0])
        loop = LoopOperands.of(steps[operands[0]])
        last = (loop.passed or loop.carried)[dict(op.properties)["number"]]
        variables = zip(loop.initial, loop.carried, loop.next)
        initial, carried, next_ = next((x for x in variables if last in x[1:]), (0, 0, 0))
        if not carried or _before_writes(steps, initial) != structure.donors[target.output]:
            return False
        if _before_writes(steps, next_) in {*loop.carried} - {carried}:  # They swap.
            return False
    return len(loops) == 1


def _restorer(home: Data) -> Callable[[], None]:
    """Gives the array back the elements that it has now."""
    if isinstance(home, ShardedArray):
        return partial(home._take_shards, copy.copy(home))
    return partial(np.copyto, home, home.copy())


class Execution:
    """Takes the job's inputs, and then the targets' arrays. Gives a target's array in its place."""

    def __init__(
        self, programs: Programs, family: Family, job: Job, urgency: str, targets: Sequence[Target]
    ) -> None:
        self._programs, self.family, self.job, self._urgency = programs, family, job, urgency
        self.targets = targets
        self.may_have_written = False

    def _works_in_place(self, target: Target, home: Array, is_compiled: bool) -> bool:
        structure = self.job.structure
        if (entry := structure.donors[target.output]) < 0:
            return False
        if is_compiled:
            return home.flags.c_contiguous and home.flags.aligned
        node, in_place = structure.outputs[target.output], self.family.schedule.in_place
        while node in in_place:
            node = structure.steps[node][1]
        return node == entry

    def _keeps_progress(self, homes: Sequence[Any], runner: Runner) -> bool:
        if runner is not self.job.compiled:
            return False
        for target, home in zip(self.targets, homes):
            is_sharded = type(home) is ShardedArray
            if not (home._is_private if is_sharded else self._works_in_place(target, home, True)):
                return False
        return _ends_with_a_whole_trip(self.job.structure, self.targets)

    def _run_or_undo(self, runner: Runner, inputs: list[Any], homes: Sequence[Any]) -> list[Any]:
        """An interrupted loop must leave all the arrays as they were after one trip."""
        restorers: list[Callable[[], None]] = []
        if self.job.has_loops and not self._keeps_progress(homes, runner):
            donors, pairs = self.job.structure.donors, zip(self.targets, homes)
            restorers = [_restorer(home) for target, home in pairs if donors[target.output] >= 0]
        try:
            return list(self._programs.timed(runner, inputs))
        except BaseException:
            for restore in restorers:
                restore()
            raise

    def __call__(self, arrays: Sequence[Any]) -> list[Data]:
        programs, job = self._programs, self.job
        runner = programs.runner(self.family, job, self._urgency)
        self.may_have_written = max(job.structure.donors, default=-1) >= 0
        if not self.targets:
            return programs.timed(runner, arrays)
        inputs, homes = list(arrays[: -len(self.targets)]), arrays[-len(self.targets) :]
        befores: list[Array | None] = []
        for target, home in zip(self.targets, homes):
            before = None
            if target.is_partial and type(home) is not ShardedArray:
                if not self._works_in_place(target, home, runner is job.compiled):
                    before = home.copy()
                    is_overwritten = job.structure.donors[target.output] >= 0
                    elements = before.copy() if is_overwritten else before
                    inputs[target.input] = _as_input(elements, home, inputs[target.input])
            befores.append(before)
        # Shards that are replaced must not be ones that another thread has replaced meanwhile.
        takes_turns = any(type(x) is ShardedArray and x.mesh._world is None for x in homes)
        with RECORDING_LOCK if takes_turns else nullcontext():
            results = self._run_or_undo(runner, inputs, homes)
            self.may_have_written = True
            for target, home, before in zip(self.targets, homes, befores):
                result, results[target.output] = results[target.output], home
                if type(home) is ShardedArray:
                    home._take_shards(result)
                elif result is not home:
                    after = gathered(result)
                    if before is None:
                        home[...] = after
                    else:
                        _store_changes(home, before, after)
        return results
