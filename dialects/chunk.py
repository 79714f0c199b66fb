"""The `chunk` dialect: how one collective moves data, per rank and thread block.

Each rank cuts its input, output and scratch buffers into chunks of stated lengths, which may be
uneven, empty or symbolic. Ops name ranges of chunks, so one proof holds for every size. The ops
of a block are unordered until a `chunk.sync` or `chunk.barrier` separates them.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, SymbolNameConstraint
from xdsl.ir import Dialect, Operation, Region
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import HasParent, NoTerminator, SymbolOpInterface, SymbolTable

from .dist import check_group_axes, find_mesh
from .extents import Extent, Shape, estimate, product, substitute, total
from .kernel import check_writable, root_of
from .mesh import coordinate_values, group_members, own_coordinates
from .shaped import BufferType, DTypeAttr, dtype_of, shape_of
from .syntax import (
    INPUTS,
    Bare,
    ExtentsAttr,
    NumberAttr,
    NumbersAttr,
    Values,
    WordAttr,
    parse_int,
    verifying,
)
from .trace import check_reduction

BUFFERS = ("i", "o", "s")
REDUCING = ("allreduce", "reducescatter")
ROOTED = ("broadcast", "scatter")
COLLECTIVES = (*REDUCING, "allgather", "alltoall", *ROOTED, "exchange")


class Ref(NamedTuple):
    """Chunks of a buffer: `i[0]`, `o[2:4]`, or a peer's, `i[0] on 3`."""

    buffer: str
    first: int
    size: int = 1
    peer: int | None = None

    def __str__(self) -> str:
        chunks = self.first if self.size == 1 else f"{self.first}:{self.first + self.size}"
        return f"{self.buffer}[{chunks}]" + ("" if self.peer is None else f" on {self.peer}")

    def owner(self, rank: int) -> int:
        return rank if self.peer is None else self.peer


@irdl_attr_definition
class RefsAttr(Bare[tuple[Ref, ...]]):
    name = "chunk.refs"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Ref, ...]:
        def parse_ref() -> Ref:
            buffer = parser.expect(
                lambda: parser.parse_optional_keyword_in(BUFFERS), "expected buffer i, o or s"
            )
            with parser.in_square_brackets():
                first = parse_int(parser)
                end = parse_int(parser) if parser.parse_optional_punctuation(":") else first + 1
            peer = parse_int(parser) if parser.parse_optional_keyword("on") else None
            return Ref(buffer, first, end - first, peer)

        return tuple(parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_ref))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(", ".join(map(str, self.data)))


def _contents(region: Region) -> Iterator[Operation]:
    return (op for block in region.blocks for op in block.ops)


@irdl_op_definition
class ProgramOp(IRDLOperation):
    """The programs of all ranks of one collective, which names the postcondition."""

    name = "chunk.program"
    sym_name = prop_def(SymbolNameConstraint())
    collective = prop_def(WordAttr)
    dtype = prop_def(DTypeAttr)
    reduction = opt_prop_def(WordAttr)
    root = opt_prop_def(NumberAttr)
    body = region_def()
    traits = traits_def(SymbolOpInterface(), NoTerminator())
    assembly_format = (
        "$sym_name $collective $dtype (`reduce` $reduction^)? (`root` $root^)? "
        "attr-dict-with-keyword $body"
    )

    @property
    def ranks(self) -> list[RankOp]:
        return [op for op in _contents(self.body) if isinstance(op, RankOp)]

    def verify_(self) -> None:
        collective, ranks = self.collective.data, self.ranks
        with verifying():
            if collective not in COLLECTIVES:
                raise ValueError(f"'{collective}' is not one of {', '.join(COLLECTIVES)}")
            if (self.reduction is None) == (collective in REDUCING):
                raise ValueError(f"{' and '.join(REDUCING)}, and only they, state a reduction")
            if self.reduction is not None:
                check_reduction(self.reduction.data)
            if (self.root is None) == (collective in ROOTED):
                raise ValueError(f"{' and '.join(ROOTED)}, and only they, state a root")
            if self.root is not None and not 0 <= self.root.data < len(ranks):
                raise ValueError(f"root {self.root.data} is not one of the {len(ranks)} ranks")
            numbers = [
                op.number.data if isinstance(op, RankOp) else -1 for op in _contents(self.body)
            ]
            if not ranks or numbers != list(range(len(ranks))):
                raise ValueError("expected only chunk.rank ops, numbered in order from 0")


@irdl_op_definition
class RankOp(IRDLOperation):
    """One rank: the length in elements of each of its chunks, and its thread blocks."""

    name = "chunk.rank"
    number = prop_def(NumberAttr)
    input = prop_def(ExtentsAttr)
    output = prop_def(ExtentsAttr)
    scratch = opt_prop_def(ExtentsAttr)
    body = region_def()
    traits = traits_def(HasParent(ProgramOp), NoTerminator())
    assembly_format = (
        "$number `input` $input `output` $output (`scratch` $scratch^)? "
        "attr-dict-with-keyword $body"
    )

    @property
    def blocks(self) -> list[BlockOp]:
        return [op for op in _contents(self.body) if isinstance(op, BlockOp)]

    def lengths(self, buffer: str) -> Shape:
        stated = {"i": self.input, "o": self.output, "s": self.scratch}[buffer]
        return () if stated is None else stated.data

    def elements(self, ref: Ref) -> tuple[Extent, Extent]:
        """The offset and the length, in elements, of chunks of this rank."""
        lengths = self.lengths(ref.buffer)
        return total(lengths[: ref.first]), total(lengths[ref.first : ref.first + ref.size])

    def verify_(self) -> None:
        with verifying():
            if not all(isinstance(op, BlockOp) for op in _contents(self.body)):
                raise ValueError("expected only chunk.block ops")
            if any(isinstance(n, int) and n < 0 for b in BUFFERS for n in self.lengths(b)):
                raise ValueError("a chunk's length cannot be negative")


@irdl_op_definition
class BlockOp(IRDLOperation):
    """A thread block. The blocks of a rank run concurrently."""

    name = "chunk.block"
    body = region_def()
    traits = traits_def(HasParent(RankOp), NoTerminator())
    assembly_format = "attr-dict-with-keyword $body"

    @property
    def steps(self) -> list[StepOp]:
        return [op for op in _contents(self.body) if isinstance(op, StepOp)]

    def verify_(self) -> None:
        with verifying():
            if not all(isinstance(op, StepOp) for op in _contents(self.body)):
                raise ValueError("expected only data and synchronisation ops of the chunk dialect")


class StepOp(IRDLOperation, ABC):
    traits = traits_def(HasParent(BlockOp))

    def check(self, program: ProgramOp, rank: int) -> None:
        pass

    def verify_(self) -> None:
        block = self.parent_op()
        rank = None if block is None else block.parent_op()
        program = None if rank is None else rank.parent_op()
        if isinstance(rank, RankOp) and isinstance(program, ProgramOp):
            with verifying():
                self.check(program, rank.number.data)


def _check_peer(peer: int, rank: int, count: int) -> None:
    if peer == rank or not 0 <= peer < count:
        raise ValueError(f"rank {rank} of {count} has no peer {peer}")


class DataOp(StepOp, ABC):
    REMOTE: ClassVar[tuple[bool, bool]]
    """Whether the sources, and whether the targets, lie on peers."""

    sources = prop_def(RefsAttr)
    targets = prop_def(RefsAttr)

    def moves(self) -> list[tuple[tuple[Ref, ...], tuple[Ref, ...]]]:
        """Each move combines its sources and stores the result to all its targets."""
        return [((s,), (t,)) for s, t in zip(self.sources.data, self.targets.data)]

    def check_sides(self) -> None:
        if len(self.sources.data) != len(self.targets.data):
            raise ValueError("expected as many targets as sources")
        for refs, remote in zip((self.sources.data, self.targets.data), self.REMOTE):
            for ref in refs:
                if (ref.peer is not None) != remote:
                    raise ValueError(f"{ref} must lie on {'a peer' if remote else 'this rank'}")

    def check(self, program: ProgramOp, rank: int) -> None:
        self.check_sides()
        ranks = program.ranks

        def lengths(ref: Ref) -> Shape:
            if ref.peer is not None:
                _check_peer(ref.peer, rank, len(ranks))
            stated = ranks[ref.owner(rank)].lengths(ref.buffer)
            if not 0 <= ref.first < ref.first + ref.size <= len(stated):
                raise ValueError(f"{ref} is not within the buffer's {len(stated)} chunks")
            return stated[ref.first : ref.first + ref.size]

        for sources, targets in self.moves():
            for ref in (*sources, *targets):
                if lengths(ref) != lengths(sources[0]):
                    raise ValueError(
                        f"{sources[0]} has lengths {list(lengths(sources[0]))} "
                        f"but {ref} has {list(lengths(ref))}"
                    )
            if any(target.buffer == "i" for target in targets):
                raise ValueError("the input buffer is read-only")


_DATA = "$sources `->` $targets attr-dict"


@irdl_op_definition
class CopyOp(DataOp):
    """Copies each source to its target, within this rank."""

    name = "chunk.copy"
    REMOTE: ClassVar[tuple[bool, bool]] = (False, False)
    assembly_format = _DATA


@irdl_op_definition
class PutOp(DataOp):
    """Copies each source to its target on a peer."""

    name = "chunk.put"
    REMOTE: ClassVar[tuple[bool, bool]] = (False, True)
    assembly_format = _DATA


@irdl_op_definition
class GetOp(DataOp):
    """Copies each source on a peer to its target."""

    name = "chunk.get"
    REMOTE: ClassVar[tuple[bool, bool]] = (True, False)
    assembly_format = _DATA


@irdl_op_definition
class ReduceOp(DataOp):
    """Reduces all sources, from left to right, and stores the result to every target."""

    name = "chunk.reduce"
    assembly_format = _DATA

    def moves(self) -> list[tuple[tuple[Ref, ...], tuple[Ref, ...]]]:
        return [(self.sources.data, self.targets.data)]

    def check_sides(self) -> None:
        if self.sources.data[0].peer is not None or self.targets.data[0].peer is not None:
            raise ValueError("the first source and the first target must lie on this rank")

    def check(self, program: ProgramOp, rank: int) -> None:
        if program.reduction is None:
            raise ValueError(f"a program for {program.collective.data} has no reduction")
        super().check(program, rank)


class LinkOp(StepOp, ABC):
    peers = prop_def(NumbersAttr)

    def check(self, program: ProgramOp, rank: int) -> None:
        if not self.peers.data or len(set(self.peers.data)) != len(self.peers.data):
            raise ValueError("expected one or more distinct peers")
        count = len(program.ranks)
        for peer in self.peers.data:
            _check_peer(peer, rank, count)


@irdl_op_definition
class SignalOp(LinkOp):
    """Tells each peer that everything before this block's last sync is done. Never blocks."""

    name = "chunk.signal"
    assembly_format = "$peers attr-dict"


@irdl_op_definition
class WaitOp(LinkOp):
    """Blocks until each peer's next signal. What it publishes is visible after the next sync."""

    name = "chunk.wait"
    assembly_format = "$peers attr-dict"


@irdl_op_definition
class SyncOp(StepOp):
    """Orders all earlier ops of this block before all later ones."""

    name = "chunk.sync"
    assembly_format = "attr-dict"


@irdl_op_definition
class BarrierOp(StepOp):
    """A sync among all blocks of this rank."""

    name = "chunk.barrier"
    assembly_format = "attr-dict"


@irdl_op_definition
class LaunchOp(IRDLOperation):
    """Runs a program on an input, an output and maybe scratch, in each group along `axes`."""

    name = "chunk.launch"
    inputs = var_operand_def(BufferType)
    program = prop_def(FlatSymbolRefAttrConstr)
    mesh = prop_def(FlatSymbolRefAttrConstr)
    axes = prop_def(NumbersAttr)
    custom_directives = (Values,)
    assembly_format = f"$program `(` {INPUTS} `)` `over` $mesh $axes attr-dict"

    def find_program(self) -> ProgramOp:
        program = SymbolTable.lookup_symbol(self, self.program)
        if not isinstance(program, ProgramOp):
            raise ValueError(f"{self.program} is not a chunk.program of this module")
        return program

    def verify_(self) -> None:
        with verifying():
            program, mesh = self.find_program(), find_mesh(self, self.mesh.string_value())
            check_group_axes(self.axes.data, mesh)
            members = group_members(mesh, self.axes.data, own_coordinates(mesh))
            if len(members) != len(program.ranks):
                raise ValueError(f"the group has {len(members)} ranks, not {len(program.ranks)}")
            if len(self.inputs) not in (2, 3):
                raise ValueError("expected an input, an output and maybe a scratch buffer")
            if any(dtype_of(buffer) != program.dtype.data for buffer in self.inputs):
                raise ValueError(f"the program moves {program.dtype.data} elements")
            if len(set(map(root_of, self.inputs))) < len(self.inputs):
                raise ValueError("the buffers must be distinct, because the proof assumes so")
            for buffer in self.inputs[1:]:
                check_writable(buffer)
            sizes = [*(product(shape_of(buffer)) for buffer in self.inputs), 0]
            for member, rank in zip(members, program.ranks):
                for name, size in zip(BUFFERS, sizes):
                    # Sums of uneven pieces do not simplify, so symbols are checked at a sample.
                    needed, held = (
                        estimate(substitute(extent, coordinate_values(member)))
                        for extent in (total(rank.lengths(name)), size)
                    )
                    if held != needed:
                        raise ValueError(
                            f"rank {rank.number.data} needs {needed} elements in '{name}', "
                            f"not {held}"
                        )


Chunk = Dialect(
    "chunk",
    [
        ProgramOp,
        RankOp,
        BlockOp,
        CopyOp,
        PutOp,
        GetOp,
        ReduceOp,
        SignalOp,
        WaitOp,
        SyncOp,
        BarrierOp,
        LaunchOp,
    ],
    [RefsAttr],
)
