"""Removes the signals, waits, flushes and syncs that the proof does not need."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ProgramOp, StepOp, set_steps
from .prove import ProgramPass, Proof, prove, try_change
from .schedule import Schedule
from .sizes import Slicing
from .syncs import is_fence

EFFORT = 60_000
"""The ops that all the trial proofs of one program may run: a few seconds."""

Entries = dict[StepOp, set[int]]
"""Ops, and the positions in their lists. A sync or a barrier has none."""


def _drop_idle_syncs(program: ProgramOp) -> None:
    """Those beside a fence. A block's ends count as fences, but a pipeline's do not."""
    for holder in steps.step_holders(program):
        ops, kept, is_block = holder.steps, list[StepOp](), not isinstance(holder, StepOp)
        for op, following in zip(ops, [*ops[1:], None]):
            is_after_fence = is_fence(kept[-1]) if kept else is_block
            is_before_fence = is_block if following is None else is_fence(following)
            if not (isinstance(op, steps.SyncOp) and (is_after_fence or is_before_fence)):
                kept.append(op)
        set_steps(holder, kept)


def _drop(program: ProgramOp, entries: Entries) -> None:
    def shortened(op: StepOp) -> list[StepOp]:
        if op not in entries:
            return [op]
        kept = [entry for thread, entry in enumerate(op.entries) if thread not in entries[op]]
        if kept and isinstance(op, steps.CounterOp):
            return [op.with_entries(kept)]
        return [steps.SyncOp.create()] if isinstance(op, steps.BarrierOp) else []

    steps.replace_steps(program, shortened)


def _candidates(schedule: Schedule, keys: dict[StepOp, int]) -> dict[Hashable, Entries]:
    """The removals to try, by keys that sort in the order of trying. A wait goes with its signal.

    First the ops at one position of all blocks go together, which saves proofs; then each alone.
    """
    found: dict[Hashable, Entries] = defaultdict(lambda: defaultdict(set))
    for event in reversed(schedule.order):
        op = event.op
        flushed = op.links.data if isinstance(op, steps.FlushOp) else ()
        entries: list[tuple[StepOp, int]] = [(op, thread) for thread in range(len(flushed))]
        for thread, match in enumerate(event.matches):
            if match is not None and not isinstance(match[0].op, steps.PostOp):
                entries += [(op, thread), (match[0].op, match[1])]
        if isinstance(op, steps.BarrierOp):
            entries = [(member.op, 0) for member in event.awaited]
        elif isinstance(op, steps.SyncOp):
            entries = [(op, 0)]
        is_sync, key = isinstance(op, steps.SyncOp), keys.setdefault(op, event.position)
        for removed, thread in entries:
            found[0, is_sync, -key, op.name, 0][removed].add(thread)
            found[1, is_sync, -key, op.name, event.block.id][removed].add(thread)
    return found


def prune(program: ProgramOp, proof: Proof, effort: int = EFFORT) -> Proof:
    proof = try_change(program, proof, partial(_drop_idle_syncs, program)) or proof
    slicing = Slicing.of(program)
    if slicing.pipelines or slicing.groups:
        return proof  # An op that no tried size needs might be needed at another.
    tried, keys = set[Hashable](), dict[StepOp, int]()
    candidates = _candidates(proof.schedule, keys)
    while (effort := effort - len(proof.schedule.order) - 1) > 0 and candidates.keys() - tried:
        tried.add(key := min(candidates.keys() - tried))  # pyright: ignore[reportArgumentType]
        if after := try_change(program, proof, partial(_drop, program, candidates[key])):
            proof, candidates = after, _candidates(after.schedule, keys)
    return try_change(program, proof, partial(_drop_idle_syncs, program)) or proof


@dataclass(frozen=True)
class PrunePass(ProgramPass):
    """Removes the signals, waits, semaphore ops, flushes, barriers and syncs that are needless.

    The program must pass the proof, and a removal is kept only if the result is proved to do the
    same. A program with pipelines or block groups loses only the syncs that stand beside a barrier,
    another sync or an end of their block.

    `effort` is how many ops the trial proofs of one program may run in all, by default 60000.
    """

    name = "chunk-prune"

    effort: int = EFFORT

    def run(self, program: ProgramOp) -> None:
        prune(program, prove(program), self.effort)
