"""Builds the IR of a core and of its calls."""

from collections.abc import Callable, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, UnitAttr
from xdsl.ir import Attribute, Block, Region, SSAValue

from ...dialects.kernel.apply import core_type
from ...dialects.support.building import OpBuilder
from ...dialects.support.cores import FROM_NUMBA_MARK, SOURCE
from ...dialects.support.extents import symbol
from ...dialects.support.shaped import tensor_type
from ...dialects.support.syntax import ExtentsAttr, NumbersAttr, WordsAttr
from ...dialects.trace import ops as trace
from ...dialects.trace.vectorize import VectorizeOp
from .core import Core, core_shape


class CoreCalls:
    """The cores that a module's functions call."""

    def __init__(self, fresh: Callable[[str], str] = str) -> None:
        self._fresh = fresh
        self.declarations: dict[Core, func.FuncOp] = {}

    def _name(self, core: Core, build: OpBuilder) -> SymbolRefAttr:
        if core not in self.declarations:
            stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in core.options.name)
            name = self._fresh(f"{stem}.{len(self.declarations)}")
            dtypes = [*(kind.dtype for kind in core.kinds), *core.dtypes]
            type_ = core_type(dtypes, len(core.signature.names))
            declaration = func.FuncOp(name, type_, Region(), "private")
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
    dims = {name: symbol(f"dim_{name}") for name in core.signature.names}
    operands: list[SSAValue] = []
    for number, (kind, names, axes) in enumerate(zip(core.kinds, core.signature.inputs, ranks)):
        inner = core_shape(names, dims)
        rows = block.insert_arg(tensor_type((symbol(f"rows{number}"), *inner), kind.dtype), number)
        steps = [symbol(f"stride{number}_{axis}") for axis in range(axes)]
        strides = ExtentsAttr((*[0] * (rank - axes), *steps))
        type_ = tensor_type((*batch, *inner), kind.dtype)
        operands.append(build.value(trace.StridedOp, (rows,), type_, strides=strides))
    types = list(map(tensor_type, core.output_shapes(batch, dims), core.dtypes))
    build.create(func.ReturnOp, calls.call(build, core, operands, types))
    function = func.FuncOp("main", (block.arg_types, types), Region(block))
    return ModuleOp([*calls.declarations.values(), function])
