"""What each block knows to be over, under the executor's ordering rules.

A clock has a column for each block, each port's queue and each rank, and three rows. An event of
column c with stamp t is over where the clock's entry exceeds t; a rank's entry counts its launches.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ...dialects.chunk import steps
from ...dialects.chunk.refs import Counter
from .findings import Finding
from .schedule import Event, Schedule, show_counter

Clock = NDArray[np.int32]

PUBLISHED, RELAXED, EXECUTED = range(3)
"""The rows: with its writes visible; by relaxed signals too; and by packets too."""


def joined(first: Clock | None, second: Clock) -> Clock:
    return second if first is None or first is second else np.maximum(first, second)


class Ambiguous(Exception):
    """The signals of this counter are in no fixed order."""


class _Thread:
    """An op's entry: its block's stamp then, and which thread handled it."""

    __slots__ = ("event", "number", "stamp")

    def __init__(self, event: Event, number: int, stamp: int) -> None:
        self.event, self.number, self.stamp = event, number, stamp


class Clocks:
    def __init__(self, schedule: Schedule, pooled: set[Counter]) -> None:
        """Only the last wait on a `pooled` counter is sure to have met any particular signal."""
        self.schedule, self.pooled, self.findings = schedule, pooled, list[Finding]()
        ports = (
            link.outwards(event.agent.rank)
            for event in schedule.order
            if isinstance(event.op, steps.LinkOp | steps.PostOp)
            and not event.takes
            and event.op.links.data[0].is_port
            for link in event.op.links.data
        )
        self.queues = {q: n for n, q in enumerate(dict.fromkeys(ports), len(schedule.agents))}
        self._first_rank = len(schedule.agents) + len(self.queues)
        zero: Clock = np.zeros((3, self._first_rank + len(schedule.ranks)), np.int32)
        self.ends = [zero] * len(schedule.ranks)
        self._queued = dict.fromkeys(self.queues, zero)
        self.launch = 0

    def begin_launch(self) -> None:
        self.launch += 1
        self._starts = [end.copy() for end in self.ends]
        for rank, start in enumerate(self._starts):
            start[:, self._first_rank + rank] = self.launch
        agents = self.schedule.agents
        self.known = [self._starts[agent.rank] for agent in agents]
        """What precedes every thread of the block."""
        self._acquired: list[Clock | None] = [None] * len(agents)
        self._threads: list[dict[int, Clock]] = [{} for _ in agents]
        self._sent: dict[tuple[Event, int], Clock] = {}
        self._latest: dict[tuple[str, Counter], _Thread] = {}

    def end_launch(self) -> None:
        self.ends = list(self._starts)
        for agent in self.schedule.agents:
            self.ends[agent.rank] = joined(self.ends[agent.rank], self._at_next_sync(agent.id))

    def has_started(self, rank: int, clock: Clock) -> bool:
        return clock[EXECUTED, self._first_rank + rank] == self.launch

    def weakened(self, clock: Clock, rank: int, row: int) -> Clock:
        """Without a fence, only what the rank's earlier launches did is published."""
        weak = clock.copy()
        weak[:row] = self._starts[rank][:row]
        return weak

    def acquire(self, agent: int, clock: Clock, thread: int | None = None) -> None:
        """It holds for all threads after the next sync."""
        self._acquired[agent] = joined(self._acquired[agent], clock)
        if thread is not None:
            self._threads[agent][thread] = joined(self._threads[agent].get(thread), clock)

    def _at_next_sync(self, agent: int) -> Clock:
        acquired, known = self._acquired[agent], self.known[agent]
        clock = known.copy() if acquired is None else np.maximum(known, acquired)
        clock[:, agent] += 1
        return clock

    def sync(self, agents: Iterable[int]) -> None:
        clock, agents = None, list(agents)
        for agent in agents:
            clock = joined(clock, self._at_next_sync(agent))
        for agent in agents:
            assert clock is not None
            self.known[agent], self._acquired[agent], self._threads[agent] = clock, None, {}

    def _of_thread(self, event: Event, thread: int) -> Clock:
        return joined(self._threads[event.agent.id].get(thread), self.known[event.agent.id])

    def _unordered(self, use: str, counter: Counter, event: Event, thread: int) -> Event | None:
        """The last such use of the counter, if this one need not come after it."""
        agent = event.agent.id
        now = _Thread(event, thread, int(self.known[agent][0, agent]))
        last, self._latest[use, counter] = self._latest.get((use, counter)), now
        if last is None or (last.event.agent.id == agent and last.number == thread):
            return None
        is_before = self._of_thread(event, thread)[EXECUTED, last.event.agent.id] > last.stamp
        return None if is_before else last.event

    def _contended(self, first: Event, second: Event, what: str) -> None:
        message = f"{first} and {second} {what}, and either may come first"
        self.findings.append(Finding("contended", message, [second.op, first.op]))

    def enqueue(self, event: Event, thread: int, queue: Counter) -> Clock:
        """What precedes this request on a port."""
        if (rival := self._unordered("queue", queue, event, thread)) is not None:
            self._contended(rival, event, f"use {show_counter(queue)}")
        self._queued[queue] = joined(self._queued[queue], self._of_thread(event, thread))
        return self._queued[queue]

    def finish_copy(self, queue: Counter) -> None:
        clock = self._queued[queue] = self._queued[queue].copy()
        clock[:, self.queues[queue]] += 1

    def flush(self, event: Event, thread: int, queue: Counter) -> None:
        self.acquire(event.agent.id, self.enqueue(event, thread, queue), thread)

    def give(self, event: Event, thread: int, counter: Counter) -> None:
        if counter[3]:
            clock = self.enqueue(event, thread, counter)
        else:
            is_unordered = self._unordered("give", counter, event, thread) is not None
            if is_unordered and counter not in self.pooled:
                raise Ambiguous(counter)
            clock = self._of_thread(event, thread)
        self._sent[event, thread] = clock

    def take(self, event: Event) -> None:
        for thread, (counter, match) in enumerate(zip(event.takes, event.matches)):
            rival = self._unordered("take", counter, event, thread)
            if rival is not None and rival is not event:
                self._contended(rival, event, f"wait for {show_counter(counter)}")
            matches = [] if match is None else [match]
            if counter in self.pooled:
                given = self.schedule.given[counter]
                matches = given if match == given[-1] else []
            for sender, number in matches:
                clock = self._sent[sender, number]
                flags = (getattr(own.op, "relaxed", None) for own in (sender, event))
                if not counter[3] and any(flag is not None for flag in flags):
                    clock = self.weakened(clock, counter[0], RELAXED)
                self.acquire(event.agent.id, clock, thread if rival is None else None)
