"""The all-pairs algorithm: every rank talks directly to every other, in one or two shots."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr

from ...dialects import chunk
from ...dialects.chunk import Ref
from ...dialects.chunk_builder import BlockBuilder, ProgramBuilder
from ...dialects.dtypes import DType
from ...dialects.extents import Shape

PEERS_PER_BLOCK = 8
"""Keeps every op and every block within the tables of the MSCCL++ executor."""

MAX_RANKS = 128
"""The blocks' turns make a reduction grow with the cube of the group."""


class Collective(NamedTuple):
    """All that a program depends on. `inputs` and `outputs` give each rank's chunk lengths."""

    kind: str
    dtype: DType
    reduction: str | None
    root: int | None
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]

    def sends(self, sender: int, receiver: int) -> bool:
        if self.kind == "exchange":
            return self.inputs[sender][receiver] != 0
        return self.root in (None, sender)


def all_pairs(name: str, collective: Collective, location: LocationAttr) -> chunk.ProgramOp:
    kind, dtype, reduction, root, inputs, outputs = collective
    build, count = ProgramBuilder(name, kind, dtype, reduction, root, location), len(inputs)
    for rank in range(count):
        # Starting from the next rank spreads the first accesses over all peers.
        peers = [(rank + step) % count for step in range(1, count)]
        peers = [p for p in peers if collective.sends(rank, p) or collective.sends(p, rank)]
        starts = range(0, max(len(peers), 1), PEERS_PER_BLOCK)
        shares = [peers[start : start + PEERS_PER_BLOCK] for start in starts]
        ranks = build.rank(inputs[rank], outputs[rank])
        for number, share in enumerate(shares):
            block = ranks.block()
            # Buffers are touched only between the peer's start and its end.
            block.handshake(share)
            block.sync()
            if reduction is None:
                _send(block, collective, rank, share, keeps_own=number == 0)
            else:
                _reduce(block, kind == "allreduce", rank, shares, number)
            block.sync()
            block.handshake(share)
    return build.program


def _send(
    block: BlockBuilder, collective: Collective, rank: int, peers: Sequence[int], keeps_own: bool
) -> None:
    splits = collective.kind in ("alltoall", "exchange", "scatter")
    slot = rank if collective.root is None else 0
    peers = [peer for peer in peers if collective.sends(rank, peer)]
    sources = [Ref("i", peer if splits else 0) for peer in peers]
    block.move(chunk.PutOp, sources, [Ref("o", slot, peer=peer) for peer in peers])
    if keeps_own and collective.sends(rank, rank):
        block.move(chunk.CopyOp, [Ref("i", rank if splits else 0)], [Ref("o", slot)])


def _reduce(
    block: BlockBuilder, to_all: bool, rank: int, shares: Sequence[Sequence[int]], number: int
) -> None:
    """Rank r alone reduces chunk r, so all ranks get the same bits. Its blocks take turns."""
    own = Ref("o", rank if to_all else 0)
    remote = [Ref("i", rank, peer=peer) for peer in shares[number]]
    copies = [Ref("o", rank, peer=peer) for peer in shares[number]] if to_all else []
    if len(shares) == 1:
        block.move(chunk.ReduceOp, [Ref("i", rank), *remote], [own, *copies])
        return
    for turn in range(len(shares)):
        if turn == number:
            block.move(chunk.ReduceOp, [own if turn else Ref("i", rank), *remote], [own])
        block.barrier()
    block.move(chunk.PutOp, [own] * len(copies), copies)
