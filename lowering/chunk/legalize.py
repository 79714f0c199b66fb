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
from ...dialects.chunk.ops import ProgramOp, StepOp
from ...dialects.chunk.refs import Nesting, Ref
from ...dialects.coll import ops as coll
from ...dialects.support.extents import ceildiv, largest
from ...dialects.support.shaped import DistTensorType
from ...dialects.support.syntax import NumbersAttr
from ..rewriting import unexpected
from . import plan_ops
from .executor_checks import executor_findings, inner_buffer, largest_message, shared_refs
from .findings import Finding, raise_first
from .plan_ops import batched
from .postcondition import expected_chunks, wrong_chunk_counts
from .prove import Proof, examine, programs_of
from .split_blocks import split_blocks


def _pad(program: ProgramOp) -> None:
    """A plan has one length for all its chunks."""
    lengths = list(program.all_lengths)
    if lengths in ([], [ANY_LENGTH]):
        return
    # An exchange has no ops for its empty chunks, so nothing is expected of them once padded.
    if program.collective.data == "exchange" and wrong_chunk_counts(program) is None:
        ranks = program.ranks
        stated = any(rank.expectations for rank in ranks)
        for rank, index, sources in () if stated else list(expected_chunks(program)):
            refs = [Ref("i", n, peer=None if owner == rank else owner) for owner, n in sources]
            ranks[rank].expect(Ref("o", index), refs)
    unit = max(program.unit // program.dtype.data.itemsize, 1)
    program.set_chunk_length(unit * ceildiv(largest([1, *lengths]), unit))


def _resolved(ref: Ref, rank: int, nestings: list[Nesting]) -> Ref:
    owner, *others = ref.owners(rank)
    return ref if others else Ref(*nestings[owner].resolve(*ref[:2]), *ref[2:])


def _with_outer_names(op: steps.DataOp, resolve: Callable[[Ref], Ref]) -> steps.DataOp:
    """In place, a channel finds only the buffer that holds the other."""
    shared = shared_refs(op)
    sources, targets = (
        tuple(resolve(ref) if ref in shared else ref for ref in refs.data)
        for refs in (op.sources, op.targets)
    )
    return op if sources + targets == op.refs else op.changed(sources, targets)


def _split_pairs(op: steps.DataOp) -> Iterator[StepOp]:
    alike: dict[object, list[int]] = defaultdict(list)
    for n, (source, target) in enumerate(zip(op.sources.data, op.targets.data)):
        alike[source if source.is_packed else source.buffer, target.is_packed].append(n)
    most = plan_ops.most_pairs(op)
    return (op.only(some) for pairs in alike.values() for some in batched(pairs, most))


def _split_reduction(op: steps.ReduceOp, resolve: Callable[[Ref], Ref]) -> Iterator[StepOp]:
    """Sources of one kind at a time are added to the first target, which is then copied."""
    result, *copies = op.targets.data
    # The target's old value must be read before the first sum overwrites it.
    first, *sources = sorted(op.sources.data, key=lambda ref: resolve(ref) != resolve(result))
    kinds: dict[object, list[Ref]] = defaultdict(list)
    for ref in sources:
        kinds[ref.peer is None, ref.is_packed].append(ref)
    most = plan_ops.MOST_REFS - 1
    *early, last = [some for refs in kinds.values() for some in batched(refs, most)] or [[]]
    for some in early:
        yield from (op.changed([first, *some], [result]), steps.SyncOp.create())
        first = result
    whole = op.changed([first, *last], [result, *copies])
    if plan_ops.fits_one_op(whole):
        yield whole
        return
    yield from (op.changed([first, *last], [result]), steps.SyncOp.create())
    for kind, is_local in ((steps.CopyOp, True), (steps.PutOp, False)):
        if targets := [ref for ref in copies if (ref.peer is None) == is_local]:
            yield from _split_pairs(kind.of([result] * len(targets), targets, part=op.part))


def _split(op: StepOp, resolve: Callable[[Ref], Ref]) -> Iterator[StepOp]:
    """Splits an op that is too long. Its entries change threads, so syncs must order them."""
    if isinstance(op, steps.ReduceOp):
        yield from _split_reduction(op, resolve)
        return
    yield from [steps.SyncOp.create()] * bool(op.entries)
    if isinstance(op, steps.DataOp):
        yield from _split_pairs(op)
    elif isinstance(op, steps.CounterOp):
        yield from map(op.with_entries, batched(op.entries, plan_ops.most_entries(op)))
    yield from [steps.SyncOp.create()] * bool(op.entries)


def legalize(program: ProgramOp) -> Proof:
    """Returns the result's proof. What cannot be mended is left for `executor_findings`."""
    nestings = [rank.nesting for rank in program.ranks]
    is_nested = any(map(inner_buffer, program.ranks))
    # With no postcondition, only a comparison shows that nothing has changed.
    before = examine(program) if program.collective.data == "custom" else None
    if before is not None and not before.holds:
        return before

    def legal(op: StepOp, resolve: Callable[[Ref], Ref]) -> list[StepOp]:
        if is_nested and isinstance(op, steps.DataOp):
            op = _with_outer_names(op, resolve)
        if op.uses_packets:
            program.packets = UnitAttr()
        op.properties.pop("raw", None)
        return [op] if plan_ops.fits_one_op(op) else list(_split(op, resolve))

    _pad(program)
    for number, rank in enumerate(program.ranks):
        resolve = partial(_resolved, rank=number, nestings=nestings)
        steps.replace_steps(rank, partial(legal, resolve=resolve))
    split_blocks(program)
    if program.sizes is None:
        program.sizes = NumbersAttr((0, largest_message(program)))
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
    limits and known defects. Only the programs stay in the module, so collectives must be lowered
    first.
    """

    name = "chunk-legalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for other in [symbol for symbol in op.ops if not isinstance(symbol, ProgramOp)]:
            for nested in other.walk():
                types = (*nested.operand_types, *nested.result_types)
                is_global = any(isinstance(type_, DistTensorType) for type_ in types)
                if is_global or isinstance(nested, coll.CollectiveOp):
                    raise unexpected(nested, self.name, "lower-to-chunk")
            op.body.block.erase_op(other)
        for program in programs_of(op):
            raise_first([*legalize(program).findings, *executor_findings(program)])
