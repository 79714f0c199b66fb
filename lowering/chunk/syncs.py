"""Where the ops of one block need a `chunk.sync`, CUDA's `__syncthreads`, between them."""

from collections.abc import Iterable, Mapping, Set

from xdsl.ir import Operation

from ...dialects.chunk import steps
from ...dialects.chunk.ops import StepOp, set_steps

Conflicts = Mapping[Operation, Set[Operation]]
"""For a data op, the earlier ones of its block that it must follow."""


def is_fence(op: StepOp) -> bool:
    return isinstance(op, steps.SyncOp | steps.BarrierOp)


def notifies(op: StepOp) -> bool:
    """Whether another block can learn from it that earlier ops are over."""
    return isinstance(op, steps.SignalOp | steps.ReleaseOp) or bool(getattr(op, "ending", None))


def flushes(op: StepOp) -> bool:
    return isinstance(op, steps.FlushOp) or getattr(op, "ending", None) == "flush"


def waits(op: StepOp) -> bool:
    return flushes(op) or isinstance(op, steps.WaitOp | steps.AcquireOp)


def _changes_thread(earlier: StepOp, op: StepOp) -> bool:
    """Two uses of one counter or queue are in order only if one thread makes both."""
    before, taking = earlier.entries, (steps.WaitOp, steps.AcquireOp)
    return isinstance(earlier, taking) == isinstance(op, taking) and any(
        entry in before and before.index(entry) != thread for thread, entry in enumerate(op.entries)
    )


def _must_follow(op: StepOp, earlier: StepOp, conflicts: Conflicts) -> bool:
    is_data = isinstance(op, steps.DataOp)
    return (
        (waits(earlier) and (is_data or notifies(op)))
        or (notifies(op) and isinstance(earlier, steps.DataOp))
        or (is_data and earlier in conflicts.get(op, ()))
        or _changes_thread(earlier, op)
    )


def with_syncs(ops: Iterable[StepOp], conflicts: Conflicts) -> list[StepOp]:
    """Adds syncs until the block acts as if it ran one op at a time. Pipelines change in place."""
    placed, unsynced = list[StepOp](), list[StepOp]()
    for op in ops:
        inner = op.steps if isinstance(op, steps.PipelineOp) else [op]
        if any(_must_follow(new, earlier, conflicts) for new in inner for earlier in unsynced):
            if not is_fence(inner[0]):
                placed.append(steps.SyncOp.create())
            unsynced = []
        if isinstance(op, steps.PipelineOp):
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
