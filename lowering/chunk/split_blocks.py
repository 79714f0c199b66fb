"""Cuts a block that overflows the executor's tables into several, which run one after another."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ...dialects.chunk import steps
from ...dialects.chunk.ops import BlockOp, ProgramOp, RankOp, StepOp, set_steps
from .portable import MOST_OPS, MOST_TABLE_ENTRIES, Tables, tables_of
from .schedule import Schedule
from .sizes import single_pass
from .syncs import is_fence

HANDOVER_OPS = 4
"""An acquire and a sync at the start, and a sync and a release at the end."""


def _pieces(block: BlockOp) -> list[list[StepOp]]:
    everything = steps.all_steps(block)
    most = MOST_OPS - HANDOVER_OPS * (
        len(everything) > MOST_OPS
        or any(len(own) > MOST_TABLE_ENTRIES for own in tables_of(everything).values())
    )
    pieces: list[list[StepOp]] = [[]]
    count, tables = 0, Tables()
    for op in block.steps:
        own = [op, *op.steps] if isinstance(op, steps.PipelineOp) else [op]
        needed = tables_of(own)
        grown = {key: tables.get(key, {}) | entries for key, entries in needed.items()}
        is_full = any(len(entries) > MOST_TABLE_ENTRIES for entries in grown.values())
        if pieces[-1] and (is_full or count + len(own) > most):
            pieces.append([])
            count, tables, grown = 0, Tables(), needed
        pieces[-1].append(op)
        count, tables = count + len(own), tables | grown
    return pieces


def _chain(rank: RankOp, block: BlockOp, pieces: Sequence[list[StepOp]]) -> None:
    for earlier, later in pairwise(pieces):
        turn = rank.add_semaphore()
        earlier += [steps.SyncOp.create()] * (not is_fence(earlier[-1]))
        earlier.append(steps.ReleaseOp.of([turn]))
        later[:0] = [
            steps.AcquireOp.of([turn]),
            *[steps.SyncOp.create()] * (not is_fence(later[0])),
        ]
    set_steps(block, pieces[0])
    for piece in pieces[1:]:
        added = rank.add_block()
        added.location = block.location
        set_steps(added, piece)


def _renumber(meetings: Sequence[Sequence[steps.BarrierOp]], program: ProgramOp) -> None:
    """Each id must serve one fixed set of blocks."""
    homes = {
        op: (number, position)
        for number, rank in enumerate(program.ranks)
        for position, block in enumerate(rank.blocks)
        for op in steps.all_steps(block)
    }
    ids: dict[int, dict[frozenset[tuple[int, int]], int]] = defaultdict(dict)
    for ops in meetings:
        own = ids[homes[ops[0]][0]]
        number = own.setdefault(frozenset(map(homes.__getitem__, ops)), len(own))
        for op in ops:
            op.among = steps.BarrierOp.of(number, len(ops)).among


def split_blocks(program: ProgramOp) -> None:
    pieces = [(rank, block, _pieces(block)) for rank in program.ranks for block in rank.blocks]
    if not (long := [own for own in pieces if len(own[2]) > 1]):
        return
    meetings: list[list[steps.BarrierOp]] = []
    if any(isinstance(op, steps.BarrierOp) for op in steps.all_steps(program)):
        for event in Schedule(program, single_pass(program)).order:
            if isinstance(event.op, steps.BarrierOp) and event is event.awaited[0]:
                meetings.append([e.op for e in event.awaited if isinstance(e.op, steps.BarrierOp)])
    for own in long:
        _chain(*own)
    _renumber(meetings, program)
