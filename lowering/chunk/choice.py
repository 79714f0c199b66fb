"""Gives each collective of a module its program: the user's, the fastest, or the default."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr

from ...dialects.chunk.ops import OVER_MPI, PREFERRED, REDUCING, ProgramOp, launches_of, parts_of
from ...dialects.chunk.topology import Topology, TopologyOp, hosts_of
from ...dialects.coll.ops import CollectiveOp
from ...dialects.support.building import refuse
from ...dialects.support.dtypes import DType
from ...dialects.support.extents import Extent, Shape, ceildiv, largest, total
from ...dialects.support.mesh import Mesh, device_groups
from ...dialects.support.shaped import DTypeAttr, dtype_of
from ...dialects.support.sizes import ranges_at
from ...dialects.support.syntax import WordAttr
from ..rewriting import SymbolNames
from .library import DEFAULT, Problem, build, fastest, unsuitable
from .plan_ops import ALIGNMENT
from .prove import programs_of, prove

REPLACEABLE = (*REDUCING, "allgather", "alltoall", "broadcast", "scatter")
"""The collectives for which a user may give a plan."""


class _Request(NamedTuple):
    """Collectives with equal requests share a program."""

    problem: Problem
    dtype: DType
    reduction: str | None
    lengths: tuple[tuple[Shape, Shape], ...]  # Of each rank's input and output chunks.
    spans_hosts: bool

    @property
    def longest_part(self) -> Extent:
        if self.problem.collective == "allreduce":  # All its chunks are one part.
            return total(self.lengths[0][0])
        return largest(length for inputs, _ in self.lengths for length in inputs)

    def message_bytes(self, op: CollectiveOp) -> int:
        parts = max(parts_of(self.problem.collective, self.problem.ranks))
        return ranges_at(op).typical(self.longest_part) * parts * self.dtype.itemsize


class Choice(NamedTuple):
    program: ProgramOp
    stride: Extent | None = None
    """If the program has only equal chunks: the length to which each part is padded."""


def _resized(program: ProgramOp, request: _Request) -> Choice:
    """A proof holds for any dtype, any reduction, and any one length of all chunks."""
    parts, _ = parts_of(request.problem.collective, request.problem.ranks)
    per_part = len(program.ranks[0].lengths("i")) // parts
    unit = max(max(program.unit, ALIGNMENT) // request.dtype.itemsize, 1)
    program.set_chunk_length(length := unit * ceildiv(request.longest_part, unit * per_part))
    program.dtype = DTypeAttr(request.dtype)
    if request.reduction is not None:
        program.reduction = WordAttr(request.reduction)
    return Choice(program, length * per_part)


def _fits(program: ProgramOp, request: _Request, op: CollectiveOp) -> bool:
    problem, step, (least, most) = request.problem, program.message_step, program.size_range
    stated = (program.collective.data, len(program.ranks), program.root and program.root.data)
    padded = -(-request.message_bytes(op) // step) * step
    return stated == (problem.collective, problem.ranks, problem.root) and least <= padded <= most


class ProgramChooser:
    """Chooses by the module's `preferred` programs, its topology and its hosts."""

    def __init__(self, module: ModuleOp) -> None:
        self._module, self._names = module, SymbolNames(module.ops)
        self._preferred = [op for op in programs_of(module) if PREFERRED in op.attributes]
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
        self._chosen: dict[_Request, Choice] = {}

    def _make(self, op: CollectiveOp, request: _Request) -> Choice:
        problem, dtype, reduction, lengths, spans_hosts = request
        name = self._names.fresh(op.KIND)
        for preferred in () if spans_hosts else self._preferred:
            if _fits(preferred, request, op):
                program = preferred.clone()
                program.sym_name = StringAttr(name)
                del program.attributes[PREFERRED]
                return _resized(program, request)
        algorithm = DEFAULT
        if spans_hosts:
            shares_hosts = len(set(problem.nodes or ())) < problem.ranks
            if shares_hosts and not unsuitable("two-level", problem):
                algorithm = "two-level"
        elif self._topology is not None:
            algorithm = fastest(problem, self._topology, dtype, request.message_bytes(op))
        # Only all-pairs takes uneven chunks, and only while it needs no scratch.
        needs_scratch = problem.collective in REDUCING and problem.nodes is not None
        is_even = algorithm != DEFAULT or needs_scratch
        lengths = None if is_even else lengths
        program = build(algorithm, problem, name, dtype, lengths, op.location, reduction=reduction)
        if spans_hosts:
            program.attributes[OVER_MPI] = UnitAttr()
        if spans_hosts or self._topology is not None:
            program.attributes["algorithm"] = StringAttr(algorithm)
        return _resized(program, request) if is_even else Choice(program)

    def choose(
        self, op: CollectiveOp, mesh: Mesh, lengths: Sequence[tuple[Shape, Shape]]
    ) -> Choice:
        groups = device_groups(mesh, op.group_axes())
        hosts = None if self._hosts is None else self._hosts.nodes_of(groups)
        nodes = hosts or (None if self._topology is None else self._topology.nodes_of(groups))
        problem = Problem(op.KIND, len(lengths), False, op.optional("root"), nodes)
        key = _Request(problem, dtype_of(op.result), op.reduction_name(), (*lengths,), bool(hosts))
        if key not in self._chosen:
            self._chosen[key] = self._make(op, key)
        return self._chosen[key]

    def finish(self) -> None:
        """Adds the chosen programs to the module, and erases what they were chosen by."""
        launched = {launch.program.root_reference for launch in launches_of(self._module)}
        unused = (program for program in self._preferred if program.sym_name not in launched)
        for op in (*self._stated, *unused):
            self._module.body.block.erase_op(op)
        self._module.body.block.add_ops(choice.program for choice in self._chosen.values())
