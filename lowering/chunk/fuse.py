"""Joins neighbouring ops of a block into one, as far as the executor has such an op."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ProgramOp, StepOp, set_steps
from ...dialects.chunk.refs import LinksAttr
from ...dialects.support.syntax import WordAttr
from .plan_ops import fits_one_op
from .prove import ProgramPass, Proof, prove, try_change
from .syncs import is_fence, notifies, waits

Fusion = Callable[[StepOp, StepOp], StepOp | None]
"""Returns one op that does what the two do, if there is one."""


def _join_links(first: StepOp, second: StepOp) -> StepOp | None:
    """`signal [1]` and `signal [2]` become `signal [1, 2]`, and likewise other ops with entries."""
    if type(first) is not type(second) or not first.entries:
        return None
    links, flags = first.channels + second.channels, ("relaxed", "then", "raw", "part")
    is_alike = all(first.properties.get(name) == second.properties.get(name) for name in flags)
    if not is_alike or len({link.is_port for link in links}) > 1:
        return None
    if isinstance(first, steps.CounterOp):
        return first.with_entries(first.entries + second.entries)
    assert isinstance(first, steps.PostOp) and isinstance(second, steps.PostOp)
    sources, targets = first.sources.data + second.sources.data, first.targets.data
    return first.changed(sources, targets + second.targets.data, links=LinksAttr(links))


def _join_post_ending(first: StepOp, second: StepOp) -> StepOp | None:
    """A post absorbs the signal after it, and then the flush: MSCCL++'s `pws` and `pwsf`."""
    if not isinstance(first, steps.PostOp) or first.uses_packets:
        return None
    endings = {(None, steps.SignalOp): "signal", ("signal", steps.FlushOp): "flush"}
    ending = endings.get((first.ending, type(second)))  # pyright: ignore[reportArgumentType]
    if ending is None or first.channels != second.channels:
        return None
    return first.changed(first.sources.data, first.targets.data, then=WordAttr(ending))


def _join_transfers(first: StepOp, second: StepOp) -> StepOp | None:
    if not isinstance(first, steps.PutOp | steps.GetOp) or not isinstance(second, type(first)):
        return None
    if first.part != second.part or first.refs[0].size != second.refs[0].size:
        return None
    for one, other in ((first, second), (second, first)):
        if any(target.overlaps(ref) for target in one.targets.data for ref in other.refs):
            return None
    sources = first.sources.data + second.sources.data
    return first.changed(sources, first.targets.data + second.targets.data)


def _join_reduction(first: StepOp, second: StepOp) -> StepOp | None:
    """A reduction absorbs an op that adds to its result or sends that on, as in `rres`."""
    if not isinstance(first, steps.DataOp) or not isinstance(second, steps.DataOp):
        return None
    (result, *copies), (source, *others) = first.targets.data, second.sources.data
    targets = second.targets.data
    if first.part != second.part:
        return None
    if isinstance(first, steps.GroupReduceOp) and isinstance(second, steps.GroupStoreOp):
        is_stored_back = source == result == targets[0]._replace(peer=None)
        is_single = not copies and not others
        return first.changed(first.sources.data, targets) if is_stored_back and is_single else None
    if not isinstance(first, steps.ReduceOp):
        return None
    if isinstance(second, steps.ReduceOp):
        # Unless it adds to the first result, the second would overwrite it.
        if copies or not source == result == targets[0] or any(result.overlaps(r) for r in others):
            return None
        return first.changed([*first.sources.data, *others], targets)
    is_copy = isinstance(second, steps.PutOp | steps.CopyOp)
    if not is_copy or not {source, *others} <= {result, *(r for r in copies if r.peer is None)}:
        return None
    if any(new.overlaps(old) for new in targets for old in first.targets.data):
        return None
    return first.changed(first.sources.data, [result, *copies, *targets])


def _relies_on_threads(run: Sequence[StepOp]) -> bool:
    """Without a sync, list entries are ordered by their positions, which joining would change."""
    uses = [(waits(op), link) for op in run for link in op.entries]
    first = next((n for n, op in enumerate(run) if waits(op)), len(run))
    passes_on = any(notifies(op) or isinstance(op, steps.PostOp) for op in run[first + 1 :])
    return passes_on or len(set(uses)) < len(uses)


def _fitting(fusion: Fusion, first: StepOp, second: StepOp) -> StepOp | None:
    if (fused := fusion(first, second)) is None or not fits_one_op(fused):
        return None
    fused.location = first.location
    return fused


def _join_neighbours(ops: Sequence[StepOp], fusion: Fusion) -> list[StepOp]:
    joined: list[StepOp] = []
    for op in ops:
        if joined and (fused := _fitting(fusion, joined[-1], op)) is not None:
            joined[-1] = fused
        else:
            joined.append(op)
    return joined


def _join_in_runs(ops: Sequence[StepOp]) -> list[StepOp]:
    joined: list[StepOp] = []
    for _, some in groupby(ops, is_fence):
        run = _join_neighbours(_join_neighbours(list(some), _join_post_ending), _join_transfers)
        joined += run if _relies_on_threads(run) else _join_neighbours(run, _join_links)
    return joined


def _join_across_syncs(ops: Sequence[StepOp]) -> list[StepOp]:
    """Joins reductions even across a sync. Other ops may need that, so it stays on both sides."""
    joined, sync = list[StepOp](), steps.SyncOp.create
    needs_sync = False
    for op in ops:
        gap = bool(joined) and isinstance(joined[-1], steps.SyncOp)
        first = joined[-1 - gap] if len(joined) > gap else None
        if first is not None and (fused := _fitting(_join_reduction, first, op)) is not None:
            del joined[-1 - gap :]
            joined += [sync()] * (gap and bool(joined) and not is_fence(joined[-1]))
            joined.append(fused)
            needs_sync |= gap
            continue
        joined += [sync()] * (needs_sync and not is_fence(op))
        joined.append(op)
        needs_sync = False
    is_repeated = bool(ops) and isinstance(ops[0].parent_op(), steps.PipelineOp)
    return joined + [sync()] * (needs_sync and is_repeated)


def _rewrite(program: ProgramOp, *rewrites: Callable[[Sequence[StepOp]], list[StepOp]]) -> None:
    for holder in steps.step_holders(program):
        for rewrite in rewrites:
            if (ops := rewrite(old := holder.steps)) != old:
                set_steps(holder, ops)


def fuse_unproved(program: ProgramOp) -> None:
    """Fuses without the trial proofs of `fuse`, for a program that is proved afterwards anyway."""
    _rewrite(program, _join_in_runs, _join_across_syncs)


def fuse(program: ProgramOp, proof: Proof) -> Proof:
    for rewrite in (_join_in_runs, _join_across_syncs):
        proof = try_change(program, proof, partial(_rewrite, program, rewrite)) or proof
    return proof


class FusePlanPass(ProgramPass):
    """Joins neighbouring ops of a block, as far as the MSCCL++ executor has such an op.

    The program must pass the proof. A change is kept only if the result is proved to do the same.
    """

    name = "chunk-fuse"

    def run(self, program: ProgramOp) -> None:
        fuse(program, prove(program))
