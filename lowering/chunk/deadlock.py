"""Explains why a schedule did not finish: a cycle of waits, or a wait that nothing releases."""

from typing import Any

from ...dialects.chunk.refs import SyncCounter
from ...dialects.chunk.steps import BarrierOp
from .findings import Finding
from .schedule import Event, Schedule

MOST_LISTED = 8  # Signals in one message, which should fit on a screen.


def _supplier(schedule: Schedule, stuck: Event) -> Event | None:
    """Where a block is stuck that has yet to do what this event waits for."""
    needed = schedule.blocked_on[stuck.block.id]
    for block, awaited in schedule.blocked_on.items():
        remaining = schedule.events[block][schedule.progress[block] :]
        for event in remaining:
            is_barrier = isinstance(event.op, BarrierOp) and awaited != needed
            arrives = is_barrier and schedule.barrier_of(event)[0] == needed
            if arrives or needed in (*event.gives, *event.packets(True)):
                return remaining[0]
    return None


def _waiting(schedule: Schedule, stuck: Event) -> str:
    needed: Any = schedule.blocked_on[stuck.block.id]
    if isinstance(stuck.op, BarrierOp):
        return f"{stuck} waits for the other blocks of its barrier"
    what = needed if stuck.takes else f"the packets in {schedule.show(needed)}"
    return f"{stuck} waits for {what}"


def _signals(schedule: Schedule, counter: SyncCounter) -> list[str]:
    """The missing signal may belong far earlier than the wait that is left over, so list all."""
    events = [event for block in schedule.events for event in block]
    givers = [event for event in events for given in event.gives if given == counter]
    waits = sum(event.takes.count(counter) for event in events)
    lines = [f"it is awaited {waits} times, and counted up {len(givers)} times"]
    parallel = sorted({given for e in events for given in e.gives if given[:2] == counter[:2]})
    if parallel and not givers:
        lines.append(f"there are signals on {', '.join(map(str, parallel))}")
    return lines + [f"by {event}" for event in givers[:MOST_LISTED]]


def find_deadlock(schedule: Schedule) -> Finding | None:
    if not schedule.blocked_on:
        return None
    chain = [schedule.events[block := min(schedule.blocked_on)][schedule.progress[block]]]
    while (supplier := _supplier(schedule, chain[-1])) is not None and supplier not in chain:
        chain.append(supplier)
    if supplier is None:
        chain, needed = chain[-1:], schedule.blocked_on[chain[-1].block.id]
        lines = [f"{_waiting(schedule, chain[0])}, but no op remains that would release it"]
        lines += _signals(schedule, needed) if isinstance(needed, SyncCounter) else ()
    else:
        chain = chain[chain.index(supplier) :]
        lines = ["each of these needs the next, and the last the first:"]
        lines += (_waiting(schedule, event) for event in chain)
    return Finding("deadlock", "\n  ".join(lines), [event.op for event in chain])
