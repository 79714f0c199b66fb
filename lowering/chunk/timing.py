"""Predicts a program's time by the alpha-beta model: a latency, plus a time for each byte.

The latency is the longest path of waits with no data. The time per byte is the longer of that
path with only data, and of the busiest route into or out of any rank.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...dialects.chunk import steps
from ...dialects.chunk.refs import PACKETS
from ...dialects.chunk.topology import Speed, Topology
from .plan_ops import channel_type
from .schedule import Event, Schedule
from .syncs import flushes

Time = NDArray[np.float64]
"""Seconds, and seconds for each byte of a chunk."""
Lane = tuple[int, str, bool]
"""A rank, a type of channel, and whether outwards. Lanes do not share bandwidth."""


class Timing(NamedTuple):
    latency: float
    per_byte: float  # Of the message, in seconds.

    def seconds(self, message_bytes: float) -> float:
        return self.latency + self.per_byte * message_bytes


def _speed(topology: Topology, route: str) -> Speed:
    return getattr(topology, "local" if route == "none" else route) or topology.memory


def _flows(event: Event, per_chunk: int) -> Iterator[tuple[Lane, float]]:
    """How many chunks the event moves through each lane. Flags double the size of packets."""
    rank, route = event.rank, channel_type(event.op)
    for sources, targets, count in event.transfers:
        for addresses, is_write in ((sources, False), (targets, True)):
            chunks = count / per_chunk * (2 if any(p[1] == PACKETS for p in addresses) else 1)
            if route == "switch" and len(addresses) > 1:
                yield (rank, route, is_write), chunks
                peers = (owner for owner, _, _ in addresses if owner != rank)
                yield from (((peer, route, not is_write), chunks) for peer in peers)
                continue
            for owner, buffer, _ in addresses:
                chunks = count / per_chunk * (2 if buffer == PACKETS else 1)
                if owner == rank:
                    yield (rank, "none", is_write), chunks
                else:
                    yield (rank, route, is_write), chunks
                    yield (owner, route, not is_write), chunks


def timing(schedule: Schedule, topology: Topology) -> Timing:
    step = topology.local.nanoseconds * 1e-9
    now: list[Time] = [np.zeros(2) for _ in schedule.blocks]
    arrival: dict[Event, Time] = {}
    loads: dict[Lane, float] = defaultdict(float)
    for event in schedule.order:
        op, block = event.op, event.block.id
        delay = _speed(topology, channel_type(op)).nanoseconds * 1e-9
        if isinstance(op, steps.BarrierOp):
            before = [now[member.block.id] for member in event.awaited]
        else:
            before = [arrival[cause] for cause in event.causes]
        busy: dict[Lane, float] = defaultdict(float)
        for lane, chunks in _flows(event, schedule.per_chunk):
            seconds = chunks / _speed(topology, lane[1]).megabytes_per_second * 1e-6
            busy[lane] += seconds
            loads[lane] += seconds
        # A read goes there and back, and so does the request that a flush waits for.
        reads = any(p[0] != event.rank for one in event.transfers for p in one.sources)
        cost = (step * max(len(event.transfers), 1), max(busy.values(), default=0.0))
        done = np.max([now[block], *before], axis=0) + cost
        arrival[event] = done + np.array((delay, 0))
        now[block] = done + np.array((2 * delay * (reads or flushes(op)), 0))
    latency, path = np.max([np.zeros(2), *now], axis=0).tolist()
    return Timing(latency, max([path, *loads.values()]) / schedule.program.message_chunks)
