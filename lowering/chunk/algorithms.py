"""The library's algorithms, in the chunk language. Each says only what moves, and in which order.

The part of a buffer that is for or from one peer is one chunk, and an all-reduce has a chunk for
each rank. "Sum" stands for any reduction. Every sum is formed on one rank and then copied, so that
all get the same bits; only `one-shot` forms it on each.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ...dialects.chunk.language import Buffer, ChunkBuilder, Chunks, Rank
from ...dialects.chunk.ops import REDUCING, ROOTED, parts_of

PEERS_PER_BLOCK = 8
"""Keeps every op and every block within the tables of the MSCCL++ executor."""


def _sent(rank: Rank, receiver: int) -> Chunks:
    """The part of its input that is for that rank."""
    program = rank.program
    splits = program.collective == "allreduce" or parts_of(program.collective, 2)[0] > 1
    return rank.input[receiver if splits else 0]


def _received(rank: Rank, sender: int) -> Chunks:
    """The part of its output that comes from that rank."""
    program = rank.program
    joins = program.collective == "allreduce" or parts_of(program.collective, 2)[1] > 1
    return rank.output[sender if joins else 0]


def _workspace(rank: Rank) -> Buffer:
    """The buffer in which the rank keeps its partial sums."""
    if rank.program.collective == "allreduce":
        return rank.output
    return rank.input if rank.program.in_place else rank.scratch()


def _partial(rank: Rank, first: int, end: int) -> Chunks:
    """Where a partial sum of these chunks goes. The rank's final one goes to the output."""
    is_final = (first, end) == (rank.number, rank.number + 1)
    return _received(rank, first) if is_final else _workspace(rank)[first:end]


def _peers(rank: Rank) -> list[Rank]:
    """Starting from the next rank spreads the first accesses over all peers."""
    ranks = rank.program.ranks
    return [*ranks[rank.number + 1 :], *ranks[: rank.number]]


def _block_for(rank: Rank, peer: Rank) -> int:
    return (peer.number - rank.number - 1) % len(rank.program.ranks) // PEERS_PER_BLOCK


def _per_block(items: Sequence[Chunks]) -> list[Sequence[Chunks]]:
    starts = range(0, max(len(items), 1), PEERS_PER_BLOCK)
    return [items[first : first + PEERS_PER_BLOCK] for first in starts]


def _senders(program: ChunkBuilder) -> list[Rank]:
    return [program.ranks[program.root]] if program.collective in ROOTED else program.ranks


def _pairs(program: ChunkBuilder) -> Iterator[tuple[Rank, Rank]]:
    """Senders and receivers. In an exchange, those with an empty chunk have nothing to send."""
    for rank in _senders(program):
        for peer in (*_peers(rank), rank):
            if program.collective != "exchange" or rank._lengths[0][peer.number] != 0:
                yield rank, peer


def _send(source: Chunks, target: Chunks, block: int = 0) -> Chunks:
    return (source.copy if source.rank == target.rank else source.put)(target, block)


def _gather_terms(
    program: ChunkBuilder, chunks: Callable[[Rank, int], Chunks]
) -> list[list[Chunks]]:
    """For each rank, its peers' terms. Those from other nodes are sent before any sum begins."""
    gathered: list[list[Chunks]] = []
    for rank in program.ranks:
        terms = ((chunks(peer, rank.number), _block_for(peer, rank)) for peer in _peers(rank))
        gathered.append([term._within_reach(rank.number, block) for term, block in terms])
    return gathered


def _add_up(first: Chunks, others: Sequence[Chunks], out: Chunks, also: Sequence[Chunks]) -> None:
    """One block after another adds its peers' terms to `out`."""
    for block, terms in enumerate(_per_block(others)):
        if terms:
            first = first.reduce(*terms, out=out, also=also, block=block)
        else:
            first.copy(out)


def all_pairs(program: ChunkBuilder) -> None:
    """Every rank talks to every other. In an all-reduce, rank r sums chunk r and then sends it."""
    if program.collective not in REDUCING:
        _direct(program)
        return
    is_shared = program.collective == "allreduce"
    is_small = len(program.ranks) <= PEERS_PER_BLOCK + 1 and len(set(program.nodes)) == 1
    for rank, others in zip(program.ranks, _gather_terms(program, _sent)):
        also = [_received(p, rank.number) for p in _peers(rank) if is_shared and is_small]
        _add_up(_sent(rank, rank.number), others, _received(rank, rank.number), also)
    for rank in program.ranks if is_shared and not is_small else ():
        for peer in _peers(rank):
            _received(rank, rank.number).put(_received(peer, rank.number), _block_for(rank, peer))


def _direct(program: ChunkBuilder) -> None:
    """Each part goes straight to its rank. In place, an all-to-all goes through scratch."""
    is_staged = program.in_place and program.collective in ("alltoall", "exchange")
    staged: list[tuple[Chunks, Chunks, int]] = []
    for rank, peer in _pairs(program):
        target = _received(peer, rank.number)
        if is_staged and peer is not rank:
            staged.append((peer.scratch()[rank.number], target, _block_for(peer, rank)))
            target = staged[-1][0]
        _send(_sent(rank, peer.number), target, 0 if peer is rank else _block_for(rank, peer))
    for source, target, block in staged:
        source.copy(target, block)


def one_shot(program: ChunkBuilder) -> None:
    """Each rank sums all the inputs by itself, starting with its own."""
    gathered = _gather_terms(program, lambda rank, _: rank.input[:])
    count, is_staged = len(program.ranks), program.in_place
    sums = [rank.scratch()[:count] if is_staged else rank.output[:] for rank in program.ranks]
    for rank, others, out in zip(program.ranks, gathered, sums):
        _add_up(rank.input[:], others, out, ())
    for rank, out in zip(program.ranks, sums):
        out.copy(rank.output[:])


def _copy_local_part(program: ChunkBuilder) -> None:
    """Copies what a rank's output has from its own input, before anything is passed on."""
    if program.collective not in REDUCING or len(program.ranks) == 1:
        for rank in _senders(program):
            _sent(rank, rank.number).copy(_received(rank, rank.number))


def ring(program: ChunkBuilder) -> None:
    """Each chunk goes round the ring to be summed (reduce-scatter), and again (all-gather)."""
    ranks, count, collective = program.ranks, len(program.ranks), program.collective
    if collective == "sendrecv":
        for rank in ranks:
            _send(rank.input[0], ranks[(rank.number + 1) % count].output[0])
        return
    _copy_local_part(program)
    if collective in REDUCING:
        sums = [ranks[(chunk + 1) % count].input[chunk] for chunk in range(count)]
        for step in range(2, count + 1):
            adders = [ranks[(chunk + step) % count] for chunk in range(count)]
            sums = [total._within_reach(rank.number, 0) for total, rank in zip(sums, adders)]
            for chunk, rank in enumerate(adders):
                out = _partial(rank, chunk, chunk + 1)
                sums[chunk] = rank.input[chunk].reduce(sums[chunk], out=out)
    starts = [program.root] if collective == "broadcast" else range(count)
    for step in range(count - 1 if collective != "reducescatter" else 0):
        for first in starts:
            rank, following = (ranks[(first + step + n) % count] for n in (0, 1))
            _received(rank, first).put(_received(following, first))


Half = tuple[int, int]


def _halving_rounds(count: int) -> list[list[tuple[Half, Half]]]:
    """For each round, the ranges of ranks that are halved. Each half sums its ranks' chunks."""
    rounds, ranges = list[list[tuple[Half, Half]]](), [(0, count)]
    while cuts := [((a, (a + b) // 2), ((a + b) // 2, b)) for a, b in ranges if b - a > 1]:
        rounds.append(cuts)
        ranges = [half for cut in cuts for half in cut]
    return rounds


def _partners(cut: tuple[Half, Half]) -> Iterator[tuple[int, int, Half]]:
    """A rank, its partner in the other half, and that half. An odd rank shares a partner."""
    for half, other in (cut, cut[::-1]):
        for rank in range(*half):
            yield rank, min(other[0] + rank - half[0], other[1] - 1), other


def halving_doubling(program: ChunkBuilder) -> None:
    """Rabenseifner's: a reduce-scatter by recursive halving, an all-gather by doubling."""
    ranks, rounds = program.ranks, _halving_rounds(len(program.ranks))
    _copy_local_part(program)
    sums = [rank.input for rank in ranks]
    for cuts in rounds if program.collective in REDUCING else ():
        arriving: dict[tuple[int, Half], list[Chunks]] = defaultdict(list)
        for rank, partner, half in chain(*map(_partners, cuts)):
            arriving[partner, half].append(sums[rank][slice(*half)]._within_reach(partner, 0))
        for (rank, half), others in arriving.items():
            sums[rank][slice(*half)].reduce(*others, out=_partial(ranks[rank], *half))
            sums[rank] = _workspace(ranks[rank])
    for cuts in reversed(rounds if program.collective != "reducescatter" else []):
        for rank, partner, half in chain(*map(_partners, cuts)):
            ranks[partner].output[slice(*half)].put(ranks[rank].output[slice(*half)])


def _tree(order: Sequence[Rank], span: slice, block: int) -> None:
    """Sums up a binary tree, and copies down it. Entry k has the children 2k + 1 and 2k + 2."""
    children = [order[2 * k + 1 : 2 * k + 3] for k in range(len(order))]
    sums = {rank: rank.input[span] for rank in order}
    for rank, below in reversed(list(zip(order, children))):
        if below and rank.program.collective == "allreduce":
            others = (sums[child] for child in below)
            sums[rank] = sums[rank].reduce(*others, out=rank.output[span], block=block)
    sums[order[0]].copy(order[0].output[span], block)
    for rank, below in zip(order, children):
        for child in below:
            rank.output[span].put(child.output[span], block)


def tree(program: ChunkBuilder) -> None:
    """An all-reduce uses a double binary tree, as NCCL does: each tree takes half the data."""
    ranks, middle = program.ranks, len(program.ranks) // 2
    if program.collective == "broadcast":
        _tree([ranks[program.root], *_peers(ranks[program.root])], slice(0, 1), 0)
        return
    _tree(ranks, slice(middle, len(ranks)), 0)
    if middle:
        _tree(ranks[::-1], slice(0, middle), 1)


def packet(program: ChunkBuilder) -> None:
    """All pairs in the LL protocol, which needs no signals: twice the bytes, the least latency."""
    pairs = [(rank, peer) for rank, peer in _pairs(program) if peer is not rank]
    inbox = "first"
    for rank, peer in pairs:
        _sent(rank, peer.number).put(peer.packets(inbox)[rank.number], _block_for(rank, peer))
    _copy_local_part(program)
    if program.collective in REDUCING:
        for rank in program.ranks if pairs else ():
            others = (rank.packets(inbox)[peer.number] for peer in _peers(rank))
            _sent(rank, rank.number).reduce(*others, out=_received(rank, rank.number))
        if program.collective == "reducescatter":
            return
        inbox = "second"
        for rank, peer in pairs:
            chunk = _received(rank, rank.number)
            chunk.put(peer.packets(inbox)[rank.number], _block_for(rank, peer))
    for rank, peer in pairs:
        peer.packets(inbox)[rank.number].copy(_received(peer, rank.number), _block_for(peer, rank))


def switch(program: ChunkBuilder) -> None:
    """The switch sums and multicasts (NVLS), so each rank moves only its own part, once."""
    for rank in _senders(program):
        chunk, target = _sent(rank, rank.number), _received(rank, rank.number)
        if len(program.ranks) == 1:
            chunk.copy(target)
        elif program.collective == "allreduce":
            chunk.group_load_reduce(target).group_store()
        else:
            chunk.group_store(target)


def two_level(program: ChunkBuilder) -> None:
    """Hierarchical: each chunk has a leader on every node, and only leaders talk across nodes."""
    nodes: dict[int, list[Rank]] = defaultdict(list)
    for rank in program.ranks:
        nodes[program.nodes[rank.number]].append(rank)
    groups = list(nodes.values())
    # A block serves the chunks whose owners share a node.
    chunks = [
        (owner, block, [(node[place % len(node)], node) for node in groups])
        for block, owners in enumerate(groups)
        for place, owner in enumerate(owners)
        if program.collective != "broadcast" or owner.number == program.root
    ]
    _copy_local_part(program)
    if program.collective in REDUCING:
        sums: dict[Rank, list[Chunks]] = defaultdict(list)
        for owner, block, leaders in chunks:
            for leader, node in leaders:
                at, chunk = owner.number, leader.input[owner.number]
                if others := [rank.input[at] for rank in node if rank is not leader]:
                    chunk = chunk.reduce(*others, out=_partial(leader, at, at + 1), block=block)
                arrived = chunk._within_reach(at, block)
                sums[owner].insert(0 if leader is owner else len(sums[owner]), arrived)
        for owner, block, _ in chunks:
            first, *others = sums[owner]
            if others:
                first.reduce(*others, out=_received(owner, owner.number), block=block)
    if program.collective == "reducescatter":
        return
    for owner, block, leaders in chunks:
        for leader, _ in leaders:
            _send(_received(owner, owner.number), _received(leader, owner.number), block)
    for owner, block, leaders in chunks:
        for leader, node in leaders:
            for rank in node:
                _send(_received(leader, owner.number), _received(rank, owner.number), block)


class Algorithm(NamedTuple):
    write: Callable[[ChunkBuilder], None]
    collectives: tuple[str, ...]


_PARTED = (*REDUCING, "allgather")

ALGORITHMS = {
    "all-pairs": Algorithm(all_pairs, (*_PARTED, "alltoall", *ROOTED, "exchange")),
    "one-shot": Algorithm(one_shot, ("allreduce",)),
    "ring": Algorithm(ring, (*_PARTED, "broadcast", "sendrecv")),
    "halving-doubling": Algorithm(halving_doubling, _PARTED),
    "tree": Algorithm(tree, ("allreduce", "broadcast")),
    "packet": Algorithm(packet, (*_PARTED, "alltoall", "broadcast")),
    "switch": Algorithm(switch, ("allreduce", "allgather", "broadcast")),
    "two-level": Algorithm(two_level, (*_PARTED, "broadcast")),
}
