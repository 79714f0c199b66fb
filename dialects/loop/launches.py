"""The `loop` ops that only passes make: launches on threads, and polls for Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_result_def,
)
from xdsl.traits import IsTerminator

from ..support.syntax import INPUTS, InputsOp, NumberAttr
from .ops import DrawOp, KeepOp, LeavingOp, is_scalar_type

SHORT = "loop.short"
"""Marks an `scf.for` of a few dozen trips at most, such as a remainder, which needs no polls."""

LEAST_SHARED_WORK = 2**16
"""Less work is one range. It takes a few microseconds, and a launch most of one."""


@irdl_op_definition
class YieldOp(InputsOp):
    """Ends a region of a `loop.parallel`."""

    name = "loop.yield"
    traits = traits_def(IsTerminator())
    assembly_format = f"attr-dict `(` {INPUTS} `)`"


def _expect_block(
    region: Region, arguments: Sequence[Attribute], results: Sequence[Attribute], what: str
) -> None:
    if len(region.blocks) != 1 or list(region.block.arg_types) != list(arguments):
        raise ValueError(f"expected {what} to take ({', '.join(map(str, arguments))})")
    end = region.block.last_op
    if not isinstance(end, YieldOp) or list(end.operand_types) != list(results):
        raise ValueError(
            f"expected {what} to end in loop.yield of ({', '.join(map(str, results))})"
        )


@irdl_op_definition
class ParallelOp(InputsOp):
    """`%low, %high, %work, %initial...`: runs its body on ranges of trips, on all threads.

    The body takes a `%begin` and an `%end`, and usually holds an `scf.for` between them. The ranges
    are not empty, and cover `[low, high)`. They run in any order, so none may write what another
    reads or writes. The body may use values from outside, and allocate. It may not keep, draw or
    launch.

    `%work` estimates the scalar operations of all trips together, and is unsigned. Little work is
    one range, which costs a call. Much work is many, which threads take as they become free. The
    ranges depend on the bounds and on `%work` alone, and never on the number of threads.

    For reductions, the body yields a partial result for each of `%initial`. The second region takes
    the totals so far and then one range's partial results, and yields the new totals. It is applied
    in the order of the ranges. Without reductions it is empty.

    The results are an `i1` and then the totals. Within the body a failed check or a `loop.leave`
    ignores its state, and ends only the launch. The `i1` is then false, the totals mean nothing,
    and any of the trips may have run, in part or in full.
    """

    name = "loop.parallel"
    outputs = var_result_def()
    body = region_def()
    combiner = region_def()
    assembly_format = f"{INPUTS} attr-dict `:` type($outputs) $body (`combine` $combiner^)?"

    def __init__(
        self,
        low: SSAValue,
        high: SSAValue,
        work: SSAValue,
        body: Block,
        initial: Sequence[SSAValue] = (),
        combiner: Block | None = None,
    ) -> None:
        super().__init__(
            operands=[[low, high, work, *initial]],
            result_types=[[builtin.i1, *(value.type for value in initial)]],
            regions=[Region(body), Region() if combiner is None else Region(combiner)],
        )

    @property
    def has_finished(self) -> SSAValue:
        return self.results[0]

    @property
    def totals(self) -> Sequence[SSAValue]:
        return self.results[1:]

    def validate(self) -> None:
        types = self.result_types[1:]
        if self.result_types[:1] != (builtin.i1,) or not all(map(is_scalar_type, types)):
            raise ValueError("expected an i1 and then scalars as the results")
        self.expect_types(*[builtin.i64] * 3, *types)
        _expect_block(self.body, [builtin.i64] * 2, types, "the body")
        if types or self.combiner.blocks:
            _expect_block(self.combiner, [*types, *types], types, "the combiner")
        for op in self.body.walk():
            if isinstance(op, KeepOp | DrawOp | ParallelOp):
                raise ValueError(f"{op.name} cannot run on several threads")


def enclosing_blocks(op: Operation) -> Iterator[Block]:
    """From the op's block outwards."""
    inner: Operation | None = op
    while inner is not None and inner.parent is not None:
        yield inner.parent
        inner = inner.parent_op()


@irdl_op_definition
class PollOp(LeavingOp):
    """`%state, %work`: takes the work from a budget, and runs the signals' handlers if it is spent.

    If one raises, the function ends with the reason INTERRUPTED. A trip of a small loop counts 1.
    """

    name = "loop.poll"
    assembly_format = f"{INPUTS} attr-dict"

    def validate(self) -> None:
        self.expect_after_state(builtin.i64)


@irdl_op_definition
class StripOp(LeavingOp):
    """`%state, %start, %stop, %step`: where a loop from `%start` must pause for the next poll.

    That is `%stop` if the budget has `weight` for each trip. Otherwise it polls now.
    """

    name = "loop.strip"
    weight = prop_def(NumberAttr)
    result = result_def(builtin.i64)
    assembly_format = f"{INPUTS} `weight` $weight attr-dict"

    def validate(self) -> None:
        self.expect_after_state(*[builtin.i64] * 3)
        if self.weight.data < 1:
            raise ValueError("expected a positive weight")


@irdl_op_definition
class ChargeOp(InputsOp):
    """`%start, %stop, %step`: takes `weight` for each trip of such a loop from the budget.

    It does not poll, so the loop must be known to end soon.
    """

    name = "loop.charge"
    weight = prop_def(NumberAttr)
    assembly_format = f"{INPUTS} `weight` $weight attr-dict"

    def validate(self) -> None:
        self.expect_types(*[builtin.i64] * 3)
        if self.weight.data < 1:
            raise ValueError("expected a positive weight")


LAUNCH_OPS = (ParallelOp, YieldOp, PollOp, StripOp, ChargeOp)
