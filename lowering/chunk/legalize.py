"""Makes a chunk program one that MSCCL++ runs as it is meant, or refuses it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.passes import ModulePass

from ...dialects.chunk import steps
from ...dialects.chunk.builder import ANY_LENGTH
from ...dialects.chunk.ops import ExpectOp, ProgramOp, StepOp, alias, set_steps
from ...dialects.chunk.refs import BUFFERS, Ref
from ...dialects.coll import ops as coll
from ...dialects.support.extents import ceildiv, largest
from ...dialects.support.shaped import DistTensorType
from ...dialects.support.syntax import NumbersAttr
from ..rewriting import unexpected
from . import portable
from .findings import Finding, raise_first
from .postcondition import expected_chunks, miscounted
from .prove import Proof, examine, programs_of
from .split_blocks import split_blocks


def _pad(program: ProgramOp) -> None:
    lengths = list(program.all_lengths)
    if lengths in ([], [ANY_LENGTH]):
        return
    # An exchange has no ops for its empty chunks, so nothing is expected of them once padded.
    if program.collective.data == "exchange" and miscounted(program) is None:
        ranks = program.ranks
        stated = any(rank.expectations for rank in ranks)
        for rank, index, sources in () if stated else list(expected_chunks(program)):
            refs = [Ref("i", n, peer=None if owner == rank else owner) for owner, n in sources]
            ranks[rank].add_expectation(ExpectOp.of(Ref("o", index), refs))
    unit = max(program.unit // program.dtype.data.itemsize, 1)
    padded = unit * ceildiv(largest([1, *lengths]), unit)
    for rank in program.ranks:
        for buffer in BUFFERS:
            rank.set_lengths(buffer, (padded,) * len(rank.lengths(buffer)))


def _home(ref: Ref, rank: int, counts: list[tuple[int, int]] | None) -> Ref:
    """In place, where the ranks have these counts, it is named by the enclosing buffer."""
    owner, *others = ref.owners(rank)
    if counts is None or others:
        return ref
    inner, outer, offset = alias(*counts[owner], owner)
    return ref._replace(buffer=outer, first=ref.first + offset) if ref.buffer == inner else ref


def _findable(op: steps.DataOp, home: Callable[[Ref], Ref]) -> steps.DataOp:
    shared = portable.shared_refs(op)
    sources, targets = (
        tuple(home(ref) if ref in shared else ref for ref in refs.data)
        for refs in (op.sources, op.targets)
    )
    return op if sources + targets == op.refs else op.changed(sources, targets)


def _slices(count: int, most: int) -> Iterator[slice]:
    return (slice(first, first + most) for first in range(0, count, most))


def _split_pairs(op: steps.DataOp) -> Iterator[StepOp]:
    alike: dict[object, list[int]] = defaultdict(list)
    for n, (source, target) in enumerate(zip(op.sources.data, op.targets.data)):
        alike[source if source.is_packed else source.buffer, target.is_packed].append(n)
    most = {steps.PutOp: portable.MOST_REFS, steps.GetOp: portable.MOST_REFS}.get(type(op), 1)
    for pairs in alike.values():
        own = portable.MOST_LINKS if isinstance(op, steps.PostOp) else most
        yield from (op.only(pairs[some]) for some in _slices(len(pairs), own))


def _split_reduction(op: steps.ReduceOp, home: Callable[[Ref], Ref]) -> Iterator[StepOp]:
    """Sources of one kind at a time are added to the first target, which is then copied."""
    result, *copies = op.targets.data
    # The target's old value must be read before the first sum overwrites it.
    first, *sources = sorted(op.sources.data, key=lambda ref: home(ref) != home(result))
    kinds: dict[object, list[Ref]] = defaultdict(list)
    for ref in sources:
        kinds[ref.peer is None, ref.is_packed].append(ref)
    most = portable.MOST_REFS - 1
    *early, last = [own[s] for own in kinds.values() for s in _slices(len(own), most)] or [[]]
    for some in early:
        yield from (op.changed([first, *some], [result]), steps.SyncOp.create())
        first = result
    whole = op.changed([first, *last], [result, *copies])
    if portable.fits_one_op(whole):
        yield whole
        return
    yield from (op.changed([first, *last], [result]), steps.SyncOp.create())
    for kind, is_local in ((steps.CopyOp, True), (steps.PutOp, False)):
        if targets := [ref for ref in copies if (ref.peer is None) == is_local]:
            yield from _split_pairs(kind.of([result] * len(targets), targets, part=op.part))


def _split(op: StepOp, home: Callable[[Ref], Ref]) -> Iterator[StepOp]:
    """Entries that shared an op did not share a thread, so syncs keep what relied on that."""
    if isinstance(op, steps.ReduceOp):
        yield from _split_reduction(op, home)
        return
    by_thread = isinstance(op, steps.LinkOp | steps.SemaphoreOp | steps.PostOp)
    yield from [steps.SyncOp.create()] * by_thread
    if isinstance(op, steps.DataOp):
        yield from _split_pairs(op)
    elif isinstance(op, steps.LinkOp):
        for some in _slices(len(op.links.data), portable.MOST_LINKS):
            yield op.of(op.links.data[some], op.relaxed is not None)
    elif isinstance(op, steps.SemaphoreOp):
        numbers = op.semaphores.data
        yield from (op.of(numbers[s]) for s in _slices(len(numbers), portable.MOST_SEMAPHORES))
    yield from [steps.SyncOp.create()] * by_thread


def _replace_ops(program: ProgramOp, replace: Callable[[StepOp, int], list[StepOp]]) -> None:
    for number, rank in enumerate(program.ranks):
        for holder in steps.step_lists(rank):
            old, ops = holder.steps, list[StepOp]()
            for op in old:
                ops += (made := replace(op, number))
                for own in made:
                    own.location = op.location
            if ops != old:
                set_steps(holder, ops)


def legalize(program: ProgramOp) -> Proof:
    """Gives the proof of the result. What cannot be mended is left for `unportable` to find."""
    counts = [(len(rank.lengths("i")), len(rank.lengths("o"))) for rank in program.ranks]
    is_nested = any(portable.inner_buffer(program, rank) for rank in program.ranks)
    # With no postcondition, only a comparison shows that nothing has changed.
    before = examine(program) if program.collective.data == "custom" else None
    if before is not None and not before.holds:
        return before

    def legal(op: StepOp, rank: int) -> list[StepOp]:
        home = partial(_home, rank=rank, counts=None if program.in_place is None else counts)
        if isinstance(op, steps.DataOp):
            if is_nested:
                op = _findable(op, home)
            if any(ref.is_packed for ref in op.refs):
                program.packets = UnitAttr()
            op.properties.pop("raw", None)
        return [op] if portable.fits_one_op(op) else list(_split(op, home))

    _pad(program)
    _replace_ops(program, legal)
    split_blocks(program)
    if program.sizes is None:
        program.sizes = NumbersAttr((0, portable.largest_message(program)))
    proof = examine(program)
    if before is not None and proof.holds and proof.outcome != before.outcome:
        message = "splitting its long ops to fit MSCCL++ would change its result; shorten them"
        proof.findings.insert(0, Finding("limit", message, [program]))
    return proof


@dataclass(frozen=True)
class LegalizePass(ModulePass):
    """Makes each chunk program one that MSCCL++ can run, or refuses it.

    This is what `-t plan` does before it writes JSON. Chunks are padded to one aligned length, and
    long ops and blocks are split. The result is proved again, and checked against the executor's
    limits and quirks. Everything but the programs is removed from the module, so collectives must
    be lowered first.
    """

    name = "chunk-legalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for other in [own for own in op.ops if not isinstance(own, ProgramOp)]:
            for nested in other.walk():
                types = (*nested.operand_types, *nested.result_types)
                if isinstance(nested, coll.CollectiveOp) or any(
                    isinstance(t, DistTensorType) for t in types
                ):
                    raise unexpected(nested, self.name, "lower-to-chunk")
            op.body.block.erase_op(other)
        for program in programs_of(op):
            raise_first([*legalize(program).findings, *portable.unportable(program)])
