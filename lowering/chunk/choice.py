"""Gives each collective of a module its program: the user's, the fastest, or the default."""

from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr

from ...dialects.chunk.ops import CARRIED, PREFERRED, REDUCING, ProgramOp, launches_of, parts_of
from ...dialects.chunk.refs import BUFFERS
from ...dialects.chunk.topology import Topology, TopologyOp, hosts_of
from ...dialects.coll.ops import CollectiveOp
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import DType
from ...dialects.support.extents import Extent, Shape, ceildiv, estimate, largest, total
from ...dialects.support.mesh import Mesh, device_groups
from ...dialects.support.shaped import DTypeAttr
from ...dialects.support.syntax import WordAttr
from ..rewriting import SymbolNames
from .library import DEFAULT, Task, build, fastest, unsuitable
from .portable import ALIGNMENT
from .prove import programs_of, prove

LEVELLED = "two-level"
REPLACEABLE = (*REDUCING, "allgather", "alltoall", "broadcast", "scatter")


class Collective(NamedTuple):
    """`inputs` and `outputs` give the lengths of each rank's parts."""

    kind: str
    dtype: DType
    reduction: str | None
    root: int | None
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]

    @property
    def longest_part(self) -> Extent:
        """An all-reduce has just one."""
        if self.kind == "allreduce":
            return total(self.inputs[0])
        return largest(n for own in self.inputs for n in own)

    @property
    def message_bytes(self) -> int:
        parts = max(parts_of(self.kind, len(self.inputs)))
        return estimate(self.longest_part) * parts * self.dtype.itemsize


class Choice(NamedTuple):
    program: ProgramOp
    stride: Extent | None = None
    """If the program has only equal chunks: the length to which each part is padded."""


def _resized(program: ProgramOp, collective: Collective) -> Choice:
    """A proof holds for any dtype, any reduction, and any one length of all chunks."""
    per_part = (
        len(program.ranks[0].lengths("i")) // parts_of(collective.kind, len(program.ranks))[0]
    )
    unit = max(max(program.unit, ALIGNMENT) // collective.dtype.itemsize, 1)
    length = unit * ceildiv(collective.longest_part, unit * per_part)
    for rank in program.ranks:
        for buffer in BUFFERS:
            rank.set_lengths(buffer, (length,) * len(rank.lengths(buffer)))
    program.dtype = DTypeAttr(collective.dtype)
    if collective.reduction is not None:
        program.reduction = WordAttr(collective.reduction)
    return Choice(program, length * per_part)


def _fits(program: ProgramOp, collective: Collective) -> bool:
    root, per_message = program.root and program.root.data, program.unit * program.message_chunks
    least, most = program.sizes.data if program.sizes else (0, float("inf"))
    return (program.collective.data, len(program.ranks), root) == (
        (collective.kind, len(collective.inputs), collective.root)
    ) and least <= -(-collective.message_bytes // per_message) * per_message <= most


class Chooser:
    def __init__(self, module: ModuleOp) -> None:
        self._module, self._names = module, SymbolNames(module.ops)
        self._preferred = [own for own in programs_of(module) if PREFERRED in own.attributes]
        self._stated = [op for op in module.ops if isinstance(op, TopologyOp)]
        if self._stated[1:]:
            raise refuse(self._stated[1], "a module can have only one topology")
        for program in self._preferred:
            if program.collective.data not in REPLACEABLE:
                able = ", ".join(REPLACEABLE)
                raise refuse(program, f"a plan can replace {able}, not {program.collective.data}")
            prove(program)
        self._topology: Topology | None = self._stated[0].topology if self._stated else None
        self._hosts = hosts_of(module)
        self._chosen: dict[tuple[Collective, Task, bool], Choice] = {}

    def _make(
        self, op: CollectiveOp, collective: Collective, task: Task, is_carried: bool
    ) -> Choice:
        name, (kind, dtype, reduction, _, inputs, outputs) = self._names.fresh(op.KIND), collective
        for own in () if is_carried else self._preferred:
            if _fits(own, collective):
                program = own.clone()
                program.sym_name = StringAttr(name)
                del program.attributes[PREFERRED]
                return _resized(program, collective)
        algorithm = DEFAULT
        if is_carried:
            has_levels = len(set(task.nodes or ())) < task.ranks and not unsuitable(LEVELLED, task)
            algorithm = LEVELLED if has_levels else DEFAULT
        elif self._topology is not None:
            algorithm = fastest(task, self._topology, dtype, collective.message_bytes)
        # Only all-pairs takes uneven chunks, and only while it needs no scratch.
        is_even = algorithm != DEFAULT or (kind in REDUCING and task.nodes is not None)
        lengths = None if is_even else list(zip(inputs, outputs))
        program = build(algorithm, task, name, dtype, lengths, op.location, reduction=reduction)
        if is_carried:
            program.attributes[CARRIED] = UnitAttr()
        if is_carried or self._topology is not None:
            program.attributes["algorithm"] = StringAttr(algorithm)
        return _resized(program, collective) if is_even else Choice(program)

    def choose(self, op: CollectiveOp, mesh: Mesh, collective: Collective) -> Choice:
        groups = device_groups(mesh, op.group_axes())
        hosts = None if self._hosts is None else self._hosts.nodes_of(groups)
        nodes = hosts or (None if self._topology is None else self._topology.nodes_of(groups))
        task = Task(collective.kind, len(collective.inputs), False, collective.root, nodes)
        if (key := (collective, task, hosts is not None)) not in self._chosen:
            self._chosen[key] = self._make(op, *key)
        return self._chosen[key]

    def finish(self) -> None:
        """The chosen programs take the place of what they were chosen by."""
        launched = {own.program.root_reference for own in launches_of(self._module)}
        unused = (own for own in self._preferred if own.sym_name not in launched)
        for op in (*self._stated, *unused):
            self._module.body.block.erase_op(op)
        self._module.body.block.add_ops(choice.program for choice in self._chosen.values())
