"""`convert-coll-to-chunk`: each collective becomes a launch, and kernels that pack and unpack."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.chunk.builder import add_launch
from ...dialects.coll import ops as coll
from ...dialects.coll.exchange import ExchangeOp
from ...dialects.dist.ops import find_mesh
from ...dialects.kernel.builder import KernelBuilder
from ...dialects.kernel.ops import Access, AllocOp, root_of
from ...dialects.kernel.views import View, copied, loops_for
from ...dialects.support.building import refuse
from ...dialects.support.extents import Extent, Shape, flat_index, part, product, total
from ...dialects.support.mesh import Box, Mesh, group_members, group_size, rank_coordinates
from ...dialects.support.shaped import BufferType, dtype_of, shape_of, shaped
from ...dialects.support.syntax import ExtentsAttr
from ..chunk.choice import ProgramChooser
from ..chunk.library import MOST_BUILT_RANKS
from ..rewriting import apply_conversion, replace_with, unexpected
from .bypass import KeptCopy, bypass
from .exchanges import ExchangeCopies
from .halos import embed, find_embeddable
from .uses import Timeline, has_aliases, users


def _mesh_if_ready(op: coll.CollectiveOp) -> Mesh | None:
    """None while the op is on tensors, which leaves it to the legality check."""
    if not isinstance(op.result.type, BufferType):
        return None
    mesh = find_mesh(op, op.mesh_name())
    if (count := group_size(mesh, op.group_axes())) > MOST_BUILT_RANKS:
        raise refuse(op, f"a chunk program can span {MOST_BUILT_RANKS} ranks, not {count}")
    return mesh


def _boxes(op: coll.GroupOp, mesh: Mesh, rank: Shape) -> tuple[list[Box], list[Box]]:
    """The parts of a rank's operand that go to each peer, and those of its result from each."""
    members = group_members(mesh, op.group_axes(), rank)
    receivers = [rank] if op.optional("split") is None else members
    senders = [rank] if op.optional("join") is None else members
    return (
        [op.transfer(mesh, rank, receiver)[0] for receiver in receivers],
        [op.transfer(mesh, sender, rank)[1] for sender in senders],
    )


def _chunk_lengths(op: coll.GroupOp, mesh: Mesh, rank: Shape) -> tuple[Shape, Shape]:
    """Of a rank's input and output. An all-reduce has no parts, but each rank reduces a chunk."""
    if isinstance(op, coll.AllReduceOp):
        size, count = product(shape_of(op.result)), group_size(mesh, op.group_axes())
        lengths = tuple(part(size, count, member) for member in range(count))
        return lengths, lengths
    sent, received = (tuple(product(box.shape) for box in side) for side in _boxes(op, mesh, rank))
    return sent, received


class _Packing:
    """A program wants a buffer's boxes one after another, maybe each padded to a `stride`."""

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


@dataclass
class LowerGroupOp(RewritePattern):
    """A collective that splits or joins a dimension has a chunk for each peer's part of it."""

    programs: ProgramChooser

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: coll.GroupOp, rewriter: PatternRewriter, /) -> None:
        if (mesh := _mesh_if_ready(op)) is None:
            return
        build, rank = KernelBuilder(rewriter, op.location), rank_coordinates(mesh)
        lengths = [_chunk_lengths(op, mesh, m) for m in group_members(mesh, op.group_axes(), rank)]
        program, stride = self.programs.choose(op, mesh, lengths)
        boxes = _boxes(op, mesh, rank)
        sent = _Packing(op.inputs[0], boxes[0], op.optional("split"), stride)
        sent.copy(build, source := sent.allocate(build), pack=True)
        result = build.alloc(*shaped(op.result))
        received = _Packing(result, boxes[1], op.optional("join"), stride)
        target = received.allocate(build)
        launch = add_launch(build, program, (source, target), op.mesh_name(), op.group_axes())
        if sent.is_padded or received.is_padded:
            launch.sent, launch.received = ExtentsAttr(sent.lengths), ExtentsAttr(received.lengths)
        received.copy(build, target, pack=False)
        replace_with(rewriter, op, result)


def _may_overwrite(exchange: ExchangeOp, buffer: SSAValue, timeline: Timeline) -> bool:
    """Whether the second operand, which has what is not received, can become the result."""
    root, now = root_of(buffer), timeline.time(exchange)
    if not timeline.allocates(root) or root_of(exchange.inputs[0]) is root:
        return False
    is_dead = all(timeline.time(op) <= now for op in users(root))
    return is_dead and shaped(buffer).bytes == shaped(root).bytes


def _write_back(exchange: ExchangeOp, carried: SSAValue, timeline: Timeline) -> Operation | None:
    """The copy of the result to the second operand, if that is the next and last use of both."""
    time, root, operand = timeline.time, root_of(carried), exchange.inputs[0]
    for copy in timeline.write_backs(exchange.result):
        if copy.operands[1] is carried and copy.parent is timeline.block:
            is_next = [op for op in users(root) if time(op) > time(exchange)] == [copy]
            is_last = all(time(op) <= time(copy) for op in users(exchange.result))
            is_apart = root_of(operand) is not root and not any(map(has_aliases, (root, operand)))
            if is_next and is_last and is_apart and isinstance(root.owner, AllocOp):
                return copy
    return None


class LowerExchange(RewritePattern):
    """Only what changes ranks is packed and sent. What a rank keeps goes straight to its place."""

    def __init__(self, programs: ProgramChooser) -> None:
        self.programs, self.timeline_of = programs, cache(Timeline)
        self.kept: list[KeptCopy] = []

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ExchangeOp, rewriter: PatternRewriter, /) -> None:
        if (mesh := _mesh_if_ready(op)) is None:
            return
        build, timeline = KernelBuilder(rewriter, op.location), self.timeline_of(op.parent)
        (operand, *background), (shape, dtype) = op.inputs, shaped(op.result)
        if not background:
            result = build.alloc(shape, dtype)
        elif (write_back := _write_back(op, result := background[0], timeline)) is not None:
            rewriter.erase(write_back)
        elif not _may_overwrite(op, result, timeline):
            result = copied(build, View.of(result), shape, dtype)
        copies = ExchangeCopies(op, mesh)
        embedded = None if background else find_embeddable(copies, op, timeline)
        if any(length != 0 for sent, _ in copies.lengths for length in sent):
            source, target = (build.alloc((n,), dtype) for n in copies.packed_sizes)
            copies.packing.emit(build, operand, source)
            program = self.programs.choose(op, mesh, copies.lengths).program
            add_launch(build, program, (source, target), op.mesh_name(), op.group_axes())
            copies.unpacking.emit(build, target, result)
        if embedded is not None:
            embed(*embedded, result)
        elif (copy := copies.keep_as_box(build, operand, result)) is not None:
            self.kept.append(KeptCopy(copy, mesh, op.group_axes()))
        else:
            copies.keeping.emit(build, operand, result)
        replace_with(rewriter, op, result)


@dataclass(frozen=True)
class ConvertToChunkPass(ModulePass):
    """Replaces each collective by the launch of a chunk program, with kernels to pack and unpack.

    Collectives must be on buffers, as after `convert-coll-to-kernel`, and span at most 128 ranks.
    Equal ones share a program: a `preferred` one that fits, or the fastest on the module's
    `chunk.topology`, or else all-pairs. A group that spans hosts always gets two-level or
    all-pairs. The topology, and preferred programs that nothing launches, are removed.

    What a rank keeps in an exchange is not copied if it can be computed in its new place, or if it
    is large or in a loop, and the kernels that read it can be cut into an interior and thin edges.
    """

    name = "convert-coll-to-chunk"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        exchanges = LowerExchange(programs := ProgramChooser(op))
        apply_conversion(
            op,
            (LowerGroupOp(programs), exchanges),
            is_legal=lambda left: not isinstance(left, coll.CollectiveOp),
            refusal=lambda left: unexpected(left, self.name, "convert-coll-to-kernel"),
        )
        programs.finish()
        timeline_of = cache(Timeline)
        for kept in exchanges.kept:
            bypass(kept, timeline_of(kept.copy.parent))
