from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import builtin, func, llvm
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.utils.type import get_element_type_or_self

from ...dialects import chunk, halves
from ...dialects import chunk_steps as steps
from ...dialects.building import refuse
from ...dialects.chunk_refs import BUFFERS, Ref
from ...dialects.chunk_topology import TopologyOp
from ...dialects.dist import find_mesh
from ...dialects.dtypes import is_half
from ...dialects.extents import Extent, flat_index
from ...dialects.kernel import scalar_reduction
from ...dialects.kernel_tasks import CallOp, flat_memref
from ...dialects.mesh import Mesh, group_members, own_coordinates, position_in_group
from ...dialects.scalar_builder import INDEX
from ..chunk.flatten import is_flat
from ..chunk.prove import prove
from ..kernel.code import Code, Number, Values
from ..kernel.host import host_vector_bits
from ..rewriting import unexpected
from .builder import POINTER, STATUS, Declarations, FunctionBuilder
from .extents import ExtentValues
from .functions import convert_function


def _reducer(
    program: chunk.ProgramOp, sources: int, targets: int, declarations: Declarations
) -> str:
    """The name of a vector loop `(context, sources..., targets..., length)`."""
    assert program.reduction is not None
    dtype = program.dtype.data
    name = f"reduce.{program.reduction.data}.{dtype}.{sources}to{targets}"
    if name in declarations.names:
        return name
    reduction = scalar_reduction(program.reduction.data, dtype)
    lanes = host_vector_bits() // (8 * dtype.itemsize)
    block = Block(arg_types=[*[flat_memref(dtype)] * (sources + targets), INDEX])

    def strip(code: Code, i: Number, mask: SSAValue | None, _: Values) -> Values:
        values = [code.read(memory, i, lanes, 1, mask) for memory in block.args[:sources]]
        total, *others = (halves.widen(code, v, dtype) if is_half(dtype) else v for v in values)
        for other in others:
            total = code.combine(reduction, total, other)
        if is_half(dtype):
            total = halves.narrow(code, total, dtype)
        for memory in block.args[sources:-1]:
            code.write(total, memory, i, 1, mask)
        return ()

    code = Code(block, program.location)
    code.strips(0, block.args[-1], lanes, (), strip)
    code.create(func.ReturnOp)
    function = func.FuncOp(name, (block.arg_types, ()), Region(block))
    function.location = program.location
    convert_function(function, declarations, name).mark("no_inline")
    return name


class _RankCode:
    """One rank's block."""

    def __init__(
        self,
        build: FunctionBuilder,
        program: chunk.ProgramOp,
        rank: int,
        mesh: Mesh,
        axes: Sequence[int],
    ) -> None:
        self.build, self.program, self.rank, self.ranks = build, program, rank, program.ranks
        self.extent = ExtentValues(build, mesh)
        members = group_members(mesh, axes, own_coordinates(mesh))
        self.mesh_ranks = [flat_index(member, mesh.shape) for member in members]

    def _address(self, ref: Ref, size: SSAValue, is_written: bool) -> SSAValue:
        build, which = self.build, BUFFERS.index(ref.buffer)
        if ref.peer is None:
            base = build.arguments[which]
        else:
            peer = self.extent(self.mesh_ranks[ref.owners(self.rank)[0]])
            arguments = (peer, build.number(which), size, build.number(int(is_written)))
            base = build.call("mw_peer_buffer", build.context, *arguments, result=POINTER).results[
                0
            ]
        offset, _ = self.ranks[ref.owners(self.rank)[0]].elements(ref)
        element = get_element_type_or_self(flat_memref(self.program.dtype.data))
        return build.address(base, self.extent(offset), element)

    def emit(self, op: chunk.StepOp) -> None:
        """Syncs need no code: one thread runs the ops in order."""
        build = self.build
        build.location = op.location
        if isinstance(op, steps.LinkOp):
            for peer, *_ in op.links.data:
                other = self.extent(self.mesh_ranks[peer])
                if isinstance(op, steps.SignalOp):
                    build.call("mw_signal", build.context, other)
                else:
                    build.call_checked("mw_wait", other)
        elif isinstance(op, steps.DataOp):
            for sources, targets in op.moves():
                _, length = self.ranks[sources[0].owners(self.rank)[0]].elements(sources[0])
                if length != 0:
                    self._move(sources, targets, length)

    def _move(self, sources: Sequence[Ref], targets: Sequence[Ref], length: Extent) -> None:
        build, size = self.build, self.extent(length * self.program.dtype.data.itemsize)
        addresses = [self._address(ref, size, False) for ref in sources]
        addresses += [self._address(ref, size, True) for ref in targets]
        if len(sources) == 1:
            for target in addresses[1:]:
                arguments = (target, addresses[0], size, build.number(0, builtin.i1))
                build.intrinsic("memmove.p0.p0.i64", arguments)
        else:
            name = _reducer(self.program, len(sources), len(targets), build.declarations)
            build.call(name, build.context, *addresses, self.extent(length))


def _add_function(name: str, launch: chunk.LaunchOp, declarations: Declarations) -> None:
    program, axes = launch.find_program(), launch.axes.data
    if not (prove(program).is_enclosed and is_flat(program)):
        raise unexpected(program, ConvertChunkPass.name, "chunk-flatten")
    mesh = find_mesh(launch, launch.mesh.string_value())
    build = FunctionBuilder(
        declarations, name, [POINTER] * len(launch.inputs), STATUS, program.location
    )
    build.mark("no_inline")
    scratch = build.arguments[2:] or [build.value(llvm.ZeroOp, (), POINTER)]
    build.call("mw_publish", build.context, *build.arguments[:2], *scratch)
    member = ExtentValues(build, mesh)(position_in_group(mesh, axes))
    for rank, own in enumerate(program.ranks):
        mine, others = Block(), Block()
        build.branch(build.compare("eq", member, build.number(rank)), mine, others)
        build.enter(mine)
        code = _RankCode(build, program, rank, mesh, axes)
        for op in steps.all_steps(own):
            try:
                code.emit(op)
            except ValueError as error:
                raise refuse(op, str(error)) from None
        build.succeed()
        build.enter(others)
    build.insert(llvm.UnreachableOp())
    build.finish()


@dataclass(frozen=True)
class ConvertChunkPass(ModulePass):
    """Proves each launched chunk program, which must be flat, and compiles it for threads."""

    name = "convert-chunk-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        declarations = Declarations(op)
        for launch in chunk.launches_of(op):
            axes = "_".join(map(str, launch.axes.data))
            name = f"{launch.program.string_value()}.{launch.mesh.string_value()}.{axes}"
            name += ".scratch" * (len(launch.inputs) == 3)
            if name not in declarations.names:
                _add_function(name, launch, declarations)
            properties = {"callee": SymbolRefAttr(name)}
            call = CallOp.create(
                operands=launch.inputs, properties=properties, location=launch.location
            )
            Rewriter.replace_op(launch, call)
        for done in [own for own in op.ops if isinstance(own, chunk.ProgramOp | TopologyOp)]:
            op.body.block.erase_op(done)
