"""The `chunk` dialect: how one collective moves data, per rank and thread block.

Each rank cuts its input, output and scratch buffers into chunks of stated lengths, which may be
uneven, empty or symbolic. Ops name ranges of chunks, so one proof holds for every size. The ops
of a thread block are in `steps.py`, and are unordered unless a sync or a barrier separates them.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator, Sequence

from xdsl.dialects.builtin import FlatSymbolRefAttrConstr, SymbolNameConstraint, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import HasParent, NoTerminator, SymbolOpInterface

from ..dist.ops import check_group_axes, find_mesh
from ..kernel.ops import check_writable, root_of
from ..support.dtypes import check_reduction
from ..support.extents import Extent, Shape, pick, product, substitute, total
from ..support.mesh import coordinate_values, group_members, position_in_group, rank_coordinates
from ..support.requirements import Requirement
from ..support.shaped import BufferType, DTypeAttr, dtype_of, shape_of
from ..support.sizes import ranges_at
from ..support.symbols import find_symbol
from ..support.syntax import (
    INPUTS,
    ExtentsAttr,
    NumberAttr,
    NumbersAttr,
    ValidatedOp,
    Values,
    WordAttr,
)
from .refs import BUFFERS, Link, Nesting, Ref, RefsAttr, SyncCounter

REDUCING = ("allreduce", "reducescatter")
ROOTED = ("broadcast", "scatter")
COLLECTIVES = (*REDUCING, "allgather", "alltoall", *ROOTED, "exchange", "sendrecv", "custom")

MOST_RANKS = 1024  # Bounds the memory that reading and proving a plan can take.
LARGEST_MESSAGE = 2**64 - 1  # MSCCL++'s `max_message_size` for a plan without a limit.
BUFFER_NAMES = {"i": "input", "o": "output", "s": "scratch"}

ORDER = "order"  # On an op: its place in the sequence that `chunk-synchronize` is to keep.
LABEL = "label"  # On a custom program: what its plan calls the collective.
PREFERRED = "preferred"  # On a user's program: use it for the collectives that it fits.
OVER_MPI = "carried"  # On a program whose nodes are hosts, and whose ports are MPI messages.


def parts_of(collective: str, ranks: int) -> tuple[int, int]:
    """How many parts the input and the output have: one for each peer, or just one.

    An all-gather has `(1, ranks)`. All parts have the same number of chunks.
    """
    splits = collective in ("reducescatter", "alltoall", "exchange", "scatter")
    joins = collective in ("allgather", "alltoall", "exchange")
    return ranks if splits else 1, ranks if joins else 1


def _contents(region: Region) -> Iterator[Operation]:
    if region.first_block is not region.last_block:
        raise ValueError("a region of a chunk program has no labels")
    return (op for block in region.blocks for op in block.ops)


def _block_of(holder: Operation) -> Block:
    """The block of its region, which the parser leaves out if it is empty."""
    if not holder.regions[0].blocks:
        holder.regions[0].add_block(Block())
    return holder.regions[0].block


def steps_of(holder: Operation) -> list[StepOp]:
    return [op for op in _contents(holder.regions[0]) if isinstance(op, StepOp)]


@irdl_op_definition
class ProgramOp(ValidatedOp):
    """The programs of all ranks of one collective, which names the postcondition.

    `nodes` has each rank's machine. The other settings are those of an MSCCL++ plan: `packets` is
    the protocol LL, and `sizes` are the least and the most bytes of a message.
    """

    name = "chunk.program"
    sym_name = prop_def(SymbolNameConstraint())
    collective = prop_def(WordAttr)
    dtype = prop_def(DTypeAttr)
    reduction = opt_prop_def(WordAttr)
    root = opt_prop_def(NumberAttr)
    in_place = opt_prop_def(UnitAttr)
    packets = opt_prop_def(UnitAttr)
    double_scratch = opt_prop_def(UnitAttr)
    reuse = opt_prop_def(UnitAttr)
    threads = opt_prop_def(NumberAttr)
    alignment = opt_prop_def(NumberAttr)
    sizes = opt_prop_def(NumbersAttr)
    nodes = opt_prop_def(NumbersAttr)
    body = region_def()
    traits = traits_def(SymbolOpInterface(), NoTerminator())
    assembly_format = " ".join(
        [
            "$sym_name $collective $dtype (`reduce` $reduction^)? (`root` $root^)?",
            *(
                f"(`{name}` ${name}^)?"
                for name in "in_place packets double_scratch reuse threads alignment sizes".split()
            ),
            "(`nodes` $nodes^)? attr-dict-with-keyword $body",
        ]
    )

    @property
    def ranks(self) -> list[RankOp]:
        return [op for op in _contents(self.body) if isinstance(op, RankOp)]

    @property
    def hosts(self) -> tuple[int, ...] | None:
        """Each rank's host, if it runs over MPI. Otherwise `nodes` only describes GPUs."""
        return self.nodes.data if self.nodes and OVER_MPI in self.attributes else None

    @property
    def all_lengths(self) -> dict[Extent, None]:
        return {n: None for rank in self.ranks for buffer in BUFFERS for n in rank.lengths(buffer)}

    @property
    def unit(self) -> int:
        """The alignment in bytes. MSCCL++ makes every chunk a multiple of it."""
        return 16 if self.alignment is None else self.alignment.data

    @property
    def message_chunks(self) -> int:
        """How many chunks a message has. MSCCL++ measures the input, or an all-gather's output."""
        buffer = "o" if self.collective.data == "allgather" else "i"
        return max(len(self.ranks[0].lengths(buffer)), 1)

    @property
    def message_step(self) -> int:
        """The bytes of a message must be a multiple of this, or its plan does not load."""
        return self.unit * self.message_chunks

    @property
    def size_range(self) -> tuple[int, ...]:
        """The least and the most bytes of a message."""
        return (0, LARGEST_MESSAGE) if self.sizes is None else self.sizes.data

    def set_chunk_length(self, length: Extent) -> None:
        for rank in self.ranks:
            for buffer in BUFFERS:
                rank.set_lengths(buffer, (length,) * len(rank.lengths(buffer)))

    def lengths_of(self, ref: Ref, rank: int, ranks: Sequence[RankOp]) -> Shape:
        """Raises ValueError unless these chunks exist, and are alike on all their owners."""
        owners, found = ref.owners(rank), set[Shape]()
        is_group = isinstance(ref.peer, tuple)
        if is_group and (rank not in owners or len(set(owners)) < len(owners)):
            raise ValueError(f"the group of {ref} must have rank {rank}, and no rank twice")
        for owner in owners:
            if ref.peer == rank or not 0 <= owner < len(ranks):
                raise ValueError(f"rank {rank} of {len(ranks)} has no peer {owner}")
            stated = ranks[owner].lengths(ref.memory)
            if not 0 <= ref.first < ref.first + ref.size <= len(stated):
                raise ValueError(f"{ref} is out of bounds: the buffer has {len(stated)} chunks")
            found.add(stated[ref.first : ref.first + ref.size])
        if len(found) > 1:
            raise ValueError(f"the chunks of {ref} differ in length")
        return found.pop()

    def _check_settings(self, ranks: Sequence[RankOp]) -> None:
        if self.unit < 1 or (self.threads is not None and self.threads.data < 1):
            raise ValueError("the alignment and the threads must be positive")
        if self.sizes is not None and (
            len(self.sizes.data) != 2 or not 0 <= self.sizes.data[0] <= self.sizes.data[1]
        ):
            raise ValueError("expected sizes [least, most]")
        if self.nodes is not None and len(self.nodes.data) != len(ranks):
            raise ValueError(f"nodes needs an entry for each of the {len(ranks)} ranks")
        for rank in ranks if self.in_place is not None else ():
            few, many = sorted(len(rank.lengths(buffer)) for buffer in "io")
            if many not in (few, few * len(ranks)):
                raise ValueError("in place, one buffer must be the other, or one part of it")

    def validate(self) -> None:
        collective, ranks = self.collective.data, self.ranks
        if collective not in COLLECTIVES:
            raise ValueError(f"'{collective}' is not one of {', '.join(COLLECTIVES)}")
        if self.reduction is None and collective in REDUCING:
            raise ValueError(f"{collective} states its reduction, as in `reduce sum`")
        if self.reduction is not None:
            check_reduction(self.reduction.data)
        if (self.root is None) == (collective in ROOTED):
            raise ValueError(f"{' and '.join(ROOTED)}, and only they, state a root")
        if self.root is not None and not 0 <= self.root.data < len(ranks):
            raise ValueError(f"root {self.root.data} is not one of the {len(ranks)} ranks")
        numbers = [op.number.data if isinstance(op, RankOp) else -1 for op in _contents(self.body)]
        if not ranks or numbers != list(range(len(ranks))):
            raise ValueError("expected only chunk.rank ops, numbered in order from 0")
        self._check_settings(ranks)


@irdl_op_definition
class RankOp(ValidatedOp):
    """One rank: its chunks' lengths in elements, its semaphores' first values, and its blocks."""

    name = "chunk.rank"
    number = prop_def(NumberAttr)
    input = prop_def(ExtentsAttr)
    output = prop_def(ExtentsAttr)
    scratch = opt_prop_def(ExtentsAttr)
    semaphores = opt_prop_def(NumbersAttr)
    body = region_def()
    traits = traits_def(HasParent(ProgramOp), NoTerminator())
    assembly_format = (
        "$number `input` $input `output` $output (`scratch` $scratch^)? "
        "(`semaphores` $semaphores^)? attr-dict-with-keyword $body"
    )

    @property
    def blocks(self) -> list[BlockOp]:
        return [op for op in _contents(self.body) if isinstance(op, BlockOp)]

    @property
    def expectations(self) -> list[ExpectOp]:
        return [op for op in _contents(self.body) if isinstance(op, ExpectOp)]

    @property
    def initial_values(self) -> tuple[int, ...]:
        return () if self.semaphores is None else self.semaphores.data

    @property
    def nesting(self) -> Nesting:
        if not isinstance(program := self.parent_op(), ProgramOp) or program.in_place is None:
            return Nesting()
        return Nesting.of(len(self.input.data), len(self.output.data), self.number.data)

    def lengths(self, buffer: str) -> Shape:
        stated = self.properties.get(BUFFER_NAMES[buffer])
        return stated.data if isinstance(stated, ExtentsAttr) else ()

    def set_lengths(self, buffer: str, lengths: Iterable[Extent]) -> None:
        self.properties[BUFFER_NAMES[buffer]] = ExtentsAttr(tuple(lengths))
        if buffer == "s" and not self.lengths(buffer):
            self.scratch = None

    def add_semaphore(self, initial: int = 0) -> int:
        self.semaphores = NumbersAttr((*self.initial_values, initial))
        return len(self.initial_values) - 1

    def add_block(self) -> BlockOp:
        block = BlockOp.create(regions=[Region(Block())], location=self.location)
        _block_of(self).add_op(block)
        return block

    def expect(self, target: Ref, sources: Iterable[Ref]) -> ExpectOp:
        refs = {"target": RefsAttr((target,)), "sources": RefsAttr(tuple(sources))}
        _block_of(self).add_op(op := ExpectOp.create(properties=dict[str, Attribute](refs)))
        return op

    def elements(self, ref: Ref) -> tuple[Extent, Extent]:
        """The offset and the length, in elements, of chunks of this rank."""
        lengths = self.lengths(ref.buffer)
        return total(lengths[: ref.first]), total(lengths[ref.first : ref.first + ref.size])

    def validate(self) -> None:
        if not all(isinstance(op, BlockOp | ExpectOp) for op in _contents(self.body)):
            raise ValueError("expected only chunk.block and chunk.expect ops")
        if any(isinstance(n, int) and n < 0 for b in BUFFERS for n in self.lengths(b)):
            raise ValueError("a chunk's length cannot be negative")
        if min(self.initial_values, default=0) < 0:
            raise ValueError("a semaphore cannot start below zero")


@irdl_op_definition
class ExpectOp(ValidatedOp):
    """A postcondition: these output chunks end as the reduction of those input chunks.

    A custom program has no other. In an exchange, they take the place of the usual one.
    """

    name = "chunk.expect"
    target = prop_def(RefsAttr)
    sources = prop_def(RefsAttr)
    traits = traits_def(HasParent(RankOp))
    assembly_format = "$target `=` $sources attr-dict"

    def scaled(self, count: int) -> tuple[Ref, tuple[Ref, ...]]:
        """The target and the sources, once every chunk is cut into `count`."""
        return self.target.data[0].scaled(count), tuple(r.scaled(count) for r in self.sources.data)

    def validate(self) -> None:
        rank = self.parent_op()
        program = rank and rank.parent_op()
        if not isinstance(rank, RankOp) or not isinstance(program, ProgramOp):
            return
        (target, *others), sources = self.target.data, self.sources.data
        if program.collective.data not in ("custom", "exchange"):
            raise ValueError(f"{program.collective.data} has its own postcondition")
        is_output = (target.buffer, target.peer) == ("o", None)
        if others or not is_output or {ref.buffer for ref in sources} != {"i"}:
            raise ValueError("expected chunks of this rank's o, and then chunks of any i")
        ranks, number = program.ranks, rank.number.data
        if len({program.lengths_of(ref, number, ranks) for ref in (target, *sources)}) > 1:
            raise ValueError("all its chunks must have the same lengths")


@irdl_op_definition
class BlockOp(ValidatedOp):
    """A thread block. The blocks of a rank run concurrently."""

    name = "chunk.block"
    body = region_def()
    traits = traits_def(HasParent(RankOp), NoTerminator())
    assembly_format = "attr-dict-with-keyword $body"

    @property
    def steps(self) -> list[StepOp]:
        return steps_of(self)

    def validate(self) -> None:
        if not all(isinstance(op, StepOp) for op in _contents(self.body)):
            raise ValueError("expected only data and synchronisation ops of the chunk dialect")


class StepOp(ValidatedOp, ABC):
    """An op of a thread block. It states the chunks, channels and counters that it uses."""

    @property
    def refs(self) -> tuple[Ref, ...]:
        return ()

    @property
    def channels(self) -> tuple[Link, ...]:
        return ()

    @property
    def entries(self) -> tuple[Link | int, ...]:
        """Its channels or semaphores. Thread j of the block handles entry j."""
        return self.channels

    @property
    def uses_packets(self) -> bool:
        return any(ref.is_packed for ref in self.refs)

    def gives(self, rank: int) -> list[SyncCounter]:
        return []

    def takes(self, rank: int) -> list[SyncCounter]:
        return []

    def check(self, program: ProgramOp, rank: int) -> None:
        pass

    def validate(self) -> None:
        block = self.parent_op()
        block = block.parent_op() if isinstance(block, StepOp) else block
        if not isinstance(block, BlockOp):
            raise ValueError("it belongs in a chunk.block")
        rank = block.parent_op()
        if isinstance(rank, RankOp) and isinstance(program := rank.parent_op(), ProgramOp):
            self.check(program, rank.number.data)


def set_steps(holder: Operation, ops: Iterable[Operation]) -> None:
    """Replaces the ops of a block or a pipeline. The new ones may include the old."""
    block, ops = _block_of(holder), list(ops)
    for op in list(block.ops):
        block.detach_op(op)
    block.add_ops(ops)


@irdl_op_definition
class LaunchOp(ValidatedOp):
    """Runs a program on an input, an output and maybe scratch, in each group along `axes`.

    The input stays as it is, even if the program works in place. If the buffers are padded,
    `holds [a, b] -> [c]` has the elements that count in each of their equally long parts.
    """

    name = "chunk.launch"
    inputs = var_operand_def(BufferType)
    program = prop_def(FlatSymbolRefAttrConstr)
    mesh = prop_def(FlatSymbolRefAttrConstr)
    axes = prop_def(NumbersAttr)
    sent = opt_prop_def(ExtentsAttr)
    received = opt_prop_def(ExtentsAttr)
    custom_directives = (Values,)
    assembly_format = (
        f"$program `(` {INPUTS} `)` `over` $mesh $axes "
        "(`holds` $sent^)? (`->` $received^)? attr-dict"
    )

    def find_program(self) -> ProgramOp:
        program = find_symbol(self, self.program)
        if not isinstance(program, ProgramOp):
            raise ValueError(f"{self.program} is not a chunk.program of this module")
        return program

    def _sizes(self) -> list[Extent]:
        return [*(product(shape_of(buffer)) for buffer in self.inputs), 0]

    def requirements(self) -> Iterator[Requirement]:
        """The running rank's chunks must lie within its buffers."""
        program, mesh = self.find_program(), find_mesh(self, self.mesh.string_value())
        member = position_in_group(mesh, self.axes.data)
        for length in program.all_lengths:
            yield length, f"a chunk's length {length} is negative"
        for name, size in zip(BUFFERS, self._sizes()):
            needed = pick(member, *(total(rank.lengths(name)) for rank in program.ranks))
            yield size - needed, f"the chunks of {self.program} do not fit its {BUFFER_NAMES[name]}"

    def validate(self) -> None:
        program, mesh = self.find_program(), find_mesh(self, self.mesh.string_value())
        check_group_axes(self.axes.data, mesh)
        members = group_members(mesh, self.axes.data, rank_coordinates(mesh))
        if len(members) != len(program.ranks):
            raise ValueError(f"the group has {len(members)} ranks, not {len(program.ranks)}")
        if (self.sent is None) != (self.received is None):
            raise ValueError("expected `holds [...] -> [...]`, or neither")
        if len(self.inputs) not in (2, 3):
            raise ValueError("expected an input, an output and maybe a scratch buffer")
        if any(dtype_of(buffer) != program.dtype.data for buffer in self.inputs):
            raise ValueError(f"the program moves {program.dtype.data} elements")
        if program.dtype.data.kind == "c":
            raise ValueError("view a buffer of complex numbers as pairs of floats")
        if len(set(map(root_of, self.inputs))) < len(self.inputs):
            raise ValueError("the buffers must be distinct, because the proof assumes so")
        for buffer in self.inputs[1:]:
            check_writable(buffer)
        sizes = self._sizes()
        for member, rank in zip(members, program.ranks):
            for name, size in zip(BUFFERS, sizes):
                # Sums of uneven pieces do not simplify, so symbols are checked at a sample.
                needed, held = (
                    ranges_at(self).typical(substitute(extent, coordinate_values(member)))
                    for extent in (total(rank.lengths(name)), size)
                )
                if held < needed or (held > needed and name != "s"):
                    raise ValueError(
                        f"rank {rank.number.data} needs {needed} elements in '{name}', not {held}"
                    )


def launches_of(module: Operation) -> list[LaunchOp]:
    functions = (op for op in _contents(module.regions[0]) if not isinstance(op, ProgramOp))
    return [op for function in functions for op in function.walk() if isinstance(op, LaunchOp)]
