"""Turns what the chunk language recorded into a `chunk.program`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..support.syntax import NumberAttr
from .builder import ANY_LENGTH, add_rank, new_pipeline, new_program
from .language import ChunkBuilder, Chunks, PendingOp
from .ops import ORDER, ROOTED, ProgramOp, StepOp, set_steps
from .refs import PACKETS, Ref


def _place_scratch(builder: ChunkBuilder) -> tuple[int, bool]:
    """Gives each named buffer its offset. Returns the chunks in all, and whether any are packets.

    All ranks get the same offsets, as a switch needs. Packets come first, and take twice the room.
    """
    sizes = Counter[tuple[str, str]]()
    buffers = [b for rank in builder.ranks for b in rank._buffers.values() if b._kind not in "io"]
    for buffer in buffers:
        sizes[buffer._kind, buffer.name] = max(sizes[buffer._kind, buffer.name], len(buffer))
    offsets, end = Counter[tuple[str, str]](), 0
    for kind in (PACKETS, "s"):
        keys = [key for key, size in sizes.items() if key[0] == kind and size]
        end *= 2 if keys else 1
        for key in keys:
            offsets[key], end = end, end + sizes[key]
    for buffer in buffers:
        buffer._offset = offsets[buffer._kind, buffer.name]
    return end, any(kind == PACKETS for kind, _ in offsets)


def _expected(chunks: Chunks, buffer: str, rank: int) -> Ref:
    """In place, chunks are named by the outer buffer, but a postcondition names the inner one."""
    ref, (inner, outer, offset) = chunks._ref(rank), chunks.buffer.rank._nesting
    is_inner = (buffer, ref.buffer) == (inner, outer)
    return ref._replace(buffer=buffer, first=ref.first - offset) if is_inner else ref


def _block(pending: Sequence[PendingOp]) -> Iterator[StepOp]:
    for pipeline, run in groupby(pending, lambda op: op.pipeline):
        ops: list[StepOp] = []
        for make, order, location, _ in run:
            ops.append(op := make())
            op.attributes[ORDER], op.location = NumberAttr(order), location
        yield from ops if pipeline is None else [new_pipeline(*pipeline[1:], ops)]


def assemble(builder: ChunkBuilder) -> ProgramOp:
    (scratch, has_packets), settings = _place_scratch(builder), dict(builder._settings)
    settings["packets"] = settings.get("packets") or has_packets
    settings["reduction"] = (settings.get("reduction") or "sum") if builder._reduces else None
    settings["root"] = builder.root if builder.collective in ROOTED else None
    name, collective, dtype = builder.name, builder.collective, builder._dtype
    program = new_program(name, collective, dtype, builder._here(), **settings)
    length = next(iter(builder.ranks[0]._lengths[0]), ANY_LENGTH)
    ops = [add_rank(program, *rank._lengths, (length,) * scratch) for rank in builder.ranks]
    for target, inputs, location in builder._expected:
        sources = [_expected(chunks, "i", target.rank) for chunks in inputs]
        ops[target.rank].expect(_expected(target, "o", target.rank), sources).location = location
    for rank, op in zip(builder.ranks, ops):
        for initial in rank._semaphores:
            op.add_semaphore(initial)
        for number in range(max(rank._blocks, default=-1) + 1):
            set_steps(op.add_block(), _block(rank._blocks.get(number, [])))
    return program
