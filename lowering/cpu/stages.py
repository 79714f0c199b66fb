"""Orders the body of a `kernel.map` into sweeps. A sweep is one pass over the core loops.

A value that uses a reduction's result needs a later sweep. So a softmax has three: for the maximum,
for the sum of the exponentials, and for the quotients.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...dialects.kernel import ops as kernel
from .costs import is_transcendental
from .nest import Nest

MOST_STASHED = 4
"""Values that are stashed in scratch between sweeps. Each takes a row of the private cache."""


class Level(IntEnum):
    """The outermost place where a value can be computed."""

    FUNCTION = 0
    ITEM = 1
    STRIP = 2
    """Inside a vectorised batch loop."""
    SWEEP = 3


class Variation(NamedTuple):
    level: Level
    is_vector: bool
    stage: int
    """How many sweeps must finish first."""


class Sweep(NamedTuple):
    reductions: list[kernel.ReduceOp]
    checks: list[kernel.CheckOp]
    outputs: list[int]


class Stages:
    def __init__(self, op: kernel.MapOp, nest: Nest) -> None:
        self.op, self.nest = op, nest
        self.ops = list(op.body.ops)[:-1]
        self.row_level = Level.STRIP if nest.lanes_are_rows else Level.ITEM
        indices = [o.result for o in self.ops if isinstance(o, kernel.IndexOp)]
        self.stream_of: dict[SSAValue, int] = {
            **{argument: number for number, argument in enumerate(op.body.block.args)},
            **{value: number for number, value in enumerate(indices, len(op.operands))},
        }
        self.variations = {value: self.of_stream(n) for value, n in self.stream_of.items()}
        for nested in self.ops:
            for result in nested.results:
                self.variations.setdefault(result, self._of_op(nested))
        self.sweeps = self._sweeps()
        self.costly_sweep = self._costly_sweep()

    def of_stream(self, number: int) -> Variation:
        strides = self.nest.streams[number].strides
        is_vector = strides[self.nest.lane_loop] != 0
        if any(stride != 0 for stride in strides[self.nest.batch :]):
            return Variation(Level.SWEEP, is_vector, 0)
        return Variation(Level.STRIP if is_vector else Level.ITEM, is_vector, 0)

    def _of_op(self, op: Operation) -> Variation:
        operands = [Variation(Level.FUNCTION, False, 0), *(self.variations[v] for v in op.operands)]
        variation = Variation(*map(max, zip(*operands)))
        if isinstance(op, kernel.ReduceOp):
            return Variation(self.row_level, self.nest.lanes_are_rows, variation.stage + 1)
        return variation

    def output_stream(self, output: int) -> int:
        return self.op.input_count.data + output

    def _sweeps(self) -> list[Sweep]:
        """One sweep per stage, and then what is left for each row."""
        stages = max((variation.stage for variation in self.variations.values()), default=0)
        sweeps = [Sweep([], [], []) for _ in range(stages + 2)]
        for op in self.ops:
            variation = self.variations[op.operands[0]] if op.operands else None
            if variation is not None and isinstance(op, kernel.ReduceOp):
                sweeps[variation.stage].reductions.append(op)
            elif variation is not None and isinstance(op, kernel.CheckOp):
                sweeps[variation.stage if variation.level is Level.SWEEP else -1].checks.append(op)
        swept: dict[int, int] = {}
        for output, value in enumerate(self.op.yielded):
            if self.of_stream(self.output_stream(output)).level is Level.SWEEP:
                swept[output] = self.variations[value].stage
            else:
                sweeps[-1].outputs.append(output)
        # Outputs wait for the last sweep, so that one which is an input too stays whole until then.
        last = max([*swept.values(), *(n for n, sweep in enumerate(sweeps[:-1]) if any(sweep)), 0])
        sweeps[last].outputs.extend(swept)
        return sweeps

    def wanted(self, sweep: Sweep) -> list[SSAValue]:
        roots = [op.inputs[0] for op in (*sweep.reductions, *sweep.checks)]
        return roots + [self.op.yielded[output] for output in sweep.outputs]

    def needs(self, wanted: Iterable[SSAValue], known: Iterable[SSAValue] = ()) -> set[SSAValue]:
        """What the wanted values are computed from, back to reductions and known values."""
        needed, stop = set(wanted), set(known)
        for op in reversed(self.ops):
            live = any(result in needed and result not in stop for result in op.results)
            if live and not isinstance(op, kernel.ReduceOp):
                needed.update(op.operands)
        return needed

    def stashed(self) -> dict[SSAValue, int]:
        """The costly values that several sweeps need, each with the first of those."""
        stashed: dict[SSAValue, int] = {}
        for op in reversed(self.ops) if self.nest.has_short_rows else ():
            if is_transcendental(op) and self.variations[op.results[0]][:2] == (Level.SWEEP, True):
                users = [
                    number
                    for number, sweep in enumerate(self.sweeps[:-1])
                    if op.results[0]
                    in self.needs(self.wanted(sweep), (v for v in stashed if stashed[v] < number))
                ]
                if len(users) > 1:
                    stashed[op.results[0]] = users[0]
            if len(stashed) == MOST_STASHED:
                break
        return dict(reversed(stashed.items()))

    def _costly_sweep(self) -> int | None:
        """A sweep after the first that computes for so long that it can hide a prefetch."""
        costly = (self.variations[op.results[0]] for op in self.ops if is_transcendental(op))
        return next((x.stage for x in costly if x.stage and x.level is Level.SWEEP), None)
