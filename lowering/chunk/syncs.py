"""Where the ops of one block need a sync between them."""

from collections.abc import Iterable, Mapping, Set

from xdsl.ir import Operation

from ...dialects.chunk import steps
from ...dialects.chunk.ops import StepOp, set_steps

Conflicts = Mapping[Operation, Set[Operation]]
"""For a data op, the earlier ones of its block that it must follow."""


def is_fence(op: StepOp) -> bool:
    return isinstance(op, steps.SyncOp | steps.BarrierOp)


def tells(op: StepOp) -> bool:
    """Whether another block can learn from it that earlier ops are over."""
    return isinstance(op, steps.SignalOp | steps.ReleaseOp) or bool(getattr(op, "ending", None))


def learns(op: StepOp) -> bool:
    is_flush = isinstance(op, steps.FlushOp) or getattr(op, "ending", None) == "flush"
    return is_flush or isinstance(op, steps.WaitOp | steps.AcquireOp)


def links_of(op: StepOp) -> tuple[object, ...]:
    if isinstance(op, steps.SemaphoreOp):
        return op.semaphores.data
    return op.links.data if isinstance(op, steps.LinkOp | steps.PostOp) else ()


def _changes_thread(earlier: StepOp, op: StepOp) -> bool:
    """Two uses of one counter or queue are in order only if one thread makes both."""
    before, now = links_of(earlier), links_of(op)
    is_taking = [isinstance(own, steps.WaitOp | steps.AcquireOp) for own in (earlier, op)]
    return is_taking[0] == is_taking[1] and any(
        link in before and before.index(link) != thread for thread, link in enumerate(now)
    )


def must_follow(op: StepOp, earlier: StepOp, conflicts: Conflicts) -> bool:
    is_data = isinstance(op, steps.DataOp)
    return (
        (learns(earlier) and (is_data or tells(op)))
        or (tells(op) and isinstance(earlier, steps.DataOp))
        or (is_data and earlier in conflicts.get(op, ()))
        or _changes_thread(earlier, op)
    )


def with_syncs(ops: Iterable[StepOp], conflicts: Conflicts) -> list[StepOp]:
    """So that the block acts as if it ran one op at a time. Pipelines are changed in place."""
    placed, unsynced = list[StepOp](), list[StepOp]()
    for op in ops:
        is_loop = isinstance(op, steps.PipelineOp)
        inner = op.steps if isinstance(op, steps.PipelineOp) else [op]
        if any(must_follow(own, earlier, conflicts) for own in inner for earlier in unsynced):
            if not is_fence(inner[0]):
                placed.append(steps.SyncOp.create())
            unsynced = []
        if is_loop:
            inner = with_syncs(inner, conflicts)
            if any(_changes_thread(last, first) for first in inner for last in _tail(inner)):
                inner.append(steps.SyncOp.create())
            set_steps(op, inner)
        placed.append(op)
        unsynced = _tail([*unsynced, *inner])
    return placed


def _tail(ops: list[StepOp]) -> list[StepOp]:
    """Those after the last fence."""
    return ops[max((n + 1 for n, op in enumerate(ops) if is_fence(op)), default=0) :]
