"""What the passes share: running patterns, building ops, finding functions, naming symbols."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any, TypeVar, get_type_hints

from xdsl.builder import Builder
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)
from xdsl.rewriter import InsertPoint

from ..dialects.support.building import OpBuilder, refuse
from ..dialects.support.control_flow import inner_blocks, is_scalar, nested_ops
from ..dialects.support.shaped import BufferType, is_shaped

BuilderT = TypeVar("BuilderT", bound=OpBuilder)
Pattern = Callable[[Any, Any], Sequence[Any] | None]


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


@cache
def _op_type(pattern: Pattern) -> type[Operation]:
    return get_type_hints(pattern)["op"]


class Conversion(RewritePattern, ABC):
    """The state of a conversion whose patterns need the old ops, as well as what those became.

    A pattern is a function of an `op`, of the type that it states, and of this state. It gives what
    the op's results become, or None to leave the op to the next pattern. As in MLIR's dialect
    conversion, it builds new ops beside the old one, which is erased later.
    """

    def __init__(self, function: func.FuncOp, ops: Sequence[Operation]) -> None:
        self.function, self._pending = function, list(reversed(ops))

    def run(self, patterns: Sequence[Pattern], refusal: Callable[[Operation], Exception]) -> None:
        """Convert the ops in order, and refuse the first that no pattern takes."""
        self._patterns = [(_op_type(pattern), pattern) for pattern in patterns]
        apply_conversion(self.function, [self], lambda op: not self._is_next(op), refusal)

    def _is_next(self, op: Operation) -> bool:
        return bool(self._pending) and self._pending[-1] is op

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if not self._is_next(op):
            return
        self.begin(op)
        for kind, pattern in self._patterns:
            if isinstance(op, kind) and (results := pattern(op, self)) is not None:
                self.record(self._pending.pop(), results)
                return

    @abstractmethod
    def begin(self, op: Operation) -> None:
        """Prepare for the patterns to emit before the op."""

    @abstractmethod
    def record(self, op: Operation, results: Sequence[Any], /) -> None: ...


def builder_before(op: Operation, kind: type[BuilderT]) -> BuilderT:
    """What it emits has the op's location."""
    return kind(Builder(InsertPoint.before(op)), op.location)


def builder_after(op: Operation, kind: type[BuilderT]) -> BuilderT:
    return kind(Builder(InsertPoint.after(op)), op.location)


def replace_with(rewriter: PatternRewriter, op: Operation, value: SSAValue) -> None:
    rewriter.replace(op, (), (value,))


def rebuilt(op: Operation, operands: Sequence[SSAValue], types: Sequence[Attribute]) -> Operation:
    """The op with other operands and result types, in no block yet. It takes the op's regions."""
    return type(op).create(
        operands=operands,
        result_types=types,
        properties=op.properties,
        attributes=op.attributes,
        regions=[op.detach_region(region) for region in op.regions],
        location=op.location,
    )


def with_nested(*ops: Operation) -> Iterator[Operation]:
    """Each op, and then the ops inside it if it is a function, a loop or a branch."""
    for op in ops:
        yield op
        for block in inner_blocks(op):
            yield from nested_ops(block)


def _is_entry(function: func.FuncOp) -> bool:
    types = (*function.function_type.inputs, *function.function_type.outputs)
    if all(map(is_shaped, types)):
        return True
    if not all(is_scalar(t) or (is_shaped(t) and not isinstance(t, BufferType)) for t in types):
        return False
    inner = (type_ for op in function.walk() for type_ in op.result_types)
    return function.sym_name.data == "main" or any(map(is_shaped, chain(types, inner)))


def entry_functions(module: ModuleOp) -> Iterator[func.FuncOp]:
    """The functions on tensors or buffers, as opposed to the task functions below them."""
    for op in list(module.ops):
        if isinstance(op, func.FuncOp) and not op.is_declaration and _is_entry(op):
            if len(op.body.blocks) > 1:
                raise refuse(op, "a function on tensors or buffers must have one block")
            yield op


def uses_buffers(function: func.FuncOp) -> bool:
    types = [*function.function_type.inputs, *function.function_type.outputs]
    types += [type_ for op in with_nested(function) for type_ in op.result_types]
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


def callees_first(
    roots: Iterable[func.FuncOp], calls_of: Callable[[func.FuncOp], dict[func.FuncOp, Operation]]
) -> list[func.FuncOp]:
    """The functions and all that they call, each after its callees. Refuses recursion.

    `calls_of` gives a function's callees, each with a call of it.
    """
    calls: dict[func.FuncOp, dict[func.FuncOp, Operation]] = {}
    for function in (pending := list(roots)):
        if function not in calls:
            calls[function] = calls_of(function)
            pending += calls[function]
    try:
        return list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        callee, caller, *_ = error.args[1]
        problem = f"this call of @{callee.sym_name.data} is recursive; write a loop"
        raise refuse(calls[caller][callee], problem) from None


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
