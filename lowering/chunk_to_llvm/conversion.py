"""`convert-chunk-to-llvm`: a function for each launched program, and a call of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import llvm
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.chunk import ops as chunk
from ...dialects.chunk import steps
from ...dialects.chunk.topology import HostsOp, TopologyOp, hosts_of
from ...dialects.dist.ops import find_mesh
from ...dialects.kernel.tasks import CallOp
from ...dialects.support.abi import MPI_COLLECTIVES, MPI_TYPES
from ...dialects.support.building import OpBuilder, refuse
from ...dialects.support.dtypes import BYTE
from ...dialects.support.entry_points import communicator_position
from ...dialects.support.extents import total
from ...dialects.support.mesh import Mesh, device_groups
from ...dialects.support.syntax import WordAttr
from ..chunk.flatten import is_flat
from ..chunk.prove import prove
from ..llvm.builder import POINTER, STATUS, Declarations, FunctionBuilder, stem_for
from ..llvm.extents import ExtentValues
from ..rewriting import apply_conversion, entry_functions, unexpected
from .ranks import PASS_NAME, convert_ranks


def _check_hosts(
    launch: chunk.LaunchOp, program: chunk.ProgramOp, mesh: Mesh, module: ModuleOp
) -> None:
    stated = hosts_of(module)
    hosts = None if stated is None else stated.nodes_of(device_groups(mesh, launch.axes.data))
    if hosts != program.hosts:
        raise refuse(
            launch, "this program was not made for these hosts; start from coll IR or above"
        )
    sent, touched = set[tuple[int, str, int]](), set[tuple[int, str, int]]()
    for op in steps.all_steps(program) if hosts else ():
        for ref in op.refs if isinstance(op, steps.DataOp) else ():
            if isinstance(ref.peer, int):
                chunks = ((ref.peer, ref.buffer, ref.first + n) for n in range(ref.size))
                (sent if isinstance(op, steps.PostOp) else touched).update(chunks)
    if sent & touched:  # Only its receiver knows when a message has arrived.
        raise refuse(program, "chunks that get a message can be named by no third rank")


def _leave_to_mpi(
    build: FunctionBuilder, program: chunk.ProgramOp, mesh: Mesh, axes: Sequence[int]
) -> None:
    """Call MPI's own collective if it has one, no two ranks share a host, and the count fits."""
    kind, dtype, ranks = program.collective.data, program.dtype.data, program.ranks
    is_apart = len(set(program.hosts or ())) == len(ranks)
    if not is_apart or kind not in MPI_COLLECTIVES or len(program.all_lengths) > 1:
        return
    inputs = ranks[0].lengths("i")
    count = total(inputs[: len(inputs) // chunk.parts_of(kind, len(ranks))[0]])
    if kind not in chunk.REDUCING:
        count, dtype = count * dtype.itemsize, BYTE
    elif dtype.name not in MPI_TYPES or dtype == BYTE or program.reduction != WordAttr("sum"):
        return  # MPI's maxima differ from NumPy's at a NaN, and its small sums may saturate.
    extent = ExtentValues(build, mesh)
    whole = extent(count * dtype.itemsize * len(ranks))
    with build.when(build.compare("slt", whole, build.number(2**31))):
        group = communicator_position(build.declarations.module, device_groups(mesh, axes))
        numbers = (MPI_COLLECTIVES.index(kind), group, list(MPI_TYPES).index(dtype.name), count)
        build.call_checked("mw_mpi_collective", *map(extent, numbers), *build.arguments[:2])
        build.succeed()


def _add_function(name: str, launch: chunk.LaunchOp, declarations: Declarations) -> None:
    program, axes = launch.find_program(), launch.axes.data
    if not ((proof := prove(program)).is_enclosed and is_flat(program)):
        raise unexpected(program, PASS_NAME, "chunk-flatten")
    mesh = find_mesh(launch, launch.mesh.string_value())
    _check_hosts(launch, program, mesh, declarations.module)
    types = [POINTER] * len(launch.inputs)
    build = FunctionBuilder(declarations, name, types, STATUS, program.location)
    build.mark("no_inline")
    _leave_to_mpi(build, program, mesh, axes)
    scratch = build.arguments[2:] or [build.value(llvm.ZeroOp, (), POINTER)]
    build.call("mw_publish", build.context, *build.arguments[:2], *scratch)
    convert_ranks(build, proof.schedule, mesh, axes)


@dataclass
class LaunchToCall(RewritePattern):
    declarations: Declarations

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: chunk.LaunchOp, rewriter: PatternRewriter, /) -> None:
        program, mesh = (stem_for(name.string_value()) for name in (op.program, op.mesh))
        name = f"{program}.{mesh}.{'_'.join(map(str, op.axes.data))}"
        name += ".scratch" * (len(op.inputs) == 3)
        if name not in self.declarations.names:
            _add_function(name, op, self.declarations)
        OpBuilder(rewriter, op.location).create(CallOp, op.inputs, callee=SymbolRefAttr(name))
        rewriter.erase(op)


@dataclass(frozen=True)
class ConvertChunkPass(ModulePass):
    """Proves each launched chunk program, which must be flat, and compiles it for CPU ranks.

    Each `chunk.launch` becomes a `kernel.call`. The programs, topology and hosts are removed.
    """

    name = PASS_NAME

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns = [LaunchToCall(Declarations(op))]
        illegal = partial(unexpected, pass_name=PASS_NAME)
        for function in entry_functions(op):
            apply_conversion(function, patterns, lambda x: x.dialect_name() != "chunk", illegal)
        for done in [x for x in op.ops if isinstance(x, chunk.ProgramOp | TopologyOp | HostsOp)]:
            op.body.block.erase_op(done)
