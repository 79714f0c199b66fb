"""Runs a recorder's segment, and gives each array that is still referenced its value."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ...dialects.errors import located_cause
from ...runtime.sharded import ShardedArray
from .interpret import Schedule, StepError, interpret
from .job import Job
from .segment import Data, Segment, Structure, plan_of
from .tape import Entry, write_back
from .traced import Traced

if TYPE_CHECKING:
    from .recorder import Recorder


def live_roots(segment: Segment) -> list[Traced]:
    roots = {id(root): root for ref in segment.pending if (root := ref()) is not None}
    return [
        root for root in roots.values() if root._segment is segment and root._node != root._entry
    ]


def _may_overwrite(recorder: Recorder) -> bool:
    """A segment that fails must leave its inputs whole, for the interpreter to find the fault."""
    segment = recorder.segment
    if recorder.mesh is not None and (segment.fallible or recorder.has_other_meshes):
        return False  # One rank may be writing while another fails.
    last_check = max(segment.fallible, default=-1)
    return not segment.keeps_inputs and all(new >= last_check for *_, new in segment.writes)


def structure_for(recorder: Recorder, roots: Sequence[Traced]) -> Structure:
    """The roots are its first outputs."""
    segment = recorder.segment
    outputs = [root._node for root in roots]
    homes = [-1] * len(roots)
    in_place = bool(segment.writes) and _may_overwrite(recorder)
    for position, root in enumerate(roots) if segment.writes else ():
        if isinstance(root._memory, ShardedArray) and root._is_visible:
            stated = recorder.stating(root._memory._placement, root._memory.mesh)
            plan = plan_of("redistribute", root.shape, root.dtype, stated)
            outputs[position] = segment.add(plan, segment.sites[root._node], root._node)
        elif recorder.mesh is not None:
            continue
        if in_place and root._memory is not None and not root._is_shared:
            is_input = segment.steps[root._entry][0].name == "input"
            homes[position] = root._entry if is_input else -1
    options = (recorder.mesh, recorder.fastmath)
    structure = Structure(tuple(segment.steps), tuple(outputs), tuple(homes), *options)
    if segment.fallible and (unused := sorted(segment.fallible - structure.needed())):
        # A bad index raises even if nothing uses what it finds.
        structure = Structure(
            structure.steps, (*outputs, *unused), (*homes, *[-1] * len(unused)), *options
        )
    return structure


def _deliver(roots: Sequence[Traced], results: Sequence[Data], recorder: Recorder) -> None:
    for root, result in zip(roots, results):
        if root._memory is not None and root._is_visible:
            write_back(root._memory, result)
        else:
            root._memory = result
        root._segment, root._recorder = None, recorder


def run_segment(recorder: Recorder, urgency: str) -> bool:
    """Whether there was anything to run. The recorder goes on with a new segment."""
    segment, programs, tape = recorder.segment, recorder.programs, recorder.tape
    for ledger in recorder.ledgers:
        ledger.end_piece()
    roots = live_roots(segment)
    for ledger in recorder.ledgers:
        ledger.carry(roots)
    if not roots and not segment.fallible:
        recorder.start_segment()
        return False
    family, job = programs.job_for(structure_for(recorder, roots), segment)
    runner = programs.runner(family, job, urgency)
    try:
        results = programs.timed(runner, segment.inputs)
    except BaseException as error:
        if isinstance(error, StepError) or (isinstance(error, Exception) and located_cause(error)):
            failure = _for_the_user(error)
            is_spread = recorder.mesh is not None and recorder.mesh._world is not None
            if programs.is_altered or is_spread or not job.structure.has_meaning():
                abandon(recorder, roots, failure)  # NumPy cannot repeat what was done.
            else:
                failure = _unwind(recorder, roots) or failure
            raise failure from failure.__cause__
        # It may have written in place, so it cannot be run again.
        if any(home >= 0 for home in job.structure.homes):
            for root in roots:
                root._memory = root._memory if root._is_visible else None
            abandon(recorder, roots, RuntimeError(f"computing this array ended in {error!r}"))
        raise
    programs.stats.lengths[len(segment.steps)] += 1
    recorder.effort.count(job)
    if tape.refusal is None:
        for root in roots:
            root._slot = tape.new_slot() if root._memory is None else root._slot
        written = frozenset([root._slot for root in roots if root._is_visible])
        run = partial(programs.run, family, job, urgency)
        entry = Entry(
            run,
            segment.input_slots,
            [root._slot for root in roots],
            written,
            bool(segment.fallible),
            job,
        )
        tape.add(entry, len(segment.steps))
    _deliver(roots, results, recorder)
    recorder.start_segment()
    return True


def _for_the_user(error: Exception) -> Exception:
    return error.args[1] if isinstance(error, StepError) else error


def _unwind(recorder: Recorder, roots: Sequence[Traced]) -> Exception | None:
    """Leave every array as it was when the failing op was called, and give NumPy's exception."""
    segment = recorder.segment
    recorder.tape.refuse("an op failed")

    def compute(nodes: Sequence[int]) -> Sequence[Data]:
        structure = Structure(tuple(segment.steps), tuple(nodes), (-1,) * len(nodes), None, False)
        return interpret(Job(structure, segment), Schedule(structure), segment.inputs)

    try:
        compute(sorted(segment.fallible))
        return None
    except StepError as failure:
        failed, error = failure.args
    for position, ref, old, _ in reversed(segment.writes):
        if position > failed and (root := ref()) is not None and root._segment is segment:
            root._node = old
    earlier = [root for root in roots if root._node < failed and root._node != root._entry]
    _deliver(earlier, compute([root._node for root in earlier]), recorder)
    abandon(recorder, roots, error)
    return error


def abandon(recorder: Recorder, roots: Sequence[Traced], error: Exception) -> None:
    """Drop the segment. Its writes never happen, and using its other values raises the error."""
    for root in roots:
        root._segment, root._error = None, error if root._memory is None else None
    recorder.start_segment()
