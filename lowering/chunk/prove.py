"""Proves a chunk program for all interleavings.

The waits on each counter must be ordered, so the n-th always meets the n-th signal. Then one run
decides deadlock and happens-before for every schedule. If that run has no race, every schedule
computes what it does, and the chunks' contents can be followed symbolically.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import chain
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.chunk import steps
from ...dialects.chunk.language import Contents
from ...dialects.chunk.ops import ProgramOp, set_steps
from ...dialects.chunk.refs import SyncCounter
from .clocks import UnorderedSignals, VectorClocks
from .deadlock import find_deadlock
from .findings import Finding, distinct, raise_first
from .postcondition import ContentTracker
from .races import RaceChecker
from .schedule import Address, Event, Schedule, Transfer
from .sizes import Subdivision, subdivisions_to_prove


class Proof(NamedTuple):
    """`is_enclosed` says that a rank's scratch is touched only between its start and its end.

    A program that is not may write a peer's scratch early, and so needs it to outlive the launch.
    """

    findings: list[Finding]
    schedule: Schedule  # At the size that fails, or else at the first.
    is_enclosed: bool = True
    values: ContentTracker | None = None

    @property
    def holds(self) -> bool:
        return not any(finding.is_error for finding in self.findings)

    @property
    def outcome(self) -> dict[Address, Contents]:
        """What the inputs and outputs end with. A custom program may state nothing else."""
        held = self.values.held if self.values else {}
        return {address: contents for address, contents in held.items() if address[1] in "io"}


def _unbalanced(schedule: Schedule) -> Iterator[Finding]:
    """A launch must leave each counter as it found it, so that it can be repeated."""
    for counter in {**schedule.given, **schedule.taken}:
        given, taken = schedule.given[counter], schedule.taken[counter]
        if len(given) != len(taken):
            last = given[-1][0] if len(given) > len(taken) else taken[-1]
            message = (
                f"{counter} is counted up {len(given)} times and awaited "
                f"{len(taken)} times, which the next launch inherits\n  the last is {last}"
            )
            yield Finding("unbalanced", message, [last.op])


def _crowded_barriers(schedule: Schedule) -> Iterator[Finding]:
    users: dict[Hashable, dict[tuple[int, int], Event]] = defaultdict(dict)
    for event in chain(*schedule.events):
        if isinstance(event.op, steps.BarrierOp):
            key, count = schedule.barrier_of(event)
            users[key].setdefault((event.block.id, count), event)
    for uses in users.values():
        if len(uses) > min(count for _, count in uses) or len({count for _, count in uses}) > 1:
            *_, last = uses.values()
            message = f"{last} is a barrier whose count is not that of the blocks using it"
            yield Finding("contended", message, [event.op for event in uses.values()])


def _mixed_scratch(schedule: Schedule) -> Iterator[Finding]:
    users: dict[tuple[int, int, bool], Event] = {}
    for event in schedule.order:
        for ref in event.op.refs:
            for owner in ref.owners(event.rank) if ref.memory == "s" else ():
                for index in range(ref.first, ref.first + ref.size):
                    users[owner, index if ref.is_packed else index // 2, ref.is_packed] = event
    for (rank, index, is_packed), event in users.items():
        if is_packed and (plain := users.get((rank, index, False))) is not None:
            message = f"the packets in p[{index}] of rank {rank} lie where plain data does:"
            yield Finding("overlap", f"{message}\n  {event}\n  {plain}", [event.op, plain.op])


def _post(event: Event, op: steps.PostOp, clocks: VectorClocks, races: RaceChecker) -> None:
    if event.awaited:  # The block waits for the packets, and then the port reads them again.
        for transfer in event.transfers:
            _move(event, transfer._replace(targets=[]), clocks, races)
        clocks.sync([event.block.id])
    for thread, (link, transfer) in enumerate(zip(op.links.data, event.transfers)):
        queue = link.outwards(event.rank)
        races.move(event, transfer, clocks.queues[queue], clocks.enqueue(event, thread, queue))
        clocks.finish_copy(queue)
        if op.ending is not None:
            clocks.give(event, thread, queue)
        if op.ending == "flush":
            clocks.flush(event, thread, queue)


def _move(event: Event, transfer: Transfer, clocks: VectorClocks, races: RaceChecker) -> None:
    block = event.block.id
    if (learnt := races.move(event, transfer, block, clocks.known[block])) is not None:
        clocks.acquire(block, learnt)


def _launch(clocks: VectorClocks, races: RaceChecker) -> None:
    """Replays the schedule under the executor's rules of order."""
    clocks.begin_launch()
    races.begin_launch()
    for event in clocks.schedule.order:
        op = event.op
        if isinstance(op, steps.SyncOp):
            clocks.sync([event.block.id])
        elif isinstance(op, steps.PostOp):
            _post(event, op, clocks, races)
        elif isinstance(op, steps.FlushOp):
            for thread, link in enumerate(op.links.data):
                clocks.flush(event, thread, link.outwards(event.rank))
        elif isinstance(op, steps.BarrierOp):
            if event is event.awaited[0]:
                clocks.sync([member.block.id for member in event.awaited])
        elif event.takes:
            clocks.take(event)
        else:
            for transfer in event.transfers:
                _move(event, transfer, clocks, races)
            for thread, counter in enumerate(event.gives):
                clocks.give(event, thread, counter)
    clocks.end_launch()
    races.end_launch()


def _check_order(schedule: Schedule, pooled: set[SyncCounter]) -> Proof:
    races = RaceChecker(clocks := VectorClocks(schedule, pooled))
    _launch(clocks, races)
    values = races.values
    findings = [*clocks.findings, *races.found.values()]
    if "race" in races.found or clocks.findings:  # The values are then those of just one order.
        findings = [finding for finding in findings if finding.name != "uninit"]
    else:
        findings += values.findings()
    if not races.is_enclosed:  # Then it may race with the next launch that uses the same scratch.
        for _ in range(1 if schedule.program.double_scratch is None else 2):
            _launch(clocks, races)
        findings += (finding for finding in races.found.values() if finding.name != "uninit")
    return Proof(findings, schedule, races.is_enclosed, values)


def _at_size(program: ProgramOp, subdivision: Subdivision) -> Proof:
    schedule, pooled = Schedule(program, subdivision), set[SyncCounter]()
    if (deadlock := find_deadlock(schedule)) is not None:
        return Proof([deadlock], schedule)
    while True:  # Each counter whose signals prove to be unordered makes it start again.
        try:
            proof = _check_order(schedule, pooled)
            break
        except UnorderedSignals as error:
            pooled.add(error.args[0])
    others = [*_unbalanced(schedule), *_crowded_barriers(schedule), *_mixed_scratch(schedule)]
    return proof._replace(findings=[*proof.findings, *others])


def examine(program: ProgramOp) -> Proof:
    """Finds all that is wrong with the program itself, whichever executor runs it."""
    (sizes, is_exhaustive), proofs = subdivisions_to_prove(program), list[Proof]()
    for subdivision in sizes:
        proofs.append(proof := _at_size(program, subdivision))
        if not proof.holds:
            size = f"\n  with chunks of {subdivision.size * program.unit} bytes" * (len(sizes) > 1)
            sized = [found._replace(message=found.message + size) for found in proof.findings]
            return proof._replace(findings=distinct(sized))
    findings = [finding for proof in proofs for finding in proof.findings]
    if not is_exhaustive:
        message = f"its block groups overlap in too many ways, and only {len(sizes)} are proved"
        findings.append(Finding("sampled", message, [program]))
    is_enclosed = all(proof.is_enclosed for proof in proofs)
    return proofs[0]._replace(findings=distinct(findings), is_enclosed=is_enclosed)


def try_change(program: ProgramOp, before: Proof, change: Callable[[], object]) -> Proof | None:
    """Keeps a change to the lists of steps if the result is proved to do the same, or undoes it."""
    saved = [(holder, holder.steps) for holder in steps.step_holders(program)]
    change()
    if all(holder.steps == ops for holder, ops in saved):
        return before
    after, names = examine(program), {finding.name for finding in before.findings}
    is_as_safe = all(finding.name in names for finding in after.findings)
    if is_as_safe and after.is_enclosed >= before.is_enclosed and after.outcome == before.outcome:
        return after
    for holder, ops in saved:
        set_steps(holder, ops)
    return None


def prove(program: ProgramOp) -> Proof:
    """Raises CompileError unless it holds."""
    proof = examine(program)
    raise_first(proof.findings)
    return proof


def programs_of(module: ModuleOp) -> list[ProgramOp]:
    return [op for op in module.ops if isinstance(op, ProgramOp)]


class ProgramPass(ModulePass):
    """Works on each chunk program of the module by itself."""

    @abstractmethod
    def run(self, program: ProgramOp) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in programs_of(op):
            self.run(program)


class ProvePass(ProgramPass):
    """Refuses a chunk program that can deadlock, race, or miss its collective's postcondition.

    It is only the proof, and changes nothing. Findings that are just warnings pass silently.
    `chunk-synchronize`, `chunk-fuse`, `chunk-prune`, `chunk-replicate` and `chunk-legalize` run the
    same proof on their result.
    """

    name = "chunk-prove"

    def run(self, program: ProgramOp) -> None:
        prove(program)
