"""Builds a module that is just one collective."""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Block, Region

from ..dist.ops import MeshOp
from ..support.building import OpBuilder
from ..support.dtypes import DType
from ..support.extents import symbol
from ..support.mesh import Mesh
from ..support.shaped import BufferType, Shaped
from ..support.syntax import NumberAttr, NumbersAttr, WordAttr
from .ops import GROUP_OPS


def one_collective(
    kind: str,
    mesh: Mesh,
    axes: Sequence[int],
    dtype: DType,
    reduction: str | None,
    root: int | None,
    parts: tuple[int, int],
) -> ModuleOp:
    """`@main` takes and gives a buffer, of so many `parts` of `n` elements."""
    (splits, joins), n = (count > 1 for count in parts), symbol("n")
    # Where it does both, the first dimension is split and the second joined, which packs nothing.
    shapes = ((parts[0], 1, n), (1, parts[1], n))
    operand, result = (BufferType(Shaped(shape, dtype)) for shape in shapes)
    build = OpBuilder(block := Block(arg_types=[operand]))
    value = build.value(
        next(op for op in GROUP_OPS if kind == op.KIND),
        block.args,
        result,
        mesh=SymbolRefAttr("mesh"),
        axes=NumbersAttr(tuple(axes)),
        reduction=None if reduction is None else WordAttr(reduction),
        root=None if root is None else NumberAttr(root),
        split=NumberAttr(0) if splits else None,
        join=NumberAttr(1) if joins else None,
    )
    build.create(func.ReturnOp, [value])
    main = func.FuncOp("main", ([operand], [result]), Region(block))
    return ModuleOp([MeshOp.of("mesh", mesh), main])
