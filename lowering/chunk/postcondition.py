"""Follows which inputs each subchunk holds, and compares the outputs with the collective's.

After an all-reduce on two ranks, `o[1]` must hold `((0, 1), (1, 1))`: chunk 1 of each, just once.
"""

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation

from ...dialects.chunk.language import MOST_TERMS, Contents
from ...dialects.chunk.ops import REDUCING, ProgramOp, parts_of
from .findings import Finding
from .schedule import Address, Event, Schedule

UNWRITTEN: Contents = ((-1, 0),)
MOST_SHOWN = 12  # Terms in a message, which should fit on a few lines.


def expected_chunks(program: ProgramOp) -> Iterator[tuple[int, int, Contents]]:
    """Yields each rank and output chunk with what it must hold. For `sendrecv`, nothing."""
    kind, ranks = program.collective.data, program.ranks
    stated = [(r, op) for r, rank in enumerate(ranks) for op in rank.expectations]
    for r, op in stated:
        (target,), sources = op.target.data, op.sources.data
        for n in range(target.size):
            terms = ((owner, ref.first + n) for ref in sources for owner in ref.owners(r))
            yield r, target.first + n, tuple(sorted(terms))
    if stated or kind in ("custom", "sendrecv"):
        return
    everyone, root = range(len(ranks)), 0 if program.root is None else program.root.data
    (parts_in, parts_out), lengths = parts_of(kind, len(ranks)), [r.lengths("i") for r in ranks]
    per_part = len(ranks[0].lengths("o")) // parts_out
    for r, rank in enumerate(ranks):
        for index, length in enumerate(rank.lengths("o")):
            part, offset = divmod(index, per_part)
            senders = everyone if kind in REDUCING else [part if parts_out > 1 else root]
            source = offset + (r * per_part if parts_in > 1 else 0)
            if length != 0 or any(lengths[sender][source] != 0 for sender in senders):
                yield r, index, tuple([(sender, source) for sender in senders])


def wrong_chunk_counts(program: ProgramOp) -> Finding | None:
    kind, ranks = program.collective.data, program.ranks
    parts = parts_of(kind, len(ranks))
    counts = [n * max(len(ranks[0].lengths("o")) // parts[1], 1) for n in parts]
    for number, rank in enumerate(ranks if kind != "custom" else ()):
        if (found := [len(rank.lengths(buffer)) for buffer in "io"]) != counts:
            message = "{} needs {} input and {} output chunks, but rank {} has {} and {}"
            return Finding("wrong", message.format(kind, *counts, number, *found), [rank])
    return None


class ContentTracker:
    """What each subchunk holds so far in one launch, and the event that wrote it."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self._per_chunk = schedule, schedule.per_chunk
        self.held: dict[Address, Contents] = {}
        self.writers: dict[Address, Event] = {}
        for r, rank in enumerate(schedule.ranks):
            _, buffer, first = schedule.address(r, "i", 0)
            for subchunk in range(len(rank.lengths("i")) * self._per_chunk):
                self.held[r, buffer, first + subchunk] = ((r, subchunk),)
        self._inputs = dict(self.held)

    def combined(self, sources: Sequence[Address]) -> Contents:
        """The reduction of these subchunks. Raises KeyError for one that is not written."""
        if len(sources) == 1:
            return self.held[sources[0]]
        return tuple(sorted([x for address in sources for x in self.held[address]])[:MOST_TERMS])

    def _show(self, contents: Contents | None, subchunk: int) -> str:
        def term(rank: int, source: int) -> str:
            if (rank, source) in UNWRITTEN:
                return "unwritten data"
            index, offset = divmod(source, self._per_chunk)
            return "another part of " * (offset != subchunk) + f"i[{index}] of rank {rank}"

        terms = [term(*source) for source in (contents or ())[:MOST_SHOWN]]
        return " + ".join(terms + ["..."] * (len(contents or ()) > MOST_SHOWN)) or "nothing"

    def _wrong(self, rank: int, index: int, subchunk: int, wanted: Contents) -> Finding | None:
        _, buffer, first = self.schedule.address(rank, "o", index)
        if (found := self.held.get(address := (rank, buffer, first + subchunk))) == wanted:
            return None
        message = "a part of " * (self._per_chunk > 1) + f"o[{index}] of rank {rank} ends with "
        message += f"{self._show(found, subchunk)}, not {self._show(wanted, subchunk)}"
        if found and max(len(found), len(wanted)) > MOST_SHOWN:
            term = next(x for x in (*wanted, *found) if found.count(x) != wanted.count(x))
            message += f"; it counts {self._show((term,), subchunk)} {found.count(term)} times"
        ops: Sequence[Operation] = [self.schedule.ranks[rank]]
        if (writer := self.writers.get(address)) is not None:
            message, ops = f"{message}\n  it is last written by {writer}", [writer.op]
        else:
            message += "\n  no op writes it"
        return Finding("wrong", message, ops)

    def senders(self) -> list[int]:
        """For a `sendrecv`, whose input each rank's output begins with."""
        places = (self.schedule.address(r, "o", 0) for r in range(len(self.schedule.ranks)))
        return [self.held.get(address, UNWRITTEN)[0][0] for address in places]

    def _of_sendrecv(self) -> Iterator[tuple[int, int, Contents]]:
        """Each rank must get another's input. If not, the error speaks of the rank before it."""
        senders, count = self.senders(), len(self.schedule.ranks)
        is_ring = sorted(senders) == [*range(count)] and all(s != r for r, s in enumerate(senders))
        for r, rank in enumerate(self.schedule.ranks):
            for index in range(len(rank.lengths("o"))):
                yield r, index, ((senders[r] if is_ring else (r - 1) % count, index),)

    def findings(self) -> Iterator[Finding]:
        program, per_chunk = self.schedule.program, self._per_chunk
        if (finding := wrong_chunk_counts(program)) is not None:
            yield finding
            return
        is_ring = program.collective.data == "sendrecv"
        for rank, index, chunks in self._of_sendrecv() if is_ring else expected_chunks(program):
            for subchunk in range(per_chunk):
                wanted = chunks
                if per_chunk > 1:
                    wanted = tuple((r, n * per_chunk + subchunk) for r, n in chunks)
                if (finding := self._wrong(rank, index, subchunk, wanted)) is not None:
                    yield finding
                    return
        if program.in_place is None and program.collective.data != "custom":
            for address in self._inputs.keys() & self.writers.keys():
                writer, chunk = self.writers[address], self.schedule.show(address)
                message = f"{writer} overwrites {chunk}, which is not in place"
                yield Finding("clobber", message, [writer.op])
                return
