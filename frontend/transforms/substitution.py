"""`mw.Substitution`: a pass that is written as a hook for each op."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects.dist import ops as dist
from ...dialects.interfaces import Decomposable
from ...dialects.support.building import refuse
from ...dialects.support.control_flow import nested_ops
from ...dialects.support.shaped import DistTensorType, Shaped, shape_of, shaped
from ...dialects.trace.builder import TraceBuilder
from ...dialects.trace.retyping import placed_as, retyped
from ...dialects.verify import verify_after
from ...lowering.rewriting import builder_before, tensor_functions
from ...lowering.trace.decompose import is_composite
from .inlining import inlined, results_of
from .ops import Op, is_tensor_op, prepare

MOST_ROUNDS = 64
"""How often what replaces an op may itself be replaced."""

DROPPED: Any = type("Skip", (), {"__repr__": lambda _: "Trace.SKIP"})()
"""In the place of an op's results, if nothing is to compute them."""


def _one_or_all(values: Sequence[SSAValue]) -> Any:
    return values[0] if len(values) == 1 else list(values)


class Rewrite(Op):
    """An op that is being replaced. New ops go before it, and take its location.

    Each method gives the new results: one value, or a list. With `again=True` the hook is asked
    about the new ops too.
    """

    def __init__(self, op: Operation) -> None:
        super().__init__(op)
        self._builder = builder_before(op, TraceBuilder)
        self.is_composite = is_composite(op)
        self._again: list[Operation] = []

    def _noting(self, make: Callable[[], Sequence[SSAValue]], again: bool) -> Any:
        last = self.ir.prev_op
        try:
            values = make()
        except ValueError as error:
            raise self._refusal(error) from error
        self._again += ops_between(last, self.ir) if again else ()
        return _one_or_all(values)

    def keep(self, *inputs: SSAValue) -> Any:
        """The same op, finished, on its own inputs or on these."""
        return _one_or_all(self._built(self._builder, inputs or self.inputs).results)

    def add(self, *ops: Operation, again: bool = False) -> Any:
        """Ops of xDSL's that are in no block yet. The results are those of the last."""

        def insert() -> Sequence[SSAValue]:
            for op in ops:
                stated = op.location
                self._builder.insert(op)
                op.location = op.location if isinstance(stated, UnknownLoc) else stated
            return ops[-1].results if ops else ()

        return self._noting(insert, again)

    def trace(self, function: Callable[..., Any], *inputs: SSAValue, again: bool = False) -> Any:
        """The ops of a NumPy function of the op's own inputs, or of these."""
        values = inputs or self.inputs
        return self._noting(lambda: inlined(self._builder, self._module, function, values), again)

    def decompose(self, again: bool = True) -> Any:
        """The ops that define a composite."""
        if not self.is_composite or not isinstance(op := self.ir, Decomposable):
            raise self._refusal("it is a primitive, and has no decomposition")
        return self._noting(lambda: [op.decompose(self._builder)], again)


def ops_between(first: Operation | None, end: Operation) -> list[Operation]:
    """Without either. None stands before the block's first op."""
    ops, op = list[Operation](), end.prev_op
    while op is not None and op is not first:
        ops.append(op)
        op = op.prev_op
    return ops[::-1]


class _Walk:
    """Visits each op once its operands are final, so that new types run down the function."""

    def __init__(self, function: func.FuncOp, hook: Callable[[Rewrite], Any]) -> None:
        self.function, self.hook = function, hook
        self.waiting: list[tuple[Operation, list[Shaped] | None, int]] = []
        """From the last to the next: each op, the operands that it was made for, and its round."""
        self.dropped: list[Operation] = []
        self._wait_for(nested_ops(function.body.block), 0)

    def _wait_for(self, ops: Iterable[Operation], round_: int) -> None:
        for op in reversed(list(ops)):
            old = list(map(shaped, op.operands)) if is_tensor_op(op) else None
            self.waiting.append((op, old, round_))

    def run(self) -> None:
        while self.waiting:
            op, old, round_ = self.waiting.pop()
            if source := next((x.owner for x in op.operands if x.owner in self.dropped), None):
                assert isinstance(source, Operation)
                raise refuse(source, f"{source.name} is skipped, but {op.name} uses its result")
            if old is not None:
                is_unchanged = list(map(shaped, op.operands)) == old
                self._visit(op if is_unchanged else _followed(op, old), round_)
        for op in reversed(self.dropped):
            Rewriter.erase_op(op)
        self.function.update_function_type()

    def _visit(self, op: Operation, round_: int) -> None:
        view, last = Rewrite(op), op.prev_op
        if round_ > MOST_ROUNDS:
            raise view._refusal(f"it has been replaced {MOST_ROUNDS} times, and again by itself")
        returned = self.hook(view)
        self._wait_for(view._again, round_ + 1)
        if returned is DROPPED:
            self.dropped.append(op)
        if returned is DROPPED or returned is None:
            return
        view._check_count(values := results_of(returned))
        if wrong := [x for x in values if not isinstance(x, SSAValue)]:
            raise view._refusal(f"a hook returns values of the IR, not a {type(wrong[0]).__name__}")
        if values == list(op.results):
            return
        made = ops_between(last, op)
        if any(x.owner is op for x in (*values, *(x for added in made for x in added.operands))):
            raise view._refusal("its own result cannot be used to replace it; use op.keep()")
        for number, (old, new) in enumerate(zip(op.results, values)):
            stated = old.type if isinstance(old.type, DistTensorType) else None
            if stated and new.type != stated and len(shape_of(new)) == len(shape_of(old)):
                if not isinstance(op, dist.PlacingOp):
                    type_ = placed_as(shaped(new), stated)
                    new = values[number] = view._builder.value(dist.AnnotateOp, [new], type_)
                    made.append(new.owner)  # pyright: ignore[reportArgumentType]
            if new.owner in made:
                new.name_hint = old.name_hint
            old.replace_all_uses_with(new)
        Rewriter.erase_op(op)


def _followed(op: Operation, old: list[Shaped]) -> Operation:
    """The op made again for its operands' new types, in its place."""
    build = builder_before(op, TraceBuilder)
    try:
        new = retyped(build, op, old, op.operands)
    except (ValueError, TypeError) as error:
        raise refuse(op, f"{op.name}: {error}") from None
    for before, after in zip(op.results, new.results):
        after.name_hint = before.name_hint
        before.replace_all_uses_with(after)
    Rewriter.erase_op(op)
    return new


def substitute_in(
    function: func.FuncOp, hook: Callable[[Rewrite], Any], arguments: Sequence[Shaped] = ()
) -> None:
    """With new types for the first arguments, if any are given."""
    walk = _Walk(function, hook)
    for argument, tensor in zip(function.args, arguments):
        Rewriter.replace_value_with_new_type(argument, placed_as(tensor, argument.type))
    walk.run()


@dataclass(frozen=True)
class Substitution(ModulePass):
    """A pass that asks `substitute` about each op of each function on tensors, in order.

    It sees the ops of gradients, and those inside loops and branches. Where a replacement has
    another shape or dtype, the ops after it follow, but a carried value must keep its type. A
    subclass that is a frozen dataclass takes its fields as options in `mw-opt`.
    """

    name = "substitution"

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = dashed(cls.__name__)

    def substitute(self, op: Rewrite) -> Any:
        """The values that replace the op's results, or None to keep it."""
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        """Run the pass on a module, in place."""
        prepare(ctx, op)
        for function in tensor_functions(op):
            substitute_in(function, self.substitute)
        verify_after(self.name, op)


def dashed(name: str) -> str:
    """`MixedPrecision` becomes `mixed-precision`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", name).strip("-").lower()
