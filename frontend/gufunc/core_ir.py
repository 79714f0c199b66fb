"""Builds the IR of a core and of its calls."""

from collections.abc import Callable, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...dialects.kernel.apply import core_type
from ...dialects.support.building import OpBuilder
from ...dialects.support.cores import FROM_NUMBA_MARK, SOURCE
from ...dialects.support.extents import Extent, symbol
from ...dialects.support.shaped import tensor_type
from ...dialects.support.syntax import ExtentsAttr, NumbersAttr, WordsAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.vectorize import VectorizeOp
from .core import Core


class CoreCalls:
    """The cores that a module's functions call."""

    def __init__(self, fresh: Callable[[str], str] = str) -> None:
        self._fresh = fresh
        self.declarations: dict[Core, func.FuncOp] = {}

    def _name(self, core: Core, build: OpBuilder) -> SymbolRefAttr:
        if core not in self.declarations:
            stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in core.options.name)
            type_ = core_type(
                [*(kind.dtype for kind in core.kinds), *core.dtypes], len(core.signature.names)
            )
            declaration = func.FuncOp(
                self._fresh(f"{stem}.{len(self.declarations)}"), type_, Region(), "private"
            )
            declaration.attributes |= {SOURCE: StringAttr(core.source), FROM_NUMBA_MARK: UnitAttr()}
            declaration.location, self.declarations[core] = build.location, declaration
        return SymbolRefAttr(self.declarations[core].sym_name)

    def call(
        self, build: OpBuilder, core: Core, operands: Sequence[SSAValue], types: Sequence[Attribute]
    ) -> Sequence[SSAValue]:
        properties: dict[str, Attribute] = {"callee": self._name(core, build)}
        if any(core.signature.operands):
            properties["signature"] = StringAttr(str(core.signature))
        if any(any(pattern or ()) for pattern, _ in core.outputs):
            properties["reductions"] = WordsAttr(tuple(reduction for _, reduction in core.outputs))
        if pairs := dict(core.options.in_place):
            properties["in_place"] = NumbersAttr(tuple(pairs.get(k, -1) for k in range(len(types))))
        if any(kind.is_generator for kind in core.kinds):
            properties["ordered"] = UnitAttr()
        op = VectorizeOp.create(operands=operands, result_types=types, properties=properties)
        return build.insert(op).results


def general_module(core: Core, ranks: Sequence[int], rank: int) -> ModuleOp:
    """One call for all lengths and strides, with `program.symbols_for` as its symbols.

    The inputs have `ranks` batch axes, which their arguments hold as one.
    """
    block, calls = Block(), CoreCalls()
    build, batch = OpBuilder(block), tuple(symbol(f"batch{axis}") for axis in range(rank))

    def lengths(dims: Sequence[str | int]) -> list[Extent]:
        return [dim if isinstance(dim, int) else symbol(f"dim_{dim}") for dim in dims]

    operands: list[SSAValue] = []
    for number, (kind, dims, axes) in enumerate(zip(core.kinds, core.signature.inputs, ranks)):
        rows = block.insert_arg(
            tensor_type((symbol(f"rows{number}"), *lengths(dims)), kind.dtype), number
        )
        strides = [0] * (rank - axes) + [symbol(f"stride{number}_{axis}") for axis in range(axes)]
        type_ = tensor_type((*batch, *lengths(dims)), kind.dtype)
        operands.append(
            build.value(trace.StridedOp, (rows,), type_, strides=ExtentsAttr(tuple(strides)))
        )
    types = [
        tensor_type(
            (
                *(1 if flag else n for flag, n in zip(pattern or [False] * rank, batch)),
                *lengths(dims),
            ),
            dtype,
        )
        for (pattern, _), dims, dtype in zip(core.outputs, core.signature.outputs, core.dtypes)
    ]
    build.create(func.ReturnOp, calls.call(build, core, operands, types))
    function = func.FuncOp("main", (block.arg_types, types), Region(block))
    return ModuleOp([*calls.declarations.values(), function])
