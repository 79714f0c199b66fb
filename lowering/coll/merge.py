"""`coll-merge`: packs small collectives of one kind into one, as a training step's gradients."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.builder import Builder
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.coll import ops as coll
from ...dialects.dist.ops import find_mesh
from ...dialects.support.control_flow import nested_blocks, used_values
from ...dialects.support.extents import Shape, as_number, product
from ...dialects.support.mesh import Box, group_size
from ...dialects.support.shaped import dtype_of, shape_of, shaped, tensor_type
from ...dialects.support.syntax import NumberAttr, NumbersAttr
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.ops import TransposeOp
from ..rewriting import tensor_functions

MOST_MEMBERS = 32
"""By then the shared wait is small beside the packing, which is a kernel for each member."""
MOST_WAITING = 256
"""Users of a batch are held back until it closes, and keep their operands in memory meanwhile."""

_SWAP = NumbersAttr((1, 0, 2))

Mergeable = coll.AllReduceOp | coll.AllGatherOp | coll.ReduceScatterOp


def _count(op: Mergeable) -> int:
    return group_size(find_mesh(op, op.mesh_name()), op.axes.data)


def _key(op: Mergeable, small: int) -> Hashable | None:
    """Equal for collectives that can be one. Pieces must be even, so that they can be stacked."""
    sizes = [shaped(value).bytes for value in (op.inputs[0], op.result)]
    if not all(isinstance(size, int) and 0 < size <= small for size in sizes):
        return None
    piece, whole = sorted(map(as_number, sizes))
    if not isinstance(op, coll.AllReduceOp) and whole != _count(op) * piece:
        return None
    return op.name, op.mesh, op.axes, op.reduction_name(), dtype_of(op.result)


def _as_rows(build: TraceBuilder, x: SSAValue, dim: int | None, count: int) -> SSAValue:
    """A row for each piece along `dim`, or else one for everything."""
    shape = shape_of(x)
    if dim is None:
        return build.reshape(x, (1, product(shape)))
    outer, inner = product(shape[:dim]), as_number(product(shape[dim:])) // count
    pieces = build.infer(TransposeOp, build.reshape(x, (outer, count, inner)), permutation=_SWAP)
    return build.reshape(pieces, (count, outer * inner))


def _from_rows(build: TraceBuilder, rows: SSAValue, dim: int | None, shape: Shape) -> SSAValue:
    if dim is not None:
        count, outer = as_number(shape_of(rows)[0]), product(shape[:dim])
        pieces = build.reshape(rows, (count, outer, as_number(product(shape[dim:])) // count))
        rows = build.infer(TransposeOp, pieces, permutation=_SWAP)
    return build.reshape(rows, shape)


def _merge(members: Sequence[Mergeable], before: Operation) -> None:
    first, count = members[0], _count(members[0])
    build = TraceBuilder(Builder(InsertPoint.before(before)), first.location)
    rows = [_as_rows(build, op.inputs[0], op.optional("split"), count) for op in members]
    joined = build.concatenate(rows, 1)
    properties = {
        name: NumberAttr(0) if name in ("split", "join") else attribute
        for name, attribute in first.properties.items()
    }
    height = count if isinstance(first, coll.AllGatherOp) else 1
    type_ = tensor_type((height, shape_of(joined)[1]), dtype_of(joined))
    merged, offset = build.value(type(first), [joined], type_, **properties), 0
    for op, packed in zip(members, rows):
        build.location, width = op.location, shape_of(packed)[1]
        part = build.slice(merged, Box((0, offset), (height, width)))
        result = _from_rows(build, part, op.optional("join"), shape_of(op.result))
        Rewriter.replace_op(op, (), (result,))
        offset += width


def _join(members: Sequence[Mergeable]) -> None:
    """The merged collective takes the place of the last member, and all users move after it."""
    last, late = members[-1], dict[Operation, None]((op, None) for op in members)
    op, after = members[0].next_op, last.next_op
    assert after is not None
    while op is not None and op is not last:
        if any(operand.owner in late for operand in used_values(op)):
            late[op] = None
        op = op.next_op
    for user in list(late)[len(members) :]:
        user.detach()
        Rewriter.insert_op(user, InsertPoint.before(after))
    _merge(members, last)


def _merge_in(block: Block, small: int) -> None:
    """A *batch* is collectives that wait for others to join them, and the users that wait too."""
    groups, waiting = defaultdict[Hashable, list[Mergeable]](list), set[object]()

    def close_batch() -> None:
        for members in groups.values():
            if members[1:]:
                _join(members)
        groups.clear()
        waiting.clear()

    for op in list(block.ops):
        is_late = bool(waiting) and any(value.owner in waiting for value in used_values(op))
        if (is_late and isinstance(op, coll.CollectiveOp)) or len(waiting) > MOST_WAITING:
            close_batch()
            is_late = False
        if isinstance(op, Mergeable) and (key := _key(op, small)) is not None:
            if len(groups[key]) == MOST_MEMBERS:
                close_batch()
            groups[key].append(op)
            waiting.add(op)
        elif is_late:
            waiting.add(op)
    close_batch()


@dataclass(frozen=True)
class MergePass(ModulePass):
    """Makes one collective of small, independent all-reduces, all-gathers or reduce-scatters.

    They must be on tensors of constant size, and agree in kind, mesh axes, reduction and dtype.
    Uneven pieces are not merged. The bytes that a rank receives stay the same, but it waits for its
    peers less often.

    `small` is the most bytes that a collective's operand and its result may each have, by default
    32768.
    """

    name = "coll-merge"
    small: int = 1 << 15
    """Up to so many bytes, a collective's time is mostly that of waiting for its peers."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in tensor_functions(op):
            for block in list(nested_blocks(function.body.block)):
                _merge_in(block, self.small)
