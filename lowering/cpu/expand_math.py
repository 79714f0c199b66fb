"""`kernel-expand-math`: calls of the formulas in `math/`, in the place of transcendental ops."""

from collections.abc import Callable
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects import builtin, func, vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects.simd.ops import is_float, lanes_of, type_suffix
from ..rewriting import SymbolNames, apply_patterns, entry_functions
from .host import host_has_fma
from .loops import LoopBuilder, Values
from .math import exponentials, logarithms, trigonometry
from .math.real import Format, Partial, Real

FROM_LIBRARY = "simd.from_library"
"""Marks an op that stays, to become a call of the C library for each lane."""

_NAMES = {
    exponentials: "exp exp2 expm1 sinh cosh tanh",
    logarithms: "log log2 log10 log1p cbrt asinh acosh atanh",
    trigonometry: "sin cos tan asin acos atan atan2",
}
EXPANSIONS: dict[str, Callable[..., Real | Partial]] = {
    **{f"math.{n}": getattr(home, n) for home, names in _NAMES.items() for n in names.split()},
    "math.powf": logarithms.power,
    "simd.hypot": trigonometry.hypot,
}


def _expand(name: str, code: LoopBuilder, operands: Values) -> SSAValue:
    format_ = Format(code, operands[0].type)
    result = EXPANSIONS[name](*(Real(format_, operand) for operand in operands))
    if isinstance(result, Real):
        return result.value
    usual, exceptional = (part.value for part in result)

    def from_library(code: LoopBuilder) -> Values:
        exact = code.apply(name, *operands)
        assert isinstance(exact.owner, Operation)
        exact.owner.attributes[FROM_LIBRARY] = builtin.UnitAttr()
        # The other lanes keep their values, so that none depends on its neighbours.
        return [code.select(exceptional, exact, usual)]

    anywhere = exceptional
    if lanes_of(usual.type) is not None:
        kind = vector.CombiningKindAttr(vector.CombiningKindFlag.MAXUI)
        anywhere = code.value(vector.ReductionOp, (exceptional,), builtin.i1, kind=kind)
    return code.when(anywhere, [usual], from_library)[0]


@dataclass
class CallExpansion(RewritePattern):
    names: SymbolNames
    functions: dict[tuple[str, Attribute], func.FuncOp] = field(default_factory=dict)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if op.name not in EXPANSIONS or FROM_LIBRARY in op.attributes:
            return
        if not is_float(type_ := op.results[0].type):
            return
        if (op.name, type_) not in self.functions:
            block = Block(arg_types=op.operand_types)
            code = LoopBuilder(block, op.location)
            code.create(func.ReturnOp, [_expand(op.name, code, block.args)])
            name = self.names.fresh(f"{op.name.partition('.')[2]}_{type_suffix(type_)}")
            function = func.FuncOp(name, (block.arg_types, [type_]), Region(block), "private")
            function.location = op.location
            self.functions[op.name, type_] = function
        call = func.CallOp(self.functions[op.name, type_].sym_name.data, op.operands, [type_])
        call.location = op.location
        rewriter.replace(op, call)


@dataclass(frozen=True)
class ExpandMathPass(ModulePass):
    """Replaces transcendental functions by calls of vector code.

    It works on task functions, so it runs after `kernel-vectorize`. There is one function for each
    op and type. Some leave extreme arguments to the C library. If the host has no fused
    multiply-add, which the formulas rely on, the pass does nothing and all arguments go there.
    """

    name = "kernel-expand-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not host_has_fma():
            return
        pattern, entries = CallExpansion(SymbolNames(op.ops)), set(entry_functions(op))
        for function in list(op.ops):
            if isinstance(function, func.FuncOp) and function not in entries:
                apply_patterns(function, pattern)
        op.body.block.add_ops(pattern.functions.values())
