from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.chunk import ops as chunk
from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp
from ...dialects.dist.ops import find_mesh
from ...dialects.kernel import ops as kernel
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, root_of
from ...dialects.kernel.views import View, copied, loops_for
from ...dialects.support.building import refuse
from ...dialects.support.extents import Extent, Shape, flat_index, part, product, total
from ...dialects.support.mesh import Box, Mesh, group_members, group_size, own_coordinates
from ...dialects.support.shaped import BufferType, dtype_of, shape_of, shaped
from ...dialects.support.syntax import ExtentsAttr, NumbersAttr
from ..chunk.choice import Chooser, Collective
from ..chunk.flatten import give_scratch
from ..chunk.library import MOST_BUILT_RANKS
from ..kernel.order import Order
from ..rewriting import apply_patterns, entry_functions, replace_with, unexpected
from .bypass import Ranks, bypass
from .exchanges import Expansion
from .halos import find_home, move_into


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


class _Parts:
    """How a rank's buffer lies in a program's: densely, or with a `stride` from part to part."""

    def __init__(
        self, buffer: SSAValue, boxes: Sequence[Box], dimension: int | None, stride: Extent | None
    ) -> None:
        self.buffer, self.boxes, self.stride = buffer, boxes, stride
        self.lengths = tuple(product(box.shape) for box in boxes)
        is_in_order = all(extent == 1 for extent in shape_of(buffer)[: dimension or 0])
        self.is_padded = stride is not None and any(n != stride for n in self.lengths)
        self.needs_copy = self.is_padded or not is_in_order

    def allocate(self, build: KernelBuilder) -> SSAValue:
        size = total(self.lengths) if self.stride is None else self.stride * len(self.boxes)
        return build.alloc((size,), dtype_of(self.buffer)) if self.needs_copy else self.buffer

    def copy(self, build: KernelBuilder, packed: SSAValue, pack: bool) -> None:
        offset: Extent = 0
        for box, length in zip(self.boxes, self.lengths) if self.needs_copy else ():
            loops, index = loops_for(box.shape)
            spread = Access(self.buffer, tuple(start + i for start, i in zip(box.starts, index)))
            dense = Access(packed, (offset + flat_index(index, box.shape),))
            if 0 not in box.shape:
                build.copy(loops, *((spread, dense) if pack else (dense, spread)))
            offset += length if self.stride is None else self.stride


def _launch(
    build: KernelBuilder, op: coll.CollectiveOp, program: chunk.ProgramOp, *buffers: SSAValue
) -> chunk.LaunchOp:
    launch = build.create(
        chunk.LaunchOp,
        buffers,
        program=SymbolRefAttr(program.sym_name),
        mesh=SymbolRefAttr(op.mesh_name()),
        axes=NumbersAttr(op.group_axes()),
    )
    give_scratch(launch, program)
    return launch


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
    chooser: Chooser
    positions: dict[Operation, int]
    """Of the ops as they were. Those that are added come before the next collective."""
    kept: list[tuple[kernel.MapOp, Ranks]] = field(default_factory=list[tuple[kernel.MapOp, Ranks]])
    """The copies by which exchanges keep what a rank has already."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not isinstance(op, coll.CollectiveOp):
            return
        if not isinstance(op.result.type, BufferType):
            raise unexpected(op, ConvertToChunkPass.name, "convert-coll-to-kernel")
        mesh = find_mesh(op, op.mesh_name())
        if (count := group_size(mesh, op.group_axes())) > MOST_BUILT_RANKS:
            raise refuse(op, f"a chunk program can span {MOST_BUILT_RANKS} ranks, not {count}")
        build = KernelBuilder(rewriter, op.location)
        if isinstance(op, ExchangeOp):
            replace_with(rewriter, op, self._exchange(build, op, mesh))
        elif isinstance(op, coll.GroupOp):
            replace_with(rewriter, op, self._standard(build, op, mesh))

    def _standard(self, build: KernelBuilder, op: coll.GroupOp, mesh: Mesh) -> SSAValue:
        program, stride = self.chooser.choose(op, mesh, _collective(op, mesh))
        boxes = _boxes(op, mesh, own_coordinates(mesh))
        sent = _Parts(op.inputs[0], boxes[0], op.optional("split"), stride)
        sent.copy(build, source := sent.allocate(build), pack=True)
        result = build.alloc(*shaped(op.result))
        received = _Parts(result, boxes[1], op.optional("join"), stride)
        launch = _launch(build, op, program, source, target := received.allocate(build))
        if sent.is_padded or received.is_padded:
            launch.sent, launch.received = ExtentsAttr(sent.lengths), ExtentsAttr(received.lengths)
        received.copy(build, target, pack=False)
        return result

    def _exchange(self, build: KernelBuilder, op: ExchangeOp, mesh: Mesh) -> SSAValue:
        (operand, *rest), (shape, dtype) = op.inputs, shaped(op.result)
        if not rest:
            result = build.alloc(shape, dtype)
        elif not _is_free_after(result := rest[0], op, self.positions):
            result = copied(build, View.of(result), shape, dtype)
        expansion = Expansion(op, mesh)
        home = None if rest else find_home(expansion, op, operand, self.positions)
        chunks = (expansion.sent, expansion.received)
        if any(length != 0 for lengths in expansion.sent for length in lengths):
            source, target = (
                build.alloc((own.size,), dtype) for own in (expansion.packing, expansion.unpacking)
            )
            expansion.packing.emit(build, operand, source)
            collective = Collective(op.KIND, dtype, None, None, *chunks)
            _launch(build, op, self.chooser.choose(op, mesh, collective)[0], source, target)
            expansion.unpacking.emit(build, target, result)
        if home is not None:
            move_into(result, *home)
        elif expansion.keep_as_a_box(build, operand, result):
            copy = op.prev_op
            assert isinstance(copy, kernel.MapOp)
            self.kept.append((copy, Ranks(mesh, op.group_axes())))
        else:
            expansion.keeping.emit(build, operand, result)
        return result


@dataclass(frozen=True)
class ConvertToChunkPass(ModulePass):
    """Replaces each collective by the launch of a chunk program, with kernels to pack and unpack.

    Collectives must be on buffers, as after `convert-coll-to-kernel`, and span at most 128 ranks.
    Equal ones share a program: a `preferred` one that fits, or the fastest on the module's
    `chunk.topology`, or else all-pairs. A group that spans hosts always gets two-level or
    all-pairs. The topology, and preferred programs that nothing launches, are removed.

    What a rank keeps in an exchange is not copied if it can be computed in its new place, or if it
    is large and the kernels that read it can be cut into an inside and thin edges.
    """

    name = "convert-coll-to-chunk"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pattern = LowerCollective(
            chooser := Chooser(op),
            {own: n for f in entry_functions(op) for n, own in enumerate(f.body.ops)},
        )
        apply_patterns(op, pattern)
        chooser.finish()
        order_of = cache(Order)
        for copy, ranks in pattern.kept:
            bypass(copy, ranks, order_of(copy.parent_op()))
