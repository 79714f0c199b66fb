from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects import chunk, coll, kernel
from ...dialects.building import refuse
from ...dialects.coll_exchange import ExchangeOp
from ...dialects.dist import find_mesh
from ...dialects.extents import Extent, Shape, flat_index, part, product, total
from ...dialects.kernel import Access, root_of
from ...dialects.kernel_builder import KernelBuilder
from ...dialects.mesh import Box, Mesh, group_members, group_size, own_coordinates
from ...dialects.shaped import BufferType, dtype_of, shape_of, shaped
from ...dialects.syntax import NumbersAttr
from ..chunk.algorithms import MAX_RANKS, Collective, all_pairs
from ..rewriting import SymbolNames, apply_patterns, entry_functions, replace_with, unexpected
from .exchanges import Expansion
from .storage import copied
from .views import View, loops_for


def _boxes(op: coll.GroupOp, mesh: Mesh, rank: Shape) -> tuple[list[Box], list[Box]]:
    """The parts of a rank's operand, and of its result, that are one chunk each."""
    members = group_members(mesh, op.group_axes(), rank)
    receivers = [rank] if op.optional("split") is None else members
    senders = [rank] if op.optional("join") is None else members
    return (
        [op.transfer(mesh, rank, receiver)[0] for receiver in receivers],
        [op.transfer(mesh, sender, rank)[1] for sender in senders],
    )


def _collective(op: coll.GroupOp, mesh: Mesh) -> Collective:
    members = group_members(mesh, op.group_axes(), own_coordinates(mesh))
    if isinstance(op, coll.AllReduceOp):
        size = product(shape_of(op.result))
        pieces = tuple(part(size, len(members), member) for member in range(len(members)))
        inputs = outputs = (pieces,) * len(members)
    else:
        inputs, outputs = (
            tuple(tuple(product(box.shape) for box in boxes) for boxes in side)
            for side in zip(*(_boxes(op, mesh, member) for member in members))
        )
    dtype = dtype_of(op.result)
    return Collective(op.KIND, dtype, op.reduction_name(), op.optional("root"), inputs, outputs)


def _lies_in_order(op: coll.CollectiveOp, buffer: SSAValue, dimension: str) -> bool:
    """Whether the chunks are consecutive ranges of the buffer, and so need no packing."""
    outer = shape_of(buffer)[: op.optional(dimension) or 0]
    return all(extent == 1 for extent in outer)


def _packed(build: KernelBuilder, buffer: SSAValue, boxes: Sequence[Box]) -> SSAValue:
    return build.alloc((total(product(box.shape) for box in boxes),), dtype_of(buffer))


def _copy_boxes(
    build: KernelBuilder, buffer: SSAValue, packed: SSAValue, boxes: Sequence[Box], pack: bool
) -> None:
    offset: Extent = 0
    for box in boxes:
        loops, index = loops_for(box.shape)
        spread = Access(buffer, tuple(start + i for start, i in zip(box.starts, index)))
        dense = Access(packed, (offset + flat_index(index, box.shape),))
        if 0 not in box.shape:
            build.copy(loops, *((spread, dense) if pack else (dense, spread)))
        offset += product(box.shape)


def _is_free_after(buffer: SSAValue, op: Operation, positions: dict[Operation, int]) -> bool:
    """Whether the op may overwrite the buffer, which is the function's own and is read no more."""
    views = [root_of(buffer)]
    if not isinstance(views[0].owner, kernel.AllocOp) or root_of(op.operands[0]) is views[0]:
        return False
    for view in views:
        for user in (use.operation for use in view.uses):
            if isinstance(user, kernel.ViewOp):
                views.append(user.result)
            elif positions.get(user, -1) > positions[op]:
                return False
    return shaped(buffer).bytes == shaped(views[0]).bytes


@dataclass
class LowerCollective(RewritePattern):
    names: SymbolNames
    positions: dict[Operation, int]
    """Of the ops as they were. Those that are added come before the next collective."""
    programs: dict[Collective, chunk.ProgramOp] = field(default_factory=dict)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, coll.CollectiveOp):
            return
        if not isinstance(op.result.type, BufferType):
            raise unexpected(op, ConvertToChunkPass.name, "convert-coll-to-kernel")
        mesh = find_mesh(op, op.mesh_name())
        if (count := group_size(mesh, op.group_axes())) > MAX_RANKS:
            raise refuse(op, f"a chunk program can span {MAX_RANKS} ranks, not {count}")
        build = KernelBuilder(rewriter, op.location)
        if isinstance(op, ExchangeOp):
            replace_with(rewriter, op, self._exchange(build, op, mesh))
        elif isinstance(op, coll.GroupOp):
            replace_with(rewriter, op, self._standard(build, op, mesh))

    def _launch(
        self,
        build: KernelBuilder,
        op: coll.CollectiveOp,
        collective: Collective,
        *buffers: SSAValue,
    ) -> None:
        if collective not in self.programs:
            name = self.names.fresh(op.KIND)
            self.programs[collective] = all_pairs(name, collective, op.location)
        build.create(
            chunk.LaunchOp,
            buffers,
            program=SymbolRefAttr(self.programs[collective].sym_name),
            mesh=SymbolRefAttr(op.mesh_name()),
            axes=NumbersAttr(op.group_axes()),
        )

    def _standard(self, build: KernelBuilder, op: coll.GroupOp, mesh: Mesh) -> SSAValue:
        sent, received = _boxes(op, mesh, own_coordinates(mesh))
        source = operand = op.inputs[0]
        if not _lies_in_order(op, operand, "split"):
            source = _packed(build, operand, sent)
            _copy_boxes(build, operand, source, sent, pack=True)
        target = result = build.alloc(*shaped(op.result))
        if not _lies_in_order(op, result, "join"):
            target = _packed(build, result, received)
        self._launch(build, op, _collective(op, mesh), source, target)
        if target is not result:
            _copy_boxes(build, result, target, received, pack=False)
        return result

    def _exchange(self, build: KernelBuilder, op: ExchangeOp, mesh: Mesh) -> SSAValue:
        (operand, *rest), (shape, dtype) = op.inputs, shaped(op.result)
        if not rest:
            result = build.alloc(shape, dtype)
        elif not _is_free_after(result := rest[0], op, self.positions):
            result = copied(build, View.of(result), shape, dtype)
        expansion = Expansion(op, mesh)
        chunks = (expansion.sent, expansion.received)
        if any(length != 0 for lengths in expansion.sent for length in lengths):
            source, target = (
                build.alloc((own.size,), dtype) for own in (expansion.packing, expansion.unpacking)
            )
            expansion.packing.emit(build, operand, source)
            self._launch(build, op, Collective(op.KIND, dtype, None, None, *chunks), source, target)
            expansion.unpacking.emit(build, target, result)
        expansion.keeping.emit(build, operand, result)
        return result


@dataclass(frozen=True)
class ConvertToChunkPass(ModulePass):
    """Replaces each collective on buffers by the launch of a chunk program.

    Equal collectives share one program. Kernels pack and unpack chunks that are not contiguous.
    """

    name = "convert-coll-to-chunk"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pattern = LowerCollective(
            SymbolNames(op.ops),
            {own: n for f in entry_functions(op) for n, own in enumerate(f.body.ops)},
        )
        apply_patterns(op, pattern)
        op.body.block.add_ops(pattern.programs.values())
