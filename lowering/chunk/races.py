"""Finds data races: two accesses to a subchunk, one a write, of which neither happens first.

It also finds accesses to a rank's memory outside that rank's launch, and reads of unwritten data.
A packet needs no signal: whoever reads it comes after its write, and the reads it was made from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...dialects.chunk.refs import PACKETS
from .clocks import EXECUTED, PUBLISHED, RELAXED, Clock, VectorClocks, joined
from .findings import Finding
from .postcondition import UNWRITTEN, Contents, ContentTracker
from .schedule import Address, Event, Transfer

_EXPLANATIONS = {
    "race": "nothing orders these",
    "relaxed": "only a relaxed signal, which publishes no writes, orders these",
    "fragile": "only a packet, which publishes no other writes, orders these",
    "same-thread": "there is no sync between these, which is safe only as the same thread "
    "handles each byte in both",
}


class ChunkAccess:
    """A read or write of one subchunk, by a transfer that begins at the subchunk `start`."""

    def __init__(
        self, event: Event, address: Address, is_write: bool, start: int, when: tuple[int, int, int]
    ) -> None:
        self.event, self.address, self.is_write, self.start = event, address, is_write, start
        self.column, self.stamp, self.launch = when  # See `clocks.py`.
        self.seen_by: list[tuple[int, int]] = []
        """The columns and stamps of the ops that received a packet that depends on it."""

    @property
    def needs_fence(self) -> bool:
        return self.is_write and self.address[1] != PACKETS

    @property
    def verb(self) -> str:
        return "writes" if self.is_write else "reads"


Causes = frozenset[ChunkAccess]


class _Packet(NamedTuple):
    clock: Clock
    causes: Causes  # Those that it was computed from, and those of the same op.
    write: ChunkAccess


class RaceChecker:
    """Is told each transfer in a schedule's order, and keeps the first finding of each name."""

    def __init__(self, clocks: VectorClocks) -> None:
        self.clocks, self.schedule = clocks, clocks.schedule
        self.found: dict[str, Finding] = {}
        self.is_enclosed = True  # See `Proof`.
        self._history: dict[Address, list[ChunkAccess]] = defaultdict(list)  # From the last write.
        self._last_weak: tuple[Clock, Clock] | None = None

    def begin_launch(self) -> None:
        """Only scratch is the same memory as in the launch before."""
        self.values, self._packets = ContentTracker(self.schedule), dict[Address, _Packet]()
        kept = {at: accesses for at, accesses in self._history.items() if at[1] not in "io"}
        self._history = defaultdict(list, kept)
        is_doubled = self.schedule.program.double_scratch is not None
        self._half = self.clocks.launch % 2 if is_doubled else 0

    def _report(self, name: str, events: Sequence[Event], message: str, *parts: object) -> None:
        if name not in self.found:
            text = message.format(*events, *parts)
            self.found[name] = Finding(name, text, [event.op for event in events])

    def _hazard(self, earlier: ChunkAccess, clock: Clock, causes: Causes) -> str | None:
        """The name of a finding, or None if `earlier` safely happens before the clock."""
        column, stamp = earlier.column, earlier.stamp
        if clock[PUBLISHED, column] > stamp:
            return None
        if earlier.needs_fence and clock[RELAXED, column] > stamp:
            return "relaxed"
        if (
            clock[EXECUTED, column] > stamp
            or earlier in causes
            or any(clock[EXECUTED, reader] > then for reader, then in earlier.seen_by)
        ):
            return "fragile" if earlier.needs_fence else None
        return "race"

    def _check(self, access: ChunkAccess, clock: Clock, causes: Causes) -> None:
        key = self._key(access.address)
        is_packed = key[1] == PACKETS
        for earlier in self._history[key]:
            if not (access.is_write or earlier.is_write):
                continue
            # Within a launch, a packet's own flag orders its readers and its writers.
            if is_packed and earlier.launch == access.launch and not self._is_port_read(access):
                continue
            if (name := self._hazard(earlier, clock, causes)) is None:
                continue
            if name != "relaxed" and self._by_same_thread(earlier, access):
                name = "same-thread"
            self._conflict(name, earlier, access)

    def _is_port_read(self, access: ChunkAccess) -> bool:
        """A port copies packets without waiting for their flags."""
        return access.column >= len(self.schedule.blocks) and not access.is_write

    def _by_same_thread(self, first: ChunkAccess, second: ChunkAccess) -> bool:
        return (
            (first.column, first.stamp, first.start) == (second.column, second.stamp, second.start)
            and first.event is not second.event
            and first.event.op.uses_packets == second.event.op.uses_packets
        )

    def _conflict(self, name: str, earlier: ChunkAccess, access: ChunkAccess) -> None:
        later = f"in launch {access.launch}, " if access.launch != earlier.launch else ""
        where, why = self.schedule.show(access.address), _EXPLANATIONS[name]
        message = f"on {where}, {why}:\n  {{1}} {earlier.verb} it\n  {later}{{0}} {access.verb} it"
        self._report(name, [access.event, earlier.event], message)

    def _key(self, address: Address) -> Address:
        """Launches alternate between the halves of double scratch. One has negative addresses."""
        if self._half and address[1] not in "io":
            return address[0], address[1], -1 - address[2]
        return address

    def move(self, event: Event, transfer: Transfer, column: int, known: Clock) -> Clock | None:
        """The block or port of that column runs it. Returns the clock that packets bring it."""
        clocks, values, (sources, targets, count) = self.clocks, self.values, transfer
        when, rank = (column, int(known[0, column]), clocks.launch), event.rank
        learnt, merged = None, dict[tuple[int, ...], Clock]()
        for offset in range(count):
            reads, writes = (
                [ChunkAccess(event, (r, b, n + offset), is_write, n, when) for r, b, n in side]
                for side, is_write in ((sources, False), (targets, True))
            )
            packets = [self._packets[a.address] for a in reads if a.address in self._packets]
            causes = Causes().union(*(packet.causes for packet in packets))
            clock, awaited = known, () if self._is_port_read(reads[0]) else packets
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
                if access.address[0] != rank and not clocks.has_started(access.address[0], clock):
                    self._outside_launch(access, "before that rank is known to have started")
                self._check(access, clock, causes if awaited else Causes())
            try:
                contents = values.combined([access.address for access in reads])
            except KeyError as error:
                where, contents = self.schedule.show(error.args[0]), UNWRITTEN
                self._report("uninit", [event], "{} reads {}, which is not written", where)
            self._store([*reads, *writes], contents, clock, causes)
        return learnt

    def _store(
        self, accesses: list[ChunkAccess], contents: Contents, clock: Clock, causes: Causes
    ) -> None:
        values, weak = self.values, None
        for access in accesses:
            history = self._history[self._key(access.address)]
            if access.is_write and access.address not in self._packets:
                history.clear()
            history.append(access)
        for write in (access for access in accesses if access.is_write):
            address, event = write.address, write.event
            if (first := self._packets.get(address)) is not None:
                self._rewritten(first.write, write, values.held[address] == contents, clock, causes)
            elif address[1] == PACKETS:
                if weak is None:
                    others = (a for a in accesses if a.needs_fence or not a.is_write)
                    weak, causes = self._weak(clock, event), causes.union(others)
                self._packets[address] = _Packet(weak, causes | {write}, write)
            values.held[address], values.writers[address] = contents, event

    def _weak(self, clock: Clock, event: Event) -> Clock:
        """What a packet carries. All the subchunks of an op share one copy."""
        if self._last_weak is None or self._last_weak[0] is not clock:
            self._last_weak = clock, self.clocks.weakened(clock, event.rank, EXECUTED)
        return self._last_weak[1]

    def _rewritten(
        self, first: ChunkAccess, second: ChunkAccess, is_same: bool, clock: Clock, causes: Causes
    ) -> None:
        is_harmless = is_same and self._hazard(first, clock, causes) is None
        outcome = "with the same value" if is_harmless else "and a reader may get either"
        self._report(
            "rewrite" if is_harmless else "race",
            [second.event, first.event],
            "the packets in {2} are written twice, {3}:\n  {1}\n  {0}",
            *(self.schedule.show(first.address), outcome),
        )

    def _outside_launch(self, access: ChunkAccess, when: str) -> None:
        if access.address[1] not in "io":
            self.is_enclosed = False
        elif self._is_port_read(access):
            message = "the port may still read {1} for {0} after the rank has finished; flush it"
            self._report("unflushed", [access.event], message, self.schedule.show(access.address))
        else:
            where = self.schedule.show(access.address)
            self._report("edge", [access.event], "{} may touch {} {}", where, when)

    def end_launch(self) -> None:
        ends, launch = self.clocks.ends, self.clocks.launch
        for address, history in self._history.items():
            for access in history:
                if access.launch != launch:
                    continue
                name = self._hazard(access, ends[address[0]], Causes())
                if name == "race" or (name and address[1] not in "io"):
                    self._outside_launch(access, "after that rank has finished")
                elif name is not None:
                    by = "a relaxed signal" if name == "relaxed" else "a packet"
                    message = "{} writes {}, and only {} orders that before the rank's end"
                    self._report(name, [access.event], message, self.schedule.show(address), by)
