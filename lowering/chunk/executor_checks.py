"""Finds where MSCCL++'s executor would refuse a proved program, or not do what it says.

That is where the program exceeds one of the executor's fixed sizes, or meets one of its known
defects. docs/proofs.md calls those quirks, and lists them as Q1 to Q12.
"""

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation

from ...dialects.chunk import steps
from ...dialects.chunk.ops import LARGEST_MESSAGE, BlockOp, ProgramOp, RankOp, StepOp
from ...dialects.chunk.refs import Ref
from . import plan_ops
from .findings import Finding
from .plan_ops import ALIGNMENT, MOST_THREADS, channel_type, tables_of
from .schedule import text_of

# Like those in `plan_ops.py`, these are constants of MSCCL++.
MOST_BARRIERS = 16
MOST_ITERATIONS = 65535
MOST_PORTS, MOST_PORT_BUFFERS = 1024, 512 - 3
REUSED_SCRATCH = 64 << 20
SUMMABLE = ("float32", "bfloat16", "int32", "uint32", "uint8")


def _over(op: Operation, who: str, what: str, count: int, most: int) -> Iterator[Finding]:
    if count > most:
        yield Finding("limit", f"{who} has {count} {what}, but MSCCL++ allows {most}", [op])


def _block_limits(block: BlockOp, who: str) -> Iterator[Finding]:
    ops = steps.all_steps(block)
    yield from _over(block, who, "ops", len(ops), plan_ops.MOST_OPS)
    for (what, kind), table in tables_of(ops).items():
        what = f"{what} of type {kind}"
        yield from _over(block, who, what, len(table), plan_ops.MOST_TABLE_ENTRIES)
    for op in ops:
        for what, count, most in plan_ops.list_lengths(op):
            yield from _over(op, f"an op of {who}", what, count, most)
        if isinstance(op, steps.BarrierOp):
            yield from _over(op, who, "barrier ids", op.id_and_count(0)[0] + 1, MOST_BARRIERS)


def inner_buffer(rank: RankOp) -> str:
    """The buffer that, in place, is a proper part of the other, or else the empty string."""
    return "" if len(rank.lengths("i")) == len(rank.lengths("o")) else rank.nesting.inner


def shared_refs(op: steps.DataOp) -> list[Ref]:
    """The references that the executor finds through a channel."""
    return [ref for ref in op.refs if ref.peer is not None or op.channels]


def _defects_met(op: steps.DataOp, program: ProgramOp, inner: str) -> Iterator[tuple[str, str]]:
    name, shared = plan_ops.plan_name(op), shared_refs(op)
    if name is None:
        yield "Q12", "is of a shape that no op of the executor has"
    if name == "glre":
        yield "glre", "is a glre, which the loader refuses; store its result to the group at once"
    if name == "glres" and program.dtype.data.name == "uint8":
        yield "dtype", "sums uint8, which a switch cannot"
    if name == "get" and any(s.first != t.first for (s,), (t,) in op.moves()):
        yield "Q1", "has unequal indices, which the executor swaps in a get"
    if plan_ops.mixes_sources(op):
        yield "Q2", "reads several buffers, but the executor takes all sources from the first"
    if program.double_scratch is not None and any(ref.buffer == "s" for ref in shared):
        yield "Q5", "shares plain scratch, where the executor forgets the half of double scratch"
    if any(ref.buffer == inner for ref in shared):
        yield "Q6", f"shares {inner}, but in place the executor finds only the enclosing buffer"
    if isinstance(op, steps.PostOp) and op.raw is not None:
        yield "Q7", "finds its source only if this plan is the first that the executor sets up"
    if op.uses_packets and program.packets is None:
        yield "protocol", "uses packets, which need the protocol LL"
    if isinstance(loop := op.parent_op(), steps.PipelineOp):
        chunks = loop.chunks.data
        if op.uses_packets or op.part is not None or any(ref.size != chunks for ref in op.refs):
            yield "Q8", f"must have {chunks} plain chunks and no block group in a pipeline"
    if name in ("re", "res") and any(ref.buffer == "s" for ref in op.sources.data[1:]):
        if _may_wrap(program):
            yield "Q10", "misplaces its sources once scratch wraps"


def _slot_bytes(program: ProgramOp) -> int | None:
    """Plans with `reuse` share a scratch of fixed size. A chunk longer than this wraps around."""
    chunks = max(len(rank.lengths("s")) for rank in program.ranks)
    if program.reuse is None or not chunks:
        return None
    return REUSED_SCRATCH // (1 if program.double_scratch is None else 2) // chunks


def _may_wrap(program: ProgramOp) -> bool:
    slot = _slot_bytes(program)
    return slot is not None and program.size_range[1] > slot * program.message_chunks


def largest_message(program: ProgramOp) -> int:
    """In bytes. Beyond it an offset or an iteration count overflows, or scratch wraps."""
    scale = (1 if program.packets is None else 2) * (1 if program.double_scratch is None else 2)
    longest = max(
        len(rank.lengths(buffer)) * (scale if buffer == "s" else 1)
        for rank in program.ranks
        for buffer in "ios"
    )
    bounds = [(2**32 - 1) // max(longest, 1), _slot_bytes(program) or 2**32]
    for op in steps.all_steps(program):
        if isinstance(op, steps.PipelineOp):
            bounds.append(MOST_ITERATIONS * op.unit.data // op.chunks.data)
    return min(bounds) // program.unit * program.message_step


def _check_settings(program: ProgramOp) -> Iterator[tuple[str, str]]:
    reduction, dtype = program.reduction and program.reduction.data, program.dtype.data.name
    if reduction not in (None, "sum"):
        yield "reduce_op", f"MSCCL++ sums in every reduction, so it cannot run {reduction}"
    elif reduction and dtype == "float16":
        yield "dtype", "MSCCL++ cannot sum float16 as NumPy does: it saturates at 65504"
    elif reduction and dtype not in SUMMABLE:
        yield "dtype", f"MSCCL++ cannot sum {dtype}, only {', '.join(SUMMABLE)}"
    if program.unit % ALIGNMENT:
        yield "Q9", f"the alignment must be a multiple of {ALIGNMENT} bytes, not {program.unit}"
    if program.threads is not None and program.threads.data > MOST_THREADS:
        yield "limit", f"MSCCL++ allows {MOST_THREADS} threads, not {program.threads.data}"
    least, most = program.size_range
    if least >= 2**31:
        yield "limit", "the least message size must be below 2^31, as it is read in 32 bits"
    if most // (step := program.message_step) * step < max(least, 1):
        problem = f"a message is a multiple of {step} bytes, but none from {least} to {most} is"
        yield "limit", problem
    if _may_wrap(program) or most != LARGEST_MESSAGE:
        if most > (largest := largest_message(program)):
            why = "scratch wraps or a count overflows, which the proof does not cover"
            yield "wrap", f"messages of over {largest} bytes are allowed, but then {why}"


def _out_of_reach(op: StepOp, rank: int, nodes: Sequence[int]) -> bool:
    peers = [*(link.peer for link in op.channels), *(o for r in op.refs for o in r.owners(rank))]
    return channel_type(op) != "port" and any(nodes[peer] != nodes[rank] for peer in peers)


def _check_rank(program: ProgramOp, rank: RankOp, nodes: Sequence[int] | None) -> Iterator[Finding]:
    number, ops, inner = rank.number.data, steps.all_steps(rank), inner_buffer(rank)
    if not rank.lengths("i") or not rank.lengths("o"):
        yield Finding("zero", "a rank with no input or output chunks crashes the loader", [rank])
    for position, block in enumerate(rank.blocks):
        yield from _block_limits(block, f"block {position} of rank {number}")
    ports = tables_of(op for op in ops if channel_type(op) == "port")
    for what, most in (("channels", MOST_PORTS), ("remote buffers", MOST_PORT_BUFFERS)):
        yield from _over(rank, f"rank {number}", f"port {what}", len(ports[what, "port"]), most)
    for op in ops:
        found = list(_defects_met(op, program, inner)) if isinstance(op, steps.DataOp) else []
        if isinstance(op, steps.PipelineOp) and op.unit.data % program.unit:
            found.append(("Q9", f"must have a unit that is a multiple of {program.unit} bytes"))
        if program.threads is not None and (entries := len(op.entries)) > program.threads.data:
            found.append(("limit", f"needs {entries} threads, one for each entry of its list"))
        if nodes is not None and _out_of_reach(op, number, nodes):
            found.append(("reach", "goes to another node, which only a port can"))
        for name, problem in found:
            yield Finding(name, f"`{text_of(op)}` on rank {number} {problem}", [op])


def executor_findings(program: ProgramOp, nodes: Sequence[int] | None = None) -> Iterator[Finding]:
    """`nodes` has each rank's machine, in the place of those that the program states."""
    nodes = nodes or (program.nodes and program.nodes.data)
    for name, message in _check_settings(program):
        yield Finding(name, message, [program])
    for rank in program.ranks:
        yield from _check_rank(program, rank, nodes)
