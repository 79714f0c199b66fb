"""The ops of a thread block in the `chunk` dialect: some move data, and others synchronise."""

from __future__ import annotations

from abc import ABC
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Dialect
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, region_def, traits_def
from xdsl.traits import NoTerminator

from ..support.syntax import NumberAttr, NumbersAttr, WordAttr
from .ops import BlockOp, ExpectOp, LaunchOp, ProgramOp, RankOp, StepOp, set_steps, steps_of
from .refs import Link, LinksAttr, Ref, RefsAttr, SyncCounter
from .topology import HostsOp, TopologyOp

Move = tuple[tuple[Ref, ...], tuple[Ref, ...]]
"""Sources and targets: the sources are reduced, and the result is stored to every target."""

LOCAL, REMOTE, GROUP = "this rank", "a peer", "a switch group"
_DATA = "$sources `->` $targets (`part` $part^)?"


def _check_sides(refs: Iterable[Ref], *allowed: str) -> None:
    for ref in refs:
        side = LOCAL if ref.peer is None else GROUP if isinstance(ref.peer, tuple) else REMOTE
        if side not in allowed:
            raise ValueError(f"{ref} must lie on {' or '.join(allowed)}")


def _check_plain(refs: Iterable[Ref]) -> None:
    if packed := [ref for ref in refs if ref.is_packed]:
        raise ValueError(f"{packed[0]} cannot be packets here")


def _check_links(links: Sequence[Link], rank: int, count: int) -> None:
    if not links or len({link.is_port for link in links}) > 1:
        raise ValueError("expected one or more links, all ports or none")
    for link in links:
        if link.peer == rank or not 0 <= link.peer < count or link.number < 0:
            raise ValueError(f"rank {rank} of {count} has no peer {link}")


class DataOp(StepOp, ABC):
    """With `part [k, g]`, a group of g blocks shares the op, and this one moves the k-th slice."""

    sources = prop_def(RefsAttr)
    targets = prop_def(RefsAttr)
    part = opt_prop_def(NumbersAttr)
    assembly_format = f"{_DATA} attr-dict"

    @classmethod
    def of(cls, sources: Iterable[Ref], targets: Iterable[Ref], **more: Attribute | None) -> Self:
        refs = {"sources": RefsAttr(tuple(sources)), "targets": RefsAttr(tuple(targets))}
        return cls.create(properties=refs | {k: v for k, v in more.items() if v is not None})

    def changed(
        self, sources: Iterable[Ref], targets: Iterable[Ref], **more: Attribute | None
    ) -> Self:
        rest = {k: v for k, v in self.properties.items() if k not in ("sources", "targets")}
        op = self.of(sources, targets, **(rest | more))
        op.location = self.location
        return op

    def only(self, pairs: Sequence[int]) -> Self:
        """A copy with just these of its pairs of source and target. Not for a reduction."""
        sources, targets = ([refs.data[n] for n in pairs] for refs in (self.sources, self.targets))
        links = LinksAttr(tuple(self.channels[n] for n in pairs)) if self.channels else None
        return self.changed(sources, targets, links=links)

    @property
    def refs(self) -> tuple[Ref, ...]:
        return self.sources.data + self.targets.data

    def moves(self) -> list[Move]:
        return [((s,), (t,)) for s, t in zip(self.sources.data, self.targets.data)]

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        raise NotImplementedError

    def check(self, program: ProgramOp, rank: int) -> None:
        sources, targets, ranks = self.sources.data, self.targets.data, program.ranks
        if not sources or not targets:
            raise ValueError("expected sources and targets")
        if len(sources) != len(targets) and not isinstance(self, ReduceOp):
            raise ValueError("expected as many targets as sources")
        if isinstance(self, ReduceOp | GroupReduceOp) and program.reduction is None:
            raise ValueError("the program states no reduction")
        if self.part is not None:
            if len(self.part.data) != 2 or not 0 <= self.part.data[0] < self.part.data[1]:
                raise ValueError("expected part [k, g] with k below g")
        self.check_form(sources, targets)
        for move in self.moves():
            first, *others = (*move[0], *move[1])
            wanted = program.lengths_of(first, rank, ranks)
            for ref in others:
                if (found := program.lengths_of(ref, rank, ranks)) != wanted:
                    raise ValueError(f"{first} has lengths {[*wanted]} but {ref} has {[*found]}")


@irdl_op_definition
class CopyOp(DataOp):
    """Copies each source to its target, within this rank. It packs and unpacks too."""

    name = "chunk.copy"

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        _check_sides(self.refs, LOCAL)
        _check_plain(target for source, target in zip(sources, targets) if source.is_packed)


@irdl_op_definition
class PutOp(DataOp):
    """Stores each source to its target on a peer. A source of packets is awaited."""

    name = "chunk.put"

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        _check_sides(sources, LOCAL)
        _check_sides(targets, REMOTE)
        _check_plain(source for source, target in zip(sources, targets) if not target.is_packed)


@irdl_op_definition
class GetOp(DataOp):
    """Copies each source on a peer to its target."""

    name = "chunk.get"

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        _check_sides(sources, REMOTE)
        _check_sides(targets, LOCAL)
        _check_plain(self.refs)


@irdl_op_definition
class PostOp(DataOp):
    """Queues the copy of each source on a port, where it happens later and in order.

    `then signal` queues a signal after it, and `then flush` also waits for both. Packets are
    awaited first, with a sync, unless the op is `raw`.
    """

    name = "chunk.post"
    links = prop_def(LinksAttr)
    then = opt_prop_def(WordAttr)
    raw = opt_prop_def(UnitAttr)
    assembly_format = f"{_DATA} `via` $links (`then` $then^)? (`raw` $raw^)? attr-dict"

    @property
    def ending(self) -> str | None:
        return None if self.then is None else self.then.data

    @property
    def channels(self) -> tuple[Link, ...]:
        return self.links.data

    def gives(self, rank: int) -> list[SyncCounter]:
        return [link.outwards(rank) for link in self.channels] if self.ending else []

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        _check_sides(sources, LOCAL)
        _check_sides(targets, REMOTE)
        ports = [link.peer if link.is_port else None for link in self.channels]
        if ports != [target.peer for target in targets]:
            raise ValueError("each target needs a port that leads to its rank")
        if len(kinds := {ref.is_packed for ref in self.refs}) > 1:
            raise ValueError("a port neither packs nor unpacks")
        if self.ending not in ((None,) if True in kinds else (None, "signal", "flush")):
            raise ValueError("only plain data is followed by `then signal` or `then flush`")
        if self.raw is not None and False in kinds:
            raise ValueError("only packets can be raw")

    def check(self, program: ProgramOp, rank: int) -> None:
        super().check(program, rank)
        _check_links(self.links.data, rank, len(program.ranks))


@irdl_op_definition
class ReduceOp(DataOp):
    """Reduces all sources, and stores the result to every target. Packets are awaited."""

    name = "chunk.reduce"

    def moves(self) -> list[Move]:
        return [(self.sources.data, self.targets.data)]

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        if sources[0].peer is not None or targets[0].peer is not None:
            raise ValueError("the first source and the first target must lie on this rank")
        _check_sides(self.refs, LOCAL, REMOTE)
        _check_plain([sources[0], targets[0], *(ref for ref in sources if ref.peer is not None)])


@irdl_op_definition
class GroupReduceOp(DataOp):
    """A switch reduces the source over its group, into a group's target or this rank's."""

    name = "chunk.group_reduce"

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        _check_sides(sources, GROUP)
        _check_sides(targets, GROUP, LOCAL)
        _check_plain(self.refs)


@irdl_op_definition
class GroupStoreOp(DataOp):
    """A switch stores the source on every rank of the target's group, this one included."""

    name = "chunk.group_store"

    def check_form(self, sources: Sequence[Ref], targets: Sequence[Ref]) -> None:
        _check_sides(sources, LOCAL)
        _check_sides(targets, GROUP)
        if len({ref.is_packed for ref in self.refs}) > 1:
            raise ValueError("a switch neither packs nor unpacks")


class LinkOp(StepOp, ABC):
    """Thread j of the block handles link j. A `relaxed` one publishes no writes."""

    links = prop_def(LinksAttr)
    relaxed = opt_prop_def(UnitAttr)
    assembly_format = "$links (`relaxed` $relaxed^)? attr-dict"

    @classmethod
    def of(cls, links: Iterable[Link], relaxed: bool = False) -> Self:
        flags: dict[str, Attribute] = {"relaxed": UnitAttr()} if relaxed else {}
        return cls.create(properties={"links": LinksAttr(tuple(links)), **flags})

    @property
    def channels(self) -> tuple[Link, ...]:
        return self.links.data

    def with_entries(self, entries: Iterable[Any]) -> Self:
        return self.of(entries, self.relaxed is not None)

    def check(self, program: ProgramOp, rank: int) -> None:
        _check_links(self.links.data, rank, len(program.ranks))


@irdl_op_definition
class SignalOp(LinkOp):
    """Tells each peer that everything before this block's last sync is done. Never blocks."""

    name = "chunk.signal"

    def gives(self, rank: int) -> list[SyncCounter]:
        return [link.outwards(rank) for link in self.channels]


@irdl_op_definition
class WaitOp(LinkOp):
    """Blocks until each link's next signal. What it publishes is visible after the next sync."""

    name = "chunk.wait"

    def takes(self, rank: int) -> list[SyncCounter]:
        return [link.inwards(rank) for link in self.channels]


@irdl_op_definition
class FlushOp(LinkOp):
    """Blocks until all that is queued on each port is complete."""

    name = "chunk.flush"

    def check(self, program: ProgramOp, rank: int) -> None:
        super().check(program, rank)
        if not self.links.data[0].is_port or self.relaxed is not None:
            raise ValueError("only ports are flushed, and never in a relaxed way")


class SemaphoreOp(StepOp, ABC):
    semaphores = prop_def(NumbersAttr)
    assembly_format = "$semaphores attr-dict"

    @classmethod
    def of(cls, semaphores: Iterable[int]) -> Self:
        return cls.create(properties={"semaphores": NumbersAttr(tuple(semaphores))})

    @property
    def entries(self) -> tuple[int, ...]:
        return self.semaphores.data

    def with_entries(self, entries: Iterable[Any]) -> Self:
        return self.of(entries)

    def check(self, program: ProgramOp, rank: int) -> None:
        count = len(program.ranks[rank].initial_values)
        if not self.semaphores.data or not all(0 <= n < count for n in self.semaphores.data):
            raise ValueError(f"expected one or more of the rank's {count} semaphores")


@irdl_op_definition
class ReleaseOp(SemaphoreOp):
    """A signal within the rank: adds one to each semaphore."""

    name = "chunk.release"

    def gives(self, rank: int) -> list[SyncCounter]:
        return [SyncCounter(rank, rank, number) for number in self.entries]


@irdl_op_definition
class AcquireOp(SemaphoreOp):
    """A wait within the rank: takes one from each semaphore."""

    name = "chunk.acquire"

    def takes(self, rank: int) -> list[SyncCounter]:
        return [SyncCounter(rank, rank, number) for number in self.entries]


CounterOp = LinkOp | SemaphoreOp


@irdl_op_definition
class SyncOp(StepOp):
    """Orders all earlier ops of this block before all later ones."""

    name = "chunk.sync"
    assembly_format = "attr-dict"


@irdl_op_definition
class BarrierOp(StepOp):
    """A sync among all blocks of this rank, or with `among [id, count]` those that use that id."""

    name = "chunk.barrier"
    among = opt_prop_def(NumbersAttr)
    assembly_format = "(`among` $among^)? attr-dict"

    @classmethod
    def of(cls, number: int, count: int) -> Self:
        return cls.create(properties={"among": NumbersAttr((number, count))})

    def id_and_count(self, blocks: int) -> tuple[int, int]:
        return (0, blocks) if self.among is None else (self.among.data[0], self.among.data[1])

    def check(self, program: ProgramOp, rank: int) -> None:
        if self.among is not None and (
            len(self.among.data) != 2 or self.among.data[0] < 0 or self.among.data[1] < 1
        ):
            raise ValueError("expected among [id, count]")


@irdl_op_definition
class PipelineOp(StepOp):
    """Repeats its ops on one `unit` of bytes after another, of references `chunks` long."""

    name = "chunk.pipeline"
    unit = prop_def(NumberAttr)
    chunks = prop_def(NumberAttr)
    body = region_def()
    traits = traits_def(NoTerminator())
    assembly_format = "`unit` $unit `chunks` $chunks attr-dict-with-keyword $body"

    @property
    def steps(self) -> list[StepOp]:
        return steps_of(self)

    def check(self, program: ProgramOp, rank: int) -> None:
        if self.unit.data < 1 or self.chunks.data < 1:
            raise ValueError("the unit and the chunks must be positive")
        inner = [op for block in self.body.blocks for op in block.ops]
        if not all(isinstance(op, StepOp) and not isinstance(op, PipelineOp) for op in inner):
            raise ValueError("expected only data and synchronisation ops; pipelines do not nest")


def all_steps(holder: ProgramOp | RankOp | BlockOp) -> list[StepOp]:
    """In the order of the text. A pipeline comes before its ops."""
    if not isinstance(holder, BlockOp):
        parts = holder.ranks if isinstance(holder, ProgramOp) else holder.blocks
        return [op for part in parts for op in all_steps(part)]
    return [inner for op in holder.steps for inner in with_body(op)]


def with_body(op: StepOp) -> list[StepOp]:
    return [op, *op.steps] if isinstance(op, PipelineOp) else [op]


def step_holders(parent: ProgramOp | RankOp) -> Iterator[BlockOp | PipelineOp]:
    """The ops that hold a list of steps, each pipeline before its block."""
    for rank in parent.ranks if isinstance(parent, ProgramOp) else [parent]:
        for block in rank.blocks:
            yield from (*(op for op in block.steps if isinstance(op, PipelineOp)), block)


def replace_steps(
    parent: ProgramOp | RankOp, replace: Callable[[StepOp], Iterable[StepOp]]
) -> None:
    """The ops that take the place of each get its location."""
    for holder in step_holders(parent):
        old, new = holder.steps, list[StepOp]()
        for op in old:
            for replacement in replace(op):
                replacement.location = op.location
                new.append(replacement)
        if new != old:
            set_steps(holder, new)


Chunk = Dialect(
    "chunk",
    [
        *(ProgramOp, RankOp, BlockOp, ExpectOp, LaunchOp, PipelineOp, TopologyOp, HostsOp),
        *(CopyOp, PutOp, GetOp, PostOp, ReduceOp, GroupReduceOp, GroupStoreOp),
        *(SignalOp, WaitOp, FlushOp, ReleaseOp, AcquireOp, SyncOp, BarrierOp),
    ],
    [RefsAttr, LinksAttr],
)
