"""Checks that every two accesses to an atom are ordered, unless both only read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...dialects.chunk import steps
from ...dialects.chunk.refs import PACKETS
from .clocks import EXECUTED, PUBLISHED, RELAXED, Clock, Clocks, joined
from .findings import Finding
from .postcondition import UNWRITTEN, Contents, Values
from .schedule import Event, Place, Transfer


class Access:
    __slots__ = "column event is_write launch place seen_by stamp start".split()

    def __init__(
        self, event: Event, place: Place, is_write: bool, start: int, when: tuple[int, int, int]
    ) -> None:
        self.event, self.place, self.is_write, self.start = event, place, is_write, start
        self.column, self.stamp, self.launch = when
        self.seen_by: list[tuple[int, int]] = []
        """The columns and stamps of the ops that received a packet that depends on it."""

    @property
    def needs_fence(self) -> bool:
        return self.is_write and self.place[1] != PACKETS

    @property
    def verb(self) -> str:
        return "writes" if self.is_write else "reads"


class _Packet(NamedTuple):
    clock: Clock
    causes: frozenset[Access]
    """The accesses that each of its elements was computed from, and those of its own op."""
    write: Access


def _has_packets(event: Event) -> bool:
    return isinstance(event.op, steps.DataOp) and any(ref.is_packed for ref in event.op.refs)


class Accesses:
    def __init__(self, clocks: Clocks) -> None:
        self.clocks, self.schedule = clocks, clocks.schedule
        self.found: dict[str, Finding] = {}
        self.is_enclosed = True
        """Whether scratch too is touched only while its rank runs."""
        self._history: dict[Place, list[Access]] = defaultdict(list)
        """The last write, and the reads since."""
        self._last_weak: tuple[Clock, Clock] | None = None

    def begin_launch(self) -> None:
        self.values, self._packets = Values(self.schedule), dict[Place, _Packet]()
        self._history = defaultdict(
            list, {place: own for place, own in self._history.items() if place[1] not in "io"}
        )
        is_doubled = self.schedule.program.double_scratch is not None
        self._half = self.clocks.launch % 2 if is_doubled else 0

    def _report(self, name: str, events: Sequence[Event], message: str, *parts: object) -> None:
        if name not in self.found:
            text = message.format(*events, *parts)
            self.found[name] = Finding(name, text, [event.op for event in events])

    def _order(self, earlier: Access, clock: Clock, causes: Collection[Access]) -> str | None:
        """The name of a finding, or None if the access is safely over."""
        column, stamp = earlier.column, earlier.stamp
        if clock[PUBLISHED, column] > stamp:
            return None
        if earlier.needs_fence and clock[RELAXED, column] > stamp:
            return "relaxed"
        if (
            clock[EXECUTED, column] > stamp
            or earlier in causes
            or any(clock[EXECUTED, other] > own for other, own in earlier.seen_by)
        ):
            return "fragile" if earlier.needs_fence else None
        return "race"

    def _check(self, access: Access, clock: Clock, causes: Collection[Access]) -> None:
        key = self._key(access.place)
        is_packed = key[1] == PACKETS
        for earlier in self._history[key]:
            if not (access.is_write or earlier.is_write):
                continue
            # Within a launch, a packet's own flag orders its readers and its writers.
            if is_packed and earlier.launch == access.launch and not self._is_raw(access):
                continue
            if (name := self._order(earlier, clock, causes)) is None:
                continue
            if name != "relaxed" and self._has_one_thread(earlier, access):
                name = "same-thread"
            self._conflict(name, earlier, access)

    def _is_raw(self, access: Access) -> bool:
        return access.column >= len(self.schedule.agents) and not access.is_write

    def _has_one_thread(self, first: Access, second: Access) -> bool:
        return (
            (first.column, first.stamp, first.start) == (second.column, second.stamp, second.start)
            and first.event is not second.event
            and _has_packets(first.event) == _has_packets(second.event)
        )

    def _conflict(self, name: str, earlier: Access, access: Access) -> None:
        how = {
            "race": "nothing orders these",
            "relaxed": "only a relaxed signal, which publishes no writes, orders these",
            "fragile": "only a packet, which publishes no other writes, orders these",
            "same-thread": "there is no sync between these, which is safe only as the same "
            "thread handles each byte in both",
        }[name]
        later = f"in launch {access.launch}, " if access.launch != earlier.launch else ""
        if name not in self.found:
            self._report(
                name,
                [access.event, earlier.event],
                "on {2}, {3}:\n  {1} {4} it\n  {5}{0} {6} it",
                *(self.schedule.show(access.place), how, earlier.verb, later, access.verb),
            )

    def _key(self, place: Place) -> Place:
        if self._half and place[1] not in "io":
            return place[0], place[1], -1 - place[2]
        return place

    def _note(self, access: Access) -> None:
        history = self._history[self._key(access.place)]
        if access.is_write and access.place not in self._packets:
            history.clear()
        history.append(access)

    def move(self, event: Event, transfer: Transfer, column: int, known: Clock) -> Clock | None:
        """By a block or a port's queue. Gives what the packets that it reads tell."""
        clocks, values, (sources, targets, count) = self.clocks, self.values, transfer
        when, rank = (column, int(known[0, column]), clocks.launch), event.agent.rank
        learnt, merged = None, dict[tuple[int, ...], Clock]()
        for offset in range(count):
            reads, writes = (
                [Access(event, (r, b, first + offset), flag, first, when) for r, b, first in side]
                for side, flag in ((sources, False), (targets, True))
            )
            packets = [self._packets[a.place] for a in reads if a.place in self._packets]
            causes = frozenset[Access]().union(*(packet.causes for packet in packets))
            clock, awaited = known, () if self._is_raw(reads[0]) else packets
            if awaited:
                key = tuple(id(packet.clock) for packet in awaited)
                if key not in merged:
                    for packet in awaited:
                        clock = joined(clock, packet.clock)
                    merged[key], learnt = clock, joined(learnt, clock)
                clock = merged[key]
                for cause in causes:
                    cause.seen_by.append(when[:2])
            for access in (*reads, *writes):
                if access.place[0] != rank and not clocks.has_started(access.place[0], clock):
                    self._outside(access, "before that rank is known to have started")
                self._check(access, clock, causes if awaited else ())
            try:
                contents = values.combined([access.place for access in reads])
            except KeyError as error:
                place, contents = self.schedule.show(error.args[0]), UNWRITTEN
                self._report("uninit", [event], "{} reads {}, which is not written", place)
            self._store(reads, writes, contents, clock, causes)
        return learnt

    def _store(
        self,
        reads: list[Access],
        writes: list[Access],
        contents: Contents,
        clock: Clock,
        causes: frozenset[Access],
    ) -> None:
        values, weak = self.values, None
        for access in (*reads, *writes):
            self._note(access)
        for write in writes:
            place, event = write.place, write.event
            if (first := self._packets.get(place)) is not None:
                self._rewritten(first.write, write, values.held[place] == contents, clock, causes)
            elif place[1] == PACKETS:
                if weak is None:
                    plain = (own for own in writes if own.needs_fence)
                    weak, causes = self._weak(clock, event), causes.union(reads, plain)
                self._packets[place] = _Packet(weak, causes | {write}, write)
            values.held[place], values.writers[place] = contents, event

    def _weak(self, clock: Clock, event: Event) -> Clock:
        """One copy serves all atoms of an op."""
        if self._last_weak is None or self._last_weak[0] is not clock:
            self._last_weak = clock, self.clocks.weakened(clock, event.agent.rank, EXECUTED)
        return self._last_weak[1]

    def _rewritten(
        self, first: Access, second: Access, is_same: bool, clock: Clock, causes: frozenset[Access]
    ) -> None:
        is_harmless = is_same and self._order(first, clock, causes) is None
        outcome = "with the same value" if is_harmless else "and a reader may get either"
        self._report(
            "rewrite" if is_harmless else "race",
            [second.event, first.event],
            "the packets in {2} are written twice, {3}:\n  {1}\n  {0}",
            *(self.schedule.show(first.place), outcome),
        )

    def _outside(self, access: Access, when: str) -> None:
        if access.place[1] not in "io":
            self.is_enclosed = False
        elif self._is_raw(access):
            message = "the port may still read {1} for {0} after the rank has finished; flush it"
            self._report("unflushed", [access.event], message, self.schedule.show(access.place))
        else:
            place = self.schedule.show(access.place)
            self._report("edge", [access.event], "{} may touch {} {}", place, when)

    def end_launch(self) -> None:
        ends, launch = self.clocks.ends, self.clocks.launch
        for place, history in self._history.items():
            for access in history:
                if access.launch != launch:
                    continue
                name = self._order(access, ends[place[0]], ())
                if name == "race" or (name and place[1] not in "io"):
                    self._outside(access, "after that rank has finished")
                elif name is not None:
                    by = "a relaxed signal" if name == "relaxed" else "a packet"
                    message = "{} writes {}, and only {} orders that before the rank's end"
                    self._report(name, [access.event], message, self.schedule.show(place), by)
