from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects import chunk, coll
from ...dialects.building import refuse
from ...dialects.chunk_builder import BlockBuilder
from ...dialects.extents import Extent, ceildiv, maximum
from ...dialects.shaped import DistTensorType
from ...dialects.syntax import ExtentsAttr, NumbersAttr
from ..rewriting import apply_patterns, unexpected
from .prove import prove

CHUNK_ALIGNMENT = 16
MAX_CHANNELS_PER_OP = 8
MAX_REFS_PER_LIST = 10
MAX_OPS_PER_BLOCK = 64
MAX_TABLE_ENTRIES = 16
SUMMABLE = tuple(map(np.dtype, ("float32", "int32", "uint32", "uint8")))


class SplitLinkOp(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, chunk.LinkOp) and len(peers := op.peers.data) > MAX_CHANNELS_PER_OP:
            build = BlockBuilder(rewriter, op.location)
            for first in range(0, len(peers), MAX_CHANNELS_PER_OP):
                build.create(type(op), peers=NumbersAttr(peers[first:][:MAX_CHANNELS_PER_OP]))
            rewriter.erase(op)


class SplitTransfer(RewritePattern):
    """The executor copies one pair per op, and reads all sources of a put from one buffer."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, chunk.CopyOp | chunk.PutOp | chunk.GetOp):
            return
        limit = 1 if isinstance(op, chunk.CopyOp) else MAX_REFS_PER_LIST
        sources, targets = op.sources.data, op.targets.data
        if len(sources) > limit or len({(ref.buffer, ref.size) for ref in sources}) > 1:
            for source, target in zip(sources, targets):
                BlockBuilder(rewriter, op.location).move(type(op), [source], [target])
            rewriter.erase(op)


def _pad(program: chunk.ProgramOp) -> None:
    lengths = {n: None for rank in program.ranks for b in chunk.BUFFERS for n in rank.lengths(b)}
    unit = CHUNK_ALIGNMENT // program.dtype.data.itemsize
    padded = unit * ceildiv(reduce(maximum, lengths, 1), unit)
    # An exchange has no ops for its empty chunks, so they must not come to hold anything.
    keeps_empty = program.collective.data == "exchange"
    for rank in program.ranks:
        for name in ("input", "output", "scratch"):
            if isinstance(stated := rank.properties.get(name), ExtentsAttr):
                sizes: list[Extent] = [0 if n == 0 and keeps_empty else padded for n in stated.data]
                rank.properties[name] = ExtentsAttr(tuple(sizes))


def _check_reduction(program: chunk.ProgramOp) -> None:
    if program.reduction is None:
        return
    if program.reduction.data != "sum":
        raise refuse(
            program, f"MSCCL++ sums in every reduction, so it cannot run {program.reduction.data}"
        )
    if program.dtype.data not in SUMMABLE:
        known = ", ".join(map(str, SUMMABLE))
        raise refuse(program, f"MSCCL++ cannot sum {program.dtype.data}, only {known}")


def _check_block(block: chunk.BlockOp) -> None:
    steps = block.steps
    moves = [op for op in steps if isinstance(op, chunk.DataOp)]
    refs = [ref for op in moves for ref in (*op.sources.data, *op.targets.data)]
    peers = {peer for op in steps if isinstance(op, chunk.LinkOp) for peer in op.peers.data}
    buffers = {(ref.peer, ref.buffer) for ref in refs if ref.peer is not None}
    for what, count, limit in (
        ("ops", len(steps), MAX_OPS_PER_BLOCK),
        ("channels", len(peers), MAX_TABLE_ENTRIES),
        ("remote buffers", len(buffers), MAX_TABLE_ENTRIES),
    ):
        if count > limit:
            raise refuse(block, f"the block has {count} {what}, but MSCCL++ allows {limit}")
    for op in moves:
        sources, targets = op.sources.data, op.targets.data
        if max(len(sources), len(targets)) > MAX_REFS_PER_LIST:
            raise refuse(op, f"MSCCL++ allows {MAX_REFS_PER_LIST} sources and as many targets")
        if isinstance(op, chunk.GetOp) and any(
            s.first != t.first for s, t in zip(sources, targets)
        ):
            raise refuse(op, "MSCCL++ swaps the offsets of a get, so they must be equal")
        if isinstance(op, chunk.ReduceOp) and (
            len({ref.peer is None for ref in sources[1:]}) > 1
            or any(ref.peer is None for ref in targets[1:])
        ):
            raise refuse(
                op,
                "after the first, MSCCL++ needs the sources all local or all remote, "
                "and the targets all remote",
            )


@dataclass(frozen=True)
class LegalizePass(ModulePass):
    """Keeps only the chunk programs, and makes each one that MSCCL++ can run, or refuses it.

    Chunks are padded to one aligned length and long ops are split. The result is proved again.
    """

    name = "chunk-legalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for nested in op.walk():
            types = (*nested.operand_types, *nested.result_types)
            if isinstance(nested, coll.CollectiveOp) or any(
                isinstance(t, DistTensorType) for t in types
            ):
                raise unexpected(nested, self.name, "lower-to-chunk")
        for program in list(op.ops):
            if not isinstance(program, chunk.ProgramOp):
                op.body.block.erase_op(program)
                continue
            _check_reduction(program)
            _pad(program)
            apply_patterns(program, SplitLinkOp(), SplitTransfer())
            for rank in program.ranks:
                for block in rank.blocks:
                    _check_block(block)
            prove(program)
