"""Proves a chunk program for all interleavings.

The waits on each counter must be ordered, so the n-th always meets the n-th signal. Then one run
decides deadlock and happens-before for every schedule. If that run has no race, every schedule
computes what it does, and the chunks' contents can be followed symbolically.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.chunk import steps
from ...dialects.chunk.ops import ProgramOp
from ...dialects.chunk.refs import Counter
from .accesses import Accesses
from .clocks import Ambiguous, Clocks
from .findings import Finding, distinct, raise_first
from .postcondition import Contents, Values
from .schedule import Event, Place, Schedule, Transfer, show_counter
from .sizes import Cuts, telling_sizes


class Proof(NamedTuple):
    findings: list[Finding]
    schedule: Schedule
    """At the first size that was tried, or else at the one that fails."""
    is_enclosed: bool = True
    """Whether no rank's scratch is touched before it starts or after it ends."""
    values: Values | None = None

    @property
    def holds(self) -> bool:
        return not any(finding.is_error for finding in self.findings)

    @property
    def outcome(self) -> dict[Place, Contents]:
        """What the inputs and outputs end with. A custom program may state nothing else."""
        held = self.values.held if self.values else {}
        return {place: contents for place, contents in held.items() if place[1] in "io"}


def _unbalanced(schedule: Schedule) -> Iterator[Finding]:
    for counter in {**schedule.given, **schedule.taken}:
        given, taken = schedule.given[counter], schedule.taken[counter]
        if len(given) != len(taken):
            last = given[-1][0] if len(given) > len(taken) else taken[-1]
            message = (
                f"{show_counter(counter)} is counted up {len(given)} times and awaited "
                f"{len(taken)} times, which the next launch inherits\n  the last is {last}"
            )
            yield Finding("unbalanced", message, [last.op])


def _crowded_barriers(schedule: Schedule) -> Iterator[Finding]:
    users: dict[Hashable, dict[tuple[int, int], Event]] = defaultdict(dict)
    for event in (own for events in schedule.events for own in events):
        if isinstance(event.op, steps.BarrierOp):
            key, count = schedule.barrier_of(event)
            users[key].setdefault((event.agent.id, count), event)
    for uses in users.values():
        if len(uses) > min(count for _, count in uses) or len({count for _, count in uses}) > 1:
            *_, last = uses.values()
            message = f"{last} is a barrier whose count is not that of the blocks using it"
            yield Finding("contended", message, [event.op for event in uses.values()])


def _mixed_scratch(schedule: Schedule) -> Iterator[Finding]:
    users: dict[tuple[int, int, bool], Event] = {}
    for event in schedule.order:
        for ref in event.op.refs if isinstance(event.op, steps.DataOp) else ():
            for owner in ref.owners(event.agent.rank) if ref.memory == "s" else ():
                for index in range(ref.first, ref.first + ref.size):
                    users[owner, index if ref.is_packed else index // 2, ref.is_packed] = event
    for (rank, index, is_packed), event in users.items():
        if is_packed and (plain := users.get((rank, index, False))) is not None:
            message = f"the packets in p[{index}] of rank {rank} lie where plain data does:"
            yield Finding("overlap", f"{message}\n  {event}\n  {plain}", [event.op, plain.op])


def _post(event: Event, op: steps.PostOp, clocks: Clocks, accesses: Accesses) -> None:
    agent = event.agent.id
    if event.awaited:
        for transfer in event.transfers:
            _move(event, transfer._replace(targets=[]), clocks, accesses)
        clocks.sync([agent])
    for thread, (link, transfer) in enumerate(zip(op.links.data, event.transfers)):
        queue = link.outwards(event.agent.rank)
        accesses.move(event, transfer, clocks.queues[queue], clocks.enqueue(event, thread, queue))
        clocks.finish_copy(queue)
        if op.ending is not None:
            clocks.give(event, thread, queue)
        if op.ending == "flush":
            clocks.flush(event, thread, queue)


def _move(event: Event, transfer: Transfer, clocks: Clocks, accesses: Accesses) -> None:
    agent = event.agent.id
    if (learnt := accesses.move(event, transfer, agent, clocks.known[agent])) is not None:
        clocks.acquire(agent, learnt)


def _launch(clocks: Clocks, accesses: Accesses) -> None:
    clocks.begin_launch()
    accesses.begin_launch()
    for event in clocks.schedule.order:
        op = event.op
        if isinstance(op, steps.SyncOp):
            clocks.sync([event.agent.id])
        elif isinstance(op, steps.PostOp):
            _post(event, op, clocks, accesses)
        elif isinstance(op, steps.FlushOp):
            for thread, link in enumerate(op.links.data):
                clocks.flush(event, thread, link.outwards(event.agent.rank))
        elif isinstance(op, steps.BarrierOp):
            if event is event.awaited[0]:
                clocks.sync(own.agent.id for own in event.awaited)
        elif event.takes:
            clocks.take(event)
        else:
            for transfer in event.transfers:
                _move(event, transfer, clocks, accesses)
            for thread, counter in enumerate(event.gives):
                clocks.give(event, thread, counter)
    clocks.end_launch()
    accesses.end_launch()


def _ordered(schedule: Schedule, pooled: set[Counter]) -> Proof:
    accesses = Accesses(clocks := Clocks(schedule, pooled))
    _launch(clocks, accesses)
    values = accesses.values
    findings = [*clocks.findings, *accesses.found.values()]
    if "race" in accesses.found or clocks.findings:  # The values are then those of just one order.
        findings = [finding for finding in findings if finding.name != "uninit"]
    else:
        findings += values.findings()
    if not accesses.is_enclosed:
        for _ in range(1 if schedule.program.double_scratch is None else 2):
            _launch(clocks, accesses)
        findings += (own for own in accesses.found.values() if own.name != "uninit")
    return Proof(findings, schedule, accesses.is_enclosed, values)


def _at_size(program: ProgramOp, cuts: Cuts) -> Proof:
    schedule, pooled = Schedule(program, cuts), set[Counter]()
    if (deadlock := schedule.deadlock()) is not None:
        return Proof([deadlock], schedule)
    while True:
        try:
            proof = _ordered(schedule, pooled)
            break
        except Ambiguous as error:
            pooled.add(error.args[0])
    others = [*_unbalanced(schedule), *_crowded_barriers(schedule), *_mixed_scratch(schedule)]
    return proof._replace(findings=[*proof.findings, *others])


def examine(program: ProgramOp) -> Proof:
    """All that is wrong with what the program means, whatever runs it."""
    (sizes, is_exhaustive), proofs = telling_sizes(program), list[Proof]()
    for cuts in sizes:
        proofs.append(proof := _at_size(program, cuts))
        if not proof.holds:
            size = f"\n  with chunks of {cuts.size * program.unit} bytes" if sizes[1:] else ""
            sized = [own._replace(message=own.message + size) for own in proof.findings]
            return proof._replace(findings=distinct(sized))
    findings = [finding for own in proofs for finding in own.findings]
    if not is_exhaustive:
        message = f"its block groups overlap in too many ways, and only {len(sizes)} are proved"
        findings.append(Finding("sampled", message, [program]))
    return proofs[0]._replace(
        findings=distinct(findings),
        is_enclosed=all(own.is_enclosed for own in proofs),
    )


def prove(program: ProgramOp) -> Proof:
    """Raises CompileError unless it holds."""
    proof = examine(program)
    raise_first(proof.findings)
    return proof


def programs_of(module: ModuleOp) -> list[ProgramOp]:
    return [op for op in module.ops if isinstance(op, ProgramOp)]


@dataclass(frozen=True)
class ProvePass(ModulePass):
    """Refuses a chunk program that can deadlock, race, or miss its collective's postcondition.

    It is only the proof, and changes nothing. Findings that are just warnings pass silently.
    `chunk-synchronize`, `chunk-fuse`, `chunk-prune`, `chunk-replicate` and `chunk-legalize` run the
    same proof on their result.
    """

    name = "chunk-prove"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in programs_of(op):
            prove(program)
