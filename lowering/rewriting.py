"""What the passes share: running patterns, finding functions and naming symbols."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)

from ..dialects.support.building import refuse
from ..dialects.support.control_flow import is_scalar, nested_ops
from ..dialects.support.shaped import BufferType, is_shaped


def apply_patterns(scope: Operation, *patterns: RewritePattern, repeat: bool = False) -> None:
    """Rewrite the ops inside `scope`, once each or until nothing changes."""
    applier = GreedyRewritePatternApplier(list(patterns), dce_enabled=repeat)
    PatternRewriteWalker(applier, apply_recursively=repeat).rewrite_region(scope.regions[0])


def apply_conversion(
    scope: Operation,
    patterns: Iterable[RewritePattern],
    is_legal: Callable[[Operation], bool],
    refusal: Callable[[Operation], Exception],
) -> None:
    """Offer each op inside `scope` to the patterns once, and refuse the first that stays illegal.

    Ops come in the order of the text, so that an op's operands are converted before it is.
    """
    apply_patterns(scope, *patterns)
    for op in scope.regions[0].walk():
        if not is_legal(op):
            raise refusal(op)


def replace_with(rewriter: PatternRewriter, op: Operation, value: SSAValue) -> None:
    rewriter.replace(op, (), (value,))


def replace_body(function: func.FuncOp, block: Block) -> None:
    """The arguments keep their names, and the function's type follows the block's."""
    for old, new in zip(function.args, block.args):
        new.name_hint = old.name_hint
    function.detach_region(function.body).erase()
    function.add_region(Region(block))
    function.update_function_type()


def _is_entry(function: func.FuncOp) -> bool:
    types = (*function.function_type.inputs, *function.function_type.outputs)
    if all(map(is_shaped, types)):
        return True
    if not all(is_scalar(t) or (is_shaped(t) and not isinstance(t, BufferType)) for t in types):
        return False
    inner = (type_ for op in function.walk() for type_ in op.result_types)
    return any(map(is_shaped, chain(types, inner)))


def entry_functions(module: ModuleOp) -> Iterator[func.FuncOp]:
    """The functions on tensors or buffers, as opposed to the task functions below them."""
    for op in list(module.ops):
        if isinstance(op, func.FuncOp) and not op.is_declaration and _is_entry(op):
            if len(op.body.blocks) > 1:
                raise refuse(op, "a function on tensors or buffers must have one block")
            yield op


def uses_buffers(function: func.FuncOp) -> bool:
    types = [*function.function_type.inputs, *function.function_type.outputs]
    types += [type_ for op in nested_ops(function.body.block) for type_ in op.result_types]
    return any(isinstance(type_, BufferType) for type_ in types)


def tensor_functions(module: ModuleOp) -> Iterator[func.FuncOp]:
    for function in entry_functions(module):
        if any(map(is_scalar, (*function.function_type.inputs, *function.function_type.outputs))):
            message = "takes or gives scalars; run trace-legalize-scalars first"
            raise refuse(function, f"@{function.sym_name.data} {message}")
        if not uses_buffers(function):
            yield function


def called_symbols(op: Operation) -> list[str]:
    """With an entry for each call, of any kind, inside the op."""
    callees = (inner.properties.get("callee") for inner in op.walk())
    return [callee.string_value() for callee in callees if isinstance(callee, SymbolRefAttr)]


def unexpected(op: Operation, pass_name: str, remedy: str | None = None) -> Exception:
    advice = "" if remedy is None else f"; run {remedy} first"
    return refuse(op, f"{pass_name} cannot handle {op.name}{advice}")


class SymbolNames:
    """Hands out names that no symbol of the module has."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        names = (op.get_attr_or_prop("sym_name") for op in ops)
        self.taken = {name.data for name in names if isinstance(name, StringAttr)}
        self.counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self.counts[stem] = self.counts.get(stem, 0) + 1
            name = f"{stem}_{self.counts[stem]}"
        self.taken.add(name)
        return name
