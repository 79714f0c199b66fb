import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects import chunk, coll
from ...dialects.building import refuse
from ...dialects.dist import find_mesh
from ...dialects.extents import Extent, Shape, flat_index, part, product, total
from ...dialects.kernel import Access
from ...dialects.kernel_builder import KernelBuilder
from ...dialects.mesh import Box, Mesh, group_members, own_coordinates
from ...dialects.shaped import BufferType, dtype_of, shape_of
from ...dialects.syntax import NumbersAttr
from ..chunk.algorithms import MAX_RANKS, Collective, all_pairs
from ..rewriting import SymbolNames, apply_patterns, replace_with, unexpected
from .views import loops_for


def _boxes(op: coll.CollectiveOp, mesh: Mesh, rank: Shape) -> tuple[list[Box], list[Box]]:
    """The parts of a rank's operand, and of its result, that are one chunk each."""
    members = group_members(mesh, op.group_axes(), rank)
    exchange = isinstance(op, coll.ExchangeOp)
    receivers = members if exchange or op.optional("split") is not None else [rank]
    senders = members if exchange or op.optional("join") is not None else [rank]
    return (
        [op.transfer(mesh, rank, receiver)[0] for receiver in receivers],
        [op.transfer(mesh, sender, rank)[1] for sender in senders],
    )


def _collective(op: coll.CollectiveOp, mesh: Mesh) -> Collective:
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
    return not isinstance(op, coll.ExchangeOp) and all(extent == 1 for extent in outer)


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


@dataclass
class LowerCollective(RewritePattern):
    names: SymbolNames
    programs: dict[Collective, chunk.ProgramOp] = field(default_factory=dict)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, coll.CollectiveOp):
            return
        if not isinstance(op.result.type, BufferType):
            raise unexpected(op, ConvertToChunkPass.name, "convert-coll-to-kernel")
        mesh = find_mesh(op, op.mesh_name())
        if (count := math.prod(mesh.shape[axis] for axis in op.group_axes())) > MAX_RANKS:
            raise refuse(op, f"a chunk program can span {MAX_RANKS} ranks, not {count}")
        collective = _collective(op, mesh)
        if collective not in self.programs:
            self.programs[collective] = all_pairs(
                self.names.fresh(op.KIND), collective, op.location
            )

        build = KernelBuilder(rewriter, op.location)
        sent, received = _boxes(op, mesh, own_coordinates(mesh))
        source = operand = op.inputs[0]
        if not _lies_in_order(op, operand, "split"):
            source = _packed(build, operand, sent)
            _copy_boxes(build, operand, source, sent, pack=True)
        target = result = build.alloc(shape_of(op.result), collective.dtype)
        if not _lies_in_order(op, result, "join"):
            target = _packed(build, result, received)
        build.create(
            chunk.LaunchOp,
            (source, target),
            program=SymbolRefAttr(self.programs[collective].sym_name),
            mesh=SymbolRefAttr(op.mesh_name()),
            axes=NumbersAttr(op.group_axes()),
        )
        if target is not result:
            _copy_boxes(build, result, target, received, pack=False)
        replace_with(rewriter, op, result)


@dataclass(frozen=True)
class ConvertToChunkPass(ModulePass):
    """Replaces each collective on buffers by the launch of a chunk program.

    Equal collectives share one program. Kernels pack and unpack chunks that are not contiguous.
    """

    name = "convert-coll-to-chunk"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pattern = LowerCollective(SymbolNames(op.ops))
        apply_patterns(op, pattern)
        op.body.block.add_ops(pattern.programs.values())
