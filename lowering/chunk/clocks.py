"""Happens-before under the rules of MSCCL++'s executor, as vector clocks.

A clock has a column for each block, each port's queue and each rank. A block's column counts its
syncs, a queue's its copies, and a rank's its launches. An event's stamp is its column's count as it
runs, and it happens before whatever has a larger count there. A clock has a row for each of three
strengths of order, since relaxed signals and packets order execution but publish no other writes.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from ...dialects.chunk.refs import SyncCounter
from .findings import Finding
from .schedule import Event, Schedule

Clock = NDArray[np.int32]

PUBLISHED, RELAXED, EXECUTED = range(3)
"""The rows: ordered with its writes visible; or by relaxed signals too; or by packets too."""


def joined(first: Clock | None, second: Clock) -> Clock:
    return second if first is None or first is second else np.maximum(first, second)


class UnorderedSignals(Exception):
    """The signals of the counter in `args` may arrive in any order."""


class VectorClocks:
    """Is told the events in a schedule's order. `known` has what precedes all of a block's threads.

    On a `pooled` counter the signals are unordered, so only its last wait is sure to follow any.
    """

    def __init__(self, schedule: Schedule, pooled: set[SyncCounter]) -> None:
        self.schedule, self.pooled, self.findings = schedule, pooled, list[Finding]()
        senders = (event for event in schedule.order if not event.takes)
        ports = (link.outwards(e.rank) for e in senders for link in e.op.channels if link.is_port)
        self.queues = {q: n for n, q in enumerate(dict.fromkeys(ports), len(schedule.blocks))}
        self._first_rank = len(schedule.blocks) + len(self.queues)
        zero: Clock = np.zeros((3, self._first_rank + len(schedule.ranks)), np.int32)
        self.ends = [zero] * len(schedule.ranks)  # What precedes the end of each rank's launch.
        self._queued, self.launch = dict.fromkeys(self.queues, zero), 0

    def begin_launch(self) -> None:
        self.launch += 1
        self._starts = [end.copy() for end in self.ends]
        for rank, start in enumerate(self._starts):
            start[:, self._first_rank + rank] = self.launch
        blocks = self.schedule.blocks
        self.known = [self._starts[block.rank] for block in blocks]
        self._acquired: list[Clock | None] = [None] * len(blocks)  # By any thread, since the sync.
        self._threads: list[dict[int, Clock]] = [{} for _ in blocks]  # The same, for each thread.
        self._sent: dict[tuple[Event, int], Clock] = {}
        self._last_uses: dict[tuple[str, SyncCounter], tuple[Event, int, int]] = {}

    def end_launch(self) -> None:
        self.ends = list(self._starts)
        for block in self.schedule.blocks:
            self.ends[block.rank] = joined(self.ends[block.rank], self._at_next_sync(block.id))

    def has_started(self, rank: int, clock: Clock) -> bool:
        return clock[EXECUTED, self._first_rank + rank] == self.launch

    def weakened(self, clock: Clock, rank: int, row: int) -> Clock:
        """What a rank passes on without a fence: in stronger rows, only its earlier launches."""
        weak = clock.copy()
        weak[:row] = self._starts[rank][:row]
        return weak

    def acquire(self, block: int, clock: Clock, thread: int | None = None) -> None:
        """That thread learns the clock at once, and the block's others at the next sync."""
        self._acquired[block] = joined(self._acquired[block], clock)
        if thread is not None:
            self._threads[block][thread] = joined(self._threads[block].get(thread), clock)

    def _at_next_sync(self, block: int) -> Clock:
        clock = joined(self._acquired[block], self.known[block]).copy()
        clock[:, block] += 1
        return clock

    def sync(self, blocks: Sequence[int]) -> None:
        clock = reduce(joined, map(self._at_next_sync, blocks))
        for block in blocks:
            self.known[block], self._acquired[block], self._threads[block] = clock, None, {}

    def _of_thread(self, event: Event, thread: int) -> Clock:
        return joined(self._threads[event.block.id].get(thread), self.known[event.block.id])

    def _rival(self, use: str, counter: SyncCounter, event: Event, thread: int) -> Event | None:
        """The last such use of the counter, unless it happens before this one."""
        block, last = event.block.id, self._last_uses.get((use, counter))
        self._last_uses[use, counter] = event, thread, int(self.known[block][0, block])
        if last is None:
            return None
        earlier, its_thread, stamp = last
        is_before = self._of_thread(event, thread)[EXECUTED, earlier.block.id] > stamp
        return None if is_before or (earlier.block.id, its_thread) == (block, thread) else earlier

    def _contended(self, first: Event, second: Event, what: str) -> None:
        message = f"{first} and {second} {what}, and either may come first"
        self.findings.append(Finding("contended", message, [second.op, first.op]))

    def enqueue(self, event: Event, thread: int, queue: SyncCounter) -> Clock:
        """Returns what precedes this request on a port."""
        if (rival := self._rival("queue", queue, event, thread)) is not None:
            self._contended(rival, event, f"use {queue}")
        self._queued[queue] = joined(self._queued[queue], self._of_thread(event, thread))
        return self._queued[queue]

    def finish_copy(self, queue: SyncCounter) -> None:
        clock = self._queued[queue] = self._queued[queue].copy()
        clock[:, self.queues[queue]] += 1

    def flush(self, event: Event, thread: int, queue: SyncCounter) -> None:
        self.acquire(event.block.id, self.enqueue(event, thread, queue), thread)

    def give(self, event: Event, thread: int, counter: SyncCounter) -> None:
        if counter.is_port:
            self._sent[event, thread] = self.enqueue(event, thread, counter)
        elif self._rival("give", counter, event, thread) is None or counter in self.pooled:
            self._sent[event, thread] = self._of_thread(event, thread)
        else:
            raise UnorderedSignals(counter)

    def take(self, event: Event) -> None:
        for thread, (counter, match) in enumerate(zip(event.takes, event.matches)):
            rival = self._rival("take", counter, event, thread)
            if rival is not None and rival is not event:
                self._contended(rival, event, f"wait for {counter}")
            matches = [] if match is None else [match]
            if counter in self.pooled:
                given = self.schedule.given[counter]
                matches = given if match == given[-1] else []
            for sender, its_thread in matches:
                clock = self._sent[sender, its_thread]
                if is_relaxed(sender, event) and not counter.is_port:
                    clock = self.weakened(clock, counter.sender, RELAXED)
                self.acquire(event.block.id, clock, thread if rival is None else None)


def is_relaxed(signal: Event, wait: Event) -> bool:
    return "relaxed" in signal.op.properties or "relaxed" in wait.op.properties
