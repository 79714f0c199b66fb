"""The limits and the quirks of MSCCL++'s executor, as findings about a program."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ...dialects.chunk import steps
from ...dialects.chunk.builder import LARGEST_MESSAGE
from ...dialects.chunk.ops import BlockOp, ProgramOp, RankOp, StepOp, alias
from ...dialects.chunk.refs import Ref
from .findings import Finding
from .schedule import text_of

ALIGNMENT = 16
MOST_OPS = 64
MOST_TABLE_ENTRIES = 16
MOST_LINKS = 8
MOST_REFS = 10
MOST_SEMAPHORES = 16
MOST_BARRIERS = 16
MOST_THREADS = 1024
MOST_ITERATIONS = 65535
MOST_PORTS, MOST_PORT_BUFFERS = 1024, 512 - 3
REUSED_SCRATCH = 64 << 20
SUMMABLE = ("float32", "bfloat16", "int32", "uint32", "uint8")

_NAMES = {
    steps.CopyOp: {"l>l": "copy", "l>L": "cpkt", "L>l": "upkt"},
    steps.PutOp: {"l+>r+": "put", "l+>R+": "ppkt", "L+>R+": "rppkt"},
    steps.GetOp: {"r+>l+": "get"},
    steps.PostOp: {"l+>r+": "put", "L+>R+": "rppkt"},
    steps.ReduceOp: {
        "l+>l": "re",
        "l+>lr+": "res",
        "lr+>l": "rre",
        "lr+>lr+": "rres",
        "lL+>l": "repkt",
        "lL*>lR+": "respkt",
        "lL*>lL": "recpkt",
        "lL*>lLR+": "recspkt",
    },
    steps.GroupReduceOp: {"g>g": "glres", "g>l": "glre"},
    steps.GroupStoreOp: {"l>g": "gstore", "L>G": "gstorepkt"},
}
"""Patterns of local, remote and group references, in capitals for packets."""

Tables = dict[tuple[str, str], dict[Any, None]]
"""By "channels" or "remote buffers", and the type of channel."""


def _letter(ref: Ref) -> str:
    letter = "l" if ref.peer is None else "g" if isinstance(ref.peer, tuple) else "r"
    return letter.upper() if ref.is_packed else letter


def plan_name(op: steps.DataOp) -> str | None:
    """What a plan calls this op, if it can say it in one."""
    shape = ">".join("".join(map(_letter, refs.data)) for refs in (op.sources, op.targets))
    name = next((own for form, own in _NAMES[type(op)].items() if re.fullmatch(form, shape)), None)
    if isinstance(op, steps.PostOp) and name is not None:
        endings = {"signal": "pws", "flush": "pwsf", None: name}
        name = endings[op.ending] if op.raw is None else "ppkt"
    return None if name == "rppkt" and len(set(op.sources.data)) > 1 else name


def fits_one_op(op: StepOp) -> bool:
    is_sayable = not isinstance(op, steps.DataOp) or (plan_name(op) and not _mixes_sources(op))
    return bool(is_sayable) and all(count <= most for _, count, most in _lists(op))


def _mixes_sources(op: steps.DataOp) -> bool:
    return isinstance(op, steps.PutOp) and len({ref.buffer for ref in op.sources.data}) > 1


def _lists(op: StepOp) -> Iterator[tuple[str, int, int]]:
    if isinstance(op, steps.DataOp):
        yield "references in a list", max(len(op.sources.data), len(op.targets.data)), MOST_REFS
    if isinstance(op, steps.LinkOp | steps.PostOp):
        yield "channels", len(op.links.data), MOST_LINKS
    elif isinstance(op, steps.SemaphoreOp):
        yield "semaphores", len(op.semaphores.data), MOST_SEMAPHORES


def channel_type(op: StepOp) -> str:
    if isinstance(op, steps.LinkOp | steps.PostOp):
        return "port" if op.links.data[0].is_port else "memory"
    if isinstance(op, steps.GroupReduceOp | steps.GroupStoreOp):
        return "switch"
    is_remote = isinstance(op, steps.DataOp) and any(ref.peer is not None for ref in op.refs)
    return "memory" if is_remote else "none"


def tables_of(ops: Iterable[StepOp]) -> Tables:
    """What a block with these ops must list, in the order of first use."""
    tables: Tables = defaultdict(dict)
    for op in ops:
        if (kind := channel_type(op)) == "none":
            continue
        if isinstance(op, steps.LinkOp | steps.PostOp):
            tables["channels", kind].update(dict.fromkeys(op.links.data))
        if isinstance(op, steps.DataOp):
            used = ((ref.peer, ref.memory) for ref in op.refs if ref.peer is not None)
            what = "channels" if kind == "switch" else "remote buffers"
            tables[what, kind].update(dict.fromkeys(used))
    return tables


def _over(op: Any, who: str, what: str, count: int, most: int) -> Iterator[Finding]:
    if count > most:
        yield Finding("limit", f"{who} has {count} {what}, but MSCCL++ allows {most}", [op])


def _block_limits(block: BlockOp, who: str) -> Iterator[Finding]:
    ops = steps.all_steps(block)
    yield from _over(block, who, "ops", len(ops), MOST_OPS)
    for (what, kind), entries in tables_of(ops).items():
        yield from _over(block, who, f"{what} of type {kind}", len(entries), MOST_TABLE_ENTRIES)
    for op in ops:
        for what, count, most in _lists(op):
            yield from _over(op, f"an op of {who}", what, count, most)
        if isinstance(op, steps.BarrierOp):
            yield from _over(op, who, "barrier ids", op.id_and_count(0)[0] + 1, MOST_BARRIERS)


def inner_buffer(program: ProgramOp, rank: RankOp) -> str | None:
    """The one that, in place, is a part of the other."""
    inputs, outputs = (len(rank.lengths(buffer)) for buffer in "io")
    return None if program.in_place is None or inputs == outputs else alias(inputs, outputs, 0)[0]


def shared_refs(op: steps.DataOp) -> list[Ref]:
    """Those that the executor finds through a channel."""
    return [ref for ref in op.refs if ref.peer is not None or isinstance(op, steps.PostOp)]


def _quirks(op: steps.DataOp, program: ProgramOp, inner: str | None) -> Iterator[tuple[str, str]]:
    name, shared = plan_name(op), shared_refs(op)
    if name is None:
        yield "Q12", "is of a shape that no op of the executor has"
    if name == "glre":
        yield "glre", "is a glre, which the loader refuses; store its result to the group at once"
    if name == "glres" and program.dtype.data.name == "uint8":
        yield "dtype", "sums uint8, which a switch cannot"
    if name == "get" and any(s.first != t.first for (s,), (t,) in op.moves()):
        yield "Q1", "has unequal indices, which the executor swaps in a get"
    if _mixes_sources(op):
        yield "Q2", "reads several buffers, but the executor takes all sources from the first"
    if program.double_scratch is not None and any(ref.buffer == "s" for ref in shared):
        yield "Q5", "shares plain scratch, where the executor forgets the half of double scratch"
    if any(ref.buffer == inner for ref in shared):
        yield "Q6", f"shares {inner}, but in place the executor finds only the enclosing buffer"
    if isinstance(op, steps.PostOp) and op.raw is not None:
        yield "Q7", "finds its source only if this plan is the first that the executor sets up"
    is_packed = any(ref.is_packed for ref in op.refs)
    if is_packed and program.packets is None:
        yield "protocol", "uses packets, which need the protocol LL"
    if isinstance(loop := op.parent_op(), steps.PipelineOp):
        if is_packed or op.part is not None or any(r.size != loop.chunks.data for r in op.refs):
            yield (
                "Q8",
                f"must have {loop.chunks.data} plain chunks and no block group in a pipeline",
            )
    if name in ("re", "res") and any(ref.buffer == "s" for ref in op.sources.data[1:]):
        if _may_wrap(program):
            yield "Q10", "misplaces its sources once scratch wraps"


def _slot_bytes(program: ProgramOp) -> int | None:
    """Of a chunk of the fixed scratch that plans with `reuse` share."""
    chunks = max(len(rank.lengths("s")) for rank in program.ranks)
    if program.reuse is None or not chunks:
        return None
    return REUSED_SCRATCH // (1 if program.double_scratch is None else 2) // chunks


def _may_wrap(program: ProgramOp) -> bool:
    slot, most = _slot_bytes(program), program.sizes.data[1] if program.sizes else LARGEST_MESSAGE
    return slot is not None and most > slot * program.message_chunks


def message_step(program: ProgramOp) -> int:
    """The bytes of a message must be a multiple of this, or the plan does not load."""
    return program.unit * program.message_chunks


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
    return min(bounds) // program.unit * message_step(program)


def _of_settings(program: ProgramOp) -> Iterator[tuple[str, str]]:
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
    least, most = program.sizes.data if program.sizes else (0, LARGEST_MESSAGE)
    if least >= 2**31:
        yield "limit", "the least message size must be below 2^31, as it is read in 32 bits"
    if most // (step := message_step(program)) * step < max(least, 1):
        yield (
            "limit",
            f"a message is a multiple of {step} bytes, but none from {least} to {most} is",
        )
    if _may_wrap(program) or most != LARGEST_MESSAGE:
        if most > (largest := largest_message(program)):
            why = "scratch wraps or a count overflows, which the proof does not cover"
            yield "wrap", f"messages of over {largest} bytes are allowed, but then {why}"


def _out_of_reach(op: StepOp, rank: int, nodes: tuple[int, ...]) -> bool:
    if channel_type(op) in ("none", "port"):
        return False
    peers = [link.peer for link in op.links.data] if isinstance(op, steps.LinkOp) else []
    if isinstance(op, steps.DataOp):
        peers = [owner for ref in op.refs for owner in ref.owners(rank)]
    return any(nodes[peer] != nodes[rank] for peer in peers)


def _entries(op: StepOp) -> int:
    if isinstance(op, steps.LinkOp | steps.PostOp):
        return len(op.links.data)
    return len(op.semaphores.data) if isinstance(op, steps.SemaphoreOp) else 0


def _of_rank(program: ProgramOp, rank: RankOp, nodes: tuple[int, ...] | None) -> Iterator[Finding]:
    number, ops, inner = rank.number.data, steps.all_steps(rank), inner_buffer(program, rank)
    if not rank.lengths("i") or not rank.lengths("o"):
        yield Finding("zero", "a rank with no input or output chunks crashes the loader", [rank])
    for position, block in enumerate(rank.blocks):
        yield from _block_limits(block, f"block {position} of rank {number}")
    ports = tables_of(op for op in ops if channel_type(op) == "port")
    for what, most in (("channels", MOST_PORTS), ("remote buffers", MOST_PORT_BUFFERS)):
        yield from _over(rank, f"rank {number}", f"port {what}", len(ports[what, "port"]), most)
    for op in ops:
        found = list(_quirks(op, program, inner)) if isinstance(op, steps.DataOp) else []
        if isinstance(op, steps.PipelineOp) and op.unit.data % program.unit:
            found.append(("Q9", f"must have a unit that is a multiple of {program.unit} bytes"))
        if program.threads is not None and (entries := _entries(op)) > program.threads.data:
            found.append(("limit", f"needs {entries} threads, one for each entry of its list"))
        if nodes is not None and _out_of_reach(op, number, nodes):
            found.append(("reach", "goes to another node, which only a port can"))
        for name, problem in found:
            yield Finding(name, f"`{text_of(op)}` on rank {number} {problem}", [op])


def unportable(program: ProgramOp, nodes: tuple[int, ...] | None = None) -> Iterator[Finding]:
    """Where the executor would refuse the program as it stands, or not do what it says.

    `nodes` has each rank's machine, in the place of those that the program states.
    """
    nodes = nodes or (program.nodes and program.nodes.data)
    for name, message in _of_settings(program):
        yield Finding(name, message, [program])
    for rank in program.ranks:
        yield from _of_rank(program, rank, nodes)
