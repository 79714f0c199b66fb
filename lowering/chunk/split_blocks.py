"""Cuts a block that overflows the executor's tables into several, which run one after another."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ...dialects.chunk import steps
from ...dialects.chunk.ops import BlockOp, ProgramOp, RankOp, StepOp, set_steps
from .plan_ops import MOST_OPS, MOST_TABLE_ENTRIES, Tables, tables_of
from .schedule import Schedule
from .syncs import is_fence

HANDOVER_OPS = 4
"""An acquire and a sync at the start, and a sync and a release at the end."""


def _pieces(block: BlockOp) -> list[list[StepOp]]:
    everything = steps.all_steps(block)
    most = MOST_OPS - HANDOVER_OPS * (
        len(everything) > MOST_OPS
        or any(len(table) > MOST_TABLE_ENTRIES for table in tables_of(everything).values())
    )
    pieces: list[list[StepOp]] = [[]]
    count, tables = 0, Tables()
    for op in block.steps:
        needed = tables_of(ops := steps.with_body(op))
        grown = {key: tables.get(key, {}) | entries for key, entries in needed.items()}
        is_full = any(len(entries) > MOST_TABLE_ENTRIES for entries in grown.values())
        if pieces[-1] and (is_full or count + len(ops) > most):
            pieces.append([])
            count, tables, grown = 0, Tables(), needed
        pieces[-1].append(op)
        count, tables = count + len(ops), tables | grown
    return pieces


def _chain(rank: RankOp, block: BlockOp, pieces: Sequence[list[StepOp]]) -> None:
    """Gives each piece a block, which waits on a semaphore for the one before it."""
    for earlier, later in pairwise(pieces):
        turn, sync = [rank.add_semaphore()], steps.SyncOp.create
        earlier += (*[sync()] * (not is_fence(earlier[-1])), steps.ReleaseOp.of(turn))
        later[:0] = (steps.AcquireOp.of(turn), *[sync()] * (not is_fence(later[0])))
    set_steps(block, pieces[0])
    for piece in pieces[1:]:
        added = rank.add_block()
        added.location = block.location
        set_steps(added, piece)


def _renumber_barriers(meetings: Sequence[Sequence[steps.BarrierOp]], program: ProgramOp) -> None:
    """Gives barriers new ids, since each id must serve one fixed set of blocks."""
    block_of = {
        op: (number, position)
        for number, rank in enumerate(program.ranks)
        for position, block in enumerate(rank.blocks)
        for op in steps.all_steps(block)
    }
    ids: dict[int, dict[frozenset[tuple[int, int]], int]] = defaultdict(dict)
    for ops in meetings:
        known = ids[block_of[ops[0]][0]]
        number = known.setdefault(frozenset(map(block_of.__getitem__, ops)), len(known))
        for op in ops:
            op.among = steps.BarrierOp.of(number, len(ops)).among


def split_blocks(program: ProgramOp) -> None:
    pieces = [(rank, block, _pieces(block)) for rank in program.ranks for block in rank.blocks]
    if not (long := [split for split in pieces if len(split[2]) > 1]):
        return
    meetings: list[list[steps.BarrierOp]] = []
    if any(isinstance(op, steps.BarrierOp) for op in steps.all_steps(program)):
        for event in Schedule(program).order:
            if isinstance(event.op, steps.BarrierOp) and event is event.awaited[0]:
                meetings.append([e.op for e in event.awaited if isinstance(e.op, steps.BarrierOp)])
    for split in long:
        _chain(*split)
    _renumber_barriers(meetings, program)
