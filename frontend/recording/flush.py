"""Runs a segment at a graph break, and gives each array that is still referenced its value."""

import copy
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...dialects.support.errors import located_cause
from ...runtime.sharded import ShardedArray
from ..execution.interpret import Schedule, StepError, interpret
from ..execution.job import Job
from ..execution.open_jobs import OpenExecution
from ..execution.run import Execution, targets_of
from ..execution.steps import Structure, typed_op
from ..execution.symbolic import value_of
from .builder import SegmentBuilder
from .journal import Entry
from .segment import live_roots
from .tape import Tape
from .traced import Traced


def _may_overwrite(recorder: SegmentBuilder) -> bool:
    """Whether inputs may be donated. A failing segment is run again on them, to find the fault."""
    segment = recorder.segment
    if recorder.mesh is not None and (segment.fallible or recorder.has_other_meshes):
        return False  # One rank may be writing while another fails.
    last_check = max(segment.fallible, default=-1)
    return not segment.keeps_inputs and all(new >= last_check for *_, new in segment.writes)


def structure_for(recorder: SegmentBuilder, roots: Sequence[Traced]) -> Structure:
    """The roots are its outputs."""
    segment = recorder.segment
    outputs = [segment.placed.get(root._node, root._node) for root in roots]
    donors = [-1] * len(roots)
    in_place = bool(segment.writes) and _may_overwrite(recorder)
    for position, root in enumerate(roots) if segment.writes else ():
        if isinstance(root._memory, ShardedArray) and root._is_visible:
            stated = recorder.stating(root._memory._placement, root._memory.mesh)
            typed = typed_op("redistribute", root.shape, root.dtype, stated)
            outputs[position] = segment.add(typed, segment.sites[root._node], root._node)
        elif recorder.mesh is not None:
            continue
        if in_place and root._memory is not None and not root._is_shared:
            is_input = segment.steps[root._entry][0].name == "input"
            donors[position] = root._entry if is_input else -1
    options = (recorder.mesh, recorder.fastmath, tuple(sorted(segment.fallible)))
    return Structure(tuple(segment.steps), tuple(outputs), tuple(donors), *options)


def run_segment(recorder: SegmentBuilder, tapes: Sequence[Tape], urgency: str) -> bool:
    """Whether there was anything to run. The recorder goes on with a new segment."""
    for tape in tapes:
        tape.end_piece()
    roots = live_roots(recorder.segment)
    for tape in tapes:
        tape.carry(roots)
    if not roots and not recorder.segment.fallible:
        recorder.start_segment()
        return False
    try:
        _compute(recorder, roots, urgency)
        return True
    except Exception as error:
        if not _is_failure_of_an_op(error):
            raise
        failure = error.args[1] if isinstance(error, StepError) else error
    try:
        failure = _unwind(recorder, roots, failure)
        raise failure from failure.__cause__
    finally:
        del failure, roots  # A cycle through the traceback would keep the user's frames alive.


def _is_failure_of_an_op(error: BaseException) -> bool:
    is_located = isinstance(error, Exception) and located_cause(error) is not None
    return is_located or isinstance(error, StepError)


def _is_on_mpi(recorder: SegmentBuilder) -> bool:
    return recorder.mesh is not None and recorder.mesh._world is not None


def _compute(recorder: SegmentBuilder, roots: Sequence[Traced], urgency: str) -> None:
    segment, programs, journal = recorder.segment, recorder.programs, recorder.journal
    structure, numbers = structure_for(recorder, roots), list[Any]()
    written = {n: root for n, root in enumerate(roots) if root._is_visible}
    entries = {n: root._entry for n, root in written.items()}
    targets = targets_of(structure, entries)
    if journal.expressions.was_used:
        execution = OpenExecution(programs, structure, segment, urgency, targets)
        numbers = execution.numbers
    else:
        execution = Execution(programs, *programs.job_for(structure, segment), urgency, targets)
    has_loops = segment.has_loops  # The next segment's start empties this one.
    try:
        arrays = [*segment.inputs, *(root._memory for root in written.values())]
        results, job = execution([*arrays, *map(value_of, numbers)]), execution.job
        programs.stats.lengths[len(segment.steps)] += 1
        recorder.effort.count(job)
        if journal.refusal is None:
            for root in roots:
                root._slot = journal.new_slot() if root._memory is None else root._slot
            homes, outputs = ([root._slot for root in x] for x in (written.values(), roots))
            inputs = [*segment.input_slots, *homes, *map(journal.slot_of, numbers)]
            may_fail = bool(segment.fallible)
            entry = Entry(execution, inputs, outputs, frozenset(homes), may_fail, job)
            journal.add(entry, len(segment.steps))
        for root, result in zip(roots, results):
            root._memory, root._segment, root._recorder = result, None, recorder
        recorder.start_segment()
    except BaseException as error:
        # After an interrupt, say. What may have written already must not run again, and no MPI
        # rank may try again by itself.
        # Nor may a loop, which need never end.
        is_final = execution.may_have_written or has_loops or _is_on_mpi(recorder)
        if is_final and not _is_failure_of_an_op(error):
            unfinished = [root for root in roots if root._segment is segment]
            for root in unfinished:
                root._memory = root._memory if root._is_visible else None
            abandon(recorder, unfinished, RuntimeError(f"computing this array ended in {error!r}"))
        raise


def _first_failure(recorder: SegmentBuilder, error: Exception) -> tuple[int, Exception]:
    """The node that fails first, and NumPy's exception for it."""
    segment, programs, mesh = recorder.segment, recorder.programs, recorder.mesh
    steps, nodes = tuple(segment.steps), sorted(segment.fallible)

    def checking(count: int) -> Structure:
        return Structure(steps, (), (), mesh, recorder.fastmath, tuple(nodes[:count]))

    def fails(count: int) -> bool:
        try:
            runner = programs.runner(*programs.job_for(checking(count), segment), "required")
            programs.timed(runner, segment.inputs)
        except Exception as error:
            if not _is_failure_of_an_op(error):
                raise
            return True
        return False

    if _is_on_mpi(recorder):
        return 0, error  # The MPI job is ending, and its ranks can compute nothing more.
    if not nodes or any(step[0].name == "leave" for step in steps):
        # The values within a per-shard function cannot be asked for one by one.
        return min(nodes, default=0), error
    whole = checking(len(nodes))
    has_gradients = any(steps[node][0].name == "pullback" for node in whole.needed())
    if programs.is_altered or has_gradients:
        return nodes[bisect_left(range(1, len(nodes)), True, key=fails)], error
    try:
        interpret(Job(whole, segment), Schedule(whole), segment.inputs)
    except StepError as failure:
        return failure.args
    return nodes[0], error


def _unwind(recorder: SegmentBuilder, roots: Sequence[Traced], error: Exception) -> Exception:
    """Leave every array as it was when the failing op was called, and give NumPy's exception."""
    segment = recorder.segment
    recorder.journal.refuse("an op failed")
    failed, error = _first_failure(recorder, error)
    for position, ref, old, _ in reversed(segment.writes):
        if position > failed and (root := ref()) is not None and root._segment is segment:
            root._node = old
    earlier = [root for root in roots if root._node < failed and root._node != root._entry]
    _drop([root for root in roots if root._node >= failed or root._node == root._entry], error)
    segment.fallible.clear()
    if earlier:
        _compute(recorder, earlier, "optional")
    else:
        recorder.start_segment()
    return error


def _drop(roots: Sequence[Traced], error: Exception) -> None:
    with suppress(Exception):  # A copy has no traceback, which would lead back to the roots.
        error, error.__cause__ = copy.copy(error), error.__cause__
    for root in roots:
        root._segment, root._error = None, error if root._memory is None else None


def abandon(recorder: SegmentBuilder, roots: Sequence[Traced], error: Exception) -> None:
    """Drop the segment. Its writes never happen, and using its other values raises the error."""
    _drop(roots, error)
    recorder.start_segment()
